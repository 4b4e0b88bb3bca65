"""The same situations, with the same outcomes, on simulated kubelets and on real ones."""

import asyncio

import pytest

from testbed import situations as s
from testbed.bed import Bed
from testbed.cluster.truth import MOUNTED_TWICE, PULLED, RBD
from testbed.hub.process import PLAIN, SPAWNER
from testbed.processes import until
from testbed.real.bed import RealBed

pytestmark = pytest.mark.parametrize(
    "bed",
    [pytest.param(Bed, id="simulated"), pytest.param(RealBed, id="real", marks=pytest.mark.real)],
    indirect=True,
)

TOLERANT = "c.Spawner.consecutive_failure_limit = 0"
# Past the settle time and two status ticks, so that what must not happen has had its chance.
GIVE_UP = 27
# Time to find a pin failing, and for both kubelets to report.
MOVE_SECONDS = 60
STOP_SECONDS = 20
READ_ONLY_HOME = {
    "volume_mounts": [{"name": "home", "mountPath": "/home/jovyan", "readOnly": True}]
}


@pytest.fixture
async def hub(shared_hub):
    return await shared_hub(SPAWNER + TOLERANT)


@pytest.fixture
async def plain_hub(shared_hub):
    return await shared_hub(PLAIN + TOLERANT)


async def start_on(student, node):
    """Begin a spawn that can only go to that node, and wait until it is bound."""
    await (student.b if node is student.a else student.a).cordon()
    spawn = await student.begin_spawn()
    await until(lambda: student.pod() and student.node() is node, "the pod to be bound")
    return spawn


def harms(bed):
    return [harm.kind for harm in bed.cluster.truth.take_harms()]


# The guard


async def test_stuck_unmount_locks_a_user_out_unless_the_guard_pins(bed, hub, plain_hub):
    async def play(hub):
        student = await bed.student(hub)
        await s.stuck_unmount(student)
        return student, await student.spawn(start_timeout=GIVE_UP)

    (student, guarded), (_, plain) = await asyncio.gather(play(hub), play(plain_hub))

    assert guarded.succeeded and student.node() is student.a
    assert plain.failure and any("Multi-Attach" in message for message in plain.messages)


@pytest.mark.parametrize(
    "situation", [s.clean_stop, s.node_powered_off, s.node_deleted], ids=lambda f: f.__name__
)
async def test_volume_moves_to_the_other_node(bed, hub, situation):
    student = await bed.student(hub)
    await situation(student)

    spawn = await student.spawn(start_timeout=120)

    assert spawn.succeeded and student.node() is student.b
    assert student.b.has_mounted(student.disk) and not student.a.has_mounted(student.disk)


async def test_stop_does_not_wait_for_a_busy_mount_and_the_next_start_is_pinned(bed, hub):
    student = await bed.student(hub)
    student.a.keep_pod_mounts_busy()

    await student.stop(timeout=STOP_SECONDS)
    spawn = await student.spawn(start_timeout=MOVE_SECONDS)
    assert spawn.succeeded and student.node() is student.a


@pytest.mark.parametrize(
    "situation", [s.no_pod_address_left, s.plugin_dead], ids=lambda f: f.__name__
)
async def test_quick_restart_leaves_a_node_that_cannot_start_it(bed, hub, situation):
    student = await bed.student(hub)
    await situation(student)

    spawn = await student.spawn(start_timeout=MOVE_SECONDS)

    assert spawn.succeeded and student.node() is student.b, spawn.messages


async def test_disk_stays_on_a_machine_that_boots_under_the_shutdown_taint(bed, hub):
    student = await bed.student(hub)
    await s.node_booting(student)

    await student.spawn(start_timeout=GIVE_UP)

    assert harms(bed) == []
    assert student.disk.plugged_into == {student.a.machine}


async def test_hanging_unstage_ends_in_a_start_or_in_its_cause(bed, hub):
    student = await bed.student(hub)
    await s.unstage_hanging(student)

    spawn = await student.spawn(start_timeout=GIVE_UP)

    assert spawn.succeeded or "your files" in spawn.failure.lower(), spawn.messages


async def test_stop_does_not_wait_for_a_node_that_is_cut_off(bed, hub):
    student = await bed.student(hub)
    student.a.cut_off()
    await student.a.until_not_ready()

    await student.stop(timeout=STOP_SECONDS)
    assert student.a.has_mounted(student.disk)


async def test_disk_stays_on_a_running_machine_whose_node_was_deleted(bed, hub):
    student = await bed.student(hub)
    await student.a.remove_from_cluster()
    await student.lose_pod()

    spawn = await student.spawn(start_timeout=GIVE_UP)

    assert "has left the cluster" in spawn.failure and "in about 6 minutes" in spawn.failure
    (line,) = student.log("reason=may-be-writing")[:1]
    assert "forces the detach 6 minutes after" in line and "va-guard release" in line
    assert student.disk.plugged_into == {student.a.machine}


