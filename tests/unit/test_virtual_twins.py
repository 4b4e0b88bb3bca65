"""Whole spawns through the pure function, in virtual time, beside plain KubeSpawner."""

import pytest

from jupyterhub_va_guard.rules import timings
from testbed.runs.twin.judge import judge
from testbed.runs.twin.situation import (
    NODES,
    Fault,
    Kind,
    LastStop,
    Room,
    Situation,
    Storage,
)
from testbed.runs.twin.virtual import VirtualPlay, violations

JUST_STOPPED, STUCK = {"last_stop": LastStop.JUST_STOPPED}, {"last_stop": LastStop.STUCK_UNMOUNT}


def with_fault(kind, *nodes, begins=0, ends=None, **more):
    return Situation(faults=(Fault(kind, nodes, begins, ends),), **more)


# Each situation, with the node of each pod and the seconds by which the server has to answer.
STARTS = {
    "a restart that could preempt": (
        Situation(**JUST_STOPPED, room=Room.FULL, high_priority=True),
        ["b"],
        15,
    ),
    "a stuck volume that needs preemption": (
        Situation(**STUCK, room=Room.FULL, high_priority=True),
        ["b", "a"],
        20,
    ),
    "a subPath that fails on the old node": (
        with_fault(Kind.SUBPATH, "a", **JUST_STOPPED),
        ["a", "b"],
        30,
    ),
    "a node that is being emptied": (
        Situation(**STUCK, room=Room.DRAINING, mended_at=60),
        ["b"],
        70,
    ),
    "a full node, until the volume can leave": (
        Situation(**STUCK, room=Room.FULL, mended_at=60),
        [None, "b", None, "b"],
        80,
    ),
    "NotReady for a moment in a long mount": (
        with_fault(
            Kind.NOT_READY,
            *NODES,
            begins=25,
            ends=30,
            storage=Storage(mount_seconds=60),
            start_timeout=90,
        ),
        ["b"],
        70,
    ),
    "one attach error, and a slow retry": (
        with_fault(Kind.ONE_ATTACH_ERROR, storage=Storage(attach_seconds=75)),
        ["b"],
        80,
    ),
    "a late watch": (with_fault(Kind.LATE_WATCH, **JUST_STOPPED, room=Room.FULL), [None, "b"], 20),
    "an ephemeral volume": (Situation(**STUCK, ephemeral_volume=True), ["a"], 5),
    "a detach that was not made": (Situation(last_stop=LastStop.DETACH_NOT_MADE), ["b", "a"], 40),
    "a node that mounts nothing": (with_fault(Kind.MOUNT_ERROR, "b"), ["b", "c"], 90),
    "a home that is freed in time": (with_fault(Kind.HOME_FULL, ends=10), ["b"], 20),
}


@pytest.mark.parametrize(("situation", "nodes", "seconds"), STARTS.values(), ids=STARTS)
def test_spawn_starts(situation, nodes, seconds):
    story = VirtualPlay(situation, guarded=True).run()

    assert story.started and [pod.node for pod in story.pods] == nodes, str(story)
    assert story.seconds <= seconds
    assert not judge(situation, VirtualPlay(situation, guarded=False).run(), story)


FAILURES = {
    "a full home": (with_fault(Kind.HOME_FULL), "home-full", "is full"),
    "a quota": (with_fault(Kind.HOME_OVER_QUOTA), "home-full", "Disk quota exceeded"),
    "a read-only home": (with_fault(Kind.HOME_READ_ONLY), "home-read-only", "read-only"),
    "another profile": (Situation(**STUCK, needs_gpu=True), "other-profile", "Choose the profile"),
    "the cloud's quota": (
        with_fault(Kind.VOLUME_QUOTA, last_stop=LastStop.NEVER_RAN),
        "provisioning-failing",
        "VolumeLimitExceeded",
    ),
    "time runs out in a move": (
        with_fault(Kind.CORRUPT, storage=Storage(detach_seconds=60), start_timeout=110),
        "mount-failing",
        "RUN fsck MANUALLY",
    ),
    "Aborted all along": (with_fault(Kind.ABORTED), "attach-failing", "not ready for workloads"),
    "a new request id each time": (
        with_fault(Kind.ATTACH_ERROR, *NODES, start_timeout=60),
        "attach-failing",
        "AttachmentLimitExceeded",
    ),
}


@pytest.mark.parametrize(("situation", "reason", "words"), FAILURES.values(), ids=FAILURES)
def test_spawn_fails_with_its_cause_on_a_short_page(situation, reason, words):
    play = VirtualPlay(situation, guarded=True)

    story = play.run()

    assert words in story.failure and play.actions[-1][1].cause.reason == reason
    assert len(play.notices) <= 3 and sum(words in text for text in play.notices) <= 1, play.notices
    assert not any("Nothing is in the way" in t or "being moved" in t for t in play.notices)


def test_pod_that_fits_nowhere_names_no_node():
    faults = Fault(Kind.MOUNT_ERROR, ("a",)), Fault(Kind.NO_ROOM, NODES, begins=4)

    story = VirtualPlay(Situation(**JUST_STOPPED, faults=faults), guarded=True).run()

    assert [pod.is_steered for pod in story.pods] == [True, True, False]


def test_guard_is_never_worse_than_plain_kubespawner():
    """`make exhaustive` plays many more situations."""
    assert next(violations(range(150)), None) is None


def test_judge_notices_a_guard_that_never_gives_up_a_pin(monkeypatch):
    monkeypatch.setattr(timings, "FAILING_WHEN_PINNED", 999)
    assert "plain KubeSpawner starts" in " ".join(violations(range(60)))
