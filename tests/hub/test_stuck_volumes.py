"""Each way that a volume gets stuck, through a real hub's REST API."""

import asyncio

import pytest

from testbed import situations as s
from testbed.cluster.truth import CINDER, CLOUD_DIRECTOR, EBS, NFS, RBD
from testbed.hub.process import PLAIN
from testbed.processes import until
from testbed.simulated.kubelet import OUT_OF_SERVICE_TAINT

# Past the settle time, so that a release which must not happen has had its chance.
GIVE_UP = 27


def name_of(value):
    return getattr(value, "__name__", None) or getattr(value, "name", None)


async def test_every_situation_blocks_plain_kubespawner(bed, own_hub):
    hub = await own_hub(PLAIN + "c.Spawner.consecutive_failure_limit = 0", rights=None)

    async def play(situation, driver):
        student = await bed.student(hub, driver)
        await situation(student)
        spawn = await student.spawn(start_timeout=GIVE_UP)
        reasons = {event["raw_event"]["reason"] for event in spawn.events if "raw_event" in event}
        assert spawn.failure and "FailedAttachVolume" in reasons, (situation, spawn.messages)

    await asyncio.gather(
        play(s.stuck_unmount, EBS),
        play(s.stuck_unmount_on_full_node, NFS),
        play(s.stuck_unmount_on_cordoned_node, NFS),
        play(s.open_in_viewer, EBS),
        play(s.open_in_viewer_on_full_node, EBS),
        play(s.forgotten_attachment, EBS),
        play(s.forgotten_attachment_on_full_node, EBS),
        play(s.node_deleted, EBS),
        play(s.node_deleted, CLOUD_DIRECTOR),
        play(s.node_cut_off, RBD),
        play(s.node_powered_off, EBS),
        play(s.detach_failing, EBS),
    )


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("situation", "message"),
    [
        (s.stuck_unmount, "so your server is starting there"),
        (s.forgotten_attachment, "so your server is starting there"),
        (s.open_in_viewer, 'in use by the program "viewer-'),
    ],
    ids=name_of,
)
async def test_server_starts_on_the_node_that_has_its_volume(bed, either_hub, situation, message):
    student = await bed.student(either_hub)
    await situation(student)
    student.a.starts_pods = False  # or the page may open too late to see a message

    spawn = await student.begin_spawn()
    await spawn.until_it_says(message)
    student.a.starts_pods = True

    assert (await spawn).succeeded
    assert student.node() is student.a
    (line,) = student.log("va-guard: pin")
    assert f"claim={student.namespace}/{student.claim} pv={student.disk.volume}" in line
    assert f"node={student.a.name} rule=8" in line


async def test_second_named_server_starts_beside_the_first(bed, either_hub):
    student = await bed.student(either_hub, name=f"Alice.{either_hub.namespace}@uni.edu".lower())

    assert (await student.spawn("gpu")).succeeded

    assert student.node("gpu") is student.node() is student.a


@pytest.mark.parametrize(
    "situation", [s.stuck_unmount_on_full_node, s.stuck_unmount_on_cordoned_node], ids=name_of
)
async def test_nfs_volume_is_released_from_a_node_that_has_no_room(bed, hub, situation):
    student = await bed.student(hub, NFS)
    await situation(student)
    s.let_the_first_release_count(student)

    spawn = await student.spawn()

    assert spawn.succeeded
    assert student.node() is student.b
    assert "Checking whether they can be moved safely" in spawn.guard_messages[0]
    assert bool(student.log("va-guard: withdraw")) is (situation is s.stuck_unmount_on_full_node)
    (line,) = student.log("va-guard: release")
    assert "rule=11" in line and "how=remove-in-use-entry" in line
    await student.until_event("VolumeReleased")
    described = await bed.control_plane.run(
        "kubectl", "describe", "pvc", student.claim, "-n", student.namespace
    )
    assert "VolumeReleased" in described.stdout and "network filesystem" in described.stdout


async def test_wait_for_the_controller_just_after_a_detach_has_its_reason(bed, hub):
    student = await bed.student(hub)
    await student.stop_and_detach()

    with bed.control_plane.controller_manager.paused():
        spawn = await student.begin_spawn()
        await spawn.until_it_says("Your files are being moved")

    assert (await spawn).succeeded


