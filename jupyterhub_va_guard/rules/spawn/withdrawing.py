"""When a pod is given up for another. Each function is one row of the table."""

from dataclasses import replace

from .. import for_users, timings
from ..decision import Reason
from ..for_users import ELSEWHERE
from ..machines import could_be_mounted_twice
from ..starts import HOME_ERRORS, Obstacle
from .placing import node_for_a_pin
from .state import Cause, FailedPlacement, Phase, Snapshot, State, Withdraw
from .waiting import in_the_way

Withdrawal = tuple[State, Withdraw] | None


def withdrawal(state: State, seen: Snapshot) -> Withdrawal:
    if state.phase is Phase.SCHEDULING:
        return _is_lost(state, seen) or _is_turned_down(state, seen)
    if state.phase is Phase.ANSWERING:
        return None
    if state.attempt.node_down_since <= seen.age:
        return _is_lost(state, seen) or _node_is_down(state, seen)
    return (
        _is_lost(state, seen)
        or _volume_is_stuck_elsewhere(state, seen)
        or _disk_may_be_elsewhere(state, seen)
        or _keeps_failing(state, seen)
    )


def _is_lost(state: State, seen: Snapshot) -> Withdrawal:
    attempt, pod = state.attempt, seen.pod
    if not (pod and pod.lost):
        return None
    node, is_down = attempt.node or attempt.placement.pin, attempt.node_down_since <= seen.age
    if attempt.placement.pin or (pod.deleted and is_down):
        why = f"it was rejected, evicted or deleted on {node}"
        return _withdraw(state, seen, Withdraw(6, Reason.TURNED_DOWN, why, ELSEWHERE), node)
    # Kubernetes evicts by name, so what was meant for a lost node's pod can hit its successor.
    if pod.deleted and not state.has_replaced_a_deleted_pod:
        state = replace(state, has_replaced_a_deleted_pod=True)
        return _withdraw(state, seen, Withdraw(6, Reason.TURNED_DOWN, "someone else deleted it"))
    if attempt.placement.avoid and not pod.deleted:
        why = f"it was rejected on {node}"
        return _withdraw(
            replace(state, may_avoid=False), seen, Withdraw(6, Reason.TURNED_DOWN, why)
        )
    return None


def _is_turned_down(state: State, seen: Snapshot) -> Withdrawal:
    placement, pod = state.attempt.placement, seen.pod
    is_overdue = seen.age - state.attempt.began >= timings.PREEMPTION
    if not (placement and ((pod and pod.turned_down) or is_overdue)):
        return None
    words = (pod and pod.unschedulable) or "it was not scheduled in time"
    why = f"it cannot start on {placement.pin or 'another node'}: {words}"
    if not placement.pin:
        return _withdraw(
            replace(state, may_avoid=False), seen, Withdraw(7, Reason.TURNED_DOWN, why)
        )
    there, reason = seen.held_on(placement.pin), Reason.UNSCHEDULABLE
    node = there[0].case.node if there else None
    if pod and node and not node.draining and pod.can_never_fit(node):
        reason = Reason.OTHER_PROFILE
    elif any(each.is_stuck for each in there) and seen.time_left > timings.MOVE:
        # A pod on another node could not get the volume. The scheduler retries when there is room.
        return None
    action = Withdraw(7, Reason.TURNED_DOWN, why)
    return _withdraw(state, seen, action, placement.pin, Obstacle(reason, words))


def _node_is_down(state: State, seen: Snapshot) -> Withdrawal:
    attempt = state.attempt
    is_deleted = seen.host and seen.host.node is None
    if not (is_deleted or seen.age - attempt.node_down_since >= timings.SETTLE):
        return None
    own = seen.held_on(attempt.node)
    attached = {each.case.volume.name for each in own}
    # The node may have mounted it, and with no pod there Kubernetes would force a detach.
    if any(
        could_be_mounted_twice(volume, seen.policy)
        and (volume.name in attached or not volume.attach_required)
        for volume in seen.volumes
    ):
        return None
    if not attempt.placement.pin:
        is_listed = any(each.case.in_use_entry for each in own)
        needed = timings.MOVE + timings.FORCED_DETACH * is_listed
        if seen.time_left < needed or not state.may_place_the_next_pod:
            return None
    action = Withdraw(8, Reason.TURNED_DOWN, f"{attempt.node} went down", ELSEWHERE)
    return _withdraw(state, seen, action, attempt.node)


def _volume_is_stuck_elsewhere(state: State, seen: Snapshot) -> Withdrawal:
    elsewhere = in_the_way(state, seen)
    if state.attempt.volumes_arrived or not state.may_place_the_next_pod:
        return None
    if any(each.is_stuck for each in elsewhere) and (
        node := node_for_a_pin(state, seen, elsewhere)
    ):
        return _withdraw(
            state, seen, Withdraw(9, Reason.STILL_ATTACHED, f"its volume is on {node}")
        )
    return None


