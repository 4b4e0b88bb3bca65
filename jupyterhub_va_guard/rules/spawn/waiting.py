"""What a waiting spawn tells its user, and which cause it gives if the time runs out."""

from dataclasses import replace

from .. import for_users, timings
from ..decision import Reason
from ..starts import HOME_ERRORS, Obstacle
from .state import Cause, HeldVolume, Phase, Snapshot, State, Wait

_ON_ITS_WAY = (Reason.ATTACH_FAILING, Reason.ATTACHING, Reason.SETTLING, Reason.DETACHING)
_ABOUT_ROOM = (Reason.STILL_MOUNTED, Reason.UNPROVEN)
_ERROR_FOR_SLOW_STEP = {
    Reason.ATTACHING: Reason.ATTACH_FAILING,
    Reason.MOUNTING: Reason.MOUNT_FAILING,
}


def in_the_way(state: State, seen: Snapshot) -> list[HeldVolume]:
    """Attachments on other nodes, and those that are being deleted on the pod's own."""
    attempt = state.attempt
    # KubeSpawner's watch may lag, and a new attachment be this pod's own.
    is_placed = attempt.node or (seen.pod and seen.pod.unschedulable)
    return [
        each
        for each in seen.held
        if (each.attachment.node != attempt.node or each.attachment.deleting)
        and (is_placed or each.attachment.uid in attempt.attachments_before)
    ]


def explain(state: State, seen: Snapshot) -> tuple[State, Wait]:
    state = replace(state, last_error=_error_to_keep(state, seen))
    wait = _wait(state, seen) if seen.cache_is_current or state.phase is Phase.ANSWERING else Wait()
    if wait.notice is for_users.UNHINDERED and not state.has_shown_a_notice:
        # The guard shows nothing on the page of a healthy spawn.
        wait = replace(wait, notice=None)
    waited_for = state.waited_for | {each.case.volume.name for each in wait.in_the_way}
    has_shown_a_notice = state.has_shown_a_notice or bool(wait.notice)
    return replace(state, waited_for=waited_for, has_shown_a_notice=has_shown_a_notice), wait


def cause_of_failure(state: State, wait: Wait) -> Cause | None:
    """The most exact cause. A state that passes by itself does not replace an error."""
    if any(each.is_stuck for each in wait.in_the_way):
        return wait.cause
    obstacle = state.attempt.obstacle if state.phase is not Phase.CLEARING else None
    # A driver that is at work answers Aborted for a while, but not for a whole spawn.
    if obstacle and obstacle.failing_for and "code = Aborted" in (obstacle.quote or ""):
        fault = _ERROR_FOR_SLOW_STEP.get(obstacle.reason)
        if fault:
            return _cause_of(replace(obstacle, reason=fault))
    present = _cause_of(obstacle) if obstacle and obstacle.is_about_a_volume else None
    return state.last_error or wait.cause or present


def _error_to_keep(state: State, seen: Snapshot) -> Cause | None:
    """The last error of a volume. It is kept until a pod gets past the step that failed."""
    attempt, kept = state.attempt, state.last_error
    obstacle = attempt.obstacle
    if obstacle and obstacle.is_error and obstacle.is_about_a_volume:
        return _cause_of(obstacle)
    if kept is None or kept.reason in HOME_ERRORS:
        return kept
    own = seen.held_on(attempt.node)
    has_passed = {
        Reason.PROVISIONING_FAILING: bool(seen.volumes) or bool(attempt.node),
        # After errors Kubernetes backs off, and can take minutes to notice that an attach worked.
        Reason.ATTACH_FAILING: bool(own) and all(each.case.known_to_controller for each in own),
        Reason.MOUNT_FAILING: bool(seen.pod and seen.pod.has_sandbox)
        or bool(obstacle and obstacle.reason is Reason.PULL_FAILING),
    }.get(kept.reason, False)
    return None if has_passed or state.phase is Phase.ANSWERING else kept


