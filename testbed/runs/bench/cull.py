"""The idle culler stops every server at once."""

import asyncio
from time import monotonic

from testbed.bed import Bed
from testbed.control_plane.client import path
from testbed.hub.process import PLAIN, SPAWNER

from .report import table, target

SERVERS, NODES, DETACH_SECONDS = 500, 10, 10
_LIMIT_SECONDS = 600


async def measure():
    plain, guard = [await _cull(config) for config in (PLAIN, SPAWNER)]
    header = ["Hub", "All detached, s", "Requests a stop", "Of the guard", "Peak memory, MB"]
    rows = [
        [
            name,
            f"{figures['seconds']:.0f}",
            f"{figures['requests'] / SERVERS:.1f}",
            f"{figures['guard_requests'] / SERVERS:.1f}",
            f"{figures['memory_mb']:.0f}",
        ]
        for name, figures in (("Plain", plain), ("Guard", guard))
    ]
    table(f"{SERVERS} stops at once, {DETACH_SECONDS} s to detach", header, rows)
    print()
    target(f"every detach is timed ({guard['timed']:.0f})", guard["timed"] == SERVERS)
    target(
        f"the checks share the watch ({guard['lists']} lists of attachments)", not guard["lists"]
    )
    target(f"no leak and no error is logged ({len(guard['lines'])} lines)", not guard["lines"])
    print(*guard["lines"][:10], sep="\n")


async def _cull(config):
    async with Bed(default_timers=True) as bed:
        hub, users = await _full_hub(bed, config)
        for disk in bed.cluster.truth.disks.values():
            disk.detach_seconds = DETACH_SECONDS
        position, logged = bed.control_plane.audit_position(), len(hub.guard_lines())
        began, most_memory = monotonic(), 0
        stopping = asyncio.gather(*(hub.api("DELETE", f"/users/{user}/server") for user in users))
        while not stopping.done() or bed.cluster.attachments:
            assert monotonic() - began < _LIMIT_SECONDS, "the volumes did not detach"
            most_memory = max(most_memory, (await hub.probe())["memory_mb"])
            await asyncio.sleep(1)
        seconds = monotonic() - began
        assert {status for status, _ in await stopping} <= {202, 204}
        await hub.until_idle()
        ours = hub.requests(position, guard_only=True)
        asked = [(request["verb"], request["objectRef"]["resource"]) for request in ours]
        return {
            "seconds": seconds,
            "requests": len(hub.requests(position)),
            "guard_requests": len(ours),
            "lists": asked.count(("list", "volumeattachments")),
            "memory_mb": most_memory,
            "timed": await hub.metric("detach_duration_seconds_count"),
            "lines": [line for line in hub.guard_lines()[logged:] if not line.startswith("[I ")],
        }


async def _full_hub(bed, config):
    for number in range(NODES):
        await bed.cluster.add_node(f"worker-{number}")
    hub = await bed.start_hub(config)
    users = [f"user-{number}" for number in range(SERVERS)]
    await hub.add_users(*users)
    for first in range(0, SERVERS, 50):
        spawns = await asyncio.gather(*(hub.begin_spawn(u) for u in users[first : first + 50]))
        assert all(spawn.succeeded for spawn in await asyncio.gather(*spawns))
        await bed.client.request("DELETE", path("events", namespace=hub.namespace))
    return hub, users
