"""A start that fails or waits tells the user and the admin its true cause, and tells it once."""

import asyncio

import pytest
from kubespawner import KubeSpawner
from spawn_helpers import IMPATIENT, spawn_and_watch, warnings

from testbed import situations as s
from testbed.cluster import error_texts
from testbed.cluster.node import GPU
from testbed.processes import until
from testbed.simulated.node import DEVICE_NOT_FOUND


@pytest.fixture
async def hub(shared_hub):
    return await shared_hub(IMPATIENT)


@pytest.fixture
def new_student(bed, hub):
    """With a stopped server and a free disk. The next pod goes to node B."""

    async def new():
        student = await bed.student(hub)
        await s.clean_stop(student)
        return student

    return new


async def test_home_that_cannot_be_written_to(bed, new_student):
    async def for_good(error, words, reason):
        student = await new_student()
        student.disk.write_error = error

        spawn, pods = await spawn_and_watch(bed, student, http_timeout=20)

        assert words in (spawn.failure or ""), spawn.messages
        assert warnings(student, f"reason={reason}") and len(pods) == 1

    async def until_the_first_restart():
        student = await new_student()
        student.disk.write_error = error_texts.HOME_FULL
        spawn = await student.begin_spawn(http_timeout=60)
        await until(lambda: "exitCode" in str(student.pod()), "the first crash")

        student.disk.write_error = None

        assert (await spawn).succeeded, spawn.messages

    await asyncio.gather(
        for_good(error_texts.HOME_FULL, "is full", "home-full"),
        for_good(error_texts.HOME_OVER_QUOTA, "quota", "home-full"),
        for_good(error_texts.HOME_READ_ONLY, "read-only", "home-read-only"),
        until_the_first_restart(),
    )


async def test_profile_that_the_old_node_cannot_run(bed, hub):
    async def play(**profile):
        student = await bed.student(hub)
        await student.b.add_gpu()
        await student.b.label({"accelerator": "t4"})
        await s.stuck_unmount(student)
        spawn = await student.begin_spawn(start_timeout=45, **profile)

        await spawn.until_it_says("Choose the profile that you used last time")
        await student.until_logged("reason=other-profile")

        assert "has room" not in " ".join(spawn.guard_messages)
        await student.stop()
        assert (await student.spawn()).succeeded and student.node() is student.a

    await asyncio.gather(
        play(extra_resource_limits={GPU: "1"}), play(node_selector={"accelerator": "t4"})
    )


async def test_clouds_quota_that_only_an_event_on_the_claim_tells(bed, hub):
    student = await bed.new_student(hub)
    await student.add_node("a")
    bed.cluster.provisioning_errors[student.name] = error_texts.VOLUME_QUOTA

    spawn = await student.spawn(start_timeout=20)

    assert "exceeded your maximum gp3 storage limit" in spawn.failure
    assert warnings(student, "reason=provisioning-failing")


async def test_corrupt_filesystem_is_the_last_word_though_time_runs_out_in_a_move(new_student):
    student = await new_student()
    student.disk.mount_error, student.disk.detach_seconds = error_texts.CORRUPT_FILESYSTEM, 60

    spawn = await student.spawn(start_timeout=35)

    assert "fsck" in spawn.failure, spawn.messages
    assert "Nothing is in the way" not in " ".join(spawn.messages)


async def test_aborted_for_ever_is_not_interrupted_and_ends_as_a_fault(bed, new_student):
    student = await new_student()
    student.disk.attach_error = error_texts.NOT_READY_FOR_WORKLOADS

    spawn, pods = await spawn_and_watch(bed, student, start_timeout=30)

    assert "is not ready for workloads" in spawn.failure and len(pods) == 1
    assert warnings(student, "reason=attach-failing"), student.log()


async def test_long_error_with_ever_new_request_ids_is_one_line_with_its_cause(new_student):
    student = await new_student()
    student.disk.attach_error = error_texts.ATTACHMENT_LIMIT

    spawn = await student.spawn(start_timeout=14)

    quotes = [text for text in spawn.guard_messages if "rpc error" in text or "free slot" in text]
    assert len(quotes) == 1 and "no free slot" in quotes[0], quotes
    assert "no free slot" in spawn.failure
    assert warnings(student, "no free slot"), student.log()


async def test_error_that_has_ended_hides_no_later_one(new_student):
    async def play(trait, later_error):
        student = await new_student()
        await student.a.cordon()
        student.b.mount_error = DEVICE_NOT_FOUND
        spawn = await student.begin_spawn(start_timeout=30, http_timeout=15)
        await spawn.until_it_says("device not found")
        student.b.mount_error = None
        setattr(student.disk, trait, later_error)
        return (await spawn).failure

    corrupt, full = await asyncio.gather(
        play("mount_error", error_texts.CORRUPT_FILESYSTEM),
        play("write_error", error_texts.HOME_FULL),
    )

    assert "fsck" in corrupt and "is full" in full
    assert "device not found" not in corrupt + full


@pytest.mark.smoke
@pytest.mark.skipif(
    not hasattr(KubeSpawner, "slow_spawn_message"), reason="KubeSpawner 7.0 has no such message"
)
async def test_kubespawners_slow_spawn_message_does_not_bury_a_known_cause(bed, hub):
    student = await bed.student(hub)
    await s.detach_failing(student)
    every_second = {"slow_spawn_message_threshold": 3, "slow_spawn_message_frequency": 1}

    spawn = await student.spawn(start_timeout=20, **every_second)

    ours = [event["message"] for event in spawn.events if "progress" not in event]
    assert sum("Please be patient" in text for text in ours) <= 1, ours
    # The cause is said once, and again after each line of KubeSpawner's that would bury it.
    assert len(ours) <= 2 + (len(spawn.events) - len(ours)), ours
    assert "the array is offline" in ours[-1], ours
