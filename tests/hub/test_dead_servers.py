"""Servers whose node is off, gone, or only silent."""

import asyncio

import pytest

from testbed.cluster.truth import EBS, NFS, RBD
from testbed.hub.process import PLAIN, SPAWNER, server_path
from testbed.processes import until
from testbed.simulated.kubelet import OUT_OF_SERVICE_TAINT

QUICK_POLLS = "c.Spawner.poll_interval = 1\n"


async def until_pod_is_not_ready(student):
    def is_not_ready():
        return any(c["status"] == "False" for c in student.pod()["status"]["conditions"])

    await until(is_not_ready, "the pod to be marked as not Ready")


async def test_plain_kubespawner_shows_a_dead_server_as_running_and_cannot_stop_it(bed, own_hub):
    hub = await own_hub(PLAIN + QUICK_POLLS, rights=None)
    student = await bed.student(hub, start_timeout=15)
    await student.a.shut_down()

    status, answer = await hub.api("POST", server_path(student.name, ""))
    assert status == 400 and "already running" in answer["message"]
    await student.stop()
    await until(lambda: "did not disappear" in hub.log, "the stop to time out")


@pytest.mark.smoke
async def test_user_of_a_powered_off_machine_gets_a_new_server_with_no_admin(bed, either_hub):
    student = await bed.student(either_hub)
    await student.a.shut_down()
    await until_pod_is_not_ready(student)

    assert (await student.spawn_in_place_of_dead_server(timeout=10)).succeeded

    assert student.node() is student.b
    (line,) = student.log("va-guard: release")
    assert "rule=4 reason=node-off" in line


async def test_stop_ends_when_the_node_is_shown_to_be_off_or_gone(bed, either_hub):
    async def marked_out_of_service(node):
        node.power_off()
        await node.until_not_ready()
        await node.taint(OUT_OF_SERVICE_TAINT)

    async def play(driver, fate, rule):
        student = await bed.student(either_hub, driver)
        student.a.power_off()
        stopping = asyncio.create_task(student.stop())
        await fate(student.a)
        await stopping
        await until(lambda: not student.attachments, "the volume to be free")
        return rule, student.log("va-guard: remove-server")

    outcomes = await asyncio.gather(
        play(EBS, lambda node: node.shut_down(), "rule=4"),
        play(EBS, lambda node: node.destroy(), "rule=5"),
        play(RBD, marked_out_of_service, "rule=3"),
    )

    # Kubernetes' pod collector races the guard for a pod on an out-of-service node.
    for rule, lines in outcomes:
        assert [rule in line for line in lines] == [True] or (rule, lines) == ("rule=3", [])


async def test_server_is_kept_without_proof_that_its_node_cannot_write(bed, own_hub):
    hub = await own_hub(SPAWNER + QUICK_POLLS)
    silent, unfenced, witness = [await bed.student(hub, driver) for driver in (EBS, RBD, EBS)]
    silent.a.cut_off()
    await asyncio.gather(silent.a.until_not_ready(), unfenced.a.shut_down())

    await witness.a.shut_down()
    await until(lambda: not witness.attachments, "the guard to act where it has a proof")

    for student in (silent, unfenced):
        assert (await hub.server(student.name))["ready"] and student.pod()
    assert hub.guard_writes().count(("delete", "pods")) == 1


async def test_dead_servers_go_whatever_else_has_their_claim_and_with_no_poll(bed, own_hub):
    hub = await own_hub(SPAWNER + "c.Spawner.poll_interval = 3600")
    twice, viewed = [await bed.student(hub) for _ in range(2)]
    shared = await bed.student(hub, NFS, storage_access_modes=["ReadWriteMany"])
    assert (await twice.spawn("gpu")).succeeded
    viewer = await viewed.open_viewer(viewed.a)

    await asyncio.gather(*(student.a.shut_down() for student in (twice, viewed, shared)))

    await until(lambda: not twice.attachments, "the volume of both servers to be free")
    await until(lambda: not (viewed.pod() or shared.pod()), "the other servers to go")
    assert (hub.namespace, viewer) in bed.cluster.pods and viewed.attachments


async def test_poll_of_a_ready_pod_makes_no_request(bed, own_hub):
    counting = """
from jupyterhub_va_guard import VAGuardSpawner
class Counting(VAGuardSpawner):
    async def poll(self):
        status = await super().poll()
        self.log.info("polled")
        return status
c.JupyterHub.spawner_class = Counting
"""
    hub = await own_hub(counting + QUICK_POLLS)
    await bed.student(hub)
    await until(lambda: hub.log.count("polled") >= 2, "start-up to end")
    position, polls = bed.control_plane.audit_position(), hub.log.count("polled")

    await until(lambda: hub.log.count("polled") >= polls + 3, "three more polls")

    assert hub.requests(position, guard_only=True) == []


async def test_server_that_outlived_a_hub_restart_is_guarded_too(bed, own_hub, entry_point):
    hub = await own_hub(entry_point + QUICK_POLLS)
    student = await bed.student(hub)
    await hub.restart()
    await bed.student(hub)  # the hooks come to life with the first spawn or stop

    await student.a.shut_down()

    await student.until_logged("va-guard: remove-server")
    await until(lambda: not student.attachments, "the volume to be free")
    await student.until_the_hub_sees_it_stopped()
