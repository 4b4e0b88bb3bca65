"""The background check that each volume detaches."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from testbed import situations as s
from testbed.api_proxy import is_from_guard
from testbed.hub import PLAIN, SPAWNER
from testbed.processes import until
from testbed.truth import EBS, NFS, RBD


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


async def test_volume_is_repaired_before_its_user_returns(bed, either_hub):
    async def play(situation, driver):
        student = await bed.student(either_hub, driver)
        await situation(student)
        await until(lambda: not student.attachments, "the repair")
        assert student.log("va-guard: release")

    await asyncio.gather(play(s.stuck_unmount, NFS), play(s.node_deleted, EBS))


async def test_leak_is_reported_once_with_what_to_do(bed, own_hub, entry_point):
    hub = await own_hub(entry_point)
    mounted, cut_off, slow = [await bed.student(hub, driver) for driver in (EBS, RBD, EBS)]
    slow.disk.detach_seconds = 300
    await asyncio.gather(s.stuck_unmount(mounted), s.node_cut_off(cut_off), slow.stop())

    line = await mounted.until_logged("va-guard: leak")
    assert "reason=still-mounted" in line and "va-guard release" in line
    line = await cut_off.until_logged("va-guard: leak")
    assert "reason=may-be-writing" in line and "kubectl taint" in line

    def looks_at_the_node():
        names = [request["objectRef"].get("name") for request in hub.requests(guard_only=True)]
        return names.count(mounted.a.name)

    looks = looks_at_the_node()
    await until(lambda: looks_at_the_node() > looks, "another look")
    mounted.a.stick_unmounts(False)
    await detaches_timed(hub, 1)
    assert len(hub.guard_lines("va-guard: leak")) == await hub.metric("leaks_total") == 2
    (event,) = await mounted.events()
    assert event["reason"] == "VolumeLeaked" and "va-guard release" in event["message"]


@pytest.mark.parametrize("first_config", [None, PLAIN], ids=["guarded", "plain"])
async def test_check_runs_for_a_pod_that_died_while_the_hub_was_down(
    bed, own_hub, entry_point, first_config
):
    hub = await own_hub(entry_point if first_config is None else first_config)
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
    assert await hub.server(student.name) is None


async def test_ready_node_gets_its_time_to_report_an_unmount_before_any_look(bed, hub):
    student = await bed.student(hub)
    position, stopped = bed.control_plane.audit_position(), datetime.now(UTC)

    await s.stuck_unmount(student)

    def looks():
        reads = hub.requests(position, guard_only=True)
        return [read for read in reads if read["objectRef"].get("name") == student.disk.volume]

    first = (await until(looks, "a look at the volume"))[0]["requestReceivedTimestamp"]
    assert datetime.fromisoformat(first) - stopped > timedelta(seconds=10)


async def test_check_outlasts_a_hub_or_an_api_that_is_busy_with_other_stops(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)

    async def answer_late(request):
        if is_from_guard(request) and student.claim in request.path:
            await asyncio.sleep(11)

    hub.proxy.interfere = answer_late
    await student.stop()

    await detaches_timed(hub, 1)
    assert not student.log()


async def test_many_stops_at_once_share_the_watch(bed, own_hub):
    """`make bench` does this with 500."""
    hub = await own_hub()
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
    requests = Counter(
        (r["verb"], r["objectRef"]["resource"]) for r in hub.requests(position, True)
    )
    assert requests[("get", "persistentvolumeclaims")] == len(users)
    assert requests[("list", "volumeattachments")] == 0
    assert requests.total() <= 10 * len(users)  # a slow unmount gets one look
