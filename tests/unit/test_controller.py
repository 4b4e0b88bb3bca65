"""The controller's clocks, back-off and reports, in virtual time."""

import asyncio
import logging
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from cases import CLOUD_EVENT, NFS, RBD, VIEWER
from virtual import World, in_virtual_time

from jupyterhub_va_guard.kube.api import ApiError
from jupyterhub_va_guard.kube.tasks import now
from jupyterhub_va_guard.rules.decision import Policy
from jupyterhub_va_guard.rules.facts import OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT

sleep = asyncio.sleep


@pytest.fixture
def world():
    return World()


def kinds(world):
    return [what for _, what, _ in world.writes]


@in_virtual_time
async def test_ordinary_stop_costs_no_request_and_no_line(world):
    world.start()
    await world.run_servers(driver=NFS)

    world.stop_servers()
    await sleep(10)
    world.edit_node(volumes_in_use=())
    world.edit_attachments(deleting=True)
    await sleep(5)
    world.detach()
    await sleep(3600)

    assert world.requests == world.records == world.events == []
    assert world.metric("detach_duration_seconds_sum") == pytest.approx(15)


@in_virtual_time
async def test_release_from_a_ready_node_waits_for_the_settle_time_and_a_renewal(world):
    world.start()
    await world.run_servers(driver=NFS)

    stopped = world.stop_servers()
    await sleep(30)

    ((at, what, _),) = world.writes
    assert what == "remove_entries" and 15 <= at - stopped <= 25


@pytest.mark.parametrize(
    ("driver", "saw_the_stop", "repairs_happen", "expected"),
    [
        (NFS, True, True, range(10, 35)),
        (NFS, False, True, range(35)),
        (NFS, True, False, ()),
        (RBD, False, True, ()),
    ],
)
@in_virtual_time
async def test_spawns_keep_off_a_node_only_while_a_release_is_near(
    world, driver, saw_the_stop, repairs_happen, expected
):
    world.start()
    world.controller.repairs_happen = lambda _: repairs_happen
    world.errors["node"] = ApiError("GET", "down", 500)
    await world.run_servers(driver=driver)
    world.stop_servers()
    await sleep(0.5)
    (status,) = world.controller.statuses()
    status.began_with_a_stop, near = saw_the_stop, []

    for second in range(120):
        near += [second] * status.may_be_released_now(now(), world.controller.policy_in("jhub"))
        await sleep(1)

    assert near == list(expected)


@in_virtual_time
async def test_kubelet_that_never_renews_is_not_taken_for_live(world):
    world.start()
    await world.run_servers(driver=NFS)
    world.renews = False

    world.stop_servers()
    await sleep(3600)

    assert world.writes == []
    assert "reason=unproven" in world.lines("leak")[0]


@in_virtual_time
async def test_pod_that_comes_and_goes_starts_the_settle_time_again(world):
    world.start()
    await world.run_servers(driver=NFS)
    world.stop_servers()
    await sleep(14)

    world.cache.pods.put(("jhub", "viewer"), replace(VIEWER, claims=("claim-0",)))
    await sleep(0.1)
    left = world.stop_servers()
    await sleep(30)

    assert world.writes[0][0] - left >= 15


@in_virtual_time
async def test_failed_reads_delay_a_repair_and_do_not_start_it_over(world):
    world.start()
    await world.run_servers(driver=NFS)
    world.errors["node"] = ApiError("GET", "down", 500)
    world.stop_servers()
    await sleep(300)
    assert world.writes == [] and len(world.lines("leak")) == 1

    del world.errors["node"]
    await sleep(15.1)

    assert kinds(world)[:1] == ["remove_entries"]


@in_virtual_time
async def test_failures_back_off_and_honour_retry_after(world):
    world.start()
    await world.run_servers()
    world.errors["node"] = ApiError("GET", "busy", 500)
    world.shut_down()
    await sleep(100)
    world.errors["node"] = ApiError("GET", "throttled", 429, retry_after=40)
    await sleep(130)

    tries = [at for at, name in world.requests if name == "node"]
    pauses = [round(b - a, 2) for a, b in pairwise(tries)]
    assert pauses[:7] == [0.25, 0.5, 1, 2, 4, 8, 15] and pauses[-2:] == [40, 40]
    assert len(world.lines("error")) < len(tries) / 2


@in_virtual_time
async def test_right_counts_from_the_moment_that_it_is_granted(world):
    world.start()
    await world.run_servers(3)
    world.has_rights = False
    world.shut_down()
    await sleep(100)
    assert world.writes == [] and world.metric("stuck_volumes", reason="not-permitted") == 3

    world.has_rights = True
    await sleep(15.1)

    assert kinds(world)[:4] == ["delete_pod"] * 3 + ["remove_entries"] and world.writes[3][2] == 3


