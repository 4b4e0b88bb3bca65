"""Starts that plain KubeSpawner makes, and that the guard's pins and moves must not spoil."""

import asyncio

from spawn_helpers import IMPATIENT, spawn_and_watch

from testbed import situations as s
from testbed.cluster import error_texts
from testbed.cluster.cluster import HIGH_PRIORITY
from testbed.control_plane.late_watch import LateWatch
from testbed.hub.process import SPAWNER
from testbed.hub.student import WITH_SUBPATH
from testbed.processes import until
from testbed.runs.twin.pairs import CONFIG as WITHOUT_DNS
from testbed.runs.twin.witness import PodWitness
from testbed.simulated.kubelet import CPUS
from testbed.simulated.node import DEVICE_NOT_FOUND


async def test_pin_preempts_a_users_server_only_for_a_volume_that_is_stuck(bed, hub):
    async def restart(last_stop):
        student = await bed.student(hub)
        neighbour = PodWitness(bed.cluster, await bed.neighbour(hub, student.a, CPUS - 0.5))
        await last_stop(student)
        spawn = await student.spawn(priority_class_name=HIGH_PRIORITY, cpu_guarantee=1.0)
        assert spawn.succeeded, spawn.messages
        return student, neighbour

    async def ordinary():
        student, neighbour = await restart(s.just_stopped)
        assert neighbour.ended_at is None and student.node() is student.b

    async def stuck():
        student, neighbour = await restart(s.stuck_unmount)
        assert neighbour.ended_at is not None and student.node() is student.a

    await asyncio.gather(ordinary(), stuck())


async def test_pin_ends_when_the_container_cannot_be_created(bed, hub):
    student = await bed.student(hub)
    student.a.subpath_fails = True
    await s.just_stopped(student)

    spawn = await student.spawn(start_timeout=75, **WITH_SUBPATH)

    assert spawn.succeeded and student.node() is student.b, spawn.messages
    (line,) = student.log("va-guard: withdraw")
    assert "reason=container-failing" in line and "subPath" in line


async def test_pin_ends_when_the_node_cannot_attach_an_ephemeral_volume(bed, hub):
    student = await bed.student(hub)
    await s.just_stopped(student)
    student.a.attach_error = error_texts.ATTACHMENT_LIMIT

    spawn = await student.spawn(start_timeout=90, **student.with_ephemeral_volume)

    assert spawn.succeeded and student.node() is student.b, spawn.messages
    assert "reason=attach-failing" in student.log("va-guard: withdraw")[0]


async def test_wait_for_a_node_that_is_being_emptied_takes_few_pods(bed, hub):
    async def play(make_unfit):
        student = await bed.student(hub)
        others = await student.crowd(student.a, 5)
        await make_unfit(student)
        witness = PodWitness(bed.cluster, student)
        spawn = await student.begin_spawn()
        for name in others:
            await asyncio.sleep(6)
            await bed.client.delete("pods", name, student.namespace)

        student.a.stick_unmounts(False)

        assert (await spawn).succeeded and student.node() is student.b
        assert len(witness.pods) <= 4, witness.pods

    await asyncio.gather(play(s.stuck_unmount_on_cordoned_node), play(s.stuck_unmount_on_full_node))


async def test_slow_start_keeps_its_pod_through_trouble_that_passes(bed, shared_hub):
    hub = await shared_hub(IMPATIENT)

    async def node_is_not_ready_for_a_moment(last_stop):
        student = await bed.student(hub)
        await last_stop(student)
        student.disk.mount_seconds = 20
        witness = PodWitness(bed.cluster, student)
        spawn = await student.begin_spawn()
        node = await until(lambda: student.pod() and student.node(), "the pod to be bound")
        await asyncio.sleep(5)

        await node.be_not_ready_for(3)

        assert (await spawn).succeeded and len(witness.pods) == 1, witness.pods

    async def one_attach_error():
        student = await bed.student(hub)
        await s.clean_stop(student)
        student.disk.next_attach_error = error_texts.ATTACHMENT_LIMIT
        student.disk.attach_seconds, student.disk.attach_timeout = 20, 60

        spawn, pods = await spawn_and_watch(bed, student)

        assert spawn.succeeded and len(pods) == 1, pods

    await asyncio.gather(
        node_is_not_ready_for_a_moment(s.clean_stop),
        node_is_not_ready_for_a_moment(s.just_stopped),
        one_attach_error(),
    )


async def test_user_who_was_deleted_while_the_node_was_silent_can_start_anew(bed, hub):
    student = await bed.student(hub)
    old_disk = student.disk
    student.a.cut_off()
    await student.a.until_not_ready()
    await student.stop()
    assert (await hub.api("DELETE", f"/users/{student.name}"))[0] == 204
    await hub.add_users(student.name)

    # Plain KubeSpawner's first try finds the old claim too, and only its second a new one.
    spawn = await student.spawn(start_timeout=30)
    if not spawn.succeeded:
        spawn = await student.spawn(start_timeout=30)

    assert spawn.succeeded and student.node() is student.b, spawn.messages
    assert student.disk is not old_disk


async def test_service_follows_the_pod_though_kubespawners_watch_is_late(bed, own_hub):
    hub = await own_hub(SPAWNER + WITHOUT_DNS, proxied=True)
    hub.proxy.interfere = watch = LateWatch(hub.proxy)

    # KubeSpawner's list, every 10 s, can catch up at just the right moment for one of them.
    async def play(pause):
        student = await bed.student(hub)
        await asyncio.sleep(pause)
        await student.a.fill()
        await s.just_stopped(student)
        watch.delays[student.pod_name] = 3

        spawn = await student.spawn(services_enabled=True, start_timeout=90)

        assert spawn.succeeded and student.node() is student.b, spawn.messages
        assert student.log("va-guard: withdraw") and await student.service_is_the_pods()

    await asyncio.gather(play(0), play(3), play(6))


async def test_pod_that_fits_nowhere_ends_up_naming_no_node(bed, shared_hub):
    """Karpenter 1.4 adds no node for a pod with `matchFields`, even a preferred one."""
    hub = await shared_hub(IMPATIENT)

    async def play(is_the_volume_on_a):
        student = await bed.student(hub)
        if is_the_volume_on_a:
            student.a.mount_error = DEVICE_NOT_FOUND
            await student.b.fill()
            await s.just_stopped(student)
        else:
            student.b.mount_error = DEVICE_NOT_FOUND
            await student.a.fill()
            await s.clean_stop(student)
        witness = PodWitness(bed.cluster, student)
        spawn = await student.begin_spawn(cpu_guarantee=1.0)
        await (await until(lambda: student.pod() and student.node(), "the first pod")).fill()

        def waits_unsteered():
            return len(witness.pods) > 1 and not witness.pods[-1].is_steered

        await until(waits_unsteered, "a pod with no matchFields", timeout=60)
        new_node = await student.add_node("c")
        assert (await spawn).succeeded and student.node() is new_node

    await asyncio.gather(play(True), play(False))