def _wait(state: State, seen: Snapshot) -> Wait:
    attempt, pod, obstacle = state.attempt, seen.pod, state.attempt.obstacle
    if state.last_error and state.last_error.reason in HOME_ERRORS:
        return Wait(state.last_error.notice, state.last_error)
    if state.phase is Phase.ANSWERING:
        return Wait(attempt.pin_notice or for_users.UNHINDERED)
    if attempt.placement.pin and not attempt.node and not (pod and pod.turned_down):
        # Nothing is promised until the scheduler has agreed.
        room = Cause(Reason.STILL_ATTACHED, for_users.MAKING_ROOM)
        return Wait(room.notice, room) if pod and pod.preempting else Wait()
    elsewhere = in_the_way(state, seen)
    if blocked := _blocked(state, seen, elsewhere):
        return blocked
    own = seen.held_on(attempt.node)
    if own and seen.age - attempt.node_down_since >= timings.SETTLE:
        return _held(Cause(Reason.MAY_BE_WRITING, for_users.NEW_MACHINE_LOST, is_blocked=True))
    blocking = {volume.name for volume in seen.volumes if volume.can_block_a_spawn}
    not_begun = blocking - {each.case.volume.name for each in own}
    # Kubernetes can take a minute to notice that an attachment was deleted.
    is_unnoticed = seen.was_just_freed and seen.age - attempt.bound_at > timings.ATTACH_START
    if attempt.node and not_begun and (not_begun & state.waited_for or is_unnoticed or elsewhere):
        notice = for_users.ELSEWHERE if state.last_error else for_users.MOVING
        return _held(Cause(Reason.DETACHING, notice, is_blocked=True))
    reported = tuple(
        each for each in elsewhere if each.attachment.uid not in state.leftover_attachments
    )
    if obstacle and obstacle.is_about_a_volume and (cause := _cause_to_show(state, seen, obstacle)):
        return Wait(cause.notice, cause, reported)
    is_in_doubt = state.last_error or (obstacle and obstacle.is_error)
    has_arrived = attempt.node and attempt.volumes_arrived >= len(blocking)
    is_clear = not is_in_doubt and (has_arrived or (pod and pod.turned_down and not obstacle))
    pin_notice = attempt.pin_notice if attempt.node else None
    return Wait(pin_notice or (for_users.UNHINDERED if is_clear else None), None, reported)


def _blocked(state: State, seen: Snapshot, elsewhere: list[HeldVolume]) -> Wait | None:
    """Of several blocking attachments, it reports the one that is least likely to go by itself."""
    own = (each.attachment for each in seen.held_on(state.attempt.node))
    arrived = {attachment.volume for attachment in own if attachment.usable}
    blocking = [
        each
        for each in elsewhere
        if each.case.volume.name not in arrived
        and not (
            each.attachment.uid in state.leftover_attachments and _is_only_leaving(state, each)
        )
    ]
    if not blocking:
        return None
    worst = max(blocking, key=lambda each: (each.decision.needs_an_admin, each.decision.in_use))
    for failed_placement in state.failed_placements if worst.decision.reason in _ABOUT_ROOM else ():
        if failed_placement.obstacle.reason is Reason.OTHER_PROFILE:
            return _held(replace(_cause_of(failed_placement.obstacle), is_blocked=True))
    notice = for_users.about(worst.case, worst.decision, state.user)
    return Wait(notice, Cause(worst.decision.reason, notice, is_blocked=True), tuple(blocking))


def _is_only_leaving(state: State, held: HeldVolume) -> bool:
    """Whether it is only the leftover of a pod that failed, which the user need not hear about."""
    return bool(state.last_error) and held.decision.reason in _ON_ITS_WAY


def _cause_to_show(state: State, seen: Snapshot, obstacle: Obstacle) -> Cause | None:
    if obstacle.is_error and obstacle.failing_for >= timings.FAILING_WHEN_PINNED:
        return _cause_of(obstacle)
    attempt, kept = state.attempt, state.last_error
    if obstacle.reason is Reason.MOUNTING and kept and kept.reason is Reason.ATTACH_FAILING:
        # The attach failed, so the mount has not begun.
        return None
    since = max(attempt.obstacle_since, attempt.recurred_at * obstacle.is_error)
    if seen.age - since < timings.SLOW_STEP:
        return None
    # An error that has not come again is being retried, and that is slow.
    slow = {fault: slowness for slowness, fault in _ERROR_FOR_SLOW_STEP.items()}
    return _cause_of(replace(obstacle, reason=slow.get(obstacle.reason, obstacle.reason)))


def _cause_of(obstacle: Obstacle) -> Cause:
    return Cause(obstacle.reason, for_users.about_obstacle(obstacle), obstacle=obstacle)


def _held(cause: Cause) -> Wait:
    return Wait(cause.notice, cause)
