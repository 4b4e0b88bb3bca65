"""Which spawns count as saved, where that turns on minutes. test_history.py has the real hub."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cases import SERVER
from virtual import World, in_virtual_time

from jupyterhub_va_guard.controller import spawn_incidents, volume_incidents
from jupyterhub_va_guard.controller.spawn_incidents import SpawnHistory, SpawnIncidents
from jupyterhub_va_guard.kube.tasks import now
from jupyterhub_va_guard.rules import record
from jupyterhub_va_guard.rules.decision import Reason


@pytest.fixture
def world(monkeypatch):
    """Its time of day follows virtual time."""
    midnight = datetime(2027, 1, 2, tzinfo=UTC)

    def clock(moment=None):
        return midnight + timedelta(seconds=now() if moment is None else moment)

    for module in (spawn_incidents, volume_incidents):
        monkeypatch.setattr(module, "wall_clock", clock)
    return World()


def begin_spawn():
    return SpawnHistory("user-0", now(), "", "jhub", "new-pod", ["claim-0"])


def put_pod_on(world, node):
    pod = replace(SERVER, name="new-pod", uid=node, node=node, claims=("claim-0",))
    world.cache.pods.put(("jhub", pod.name), pod)


def how_it_was_saved(spawns, account):
    entry = spawns.ended(account, "started", lambda *_: None, failed_by_guard=False)
    return entry and entry.saved_by


async def have_the_volume_released(world):
    world.stop_servers()
    world.shut_down()
    await asyncio.sleep(20)
    assert world.lines("release")
    world.detach()
    await asyncio.sleep(1)


@pytest.mark.parametrize(("minutes", "saved_by"), [(5, "release"), (7, None)])
@in_virtual_time
async def test_release_saves_only_a_spawn_that_kubernetes_would_have_held(world, minutes, saved_by):
    world.start()
    spawns = SpawnIncidents(world.controller)
    await world.run_servers()
    await have_the_volume_released(world)
    await asyncio.sleep(60 * minutes)

    assert how_it_was_saved(spawns, begin_spawn()) == saved_by
    assert how_it_was_saved(spawns, begin_spawn()) is None


@in_virtual_time
async def test_release_of_what_got_stuck_under_the_guards_own_pod_saves_nothing(world):
    world.start()
    spawns, account = SpawnIncidents(world.controller), begin_spawn()
    await world.run_servers()
    spawns.withdrew(account, Reason.SANDBOX_FAILING, "no address is left")
    await asyncio.sleep(1)
    await have_the_volume_released(world)

    assert how_it_was_saved(spawns, account) is None
    assert [each.outcome for each in world.controller.reports.ledger.everything] == [
        "detached",
        "started",
    ]


@pytest.mark.parametrize(("node", "saved_by"), [("b", None), ("c", "move")])
@in_virtual_time
async def test_move_saves_nothing_if_the_server_ends_up_where_it_was(world, node, saved_by):
    world.start()
    spawns, account = SpawnIncidents(world.controller), begin_spawn()
    put_pod_on(world, "b")
    spawns.moved(account)
    spawns.withdrew(account, Reason.MOUNT_FAILING, "wrong fs type")
    put_pod_on(world, node)

    assert how_it_was_saved(spawns, account) == saved_by


@in_virtual_time
async def test_entries_that_cannot_be_written_are_bounded_and_counted(world):
    world.start()
    spawns, kept = SpawnIncidents(world.controller), world.controller.reports.ledger

    for _ in range(record.MOST_ENTRIES + 3):
        spawns.ended(begin_spawn(), "failed", lambda *_: None, failed_by_guard=True)

    assert (len(kept.unwritten), kept.dropped.count) == (record.MOST_ENTRIES, 3)
