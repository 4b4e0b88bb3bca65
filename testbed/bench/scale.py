"""What the guard costs a hub where nothing is stuck, in a large cluster."""

import asyncio
import random
from itertools import count, cycle, islice, permutations
from statistics import mean, median, quantiles

from ..bed import Bed
from ..client import path
from ..hub import PLAIN, SPAWNER
from ..processes import until
from .ballast import add_attachments, add_claims
from .report import table, target

WAVE = 64
ROUNDS = 24
SIZES = (1000, 10000)
PLAIN_HUBS = ("Plain", "Plain again")
GUARD = "Guard"
RETURNING = [f"user-{number}" for number in range(WAVE)]
_serial = count()


async def measure():
    async with Bed(default_timers=True) as bed:
        for number in range(8):
            await bed.cluster.add_node(f"worker-{number}")
        hubs = {name: await bed.start_hub(PLAIN, rights=None) for name in PLAIN_HUBS}
        hubs[GUARD] = await bed.start_hub(SPAWNER)
        for hub in hubs.values():
            await hub.add_users(*RETURNING)
            await _wave(bed, hub, RETURNING)  # provisions the volumes
        waves, footprints = {}, {}
        for smaller, size in zip((0, *SIZES), SIZES, strict=False):
            await add_attachments(bed.client, range(smaller, size))
            await _restart(bed, hubs)
            returning = await _take_turns(bed, hubs, _returning_users)
            new = await _take_turns(bed, hubs, _new_users)
            both = {name: returning[name] + new[name] for name in hubs}
            waves |= {(size, "Returning"): returning, (size, "New"): new, (size, "Both"): both}
            footprints[f"{size:,} attachments, after the waves"] = await _footprints(hubs)
        await add_claims(bed.client, hubs[GUARD].namespace, range(WAVE, size))
        await _restart(bed, hubs)
        footprints[f"{size:,} claims too, after one spawn"] = await _footprints(hubs)
        _report_waves(waves)
        _report_footprints(footprints)
        errors = hubs[GUARD].guard_lines("va-guard: error")
        print(f"\nErrors that the guard logged: {len(errors)}", *errors, sep="\n")


async def _restart(bed, hubs):
    position = bed.control_plane.audit_position()
    for hub in hubs.values():
        await hub.restart()
        await hub.probe("time")  # before the first spawn, and so before the guard's first lists
        await _wave(bed, hub, RETURNING[:1])
    await hubs[GUARD].until_watching(position)


async def _take_turns(bed, hubs, wave):
    waves = {name: [] for name in hubs}
    for order in islice(cycle(permutations(hubs)), ROUNDS):
        for name in order:
            waves[name].append(await wave(bed, hubs[name]))
    return waves


async def _returning_users(bed, hub):
    return await _wave(bed, hub, RETURNING)


async def _new_users(bed, hub):
    users = [f"new-{next(_serial)}" for _ in range(WAVE)]
    await hub.add_users(*users)
    figures = await _wave(bed, hub, users)
    # Or each wave would be slower than the last: the admission policy runs once for every PV.
    disks = {user: bed.cluster.disk_of(hub.namespace, f"claim-{user}") for user in users}
    for user, disk in disks.items():
        await bed.client.delete("persistentvolumeclaims", f"claim-{user}", hub.namespace)
        await bed.client.delete("persistentvolumes", disk.volume)

    async def are_gone():
        return not await bed.client.get("persistentvolumes", disk.volume)

    await until(are_gone, "the last new user's volume to go")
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
        "requests": requests / len(users),
        "cpu": cpu / len(users),
    }


async def _footprints(hubs):
    return {name: await hub.probe() for name, hub in hubs.items()}


def _median_spawn(waves):
    return median(seconds for wave in waves for seconds in wave["seconds"])


def _ratio(waves, name, rounds=None):
    """To both plain hubs together; for one of those, to the other."""
    rounds = rounds or range(len(waves[name]))
    plain = [waves[other][round_] for other in PLAIN_HUBS if other != name for round_ in rounds]
    return _median_spawn(waves[name][round_] for round_ in rounds) / _median_spawn(plain)


def _ratio_with_range(waves, name):
    """The range is where nine ratios in ten fall when the rounds are drawn again at random."""
    rng = random.Random(1)
    kinds = [range(first, first + ROUNDS) for first in range(0, len(waves[name]), ROUNDS)]
    draws = ([r for rounds in kinds for r in rng.choices(rounds, k=ROUNDS)] for _ in range(1000))
    ratios = [_ratio(waves, name, rounds) for rounds in draws]
    low, *_, high = quantiles(ratios, n=20)
    return f"{_ratio(waves, name):.2f} ({low:.2f} to {high:.2f})"


def _plain_and_guard(waves, key):
    plain = mean(wave[key] for name in PLAIN_HUBS for wave in waves[name])
    return plain, mean(wave[key] for wave in waves[GUARD])


def _report_waves(cases):
    header = ["Attachments", "Users", "Plain's median, s", "Plain to plain", "Guard to plain"]
    header += ["Requests a spawn", "CPU a spawn, ms"]
    rows = [
        [
            f"{size:,}",
            users,
            f"{_median_spawn(wave for name in PLAIN_HUBS for wave in waves[name]):.2f}",
            _ratio_with_range(waves, PLAIN_HUBS[1]),
            _ratio_with_range(waves, GUARD),
            "{:.1f}, {:.1f}".format(*_plain_and_guard(waves, "requests")),
            ", ".join(f"{1000 * cpu:.0f}" for cpu in _plain_and_guard(waves, "cpu")),
        ]
        for (size, users), waves in cases.items()
    ]
    table(f"{WAVE} healthy spawns at once; pairs are plain, guard", header, rows)
    print()
    # On all the rounds at a size, since half of them leave about as much noise as the target.
    sizes = [cases[size, "Both"] for size in SIZES]
    ratio = max(_ratio(waves, GUARD) for waves in sizes)
    target(f"median time within 5% of plain ({ratio:.3f} times at worst)", ratio <= 1.05)
    requests = [_plain_and_guard(waves, "requests") for waves in cases.values()]
    more = max(guard - plain for plain, guard in requests)
    target(f"at most 2 more requests a spawn ({more:.1f})", more <= 2)
    small, large = (guard / plain for plain, guard in (_plain_and_guard(w, "cpu") for w in sizes))
    text = f"CPU a spawn, against plain, does not grow ({small:.2f} times, then {large:.2f})"
    target(text, large <= small + 0.05)


def _report_footprints(cases):
    def plain(hubs, key):
        return mean(hubs[name][key] for name in PLAIN_HUBS)

    def pair(hubs, key, scale=1):
        return f"{scale * plain(hubs, key):.0f}, {scale * hubs[GUARD][key]:.0f}"

    header = ["Cluster", "Memory, MB", "Longest collection, ms", "Guard's longest step, ms"]
    rows = [
        [
            name,
            pair(hubs, "memory_mb"),
            pair(hubs, "longest_collection", 1000),
            f"{1000 * hubs[GUARD]['longest_guard_step']:.0f}",
        ]
        for name, hubs in cases.items()
    ]
    table("Memory and stalls; pairs are plain, guard", header, rows)
    print()
    more = max(hubs[GUARD]["memory_mb"] - plain(hubs, "memory_mb") for hubs in cases.values())
    target(f"at most 30 MB more memory ({more:.0f})", more <= 30)
    step = 1000 * max(hubs[GUARD]["longest_guard_step"] for hubs in cases.values())
    target(f"no stall over 50 ms from the guard, its first lists included ({step:.0f})", step <= 50)
