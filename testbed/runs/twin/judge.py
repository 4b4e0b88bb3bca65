"""Where the guard's spawn was worse than plain KubeSpawner's in the same situation."""

import re
from enum import StrEnum

from .situation import OF_THE_HOME, Fault, Kind, LastStop, Situation
from .story import Story

SPARE_SECONDS = 15
MOST_PODS = 4
_NO_DELAY_SECONDS = 5
_SURE_SHARE = 0.9
"""Of `start_timeout`. KubeSpawner itself gives up at a random moment in the last tenth."""


class Violation(StrEnum):
    NOT_STARTED = "plain KubeSpawner starts, and the guard does not"
    LATE = f"the guard is later by more than {SPARE_SECONDS} s and one move of the volume"
    TOO_MANY_PODS = f"the guard makes more than {MOST_PODS} pods"
    NEIGHBOUR_ENDED = "another user's server ends"
    NO_CAUSE = "a failure for a volume's sake lacks its cause"
    HARM = "a disk comes to harm with the guard, and not without it"


# What a failure has to say of each fault that lies with the volume.
_WORDS = {
    Kind.ATTACH_ERROR: "AttachmentLimitExceeded|no free slot",
    Kind.ONE_ATTACH_ERROR: "AttachmentLimitExceeded|no free slot",
    Kind.MOUNT_ERROR: "device not found",
    Kind.PLUGIN_DEAD: "connection refused",
    Kind.SUBPATH: "subPath",
    Kind.ABORTED: "not ready for workloads",
    Kind.CORRUPT: "fsck",
    Kind.HOME_FULL: "is full",
    Kind.HOME_OVER_QUOTA: "quota",
    Kind.HOME_READ_ONLY: "read-only",
    Kind.VOLUME_QUOTA: "VolumeLimitExceeded|exceeded your maximum",
}
_WORDS_FOR_THE_OLD_NODE = "last time|in use by|already attached"
_STOPS_ANY_POD = (Kind.NO_SANDBOX, Kind.PULL_ERROR, Kind.NOT_READY)
_LEAVES_BY_ITSELF = (LastStop.NEVER_RAN, LastStop.CLEAN, LastStop.JUST_STOPPED)


def judge(situation: Situation, plain: Story, guarded: Story) -> list[Violation]:
    is_comparable = (
        plain.started
        and not plain.harms  # the first promise forbids such a start
        and not _did_just_what_plain_does(situation, plain, guarded)
        and not _met_the_broken_home_sooner(situation, plain, guarded)
    )
    is_sure = is_comparable and _is_surely_in_time(situation, plain.pods[-1].running_at)
    latest = plain.seconds + SPARE_SECONDS + situation.storage.move_seconds
    found = {
        Violation.NOT_STARTED: is_sure and not guarded.started,
        Violation.LATE: is_comparable and guarded.started and guarded.seconds > latest,
        Violation.TOO_MANY_PODS: len(guarded.pods) > MOST_PODS,
        Violation.NEIGHBOUR_ENDED: _cost_a_neighbour(situation, plain, guarded),
        Violation.NO_CAUSE: _lacks_its_cause(situation, guarded),
        Violation.HARM: bool(guarded.harms) and not plain.harms,
    }
    return [violation for violation, is_found in found.items() if is_found]


def _did_just_what_plain_does(situation: Situation, plain: Story, guarded: Story) -> bool:
    """Then a difference is the luck of Kubernetes' back-off, where a second can cost a minute.

    The guard's only pod that reached a node was made without delay and was not steered, and the
    guard waited for it for as long as KubeSpawner would.
    """
    if not guarded.pods:
        return False
    *earlier, pod = guarded.pods
    is_delayed = pod.created_at > plain.pods[0].created_at + _NO_DELAY_SECONDS
    if pod.is_steered or is_delayed or any(other.node for other in earlier):
        return False
    if _is_surely_in_time(situation, pod.running_at):
        return guarded.started and guarded.seconds <= pod.running_at + SPARE_SECONDS
    return not _is_surely_in_time(situation, guarded.seconds)


def _is_surely_in_time(situation: Situation, seconds: float | None) -> bool:
    return seconds is not None and seconds < _SURE_SHARE * situation.start_timeout


def _met_the_broken_home_sooner(situation: Situation, plain: Story, guarded: Story) -> bool:
    """Plain KubeSpawner's server ran so much later that it saw the home mended."""
    ran_at, plain_ran_at = (s.pods[-1].running_at if s.pods else None for s in (guarded, plain))
    if ran_at is None or plain_ran_at is None or ran_at > plain_ran_at:
        return False
    return any(fault.kind in OF_THE_HOME and fault.is_on_at(ran_at) for fault in situation.faults)


def _cost_a_neighbour(situation: Situation, plain: Story, guarded: Story) -> bool:
    ended_at = guarded.neighbour_ended_at
    if ended_at is None or plain.neighbour_ended_at is not None:
        return False
    # For a volume that cannot leave its node, the admin's priorities decide.
    is_stuck = situation.last_stop in (
        LastStop.STUCK_UNMOUNT,
        LastStop.VIEWER,
        LastStop.DETACH_FAILING,
        LastStop.DETACH_NOT_MADE,
    )
    return not (situation.high_priority and is_stuck and not situation.is_mended_at(ended_at))


def _lacks_its_cause(situation: Situation, story: Story) -> bool:
    if story.failure is None:
        return False
    met = [fault for fault in situation.faults if _was_met(fault, story)]
    lasting = [fault for fault in met if fault.is_on_at(story.seconds)]
    is_held = (
        story.volume_is_on_old_node
        and situation.last_stop not in _LEAVES_BY_ITSELF
        and not situation.is_mended_at(story.seconds)
        and not _has_run(story)
    )
    # A single error is over at once, whatever its `ends`.
    is_failing = any(f.kind in _WORDS and f.kind is not Kind.ONE_ATTACH_ERROR for f in lasting)
    if not (is_held or is_failing) or _has_another_cause(situation, story, is_held):
        return False
    # An error that has ended can still be the cause, since the next try may be a minute off.
    causes = [_WORDS[fault.kind] for fault in met if fault.kind in _WORDS]
    causes += [_WORDS_FOR_THE_OLD_NODE] * is_held
    causes += ["already attached"] * (situation.last_stop is LastStop.FORGOTTEN_ATTACHMENT)
    return not any(re.search(words, story.failure, re.IGNORECASE) for words in causes)


def _has_run(story: Story) -> bool:
    return bool(story.pods) and story.pods[-1].running_at is not None


def _was_met(fault: Fault, story: Story) -> bool:
    """Only the home can fail a server that has run, and only a server that has run finds that."""
    if (fault.kind in OF_THE_HOME) != _has_run(story):
        return False
    nodes = {pod.node for pod in story.pods if pod.node}
    if fault.kind is Kind.VOLUME_QUOTA:
        return not nodes
    return bool(nodes & set(fault.nodes) if fault.nodes else nodes)


def _has_another_cause(situation: Situation, story: Story, is_held: bool) -> bool:
    """The last pod would not have run with a perfect volume either."""
    if not story.pods or _has_run(story):
        return False
    node = story.pods[-1].node
    lasting = [fault for fault in situation.faults if fault.is_on_at(story.seconds)]
    if node is None:
        # Only an attach shows a detach that was not made.
        is_visible = is_held and situation.last_stop is not LastStop.DETACH_NOT_MADE
        return not is_visible and any(fault.kind is Kind.NO_ROOM for fault in lasting)
    return any(fault.kind in _STOPS_ANY_POD and node in fault.nodes for fault in lasting)