async def test_release_goes_on_when_the_kubelet_lists_the_volume_again_first(bed, hub):
    student = await bed.student(hub, NFS)
    await s.stuck_unmount_on_full_node(student)

    with bed.control_plane.controller_manager.paused():
        spawn = await student.begin_spawn()
        await student.until_logged("va-guard: release", "how=remove-in-use-entry")
        await student.until_logged("va-guard: release", "how=delete-attachment")
        await until(lambda: student.disk.entry in student.a.volumes_in_use, "the entry's return")

    assert (await spawn).succeeded and student.node() is student.b


@pytest.mark.parametrize(
    ("situation", "reason"),
    [
        (s.stuck_unmount_on_full_node, "still-mounted"),
        (s.stuck_unmount_on_cordoned_node, "draining"),
    ],
    ids=name_of,
)
async def test_mounted_block_volume_is_left_alone_and_the_spawn_says_why(
    bed, hub, situation, reason
):
    student = await bed.student(hub)
    await situation(student)

    spawn = await student.spawn(start_timeout=GIVE_UP)

    assert "Moving them could damage them" in spawn.failure
    assert student.disk.entry in student.a.volumes_in_use
    assert student.disk.plugged_into == {student.a.machine}
    (line,) = [x for x in student.log("va-guard: wait") if f"reason={reason}" in x]
    assert f'run="va-guard release --namespace {student.namespace} pvc/{student.claim}"' in line
    await until(lambda: student.pod() is None, "the pod to go")
    assert f"reason={reason}" in student.log("va-guard: spawn")[0]
    await student.until_event("SpawnFailed")


async def test_spawn_names_the_server_in_its_way_and_goes_on_when_that_stops(bed, hub):
    student = await bed.student(hub)
    assert (await student.spawn("gpu")).succeeded
    await student.stop()
    await student.a.fill()

    spawn = await student.begin_spawn()
    await spawn.until_it_says('in use by your server "gpu", on a machine with no room for this one')
    await student.stop("gpu")

    assert (await spawn).succeeded
    assert student.node() is student.b
    assert not student.log("va-guard: release")


async def test_spawn_names_the_viewer_in_its_way_and_goes_on_when_that_ends(bed, hub):
    student = await bed.student(hub, NFS)
    await s.open_in_viewer_on_full_node(student)

    spawn = await student.begin_spawn()
    await spawn.until_it_says(f'the program "viewer-{student.zone}", on a machine with no room')
    await student.close_viewer()

    assert (await spawn).succeeded
    assert student.node() is student.b


async def test_another_users_server_is_named_to_the_admin_only(bed, hub):
    owner = await bed.student(hub)
    guest = await bed.new_student(hub)
    await owner.a.fill()

    spawn = await guest.spawn(pvc_name=owner.claim, start_timeout=10)

    assert "in use by someone else" in spawn.failure
    assert owner.name not in " ".join([*spawn.guard_messages, spawn.failure])
    assert guest.log(f"holders=jupyter-{owner.name}")


async def test_read_write_once_pod_claim_waits_for_its_holder_without_a_pin(bed, hub):
    student = await bed.student(hub, storage_access_modes=["ReadWriteOncePod"])

    spawn = await student.begin_spawn("second")
    await spawn.until_it_says("your default server, and can be open in only one place at a time")
    assert not student.log("va-guard: pin")
    await student.stop()

    assert (await spawn).succeeded


async def test_forgotten_attachment_is_deleted_when_its_node_has_no_room(bed, hub):
    student = await bed.student(hub)
    await s.forgotten_attachment_on_full_node(student)

    assert (await student.spawn()).succeeded

    assert student.node() is student.b
    (line,) = student.log("va-guard: release")
    assert "rule=10" in line and "how=delete-attachment" in line


