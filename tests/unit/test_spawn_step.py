"""The spawn's pure function: the table of docs/rules.md row by row, and whole spawns."""

import re
from dataclasses import replace
from datetime import timedelta

import pytest
from cases import ATTACHED_AT, RBD, SCALEWAY, VIEWER, case

from jupyterhub_va_guard.rules import for_users
from jupyterhub_va_guard.rules.decide import decide
from jupyterhub_va_guard.rules.decision import Policy, Reason
from jupyterhub_va_guard.rules.placement import Placement
from jupyterhub_va_guard.rules.spawn.state import (
    Attempt,
    Cause,
    Create,
    FailedPlacement,
    HeldVolume,
    Phase,
    Snapshot,
    State,
    Wait,
)
from jupyterhub_va_guard.rules.spawn.step import step
from jupyterhub_va_guard.rules.starts import Obstacle, PodStatus
from testbed.hub.process import ROOT


def held(*driver, **how):
    facts = case(*driver, **how)
    return HeldVolume(facts, decide(facts, Policy()))


def error(reason, seconds, quote="device not found"):
    return Obstacle(reason, quote, ATTACHED_AT, ATTACHED_AT + timedelta(seconds=seconds))


def seen(*attachments, time_left=200, **more):
    volumes = tuple({each.case.volume for each in attachments})
    return Snapshot(100, time_left, volumes=volumes, held=attachments, **more)


def with_pod(node=None, pin=None, pods=1, down_since=float("inf"), **more):
    attempt = Attempt(Placement(pin), 99, node=node, node_down_since=down_since, seen_at=99)
    phase = Phase.STARTING if node else Phase.SCHEDULING
    return State("ada", phase=phase, pods=pods, attempt=attempt, **more)


NEW, ON_A, ON_B = State("ada"), PodStatus("pod", "a"), PodStatus("pod", "b")
STUCK, LEAVING, DOWN = held(), held(unchanged_for=0), held(ready=False)
CORDONED = held(of_node={"cordoned": True})
ARRIVED = held(node="b", unchanged_for=0)
NOT_ATTACHED = {"node": "b", "of_attachment": {"attached": False, "attach_error": "x"}}
NO_ROOM = PodStatus("pod", None, unschedulable="0/2 nodes are available: 1 Insufficient cpu.")
NO_GPU = replace(NO_ROOM, unschedulable="0/2 nodes are available: 1 Insufficient nvidia.com/gpu.")
IN_PASSING = replace(NO_ROOM, unschedulable="0/2 nodes are available: pod is not owner.")
DELETED = PodStatus("pod", None, lost=True, deleted=True)
MOUNT_FAILS, MOUNT_FAILS_LONG = (error(Reason.MOUNT_FAILING, seconds) for seconds in (8, 63))
IN_USE = error(Reason.ATTACH_FAILING, 7, "vol-1 is already attached to an instance")
FAILED_ON_A = (FailedPlacement("a", 90, MOUNT_FAILS),)
OLD_POD = Cause(Reason.STOPPING, for_users.STOPPING, is_blocked=True)

