"""What the guard costs a hub where nothing is stuck, in a large cluster."""

import asyncio
import random
from statistics import mean, median, quantiles

from ..bed import Bed
from ..client import path
from ..hub import PLAIN, SPAWNER
from ..processes import until
from .ballast import add_attachments
from .report import table, target

WAVE = 64
ROUNDS = 12
_AS_AFTER_A_RESTART = """
from jupyterhub_va_guard.hub.guard import Guard
Guard.remember_volume = lambda *_: None
"""
PLAIN_HUBS = {"Plain": PLAIN, "Plain again": PLAIN}
GUARDED_HUBS = {"Guard": SPAWNER, "Guard, cold": SPAWNER + _AS_AFTER_A_RESTART}


async def measure():
    async with Bed(default_timers=True) as bed:
        for number in range(8):
            await bed.cluster.add_node(f"worker-{number}")
        hubs = {
            name: await bed.start_hub(config, rights="repair" if name in GUARDED_HUBS else None)
            for name, config in (PLAIN_HUBS | GUARDED_HUBS).items()
        }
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
        errors = [line for hub in hubs.values() for line in hub.guard_lines("va-guard: error")]
        print(f"\nErrors that the guard logged: {len(errors)}", *errors, sep="\n")


async def _compare(bed, hubs, users):
    waves = {name: [] for name in hubs}
    for hub in hubs.values():
        await hub.restart()
        await hub.probe("time")  # before the first spawn, and so before the guard's first list
        await _wave(bed, hub, users[:1])
    names = list(hubs)
    for round_ in range(ROUNDS):
        turn = round_ % len(names)
        order = names[turn:] + names[:turn]
        for name in reversed(order) if round_ // len(names) % 2 else order:
            waves[name].append(await _wave(bed, hubs[name], users))
    figures = {}
    for name, hub in hubs.items():
        figures[name] = await hub.probe() | {
            "seconds": _median_spawn(waves[name]),
            "requests": median(wave["requests"] for wave in waves[name]),
            "cpu": mean(wave["cpu"] for wave in waves[name]),
            "ratio": _ratio(waves, name, range(ROUNDS)),
            "interval": _interval(waves, name),
        }
    return figures


def _median_spawn(waves):
    return median(seconds for wave in waves for seconds in wave["seconds"])


def _ratio(waves, name, rounds):
    """To both plain hubs together; for one of those, to the other."""
    plain = [waves[other][round_] for other in PLAIN_HUBS if other != name for round_ in rounds]
    return _median_spawn(waves[name][round_] for round_ in rounds) / _median_spawn(plain)


def _interval(waves, name):
    """Where nine ratios in ten fall when the rounds are drawn again at random."""
    rng = random.Random(1)
    ratios = [_ratio(waves, name, rng.choices(range(ROUNDS), k=ROUNDS)) for _ in range(1000)]
    low, *_, high = quantiles(ratios, n=20)
    return low, high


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
        "requests": requests / len(users),
        "cpu": cpu / len(users),
    }


def _row(size, name, figures):
    ours = figures[name]
    return [
        f"{size:,}",
        name,
        f"{ours['seconds']:.2f}",
        "{:.2f} ({:.2f} to {:.2f})".format(ours["ratio"], *ours["interval"]),
        f"{ours['requests']:.1f}",
        f"{1000 * ours['cpu']:.0f}",
        f"{ours['memory_mb']:.0f}",
        f"{1000 * ours['longest_collection']:.0f}",
        f"{1000 * ours['longest_guard_step']:.0f}" if name in GUARDED_HUBS else "-",
    ]


def _judge(figures):
    for name in GUARDED_HUBS:
        print(f"\n{name}:\n")
        _judge_hub(
            [(size[name], [size[plain] for plain in PLAIN_HUBS]) for size in figures.values()]
        )


def _judge_hub(sizes):
    def most_over_plain(key):
        return max(guard[key] - mean(hub[key] for hub in plain) for guard, plain in sizes)

    ratio = max(guard["ratio"] for guard, _ in sizes)
    target(f"median time within 5% of plain ({ratio:.3f} times at worst)", ratio <= 1.05)
    more = most_over_plain("requests")
    target(f"at most 2 more requests a spawn ({more:.1f})", more <= 2)
    more = most_over_plain("memory_mb")
    target(f"at most 30 MB more memory ({more:.0f})", more <= 30)
    step = 1000 * max(guard["longest_guard_step"] for guard, _ in sizes)
    target(f"no stall over 50 ms from the guard, its first list included ({step:.0f})", step <= 50)
    small, large = (guard["cpu"] / mean(hub["cpu"] for hub in plain) for guard, plain in sizes)
    text = f"CPU a spawn, against plain, does not grow ({small:.2f} times, then {large:.2f})"
    target(text, large <= small + 0.05)
