"""What the guard costs a hub where nothing is stuck, in a large cluster."""

import asyncio
from collections import defaultdict
from statistics import median

from ..bed import Bed
from ..client import path
from ..hub import PLAIN, SPAWNER
from ..processes import until
from .ballast import add_attachments
from .report import table, target

WAVE = 64
ROUNDS = 9
HUBS = {"Plain": PLAIN, "Plain again": PLAIN, "Guard": SPAWNER}


async def measure():
    async with Bed(default_timers=True) as bed:
        for number in range(8):
            await bed.cluster.add_node(f"worker-{number}")
        hubs = {name: await bed.start_hub(config) for name, config in HUBS.items()}
        users = [f"user-{number}" for number in range(WAVE)]
        for hub in hubs.values():
            await hub.add_users(*users)
            await _wave(bed, hub, users)  # provisions the volumes
        rows, size, figures = [], 0, {}
        for wanted in (1000, 10000):
            await add_attachments(bed.client, range(size, wanted))
            size = wanted
            figures[size] = await _compare(bed, hubs, users)
            rows += [_row(size, name, figures[size]) for name in hubs]
        header = ["Attachments", "Hub", "Median spawn, s", "Ratio", "Requests a spawn"]
        header += ["CPU a spawn, ms", "Memory, MB", "Longest collection, ms", "Guard's step, ms"]
        table(f"{WAVE} healthy spawns at once", header, rows)
        _judge(figures)
        errors = hubs["Guard"].guard_lines("va-guard: error")
        print(f"\nErrors that the guard logged: {len(errors)}", *errors, sep="\n")


async def _compare(bed, hubs, users):
    figures = {name: defaultdict(list) for name in hubs}
    for hub in hubs.values():
        await hub.restart()
        await hub.probe("time")  # before the first spawn, and so before the guard's first list
        await _wave(bed, hub, users[:1])
    names = list(hubs)
    for round_ in range(ROUNDS):
        turn = round_ % len(names)
        order = names[turn:] + names[:turn]
        for name in reversed(order) if round_ // len(names) % 2 else order:
            for key, values in (await _wave(bed, hubs[name], users)).items():
                figures[name][key] += values
    for name, hub in hubs.items():
        summary = {key: median(values) for key, values in figures[name].items()}
        figures[name] = summary | await hub.probe()
    return figures


async def _wave(bed, hub, users):
    position, before = bed.control_plane.audit_position(), await hub.probe()
    spawns = await asyncio.gather(*(hub.begin_spawn(user) for user in users))
    assert all(spawn.succeeded for spawn in await asyncio.gather(*spawns))
    cpu = (await hub.probe())["cpu_seconds"] - before["cpu_seconds"]
    requests = len(hub.requests(position))
    await asyncio.gather(*map(hub.stop_server, users))
    await until(lambda: not bed.cluster.attachments, "the volumes to detach")
    await hub.until_idle()
    # KubeSpawner filters all of the namespace's Events for each spawn page, every second.
    await bed.client.request("DELETE", path("events", namespace=hub.namespace))
    return {
        "seconds": [spawn.seconds for spawn in spawns],
        "requests": [requests / len(users)],
        "cpu": [cpu / len(users)],
    }


def _row(size, name, figures):
    ours = figures[name]
    return [
        f"{size:,}",
        name,
        f"{ours['seconds']:.2f}",
        f"{ours['seconds'] / figures['Plain']['seconds']:.2f}",
        f"{ours['requests']:.1f}",
        f"{1000 * ours['cpu']:.0f}",
        f"{ours['memory_mb']:.0f}",
        f"{1000 * ours['longest_collection']:.0f}",
        f"{1000 * ours['longest_guard_step']:.0f}" if name == "Guard" else "-",
    ]


def _judge(figures):
    print()

    def worst(compare):
        return max(compare(size["Guard"], size["Plain"]) for size in figures.values())

    ratio = worst(lambda guard, plain: guard["seconds"] / plain["seconds"])
    target(f"median time within 5% of plain ({ratio:.2f} times at worst)", ratio <= 1.05)
    more = worst(lambda guard, plain: guard["requests"] - plain["requests"])
    target(f"at most 2 more requests a spawn ({more:.1f})", more <= 2)
    more = worst(lambda guard, plain: guard["memory_mb"] - plain["memory_mb"])
    target(f"at most 30 MB more memory ({more:.0f})", more <= 30)
    step = 1000 * worst(lambda guard, _: guard["longest_guard_step"])
    target(f"no stall over 50 ms from the guard, its first list included ({step:.0f})", step <= 50)
    small, large = (size["Guard"]["cpu"] / size["Plain"]["cpu"] for size in figures.values())
    text = f"CPU a spawn, against plain, does not grow ({small:.2f} times, then {large:.2f})"
    target(text, large <= small + 0.05)