def _disk_may_be_elsewhere(state: State, seen: Snapshot) -> Withdrawal:
    """A driver's text can point to a node to pin to. It is never proof for a release."""
    obstacle, node = state.attempt.obstacle, state.attempt.node
    if not (obstacle and obstacle.reason is Reason.ATTACH_FAILING and state.may_place_the_next_pod):
        return None
    tried = {node, *(each.node for each in state.failed_placements)}
    tried |= {each.attachment.node for each in seen.held}
    target = seen.named_node
    if target is None and obstacle.says_attached_elsewhere:
        target = (
            seen.last_node if obstacle.failing_for >= timings.ATTACHED_ELSEWHERE_ERROR else None
        )
    # An error from before that node's attachment went says nothing of where the disk is now.
    if target is None or target in tried or state.attempt.recurred_at < seen.age:
        return None
    why = f"{target} may have the disk, since the driver says: {obstacle.quote}"
    action = Withdraw(10, obstacle.reason, why, for_users.FOLLOWING_THE_DISK, is_a_move=True)
    return _withdraw(replace(state, next_pin=target), seen, action, node, obstacle)


def _keeps_failing(state: State, seen: Snapshot) -> Withdrawal:
    attempt, obstacle = state.attempt, state.attempt.obstacle
    placement, node = attempt.placement, attempt.node
    if any(each.case.holders for each in seen.held_on(node)):
        # Another pod keeps a volume on this node, so this pod can run nowhere else.
        return None
    is_unwatched = seen.age - attempt.unwatched_since >= timings.SETTLE
    if placement.pin and is_unwatched and (obstacle or not (seen.pod and seen.pod.has_sandbox)):
        why = f"it has not started on {node}, and the guard cannot see why"
        return _withdraw(state, seen, Withdraw(11, Reason.TURNED_DOWN, why, ELSEWHERE), node)
    if not (obstacle and obstacle.is_error) or obstacle.reason in HOME_ERRORS:
        return None
    fails_everywhere = any(obstacle.is_like(each.obstacle) for each in state.failed_placements)
    if placement.pin:
        is_due = obstacle.failing_for >= timings.FAILING_WHEN_PINNED
        state = replace(state, may_avoid=state.may_avoid and not fails_everywhere)
    else:
        has_failed_here = any(
            e.node == node and e.obstacle.is_error for e in state.failed_placements
        )
        may_help = not (fails_everywhere or has_failed_here) and _has_time_to_move(state, seen)
        # The guard's placement chose this node, so it gives up as early as it does for a pin.
        if placement.avoid:
            is_due = may_help and obstacle.failing_for >= timings.FAILING_WHEN_PINNED
        else:
            may_help &= state.may_place_the_next_pod and state.may_avoid
            is_due = may_help and obstacle.is_about_a_volume
            is_due &= obstacle.failing_for >= timings.FAILING_WHEN_UNPINNED
    if not is_due:
        return None
    why, own = f"on {node}: {obstacle.quote}", tuple(e.attachment for e in seen.held_on(node))
    action = Withdraw(11, obstacle.reason, why, ELSEWHERE, not placement, own)
    return _withdraw(state, seen, action, node, obstacle)


def _has_time_to_move(state: State, seen: Snapshot) -> bool:
    """Whether the error is recent, and there is time for a detach and an attach as slow as the
    last.
    """
    has_just_recurred = seen.age - state.attempt.recurred_at <= timings.RECENT_ERROR
    return has_just_recurred and seen.time_left >= timings.MOVE + 2 * state.attempt.attach_seconds


def _withdraw(
    state: State,
    seen: Snapshot,
    action: Withdraw,
    node: str | None = None,
    obstacle: Obstacle | None = None,
) -> Withdrawal:
    """`node` is the node to blame, if there is one."""
    points_elsewhere = bool(state.next_pin or (obstacle and obstacle.says_attached_elsewhere))
    blamed = obstacle or Obstacle(action.reason)
    failed_placement = FailedPlacement(node, seen.age, blamed, points_elsewhere) if node else None
    kept = state.last_error
    if obstacle and obstacle.reason is action.reason and obstacle.is_about_a_volume:
        kept = Cause(obstacle.reason, for_users.about_obstacle(obstacle), obstacle=obstacle)
    own = {each.attachment.uid for each in seen.held_on(state.attempt.node)}
    after = replace(
        state,
        phase=Phase.CLEARING,
        clearing_since=seen.age,
        cleared_at=seen.age,
        failed_placements=(*state.failed_placements, *filter(None, [failed_placement])),
        leftover_attachments=state.leftover_attachments | own,
        last_error=kept,
        has_shown_a_notice=state.has_shown_a_notice or bool(action.notice),
    )
    return after, action
