"""What the guard costs a hub where nothing is stuck, in a large cluster."""

import asyncio
from itertools import permutations
from statistics import median

from testbed.bed import Bed
from testbed.control_plane.client import path
from testbed.hub.process import PLAIN, SPAWNER
from testbed.processes import until
from testbed.simulated.kubelet import Pace

from .ballast import add_attachments, add_live_nodes
from .report import table, target
from .waves import REAL_SIZE

NODES, ATTACHMENTS, IDLE_SECONDS = 500, 10000, 20
USERS = [f"user-{number}" for number in range(64)]
PLAIN_HUBS, GUARD = ("Plain", "Plain again"), "Guard"


async def measure():
    async with Bed(default_timers=True, pace=Pace(status_seconds=0.5, lease_seconds=10)) as bed:
        for number in range(8):
            await bed.cluster.add_node(f"worker-{number}")
        await add_attachments(bed.client, range(ATTACHMENTS))
        await add_live_nodes(bed, NODES, ATTACHMENTS)
        hubs = {name: await bed.start_hub(PLAIN + REAL_SIZE, rights=None) for name in PLAIN_HUBS}
        hubs[GUARD] = await bed.start_hub(SPAWNER + REAL_SIZE)
        await hubs[GUARD].until_watching()
        for hub in hubs.values():
            await hub.add_users(*USERS)
            await _wave(bed, hub, USERS)  # provisions the volumes
        waves = {name: [] for name in hubs}
        for order in permutations(hubs):
            for name in order:
                waves[name].append(await _wave(bed, hubs[name], USERS))
        before = {name: await hub.probe() for name, hub in hubs.items()}
        await asyncio.sleep(IDLE_SECONDS)
        figures = {}
        for name, hub in hubs.items():
            after = await hub.probe()
            figures[name] = {
                "Requests a spawn": median(wave["requests"] for wave in waves[name]),
                "CPU a spawn, ms": median(wave["cpu"] for wave in waves[name]),
                "Memory, MB": after["memory_mb"],
                "Idle CPU, ms a second": 1000
                * (after["cpu_seconds"] - before[name]["cpu_seconds"])
                / IDLE_SECONDS,
            }
        _report(figures)
        print(*hubs[GUARD].guard_lines("va-guard: error"), sep="\n")


async def _wave(bed, hub, users):
    position, before = bed.control_plane.audit_position(), await hub.probe()
    spawns = await asyncio.gather(*(hub.begin_spawn(user) for user in users))
    assert all(spawn.succeeded for spawn in await asyncio.gather(*spawns))
    cpu = (await hub.probe())["cpu_seconds"] - before["cpu_seconds"]
    requests = sum(r["verb"] not in ("list", "watch") for r in hub.requests(position))
    await asyncio.gather(*map(hub.stop_server, users))
    await until(lambda: not bed.cluster.attachments, "the volumes to detach")
    await hub.until_idle()
    # KubeSpawner filters all of the namespace's Events for each spawn page, every second.
    await bed.client.request("DELETE", path("events", namespace=hub.namespace))
    return {"requests": requests / len(users), "cpu": 1000 * cpu / len(users)}


def _report(figures):
    rows = [[name, *(f"{value:.1f}" for value in each.values())] for name, each in figures.items()]
    title = (
        f"{len(USERS)} healthy spawns at once, among {NODES} nodes and {ATTACHMENTS:,} attachments"
    )
    table(title, ["Hub", *figures[GUARD]], rows)
    print()
    for key, most in (("Requests a spawn", 0), ("CPU a spawn, ms", 5), ("Memory, MB", 30)):
        more = figures[GUARD][key] - median(figures[name][key] for name in PLAIN_HUBS)
        target(f"{key}: at most {most} more than plain ({more:.1f})", more <= most)
