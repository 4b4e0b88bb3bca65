"""The guard stays with a start until the server runs, or tells why it cannot."""

import asyncio
import re

from testbed import situations as s
from testbed.cluster.truth import NO_ATTACH, RBD
from testbed.hub.process import SPAWNER
from testbed.processes import until
from testbed.simulated.kubelet import OUT_OF_SERVICE_TAINT
from testbed.simulated.node import DEVICE_NOT_FOUND

NO_SLOT = "rpc error: code = Internal desc = no free slot"
# What the guard does after a minute is the same after ten seconds.
IMPATIENT = """
from jupyterhub_va_guard.rules import timings
timings.FAILING_WHEN_UNPINNED = timings.PIN_RETRY = 10
timings.SLOW_STEP = 5
"""


def pods_created(student):
    requests = student.hub.requests()
    subjects = [r["objectRef"] for r in requests if r["verb"] == "create"]
    return sum(x["resource"] == "pods" and x["name"] == f"jupyter-{student.name}" for x in subjects)


async def test_pin_that_keeps_failing_is_undone_and_not_tried_by_the_next_spawn(bed, hub):
    async def play(trait, error):
        student = await bed.student(hub)
        await s.just_stopped(student)
        setattr(student.a, trait, error)

        spawn = await student.spawn(start_timeout=90)

        assert spawn.succeeded and student.node() is student.b, spawn.messages
        assert "starting there" in spawn.guard_messages[0]
        assert "starting there" not in spawn.guard_messages[-1]
        assert len(student.log("va-guard: pin")) == 1

    async def next_spawn():
        student = await bed.student(hub)
        student.a.mount_error = DEVICE_NOT_FOUND
        await s.stuck_unmount(student)
        await student.begin_spawn()
        await student.until_logged("va-guard: withdraw", "reason=mount-failing", "device not found")
        await student.stop()

        spawn = await student.begin_spawn()
        await until(lambda: student.pod() and student.node() is student.b, "the pod to be bound")
        student.a.stick_unmounts(False)

        assert (await spawn).succeeded and len(student.log("va-guard: pin")) == 1

    await asyncio.gather(
        play("mount_error", DEVICE_NOT_FOUND), play("pull_error", "disk full"), next_spawn()
    )


async def test_volume_that_cannot_leave_gets_a_second_pin(bed, shared_hub):
    student = await bed.student(await shared_hub(SPAWNER + IMPATIENT))
    student.a.mount_error = DEVICE_NOT_FOUND
    await s.stuck_unmount(student)
    spawn = await student.begin_spawn()
    await student.until_logged("va-guard: withdraw")

    student.a.mount_error = None

    assert (await spawn).succeeded and student.node() is student.a