@in_virtual_time
async def test_volume_that_a_policy_protects_does_not_hold_up_the_rest_of_its_node(world):
    world.start()
    await world.run_servers(10)
    world.stop_servers()
    remove_entries = world.remove_entries

    async def unless_protected(node, entries, is_fresh):
        if any(entry.endswith("^vol-0") for entry in entries):
            raise ApiError("PATCH", "not yours", 403)
        return await remove_entries(node, entries, is_fresh)

    world.remove_entries = unless_protected
    world.shut_down()
    await sleep(2)

    assert [entry[-5:] for entry in world.cache.nodes.get("a").volumes_in_use] == ["vol-0"]


@in_virtual_time
async def test_sign_of_life_in_the_middle_of_a_round_ends_it(world):
    world.start()
    await world.run_servers()
    world.latency = 1
    world.shut_down()
    await sleep(3.5)  # the rights are checked, the node is read, and the pod is being removed

    world.edit_node(unreachable=False, heartbeat="booted")
    await sleep(60)

    assert kinds(world) == ["delete_pod"]


@in_virtual_time
async def test_lost_node_takes_one_read_one_patch_and_one_warning(world):
    world.start()
    await world.run_servers(100)

    world.shut_down()
    await sleep(1)

    assert Counter(kinds(world)) == {"delete_pod": 100, "remove_entries": 1}
    assert world.writes[-1][2] == 100
    assert [name for _, name in world.requests].count("node") == 1
    (warning,) = [r.getMessage() for r in world.records if r.levelno >= logging.WARNING]
    assert "node-lost node=a volumes=100" in warning


@in_virtual_time
async def test_attachment_is_deleted_only_if_kubernetes_does_nothing_for_the_settle_time(world):
    world.start()
    await world.run_servers()
    world.stop_servers()
    world.shut_down()
    await sleep(100)

    (edited, _, _), (deleted, what, _) = world.writes
    assert what == "delete_attachment" and deleted - edited == pytest.approx(15, abs=0.1)


@in_virtual_time
async def test_entry_that_a_second_guard_removed_is_left_to_kubernetes(world):
    world.start()
    await world.run_servers()
    world.stop_servers()

    world.shut_down()
    world.edit_node(volumes_in_use=())
    await sleep(14)

    assert world.writes == []


@pytest.mark.parametrize("sign", ["report", "lease"])
@in_virtual_time
async def test_sign_of_life_under_the_taint_voids_it_until_the_taint_has_gone(world, sign):
    world.start()
    await world.run_servers()
    world.has_rights = False
    world.shut_down()
    await sleep(20)
    if sign == "report":
        world.edit_node(unreachable=False, heartbeat="booted")
    world.renews = sign == "lease"
    await sleep(20)

    world.renews, world.has_rights = False, True
    world.edit_node(unreachable=True)
    await sleep(3600)
    assert world.writes == []

    world.edit_node(ready=True, unreachable=False, taints=frozenset())
    world.shut_down()
    await sleep(20)
    assert "remove_entries" in kinds(world)


@in_virtual_time
async def test_taint_that_lands_on_a_booting_machine_proves_nothing_once_it_is_cut_off(world):
    world.start()
    await world.run_servers()
    world.renews = False
    world.edit_node(ready=False, unreachable=True)
    world.edit_node(unreachable=False, heartbeat="booted")

    world.shut_down()
    await sleep(3600)

    assert world.writes == []


@pytest.mark.parametrize("from_watch", [True, False])
@in_virtual_time
async def test_unfenced_disk_needs_a_taint_that_the_watch_saw_come(world, from_watch):
    world.start()
    await world.run_servers(driver=RBD)
    world.edit_node(ready=False, unreachable=True, provider="openstack")
    world.renews = False

    tainted = replace(world.cache.nodes.get("a"), taints=frozenset({SHUTDOWN_TAINT}))
    world.cache.nodes.put("a", tainted, from_watch=from_watch)
    await sleep(3600)

    assert bool(world.writes) is from_watch


@pytest.mark.parametrize("delay", [0, 300])
@in_virtual_time
async def test_deleted_node_is_freed_the_moment_that_the_clouds_event_comes(world, delay):
    world.start()
    await world.run_servers()
    world.edit_node(ready=False, unreachable=True)
    world.cache.nodes.put("a", None)
    await sleep(delay)
    assert world.writes == []

    world.cache.cloud_deletions.put("event", CLOUD_EVENT)
    await sleep(0.01)

    assert kinds(world) == ["delete_pod", "delete_attachment"]


@in_virtual_time
async def test_node_that_went_during_a_gap_in_the_watch_is_not_known_to_have_stayed_off(world):
    world.start()
    await world.run_servers()
    world.has_rights = False
    world.shut_down()
    await sleep(5)

    world.cache.nodes.put("a", None, from_watch=False)
    world.has_rights = True
    await sleep(3600)

    assert world.writes == []


@pytest.mark.parametrize(("latency", "is_repaired"), [(0.5, True), (5, True), (8, False)])
@in_virtual_time
async def test_slow_api_still_repairs_unless_the_evidence_is_too_old(world, latency, is_repaired):
    world.start()
    await world.run_servers()
    world.latency = latency

    world.shut_down()
    await sleep(120)

    assert ("remove_entries" in kinds(world)) is is_repaired and bool(world.writes) is is_repaired