@pytest.mark.parametrize(
    "driver", [EBS, pytest.param(CLOUD_DIRECTOR, marks=pytest.mark.smoke)], ids=name_of
)
async def test_volume_of_a_deleted_node_is_released(bed, either_hub, driver):
    student = await bed.student(either_hub, driver)
    await s.node_deleted(student)

    spawn = await student.spawn(start_timeout=120)

    assert spawn.succeeded
    assert list(student.attachments) == [student.b.name]
    assert student.log("va-guard: release") and student.log("rule=5")
    await student.until_event("VolumeRecovered")
    expected = {"VolumeReleased", "VolumeRecovered"}
    expected |= {"FinalizerDropped"} if driver.fails_without_vm else set()
    assert {event["reason"] for event in await student.events()} - {"SpawnSaved"} == expected
    assert "administrator" not in " ".join(spawn.guard_messages)


async def test_wait_for_the_controller_to_notice_an_earlier_release_has_a_reason(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    student.a.power_off()
    await student.a.until_not_ready()

    with bed.control_plane.controller_manager.paused():
        await student.a.destroy()
        await until(lambda: not student.attachments, "the attachment to go")
        spawn = await student.begin_spawn()
        await spawn.until_it_says("Your files are being moved")

    assert (await spawn).succeeded


async def strand_an_attachment_that_cannot_be_detached(bed, student):
    """Leaves what Kubernetes' own force detach does: a dead attachment that blocks nobody."""
    await s.node_deleted(student)
    await bed.client.delete("volumeattachments", student.disk.attachment_name(student.a.name))


async def test_dead_attachment_is_dropped_while_the_server_runs_on_a_live_node(bed, hub):
    student = await bed.student(hub, CLOUD_DIRECTOR)
    await strand_an_attachment_that_cannot_be_detached(bed, student)
    await student.attach_behind_the_controller(student.b)
    await bed.cluster.add_node(f"{student.zone}-c", student.zone)
    await student.b.taint("testbed/second-choice", "PreferNoSchedule")

    assert (await student.spawn()).succeeded

    assert student.node() is student.b
    await until(lambda: list(student.attachments) == [student.b.name], "the dead one to go")
    assert student.log("has since attached the volume elsewhere")


async def test_finalizer_stays_on_a_driver_that_can_attach_twice(bed, hub):
    student = await bed.student(hub, CINDER)
    student.disk.detach_error = "rpc error: code = NotFound desc = no such server"
    await strand_an_attachment_that_cannot_be_detached(bed, student)

    spawn = await student.spawn(start_timeout=GIVE_UP)

    assert "no such server" in spawn.failure
    assert student.attachments[student.a.name]["metadata"]["finalizers"]


async def test_nothing_is_released_from_a_node_that_is_cut_off_and_writing(bed, hub):
    students = [await bed.student(hub, driver) for driver in (EBS, RBD, NFS)]

    async def play(student):
        await s.node_cut_off(student)
        spawn = await student.spawn(start_timeout=GIVE_UP)
        assert "is not responding. It may still be writing" in spawn.guard_messages[0]
        assert "is not responding" in spawn.failure
        assert student.a.machine.mounts[student.disk]
        assert student.disk.entry in student.a.volumes_in_use
        assert "in about 6 minutes" in spawn.guard_messages[0]
        (line,) = student.log("va-guard: wait")
        assert f'run="kubectl taint node {student.a.name} {OUT_OF_SERVICE_TAINT}=' in line

    await asyncio.gather(*map(play, students))


async def test_the_command_in_the_log_lets_a_waiting_spawn_go_on(bed, hub):
    student = await bed.student(hub, RBD)
    await s.node_cut_off(student)
    spawn = await student.begin_spawn()
    line = await student.until_logged("reason=may-be-writing")

    student.a.power_off()
    await bed.control_plane.run(*line.rpartition('run="')[2].rstrip('"').split())

    assert (await spawn).succeeded
    assert not student.log("va-guard: release")


async def test_pod_bound_elsewhere_is_withdrawn_when_the_old_node_returns(bed, either_hub):
    student = await bed.student(either_hub)
    student.a.stick_unmounts()
    await s.node_cut_off(student)
    spawn = await student.begin_spawn()
    await until(lambda: student.pod() and student.node() is student.b, "the pod to be bound")

    student.a.come_back()

    assert (await spawn).succeeded
    assert student.node() is student.a


async def test_volume_of_a_powered_off_node_is_released_only_if_it_can_be_fenced(bed, hub):
    async def play(driver):
        student = await bed.student(hub, driver)
        await s.node_powered_off(student)
        return student, await student.spawn(start_timeout=180 if driver.unplugs else GIVE_UP)

    (student, fenced), (_, unfenced) = await asyncio.gather(play(EBS), play(RBD))

    assert fenced.succeeded
    assert student.log("rule=4 reason=node-off")
    assert "may still be writing" in unfenced.failure


async def test_node_rebuilt_under_its_old_name_is_not_taken_for_the_old_machine(bed, hub):
    async def play(driver):
        student = await bed.student(hub, driver)
        await s.forgotten_attachment(student)
        await student.a.remove_from_cluster()
        rebuilt = await bed.cluster.add_node(student.a.name, student.zone)
        await rebuilt.taint("testbed/second-choice", "PreferNoSchedule")
        spawn = await student.begin_spawn()
        await student.until_logged("va-guard: wait")
        return student, spawn

    (fenced, spawn), (unfenced, _) = await asyncio.gather(play(EBS), play(RBD))

    line = await fenced.until_logged("va-guard: release")
    await until(lambda: fenced.a.name not in fenced.attachments, "the attachment to go")
    assert fenced.disk.plugged_into == {fenced.a.machine}
    await fenced.a.destroy(event=False)

    assert (await spawn).succeeded
    assert "reason=node-replaced" in line and "refuses a second attachment" in line
    assert "unplugs" not in line
    assert unfenced.log("has left the cluster") and not unfenced.log("va-guard: release")
    assert not fenced.log("va-guard: pin") and not unfenced.log("va-guard: pin")


async def test_failing_detach_is_quoted_and_the_spawn_goes_on_when_it_ends(bed, hub):
    student = await bed.student(hub)
    await s.detach_failing(student)

    spawn = await student.begin_spawn()
    await spawn.until_it_says('says: "rpc error: code = Internal desc = the array is offline"')
    assert not student.log("va-guard: pin")
    student.disk.detach_error = None

    assert (await spawn).succeeded


async def test_failing_attach_on_another_node_is_quoted_without_a_pin(bed, hub):
    student = await bed.student(hub)
    await student.stop_and_detach()
    student.disk.attach_error = "rpc error: code = Internal desc = no free slot"
    await student.attach_behind_the_controller(student.a, wait=False)

    spawn = await student.spawn(start_timeout=12)

    assert "stuck attaching" in spawn.failure and "no free slot" in spawn.failure
    assert not student.log("va-guard: pin")


async def test_pin_waits_for_a_placeholder_to_be_preempted(bed, hub):
    student = await bed.student(hub)
    await student.a.fill("placeholder")
    await s.stuck_unmount(student)

    assert (await student.spawn()).succeeded

    assert student.node() is student.a
    assert not student.log("va-guard: withdraw")


async def test_no_pin_while_claims_are_held_on_different_nodes(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    assert (await student.spawn("other", pvc_name="scratch")).succeeded
    assert student.node("other") is student.b
    volumes = [
        {"name": name, "persistentVolumeClaim": {"claimName": claim}}
        for name, claim in (("home", student.claim), ("scratch", "scratch"))
    ]

    spawn = await student.begin_spawn(volumes=volumes)
    await student.until_logged("va-guard: wait")
    assert not student.log("va-guard: pin")
    await student.stop("other")
    student.a.stick_unmounts(False)

    assert (await spawn).succeeded


@pytest.mark.parametrize("node_is_off", [False, True], ids=["ready-node", "dead-node"])
async def test_leftover_pod_is_removed_first(bed, own_hub, node_is_off):
    hub = await own_hub()
    student = await bed.student(hub)
    leftover = student.pod()["metadata"]["uid"]
    if node_is_off:
        await student.a.shut_down()

    async def lose_the_database():
        (hub.folder / "jupyterhub.sqlite").unlink()

    await hub.restart(while_down=lose_the_database)
    await hub.add_users(student.name)
    await hub.until_it_logs("started")
    position = bed.control_plane.audit_position()

    assert (await student.spawn()).succeeded

    assert student.pod()["metadata"]["uid"] != leftover
    assert node_is_off or hub.guard_writes(position)[0] == ("delete", "pods")
    assert "Found existing pod" not in hub.log
