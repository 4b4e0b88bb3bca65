"""The twin run's judge finds each kind of violation, and excuses only what it says that it does."""

from dataclasses import replace

import pytest

from testbed.runs.twin.judge import Violation, judge
from testbed.runs.twin.situation import NODES, Fault, Kind, LastStop, Room, Situation, from_seed
from testbed.runs.twin.story import PodStory, Story

TIMEOUT = "Timeout"
HEALTHY = Situation(last_stop=LastStop.JUST_STOPPED)
STUCK = Situation(last_stop=LastStop.STUCK_UNMOUNT, room=Room.FULL, high_priority=True)
CORRUPT = Situation(faults=(Fault(Kind.CORRUPT),))
PINNED, WAITING = PodStory(0, "a", is_steered=True), PodStory(0, "b")


def started(seconds, *earlier, **more):
    return Story(seconds, pods=(*earlier, PodStory(0, "b", running_at=seconds)), **more)


def failed(words, *pods, seconds=118, **more):
    return Story(seconds, words, pods or (WAITING,), **more)


def with_faults(*faults):
    return Situation(faults=faults)


@pytest.mark.parametrize(
    ("situation", "plain", "guarded", "expected"),
    [
        (HEALTHY, started(11), started(46, PINNED), None),
        (HEALTHY, started(11), started(48, PINNED), Violation.LATE),
        (HEALTHY, started(11), failed(TIMEOUT, PINNED), Violation.NOT_STARTED),
        (HEALTHY, started(11, harms=("mounted twice",)), failed(TIMEOUT, PINNED), None),
        (HEALTHY, started(11), started(11, harms=("mounted twice",)), Violation.HARM),
        # One plain pod is as lucky as it is, unless the guard holds it back or gives it up.
        (HEALTHY, started(65), failed(TIMEOUT), None),
        (HEALTHY, started(11), started(65), None),
        (HEALTHY, started(11), started(65, PodStory(0, is_steered=True)), None),
        (HEALTHY, started(107), failed(TIMEOUT, PINNED), Violation.NOT_STARTED),
        (HEALTHY, started(109), failed(TIMEOUT, PINNED), None),
        (HEALTHY, started(65), failed(TIMEOUT, seconds=60), Violation.NOT_STARTED),
        (HEALTHY, started(11), Story(65, pods=(PodStory(54, "b", False, 65),)), Violation.LATE),
        (HEALTHY, started(11), Story(65, pods=(PodStory(0, "b", False, 11),)), Violation.LATE),
        (HEALTHY, failed(TIMEOUT), started(90, *[PINNED] * 3), None),
        (HEALTHY, failed(TIMEOUT), started(90, *[PINNED] * 4), Violation.TOO_MANY_PODS),
        (STUCK, failed(TIMEOUT), started(9, neighbour_ended_at=5), None),
        (
            replace(STUCK, last_stop=LastStop.JUST_STOPPED),
            started(11),
            started(2, neighbour_ended_at=1),
            Violation.NEIGHBOUR_ENDED,
        ),
        (
            replace(STUCK, mended_at=8),
            started(25),
            started(16, neighbour_ended_at=15),
            Violation.NEIGHBOUR_ENDED,
        ),
    ],
)
def test_comparison(situation, plain, guarded, expected):
    assert judge(situation, plain, guarded) == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("situation", "guarded", "lacks_its_cause"),
    [
        (CORRUPT, failed("Please try again."), True),
        (CORRUPT, failed("It says: RUN fsck MANUALLY"), False),
        (with_faults(Fault(Kind.CORRUPT), Fault(Kind.NO_SANDBOX, NODES)), failed(TIMEOUT), False),
        (with_faults(Fault(Kind.CORRUPT), Fault(Kind.NO_SANDBOX, ("c",))), failed(TIMEOUT), True),
        (with_faults(Fault(Kind.MOUNT_ERROR, ("b",), ends=50)), failed(TIMEOUT), False),
        (with_faults(Fault(Kind.VOLUME_QUOTA)), failed("No machine", PodStory(0)), True),
        (
            with_faults(Fault(Kind.MOUNT_ERROR, NODES, ends=10), Fault(Kind.HOME_FULL)),
            failed("device not found", PodStory(0, "b", running_at=20), seconds=50),
            True,
        ),
        (STUCK, failed(TIMEOUT, volume_is_on_old_node=True), True),
        (STUCK, failed("the machine you used last time", volume_is_on_old_node=True), False),
        (
            replace(CORRUPT, last_stop=LastStop.POWERED_OFF),
            failed("being moved from the machine you used last time"),
            True,
        ),
    ],
)
def test_cause(situation, guarded, lacks_its_cause):
    assert judge(situation, failed(TIMEOUT), guarded) == [Violation.NO_CAUSE] * lacks_its_cause


def test_a_seed_fixes_its_situation_and_500_seeds_cover_every_kind():
    situations = [from_seed(seed) for seed in range(1, 501)]

    assert situations == [from_seed(seed) for seed in range(1, 501)]
    assert {situation.last_stop for situation in situations} == set(LastStop)
    assert {situation.room for situation in situations} == set(Room)
    assert {fault.kind for situation in situations for fault in situation.faults} == set(Kind)