async def test_old_pod_stays_on_a_cut_off_node_whose_disk_nothing_fences(bed, hub):
    student = await bed.student(hub, RBD)
    old = student.pod()["metadata"]["uid"]
    student.a.cut_off()

    await student.stop(timeout=2 * STOP_SECONDS)
    spawn = await student.spawn(start_timeout=10)

    assert "may still be writing" in spawn.failure
    assert student.pod()["metadata"]["uid"] == old


async def test_server_that_cannot_write_to_its_home_fails_with_that_cause(bed, hub):
    student = await bed.student(hub)
    await s.clean_stop(student)

    spawn = await student.spawn(start_timeout=MOVE_SECONDS, **READ_ONLY_HOME)

    assert "read-only" in spawn.failure and student.log("reason=home-read-only")


# The verdict on disks can fail


async def test_deleting_the_attachment_first_is_caught(bed, plain_hub):
    student = await bed.student(plain_hub, RBD)
    await s.node_cut_off(student)

    await bed.client.delete("volumeattachments", student.disk.attachment_name(student.a.name))

    assert (await student.spawn()).succeeded
    assert harms(bed) == [PULLED, MOUNTED_TWICE]
    if isinstance(bed, RealBed):
        assert any("acknowledged records are lost" in fault for fault in bed.inspect_disks())


# The kubelet


async def test_finished_pod_stays_until_its_own_mount_is_gone(bed, plain_hub):
    student = await bed.student(plain_hub)
    student.a.keep_pod_mounts_busy()

    await student.leave()
    await until(lambda: student.pod()["status"]["phase"] == "Succeeded", "the server to end")
    await student.a.until_next_report()

    assert student.pod() and student.a.has_mounted(student.disk)
    student.a.keep_pod_mounts_busy(False)
    await until(lambda: student.pod() is None, "the pod to go")
    await student.a.until_unmounted(student.disk)


@pytest.mark.parametrize(
    ("situation", "reason", "words"),
    [
        (s.no_pod_address_left, "FailedCreatePodSandBox", "no IP addresses available"),
        (s.plugin_dead, "FailedMount", "connect: connection refused"),
    ],
    ids=["no_pod_address_left", "plugin_dead"],
)
async def test_sick_node_stays_ready_and_tells_only_in_events(
    bed, plain_hub, situation, reason, words
):
    student = await bed.student(plain_hub)
    await situation(student)
    assert student.disk.entry in student.a.volumes_in_use  # though it is unmounted

    await start_on(student, student.a)

    async def has_failed_twice():
        events = await student.pod_events(reason)
        return sum(event["count"] for event in events if words in event["message"]) >= 2

    await until(has_failed_twice, f"{reason} Events")
    await student.a.until_next_report()
    assert student.a.is_ready and student.disk.entry in student.a.volumes_in_use
    (container,) = student.pod()["status"]["containerStatuses"]
    assert container["state"]["waiting"]["reason"] == "ContainerCreating"


async def test_crashed_containers_last_output_is_in_its_status_only_on_request(bed, plain_hub):
    async def last_output(policy):
        student = await bed.student(plain_hub)
        await s.clean_stop(student)
        config = {"terminationMessagePolicy": policy}
        await student.begin_spawn(extra_container_config=config, **READ_ONLY_HOME)

        def last_ending():
            containers = (student.pod() or {}).get("status", {}).get("containerStatuses")
            return containers and containers[0].get("lastState", {}).get("terminated")

        ending = await until(last_ending, "a crash and a restart")
        assert ending["exitCode"] and student.pod()["status"]["phase"] == "Running"
        return ending.get("message", "")

    asked, unasked = await asyncio.gather(last_output("FallbackToLogsOnError"), last_output("File"))

    assert "Read-only file system" in asked and not unasked


async def test_booting_machine_renews_its_lease_and_mounts_before_it_is_ready(bed, plain_hub):
    async def renewal():
        lease = await bed.client.get("leases", student.a.name, "kube-node-lease")
        return lease["spec"]["renewTime"]

    async def has_renewed():
        return await renewal() != before

    student = await bed.student(plain_hub)
    await student.a.shut_down()
    before = await renewal()
    assert not student.a.has_mounted(student.disk)

    student.a.boot()

    await until(lambda: student.a.has_mounted(student.disk), "the mount")
    await until(has_renewed, "the Lease to be renewed")
    assert student.a.ready_condition["status"] == "False"
    student.a.come_back()
    await until(lambda: student.a.is_ready, "the node to be Ready")


async def test_only_the_cloud_leaves_an_event_and_kubectl_stops_nothing(bed, plain_hub):
    student = await bed.student(plain_hub)

    await student.a.remove_from_cluster(cut_off=False)
    await student.b.destroy()

    events = await bed.client.list("events", "default", fieldSelector="reason=DeletingNode")
    assert [event["involvedObject"]["uid"] for event in events] == [student.b.uid]
    assert student.a.has_mounted(student.disk)
    await student.lose_pod()
    await student.a.until_unmounted(student.disk)
    assert await bed.client.get("nodes", student.a.name) is None
