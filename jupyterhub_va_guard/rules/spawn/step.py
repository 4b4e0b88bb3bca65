"""One step of a spawn: from a state and a snapshot to the next state and an action.

The numbers are the rows of "A spawn" in docs/rules.md. The first row that matches wins.
"""

from collections.abc import Collection
from dataclasses import replace
from math import inf

from .. import for_users, timings
from ..decision import Reason
from ..drivers import detaches_named_node_only
from ..starts import Obstacle
from .placing import create
from .state import Action, Cause, Fail, Phase, Snapshot, State, Wait
from .waiting import cause_of_failure, explain
from .withdrawing import withdrawal

_CLAIM_DELETED = Cause(Reason.CLAIM_DELETED, for_users.CLAIM_DELETED)


def step(state: State, seen: Snapshot) -> tuple[State, Action]:
    if state.phase is Phase.CLEARING:
        return _clear(state, seen)
    state = _observe(state, seen)
    obstacle = state.attempt.obstacle
    cannot_use_it = state.phase is Phase.SCHEDULING or (obstacle and obstacle.is_error)
    if seen.claim_is_being_deleted and cannot_use_it and not state.only_observes:
        return state, Fail(5, _CLAIM_DELETED, _CLAIM_DELETED.notice.cause, is_early=True)
    if state.may_withdraw and (withdrawn := withdrawal(state, seen)):  # rows 6 to 11
        return withdrawn
    return _wait_or_fail(*explain(state, seen), seen)


def needs_confirmation(wait: Wait, confirmed: Collection[Reason]) -> bool:
    """Whether the wait reports a stuck volume that no fresh read has confirmed yet."""
    is_new = wait.cause is not None and wait.cause.reason not in confirmed
    return is_new and any(each.is_stuck for each in wait.in_the_way)


def _clear(state: State, seen: Snapshot) -> tuple[State, Action]:
    if state.only_observes:
        return create(state, seen)
    if seen.has_old_pod:  # row 1
        cause = seen.old_pod_stays
        state = replace(
            state, cleared_at=seen.age, has_shown_a_notice=state.has_shown_a_notice or bool(cause)
        )
        return _wait_or_fail(state, Wait(cause.notice, cause) if cause else Wait(), seen)
    since_cleared = seen.age - state.cleared_at
    if seen.claim_is_being_deleted:  # row 2
        if since_cleared < timings.CLAIM_REMOVAL:
            return state, Wait()
        return state, Fail(2, _CLAIM_DELETED, _CLAIM_DELETED.notice.cause, is_early=True)
    if since_cleared < timings.MOVE and any(  # row 3
        each.attachment.uid in state.leftover_attachments
        and not each.attachment.attached
        and not detaches_named_node_only(each.case.volume)
        for each in seen.held
    ):
        return _wait_or_fail(state, Wait(), seen)
    return create(state, seen)  # row 4


def _wait_or_fail(state: State, wait: Wait, seen: Snapshot) -> tuple[State, Action]:
    is_blocked = wait.cause and wait.cause.is_blocked
    is_held_too_long = is_blocked and seen.timeout is not None and seen.age >= seen.timeout
    is_over = (is_held_too_long or seen.time_left <= 0) and not state.only_observes
    if is_over and (cause := cause_of_failure(state, wait)):  # row 12
        return state, Fail(12, cause, cause.notice.if_it_fails, is_early=seen.time_left > 0)
    return state, wait  # row 13


def _observe(state: State, seen: Snapshot) -> State:
    """Updates the phase, and the timers of the present pod."""
    before, pod, age = state.attempt, seen.pod, seen.age
    node = (pod and pod.node) or before.node
    phase = Phase.STARTING if node else Phase.SCHEDULING
    if state.phase is Phase.ANSWERING or (pod and not pod.pending and not pod.lost):
        phase = Phase.ANSWERING
    own = [each.attachment for each in seen.held_on(node)]
    arrived, obstacle = sum(item.usable for item in own), _continued(before.obstacle, seen.obstacle)
    is_elsewhere = any(each.attachment.attached for each in seen.held if each.attachment not in own)
    is_attach_error = obstacle and obstacle.reason is Reason.ATTACH_FAILING
    if obstacle and is_attach_error and is_elsewhere and not (before.placement.pin or arrived):
        # An attach is expected to fail while another node has the volume, so that is not timed.
        obstacle = replace(obstacle, first=None)
    # A mount is timed from the volume's arrival, however long that took.
    stage = (obstacle and obstacle.reason, arrived)
    is_same_stage = stage == (before.obstacle and before.obstacle.reason, before.volumes_arrived)
    has_recurred = obstacle and obstacle.last != (before.obstacle and before.obstacle.last)
    is_attaching = any(not item.attached and not item.attach_error for item in own)
    # A node that the cache lacks may only be new.
    is_down = seen.host and not seen.host.ready and (seen.host.node or seen.host.last_seen)
    attempt = replace(
        before,
        node=node,
        bound_at=min(before.bound_at, age) if node else inf,
        attach_seconds=before.attach_seconds + is_attaching * (age - before.seen_at),
        obstacle=obstacle,
        obstacle_since=before.obstacle_since if is_same_stage else age,
        recurred_at=age if has_recurred else before.recurred_at,
        volumes_arrived=arrived,
        node_down_since=min(before.node_down_since, age) if is_down else inf,
        unwatched_since=inf if seen.events_are_current else min(before.unwatched_since, age),
        seen_at=age,
    )
    return replace(state, phase=phase, attempt=attempt)


def _continued(before: Obstacle | None, now: Obstacle | None) -> Obstacle | None:
    """An attachment shows only its latest error, and a repeated error keeps its first words."""
    if not (before and now and before.reason is now.reason):
        return now
    first = min(filter(None, (before.first, now.first)), default=None)
    return replace(now, first=first, quote=before.quote if now.is_like(before) else now.quote)
