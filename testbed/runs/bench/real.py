"""`make real-figures`: the README's table, on real kubelets with Kubernetes' default timers."""

import argparse
import asyncio
from time import monotonic

from testbed import situations as s
from testbed.hub.process import PLAIN
from testbed.processes import main
from testbed.real.bed import RealBed

from .report import table

ATTACH_SECONDS, DETACH_SECONDS = 2, 3
HEALTHY, QUICK, STUCK = "Healthy start", "Quick restart", "Unmount stuck"
OFF, DELETED = "Node powered off", "Node deleted by the cloud"


class Timer:
    """Times one hub's stops and starts. A step past the limit ends that user's story."""

    def __init__(self, limit):
        self.cells = {}
        self._limit = limit

    async def time(self, row, step):
        began = monotonic()
        try:
            async with asyncio.timeout(self._limit):
                spawn = await step
        except TimeoutError:
            self.cells[row] = f"over {self._limit}"
            return False
        has_failed = spawn is not None and not spawn.succeeded
        self.cells[row] = "failed after " * has_failed + f"{monotonic() - began:.0f}"
        return not has_failed

    async def time_start(self, row, student):
        # KubeSpawner's jitter can end a spawn a tenth early.
        return await self.time(row, student.spawn(start_timeout=int(self._limit / 0.9) + 1))

    async def on_a_healthy_node(self, student):
        await s.clean_stop(student)
        # A start waits for the kubelet's next tick, so both hubs begin half-way to it.
        await student.b.until_next_report()
        await asyncio.sleep(student.b.pace.status_seconds / 2)
        if not await self.time_start(HEALTHY, student):
            return
        student.a, student.b = await _swap_preference(student)
        await s.just_stopped(student)
        if not await self.time_start(QUICK, student):
            return
        student.a, student.b = await _swap_preference(student)
        await s.stuck_unmount(student)
        await self.time_start(STUCK, student)

    async def on_a_lost_node(self, student, row, cloud):
        """The user stops the server at the moment that the machine goes."""
        student.a.power_off()
        noticing = asyncio.create_task(cloud(student.a))
        if await self.time(f"{row}: stop", student.stop(timeout=2 * self._limit)):
            await self.time_start(f"{row}: start", student)
        await noticing


async def _swap_preference(student):
    """Returns the server's node, and the other one, which the scheduler now prefers."""
    here = student.node()
    other = student.b if here is student.a else student.a
    await here.taint("testbed/second-choice", "PreferNoSchedule")
    await other.taint("testbed/second-choice", on=False)
    return here, other


async def _taint(node):
    await node.shut_down()


async def _delete(node):
    await node.until_not_ready()
    await node.destroy()


async def measure(limit):
    async with RealBed(default_timers=True) as bed:
        hubs = [
            await bed.start_hub(PLAIN, rights=None),
            await bed.start_hub(),
        ]
        students = await asyncio.gather(*(bed.student(hub) for hub in hubs for _ in range(3)))
        for student in students:
            student.disk.attach_seconds = ATTACH_SECONDS
            student.disk.detach_seconds = DETACH_SECONDS
        timers = plain, guard = Timer(limit), Timer(limit)
        async with asyncio.TaskGroup() as group:
            for timer, (first, second, third) in zip(
                timers, (students[:3], students[3:]), strict=True
            ):
                group.create_task(timer.on_a_healthy_node(first))
                group.create_task(timer.on_a_lost_node(second, OFF, _taint))
                group.create_task(timer.on_a_lost_node(third, DELETED, _delete))
        lost = [f"{row}: {step}" for row in (OFF, DELETED) for step in ("stop", "start")]
        table(
            f"Seconds on real kubelets; {ATTACH_SECONDS} s to attach, {DETACH_SECONDS} to detach",
            ["Situation", "Plain KubeSpawner", "Guard"],
            [
                [row, plain.cells.get(row, "-"), guard.cells.get(row, "-")]
                for row in (HEALTHY, QUICK, STUCK, *lost)
            ],
        )
        faults = [*bed.cluster.truth.take_harms(), *bed.inspect_disks(), *bed.cluster.crashes]
    print("", *faults or ["No disk came to harm, and no acknowledged record was lost."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make real-figures ARGS=", description=__doc__)
    parser.add_argument("--limit", type=int, default=600, help="seconds for each stop and start")
    main(measure(parser.parse_args().limit))
