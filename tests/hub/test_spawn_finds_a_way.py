"""Starts that plain KubeSpawner cannot make, and that the guard has to make without a detour."""

import asyncio

from spawn_helpers import IMPATIENT, spawn_and_watch

from testbed import situations as s
from testbed.cluster.truth import EBS
from testbed.runs.twin.witness import PodWitness
from testbed.simulated.node import DEVICE_NOT_FOUND


async def test_pod_with_an_ephemeral_volume_keeps_its_pin(bed, hub):
    first_time, again = [await bed.new_student(hub) for _ in range(2)]
    await asyncio.gather(first_time.settle_in(), again.settle_in(**again.with_ephemeral_volume))

    async def begin(student):
        await s.stuck_unmount(student)
        witness = PodWitness(bed.cluster, student)
        spawn = await student.begin_spawn(start_timeout=45, **student.with_ephemeral_volume)
        await spawn.until_it_says("-scratch")
        return spawn, witness

    # The scheduler's messages stand until the controllers have replaced the claim.
    with bed.control_plane.controller_manager.paused():
        begun = await asyncio.gather(begin(first_time), begin(again))
        await asyncio.sleep(2)

    for spawn, witness in begun:
        assert (await spawn).succeeded, spawn.messages
        assert [pod.node for pod in witness.pods] == ["a"], witness.pods


async def test_volumes_last_node_is_tried_first_when_the_driver_names_no_holder(bed, hub):
    student = await bed.student(hub)
    await asyncio.gather(*map(student.add_node, "cde"))
    await s.detach_not_made(student)

    # With the guard's real timers, there is no time for a minute on any other node.
    spawn, pods = await spawn_and_watch(bed, student, start_timeout=55)

    assert spawn.succeeded and student.node() is student.a, spawn.messages
    assert len(pods) <= 2


async def test_next_users_keep_off_a_node_that_could_not_mount_unless_nothing_else_fits(
    bed, shared_hub
):
    hub = await shared_hub(IMPATIENT)
    first = await bed.student(hub)
    await s.clean_stop(first)
    second, third = [await bed.new_student(hub) for _ in range(2)]
    for student in (second, third):
        bed.cluster.homes[student.name] = (EBS, first.zone)
    first.b.mount_error = DEVICE_NOT_FOUND
    assert (await first.spawn()).succeeded and first.node() is first.a

    spawn, pods = await spawn_and_watch(bed, second)
    assert spawn.succeeded and [pod.node for pod in pods] == ["a"], pods

    first.b.mount_error = None
    await first.a.cordon()
    assert (await third.spawn(start_timeout=60)).succeeded and third.node() is first.b