# What is expected: the node of a pin, a set of nodes to avoid, a row's number, or "wait".
TABLE = {
    "an old pod": (NEW, seen(has_old_pod=True), "wait"),
    "an old pod holds a deleted claim": (
        NEW,
        seen(has_old_pod=True, claim_is_being_deleted=True),
        "wait",
    ),
    "the claim is about to go": (
        replace(NEW, cleared_at=99),
        seen(claim_is_being_deleted=True),
        "wait",
    ),
    "the claim stays": (NEW, seen(claim_is_being_deleted=True), 2),
    "a failed attach whose detach could reach any node": (
        replace(NEW, cleared_at=99, leftover_attachments=frozenset(["uid-b"])),
        seen(held(SCALEWAY, **NOT_ATTACHED)),
        "wait",
    ),
    "healthy": (NEW, seen(), set()),
    "blind": (NEW, seen(cache_is_current=False), set()),
    "about to leave": (NEW, seen(LEAVING), "a"),
    "about to leave, could preempt": (NEW, seen(LEAVING, could_preempt_on={"a"}), set()),
    "stuck, could preempt": (NEW, seen(STUCK, could_preempt_on={"a"}), "a"),
    "cordoned": (NEW, seen(CORDONED), set()),
    "about to be released": (NEW, seen(replace(LEAVING, is_about_to_be_released=True)), {"a"}),
    "a sick node": (NEW, seen(LEAVING, sick_nodes=frozenset("a")), {"a"}),
    "stuck on a sick node": (NEW, seen(STUCK, sick_nodes=frozenset("a")), "a"),
    "fits nowhere else": (
        replace(NEW, failed_placements=FAILED_ON_A, may_avoid=False),
        seen(),
        set(),
    ),
    "the last pod": (replace(NEW, pods=3), seen(STUCK), set()),
    "observing": (replace(NEW, only_observes=True), seen(STUCK), set()),
    "claim deleted meanwhile": (with_pod(), seen(claim_is_being_deleted=True), 5),
    "claim deleted under a mount": (
        with_pod("b"),
        seen(pod=ON_B, claim_is_being_deleted=True),
        "wait",
    ),
    "deleted": (with_pod("b"), seen(pod=DELETED), 6),
    "deleted twice": (with_pod("b", has_replaced_a_deleted_pod=True), seen(pod=DELETED), "wait"),
    "no room": (with_pod(pin="a"), seen(LEAVING, pod=NO_ROOM), 7),
    "no room, stuck": (with_pod(pin="a"), seen(STUCK, pod=NO_ROOM), "wait"),
    "no room, stuck, little time": (with_pod(pin="a"), seen(STUCK, pod=NO_ROOM, time_left=29), 7),
    "no room, blind": (with_pod(pin="a"), seen(pod=NO_ROOM, cache_is_current=False), 7),
    "no GPU, stuck": (with_pod(pin="a"), seen(STUCK, pod=NO_GPU), 7),
    "said in passing": (with_pod(pin="a"), seen(LEAVING, pod=IN_PASSING), "wait"),
    "down for a moment": (with_pod("a", "a"), seen(DOWN, pod=ON_A, host=DOWN.case.host), "wait"),
    "down": (with_pod("a", "a", down_since=85), seen(DOWN, pod=ON_A, host=DOWN.case.host), 8),
    "down, with no time to wait for Kubernetes": (
        with_pod("a", down_since=85),
        seen(DOWN, pod=ON_A, host=DOWN.case.host),
        "wait",
    ),
    "down, unfenced": (
        with_pod("a", "a", down_since=85),
        seen(held(RBD, ready=False), pod=ON_A, host=DOWN.case.host),
        "wait",
    ),
    "stuck elsewhere": (with_pod("b"), seen(STUCK, pod=ON_B), 9),
    "leaving elsewhere": (with_pod("b"), seen(LEAVING, pod=ON_B), "wait"),
    "stuck on a cordoned node": (with_pod("b"), seen(CORDONED, pod=ON_B), "wait"),
    "stuck elsewhere, third pod": (with_pod("b", pods=3), seen(STUCK, pod=ON_B), "wait"),
    "the error names a node": (
        with_pod("b"),
        seen(pod=ON_B, obstacle=error(Reason.ATTACH_FAILING, 0), named_node="a"),
        10,
    ),
    "the error names none": (with_pod("b"), seen(pod=ON_B, obstacle=IN_USE, last_node="a"), 10),
    "a pin keeps failing": (with_pod("a", "a"), seen(LEAVING, pod=ON_A, obstacle=MOUNT_FAILS), 11),
    "a pin fails once": (
        with_pod("a", "a"),
        seen(LEAVING, pod=ON_A, obstacle=error(Reason.MOUNT_FAILING, 0)),
        "wait",
    ),
    "a pin beside another pod": (
        with_pod("a", "a"),
        seen(held(holders=(VIEWER,)), pod=ON_A, obstacle=MOUNT_FAILS),
        "wait",
    ),
    "an attach fails while another node has the volume": (
        with_pod("b"),
        seen(LEAVING, pod=ON_B, obstacle=error(Reason.ATTACH_FAILING, 63)),
        "wait",
    ),
    "or while its detach from there fails": (
        with_pod("b"),
        seen(
            held(of_attachment={"deleting": True, "detach_error": "x"}),
            pod=ON_B,
            obstacle=error(Reason.ATTACH_FAILING, 63),
        ),
        "wait",
    ),
    "failing briefly": (with_pod("b"), seen(ARRIVED, pod=ON_B, obstacle=MOUNT_FAILS), "wait"),
    "failing for a minute": (with_pod("b"), seen(ARRIVED, pod=ON_B, obstacle=MOUNT_FAILS_LONG), 11),
    "failing, with no time to move": (
        with_pod("b"),
        seen(ARRIVED, pod=ON_B, obstacle=MOUNT_FAILS_LONG, time_left=29),
        "wait",
    ),
    "failing everywhere": (
        with_pod("b", failed_placements=FAILED_ON_A),
        seen(ARRIVED, pod=ON_B, obstacle=MOUNT_FAILS_LONG),
        "wait",
    ),
    "slow": (with_pod("b"), seen(ARRIVED, pod=ON_B, obstacle=error(Reason.MOUNTING, 600)), "wait"),
    "out of time": (with_pod("b"), seen(CORDONED, pod=ON_B, time_left=0), 12),
    "out of time for an old pod": (
        NEW,
        seen(has_old_pod=True, old_pod_stays=OLD_POD, time_left=0),
        12,
    ),
    "held past the option": (with_pod("b"), seen(CORDONED, pod=ON_B, timeout=90), 12),
    "out of time for another reason": (with_pod(), seen(pod=NO_ROOM, time_left=0), "wait"),
    "out of time, and blind": (
        with_pod("b"),
        seen(pod=ON_B, time_left=0, cache_is_current=False),
        "wait",
    ),
}


@pytest.mark.parametrize(("state", "snapshot", "expected"), TABLE.values(), ids=TABLE)
def test_first_matching_row_wins(state, snapshot, expected):
    _, action = step(state, snapshot)

    if isinstance(action, Create):
        assert (action.placement.pin or action.placement.avoid) == expected
    else:
        assert ("wait" if isinstance(action, Wait) else action.rule) == expected


@pytest.mark.parametrize(("is_noticed", "reason"), [(False, "attach-failing"), (True, "mounting")])
def test_attach_error_is_kept_until_kubernetes_has_noticed_the_attach(is_noticed, reason):
    kept = Cause(IN_USE.reason, for_users.about_obstacle(IN_USE), obstacle=IN_USE)
    attached = held(node="b", known_to_controller=is_noticed)
    snapshot = seen(attached, pod=ON_B, obstacle=Obstacle(Reason.MOUNTING), time_left=0)

    _, action = step(with_pod("b", last_error=kept), snapshot)

    assert action.cause.reason == reason


def test_docs_and_code_have_the_same_rows():
    section = (ROOT / "docs/rules.md").read_text().partition("## A spawn")[2].partition("\n## ")[0]
    code = "".join(file.read_text() for file in ROOT.glob("jupyterhub_va_guard/rules/spawn/*.py"))

    in_docs = re.findall(r"^\| (\d+) \|", section, re.M)

    assert set(in_docs) == set(re.findall(r"(?:Withdraw\(\s*|Fail\(\s*|# row )(\d+)", code))
