"""The check that each volume detaches."""

import asyncio

import pytest

from testbed import situations as s
from testbed.cluster.truth import EBS, NFS
from testbed.hub.process import PLAIN, SPAWNER
from testbed.processes import until


def detaches_timed(hub, count):
    async def is_so():
        return await hub.metric("detach_duration_seconds_count") == count

    return until(is_so, f"{count} detaches to be timed")


@pytest.mark.smoke
async def test_stop_does_not_wait_for_the_detach_and_its_time_is_recorded(
    bed, own_hub, entry_point
):
    hub = await own_hub(entry_point)
    student = await bed.student(hub)
    student.disk.detach_error = "rpc error: code = Unavailable desc = not yet"

    await student.stop()

    assert student.attachments
    assert await hub.metric("detach_duration_seconds_count") == 0
    student.disk.detach_error = None
    await detaches_timed(hub, 1)
    assert await hub.metric("detach_duration_seconds_sum") > 0
    await hub.until_idle()
    assert not student.log()


async def test_ordinary_stops_raise_no_warning(bed, own_hub, entry_point):
    hub = await own_hub(entry_point)

    async def quick_restart(student):
        student.disk.detach_seconds = 5
        await student.stop()
        assert (await student.spawn()).succeeded

    async def deleted_user(student):
        disk = student.disk
        assert (await hub.api("DELETE", f"/users/{student.name}"))[0] == 204
        await until(lambda: not disk.plugged_into, "the disk to detach")

    async def play(story):
        await story(await bed.student(hub))

    await asyncio.gather(*map(play, (s.clean_stop, s.open_in_viewer, quick_restart, deleted_user)))

    await hub.until_idle()
    assert [line for line in hub.guard_lines() if not line.startswith("[I ")] == []
    assert await hub.metric("leaks_total") == await hub.metric("errors_total") == 0
    assert ("create", "events") not in hub.guard_writes()


async def test_volume_is_repaired_before_its_user_returns(bed, hub):
    async def play(situation, driver):
        student = await bed.student(hub, driver)
        await situation(student)
        await until(lambda: not student.attachments, "the repair")
        assert student.log("va-guard: release")

    await asyncio.gather(play(s.stuck_unmount, NFS), play(s.node_deleted, EBS))


async def test_leak_is_reported_with_what_to_do_and_then_closed(bed, own_hub):
    """The times are tested in test_controller.py."""
    hub = await own_hub(
        SPAWNER + "from jupyterhub_va_guard.rules import timings\ntimings.LEAK = 16"
    )
    mounted = await bed.student(hub)
    await s.stuck_unmount(mounted)

    line = await mounted.until_logged("va-guard: leak")
    assert "reason=still-mounted" in line and "va-guard release" in line
    assert "va-guard release" in (await mounted.until_event("VolumeLeaked"))["message"]
    assert await hub.metric("leaks_total") == await hub.metric("stuck_volumes") == 1
    mounted.a.stick_unmounts(False)

    await mounted.until_logged("va-guard: resolved", "outcome=detached")
    await mounted.until_event("VolumeRecovered")
    assert await hub.metric("stuck_volumes") == 0


async def test_claim_that_the_hub_never_knew_is_looked_after_with_nobody_logged_in(bed, own_hub):
    hub = await own_hub(PLAIN)
    student = await bed.student(hub)
    await s.node_powered_off(student)

    async def lose_the_database():
        (hub.folder / "jupyterhub.sqlite").unlink()

    hub.configure(SPAWNER)
    await hub.restart(while_down=lose_the_database)

    await until(lambda: not student.attachments, "the repair")
    assert student.log("va-guard: release")


async def test_check_runs_for_a_pod_that_died_while_the_hub_was_down(bed, own_hub, entry_point):
    hub = await own_hub(PLAIN)
    student = await bed.student(hub, NFS)
    student.a.stick_unmounts()

    async def pod_dies():
        await bed.client.delete("pods", student.pod()["metadata"]["name"], hub.namespace)
        await until(lambda: student.pod() is None, "the pod to go")

    hub.configure(entry_point)
    await hub.restart(while_down=pod_dies)

    await until(lambda: not student.attachments, "the repair")
    assert student.log("reason=network-filesystem")


async def test_state_keeps_every_claim_and_loads_in_plain_kubespawner(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub, pvc_name="scratch")
    assert "va_guard_claims" not in hub.saved_state(student.name)
    await student.stop()
    await detaches_timed(hub, 1)
    await student.create_claim("of-a-profile")  # KubeSpawner 7.1 makes only a server's first claim
    claims = ["of-a-profile", "scratch"]
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
    spawn = await student.spawn(pvc_name="of-a-profile", volumes=volumes, volume_mounts=[])
    assert spawn.succeeded and hub.saved_state(student.name)["va_guard_claims"] == claims

    for config in (PLAIN, SPAWNER):
        hub.configure(config)
        await hub.restart()
        assert (await hub.server(student.name))["ready"]

    await student.stop()
    assert hub.saved_state(student.name)["pvc_name"] == "of-a-profile"
    assert "va_guard_claims" not in hub.saved_state(student.name)
    await detaches_timed(hub, 2)


async def test_check_runs_for_a_pod_that_died_by_itself(bed, own_hub, entry_point):
    hub = await own_hub(entry_point + "c.Spawner.poll_interval = 1")
    student = await bed.student(hub)

    await bed.client.delete("pods", student.pod()["metadata"]["name"], hub.namespace)

    await detaches_timed(hub, 1)
    await student.until_the_hub_sees_it_stopped()


async def test_many_stops_at_once_cost_no_request(bed, own_hub):
    """`make bench` does this with 500."""
    hub = await own_hub()
    await hub.until_watching()
    await bed.cluster.add_node("roomy")
    users = [f"culled-{number}" for number in range(30)]
    await hub.add_users(*users)
    spawns = [await hub.begin_spawn(user) for user in users]
    assert all(spawn.succeeded for spawn in await asyncio.gather(*spawns))
    for disk in bed.cluster.truth.disks.values():
        disk.detach_seconds = 6
    position = bed.control_plane.audit_position()

    await asyncio.gather(*map(hub.stop_server, users))

    await detaches_timed(hub, len(users))
    await hub.until_idle()
    # A stop that is slow, on a busy machine, makes sure that the kubelet is there.
    assert {r["objectRef"]["resource"] for r in hub.requests(position, True)} <= {"leases"}
