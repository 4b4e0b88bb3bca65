"""A whole node of users at once. `make bench` does the same with more of them, and times it."""

import asyncio
from collections import Counter

from testbed.processes import until
from testbed.simulated.kubelet import REAL_PACE

USERS = [f"user-{number}" for number in range(20)]


async def start_all(hub):
    spawns = await asyncio.gather(*map(hub.begin_spawn, USERS))
    assert all(spawn.succeeded for spawn in await asyncio.gather(*spawns))


async def full_node(bed, hub):
    node = await bed.cluster.add_node("old")
    await hub.add_users(*USERS)
    await start_all(hub)
    await node.taint("testbed/second-choice", "PreferNoSchedule")
    await bed.cluster.add_node("new")
    return node


def asked(hub, position):
    """But for the lists and watches of reflectors."""
    requests = hub.requests(position)
    ours = (
        r
        for r in requests
        if r["verb"] != "watch" and (r["verb"] != "list" or "nodeName" in r["requestURI"])
    )
    return Counter((r["verb"], r["objectRef"]["resource"]) for r in ours)


async def test_lost_node_costs_a_few_reads_whatever_is_on_it(bed, own_hub):
    hub = await own_hub()
    node = await full_node(bed, hub)
    position = bed.control_plane.audit_position()

    await node.shut_down()
    await until(lambda: not bed.cluster.attachments, "the volumes to be free")
    await asyncio.gather(*map(hub.stop_server, USERS))
    await start_all(hub)

    requests = asked(hub, position)
    assert requests["get", "nodes"] <= 3 and requests["patch", "nodes"] <= 6
    assert requests.total() <= 12 * len(USERS)
    assert len([line for line in hub.guard_lines() if line.startswith("[W ")]) == 1


async def test_quick_restarts_take_one_pod_each_and_no_request_of_the_guards(bed, own_hub):
    hub = await own_hub()
    node = await full_node(bed, hub)
    node.pace = REAL_PACE
    await node.until_next_report()
    position = bed.control_plane.audit_position()

    await asyncio.gather(*map(hub.stop_server, USERS))
    await start_all(hub)

    assert asked(hub, position)["create", "pods"] == len(USERS)
    assert hub.guard_writes(position) == []
    assert hub.guard_lines("va-guard: pin") and not hub.guard_lines("va-guard: withdraw")
