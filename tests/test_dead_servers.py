"""Servers whose node is off, gone, or only silent."""

import asyncio

import pytest

from testbed.hub import PLAIN, server_path
from testbed.kubelet import OUT_OF_SERVICE_TAINT
from testbed.processes import until
from testbed.truth import EBS, RBD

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
    (line,) = student.log("va-guard: remove-server")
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


async def test_server_is_kept_without_proof_that_its_node_cannot_write(bed, own_hub, entry_point):
    hub = await own_hub(entry_point + QUICK_POLLS)
    silent, unfenced, shared = [await bed.student(hub, driver) for driver in (EBS, RBD, EBS)]
    await shared.open_viewer(shared.a)
    silent.a.cut_off()
    await asyncio.gather(silent.a.until_not_ready(), unfenced.a.shut_down(), shared.a.shut_down())
    position = bed.control_plane.audit_position()

    def has_outlasted_the_settle_time():
        reads = [r["objectRef"] for r in hub.requests(position, guard_only=True)]
        return sum(r["resource"] == "leases" and r["name"] == silent.a.name for r in reads) >= 20

    await until(has_outlasted_the_settle_time, "twenty polls")

    for student in (silent, unfenced, shared):
        assert (await hub.server(student.name))["ready"]
    assert hub.guard_writes() == []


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
    assert await hub.server(student.name) is None