async def test_pinned_pod_that_is_lost_before_it_runs_is_replaced_unpinned(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    student.a.starts_pods = False
    spawn = await student.begin_spawn()
    await spawn.until_it_says("starting there")

    name = student.pod()["metadata"]["name"]
    await bed.client.delete("pods", name, student.namespace, gracePeriodSeconds=0)
    await student.until_logged("va-guard: withdraw")
    student.a.stick_unmounts(False)

    assert (await spawn).succeeded and student.node() is student.b


async def test_successor_of_a_lost_nodes_pod_is_replaced_if_an_eviction_hits_it(bed, hub):
    student = await bed.student(hub)
    await s.detach_failing(student)
    spawn = await student.begin_spawn()
    name = (await until(student.pod, "the pod"))["metadata"]["name"]

    await bed.client.delete("pods", name, student.namespace, gracePeriodSeconds=0)
    await student.until_logged("va-guard: withdraw", "someone else deleted it")
    student.disk.detach_error = None

    assert (await spawn).succeeded


async def test_server_moves_on_when_its_node_is_lost_before_it_runs(bed, hub):
    async def play(fate):
        student = await bed.student(hub)
        await s.clean_stop(student)
        student.b.starts_pods = False
        spawn = await student.begin_spawn()
        await until(lambda: student.b.machine in student.disk.plugged_into, "the attach")

        await fate(student.b)

        assert (await spawn).succeeded and student.node() is student.a

    await asyncio.gather(play(lambda node: node.destroy()), play(lambda node: node.shut_down()))


async def test_starting_pod_stays_on_a_lost_node_that_may_have_mounted_an_unfenced_disk(bed, hub):
    student = await bed.student(hub, RBD)
    await s.clean_stop(student)
    student.b.run_out_of_addresses()
    spawn = await student.begin_spawn()
    await until(lambda: student.b.has_mounted(student.disk), "the mount")

    student.b.cut_off()
    await spawn.until_it_says("It may have opened your files")
    assert not student.log("va-guard: withdraw")
    student.b.power_off()
    await student.b.taint(OUT_OF_SERVICE_TAINT, "NoExecute")

    assert (await spawn).succeeded and student.node() is student.a


async def test_pinned_pod_follows_a_volume_that_another_pod_takes_away(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    with bed.control_plane.scheduler.paused():
        spawn = await student.begin_spawn()
        await student.until_logged("va-guard: pin")
        student.a.stick_unmounts(False)
        await student.open_viewer(student.b)

    assert (await spawn).succeeded and student.node() is student.b


async def test_pod_is_created_unpinned_where_admission_refuses_an_affinity(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub)
    named = {"metadata": {"name": f"no-affinity-{hub.namespace}"}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods"],
    }
    check = f"request.namespace != '{hub.namespace}' || !has(object.spec.affinity)"
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": check}]}
    binding = {"policyName": named["metadata"]["name"], "validationActions": ["Deny"]}
    await bed.client.create("validatingadmissionpolicies", named | {"spec": policy})
    await bed.client.create("validatingadmissionpolicybindings", named | {"spec": binding})
    trial = ["kubectl", "run", "x", "--image=x", "-n", hub.namespace, "--dry-run=server"]
    trial.append('--overrides={"spec": {"affinity": {}}}')

    async def is_in_force():
        return (await bed.control_plane.run(*trial, check=False)).returncode

    await until(is_in_force, "the policy")
    await s.stuck_unmount(student)
    spawn = await student.begin_spawn()
    await student.until_logged("va-guard: withdraw", "refused")
    await until(lambda: student.pod() and student.node(), "the pod to be bound")
    student.a.stick_unmounts(False)

    assert (await spawn).succeeded and student.node() is student.b
    assert "starting there" not in " ".join(spawn.messages)


async def test_slow_is_not_broken(bed, shared_hub):
    hub = await shared_hub(SPAWNER + IMPATIENT)

    async def play(slow_step):
        student = await bed.student(hub)
        if slow_step == "pinned mount":
            await s.just_stopped(student)
        else:
            await s.clean_stop(student)
        student.a.mount_timeout = student.b.mount_timeout = student.disk.attach_timeout = 1
        setattr(student.disk, f"{slow_step.split()[-1]}_seconds", 20)

        spawn = await student.spawn()

        assert spawn.succeeded and pods_created(student) == 2
        assert any("can take several minutes" in message for message in spawn.guard_messages)

    await asyncio.gather(*map(play, ("attach", "mount", "pinned mount")))


async def test_wait_for_a_detach_does_not_make_the_mount_look_slow(bed, hub):
    student = await bed.student(hub)
    disk = student.disk
    disk.detach_seconds, disk.attach_seconds, disk.mount_seconds = 32, 0, 3
    await student.a.cordon()
    await student.stop()

    spawn = await student.spawn()

    assert spawn.succeeded and "not finished opening" not in " ".join(spawn.messages)


async def test_server_starts_on_the_node_that_the_drivers_error_names(bed, hub):
    async def play(named_by):
        student = await bed.student(hub)
        await s.clean_stop(student)
        student.a.hold_without_attachment(student.disk, named_by)

        assert (await student.spawn()).succeeded

        assert student.node() is student.a and not student.log("va-guard: release")
        await student.until_event("SpawnSaved")

    await asyncio.gather(play("id"), play("name"))


async def test_server_leaves_a_node_that_can_attach_or_mount_nothing(bed, shared_hub):
    hub = await shared_hub(SPAWNER + IMPATIENT)

    async def play(trait, has_a_choice):
        student = await bed.student(hub)
        await s.clean_stop(student)
        setattr(student.b, trait, NO_SLOT)
        if has_a_choice:
            assert (await student.spawn()).succeeded and student.node() is student.a
            return
        await student.a.cordon()
        spawn = await student.begin_spawn()
        await student.until_logged("va-guard: withdraw", "reason=turned-down")
        setattr(student.b, trait, None)
        assert (await spawn).succeeded and student.node() is student.b

    await asyncio.gather(
        play("attach_error", True), play("mount_error", True), play("attach_error", False)
    )
    assert await hub.metric("saved_spawns_total", how="move") >= 2


async def test_pin_is_tried_again_when_room_appears(bed, hub, shared_hub):
    async def play(hub, block, unblock):
        student = await bed.student(hub)
        await block(student)
        spawn = await student.begin_spawn()
        await spawn.until_it_says("could damage them")

        student.a.starts_pods = False
        await unblock(student.a)
        await spawn.until_it_says(f" to {student.a.name}")  # the open page sees each pod's Events
        student.a.starts_pods = True

        assert (await spawn).succeeded and student.node() is student.a
        await student.until_event("SpawnSaved")

    await asyncio.gather(
        play(hub, s.stuck_unmount_on_cordoned_node, lambda node: node.cordon(False)),
        play(
            await shared_hub(SPAWNER + IMPATIENT),
            s.stuck_unmount_on_full_node,
            lambda node: node.empty(),
        ),
    )


async def test_claim_that_is_being_deleted_fails_the_spawn_at_once(bed, hub):
    student = await bed.student(hub)
    await s.open_in_viewer(student)
    await bed.client.delete("persistentvolumeclaims", student.claim, student.namespace)

    spawn = await student.spawn()

    assert "the storage for your files is being deleted" in spawn.failure
    assert "claim-deleted" in (await student.until_event("SpawnFailed"))["message"]


async def test_start_that_runs_out_of_time_names_a_volumes_cause_and_no_other(bed, own_hub):
    hub = await own_hub(SPAWNER + "c.Spawner.consecutive_failure_limit = 0")

    async def play(trait=None, **traits):
        student = await bed.student(hub)
        await s.clean_stop(student)
        for node in (student.a, student.b):
            if trait:
                setattr(node, trait, NO_SLOT)
            elif not traits:
                await bed.client.patch(
                    "nodes", node.name, {"metadata": {"labels": {"testbed/zone": "x"}}}
                )
        return (await student.spawn(start_timeout=10, **traits)).failure

    attach, mount, zone, missing, image, room = await asyncio.gather(
        play("attach_error"),
        play("mount_error"),
        play(),
        play(volumes=[{"name": "home", "persistentVolumeClaim": {"claimName": "nowhere"}}]),
        play("pull_error"),
        play(cpu_guarantee=9999.0),
    )

    assert "cannot attach your files" in attach and NO_SLOT in attach
    assert "cannot open your files" in mount and NO_SLOT in mount
    assert "no machine that can use your files" in zone and "affinity" in zone
    assert '"nowhere" not found' in missing
    for ours in (attach, mount, zone, missing):
        unquoted = re.sub('It says: ".*"', "", ours)
        assert not re.search(r"\b(pod|node|volume|claim)", unquoted, re.I)
    assert "your files" not in (image + room).lower()


async def test_stop_does_not_wait_for_a_dead_plugin_and_leaves_the_next_start_safe(bed, hub):
    async def play(*driver):
        student = await bed.student(hub, *driver)
        student.a.kill_plugin()
        await student.stop(timeout=20)
        assert student.log("va-guard: stop") and student.a.has_mounted(student.disk)
        spawn = await student.begin_spawn()
        await spawn.until_it_says("previous server" if driver else "starting there")

        student.a.kill_plugin(False)

        assert (await spawn).succeeded

    await asyncio.gather(play(), play(NO_ATTACH))


async def test_sites_own_stop_runs_to_its_end_when_the_guard_stops_waiting(bed, own_hub):
    site = """
from kubespawner import KubeSpawner
from jupyterhub_va_guard import VAGuardSpawner
class Site(KubeSpawner):
    async def stop(self, now=False):
        await super().stop(now=True)
        self.log.info("site: stopped")
c.JupyterHub.spawner_class = type("Mine", (VAGuardSpawner, Site), {})
"""
    hub = await own_hub(site)
    student = await bed.student(hub, NO_ATTACH)
    student.a.cut_off()
    await student.a.until_not_ready()

    await student.stop(timeout=20)

    assert "site: stopped" in hub.log and student.pod()