@in_virtual_time
async def test_attachment_on_a_ready_node_is_not_deleted_on_an_old_list_of_pods(world):
    world.start()
    await world.run_servers()
    world.stop_servers()
    world.edit_node(volumes_in_use=(), volumes_attached=())
    read_node = world.node

    async def slowly(*arguments):
        fresh = await read_node(*arguments)
        await sleep(3.1)
        return fresh

    world.node = slowly
    await sleep(100)
    assert world.writes == []
    world.node = read_node
    await sleep(30)
    assert kinds(world) == ["delete_attachment"]


@in_virtual_time
async def test_no_release_while_a_spawn_is_pinning(world):
    world.start()
    await world.run_servers(driver=NFS)
    world.controller.pins["spawn"] = ["pv-0"]

    world.stop_servers()
    await sleep(100)

    assert world.writes == []


@pytest.mark.parametrize(("detaching", "patience"), [(False, 60), (True, 600)])
@in_virtual_time
async def test_leak_is_reported_once_and_so_is_its_end(world, detaching, patience):
    world.start()
    await world.run_servers()
    world.stop_servers()
    world.edit_attachments(deleting=detaching)

    await sleep(patience - 0.1)
    assert world.records == []
    await sleep(0.2)
    assert len(world.lines("leak")) == 1
    await sleep(86400 - patience)
    assert world.requests == [] and world.metric("leaks_total") == 1
    assert world.metric("stuck_volumes", reason="still-mounted") == (not detaching)
    world.detach()
    await sleep(1)

    (line,) = world.lines("resolved")
    assert "outcome=detached seconds=86400" in line
    assert world.events == ["VolumeLeaked", "VolumeRecovered"]


@in_virtual_time
async def test_silent_node_is_one_warning_and_costs_no_request(world):
    world.start()
    await world.run_servers(60)
    world.edit_node(ready=False, unreachable=True)
    world.stop_servers()

    await sleep(300)

    (warning,) = [r.getMessage() for r in world.records if r.levelno >= logging.WARNING]
    assert "node-lost node=a volumes=60" in warning and "kubectl taint" in warning
    assert world.requests == []
    assert world.metric("oldest_stuck_seconds", reason="may-be-writing") == pytest.approx(300)
    world.edit_node(ready=True, unreachable=False)
    assert "node=a outcome=ready" in world.lines("resolved")[0]


@in_virtual_time
async def test_force_waits_for_its_own_time(world):
    world.start(Policy(force_drivers={RBD}, force_after=45))
    await world.run_servers(driver=RBD)

    stopped = world.stop_servers()
    await sleep(50)

    assert world.writes[0][0] - stopped == pytest.approx(45, abs=0.1)


@in_virtual_time
async def test_write_with_no_answer_counts_only_once_the_watch_shows_it(world):
    world.start()
    await world.run_servers()
    world.stop_servers()
    world.errors["remove_entries"] = ApiError("PATCH", "no answer")
    world.shut_down()
    await sleep(10)
    released = {"action": "release", "reason": "node-off"}
    assert len(world.lines("unconfirmed")) == 1
    assert world.lines("release") == world.events == []
    assert not world.metric("decisions_total", **released)

    world.edit_node(volumes_in_use=())
    await sleep(0.1)

    assert "confirmed=by-watch" in world.lines("release")[0]
    assert world.metric("decisions_total", **released) == 1


@in_virtual_time
async def test_dead_server_whose_volume_kubernetes_frees_is_on_the_record(world):
    world.start()
    await world.run_servers()

    world.edit_node(ready=False, unreachable=True, taints=frozenset({OUT_OF_SERVICE_TAINT}))
    await sleep(2)
    world.detach()
    await sleep(1)

    assert kinds(world) == ["delete_pod"] and world.events == ["VolumeRecovered"]
    assert "outcome=detached seconds=2" in world.lines("resolved")[0]


@pytest.mark.parametrize("write", ["delete_pod", "remove_entries"])
@in_virtual_time
async def test_write_that_is_repeated_after_no_answer_counts_once(world, write):
    world.start()
    await world.run_servers()
    world.errors[write] = ApiError("PATCH", "no answer")
    world.shut_down()
    await sleep(3)

    world.errors.clear()
    await sleep(5)

    verbs = ("unconfirmed", "remove-server", "release")
    assert [len(world.lines(verb)) for verb in verbs] == [1, 1, 1]


@in_virtual_time
async def test_node_that_reports_not_ready_is_off_only_after_a_silent_settle_time(world):
    world.start()
    await world.run_servers()
    world.renews, tainted = False, now()

    world.edit_node(ready=False, taints=frozenset({SHUTDOWN_TAINT}))
    await sleep(30)

    assert kinds(world)[0] == "delete_pod" and 15 <= world.writes[0][0] - tainted <= 18
