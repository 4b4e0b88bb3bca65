"""Where the next pod goes."""

from collections.abc import Sequence
from dataclasses import replace

from .. import for_users, timings
from ..decide import decide, node_to_pin
from ..decision import Reason
from ..facts import Machine
from ..placement import Placement
from .state import Attempt, Create, HeldVolume, Phase, Snapshot, State


def create(state: State, seen: Snapshot) -> tuple[State, Create]:
    placement, pinned_to, notice, decision = Placement(), [], None, None
    if state.may_place_the_next_pod and seen.cache_is_current:
        if state.next_pin:
            placement, notice = Placement(state.next_pin), for_users.FOLLOWING_THE_DISK
        elif node := node_for_a_pin(state, seen, seen.held):
            placement, pinned_to = Placement(node), [each.case for each in seen.held_on(node)]
            decision = decide(pinned_to[0], seen.policy, may_pin=True)
            notice = for_users.about(pinned_to[0], decision, state.user)
        elif state.may_avoid:
            placement = Placement(avoid=_nodes_to_avoid(state, seen))
    if state.only_observes:
        placement, notice = Placement(), None
    before = frozenset(each.attachment.uid for each in seen.held)
    attempt = Attempt(placement, seen.age, notice, before, seen_at=seen.age)
    after = replace(
        state, phase=Phase.SCHEDULING, pods=state.pods + 1, attempt=attempt, next_pin=None
    )
    return after, Create(placement, tuple(pinned_to), decision)


def node_for_a_pin(state: State, seen: Snapshot, held: Sequence[HeldVolume]) -> str | None:
    node = node_to_pin([each.case for each in held], seen.policy)
    there = [each for each in held if each.attachment.node == node]
    is_closed = any(each.case.node and each.case.node.draining for each in there)
    if node is None or is_closed or any(each.is_about_to_be_released for each in there):
        return None
    failed_placements = [each for each in state.failed_placements if each.node == node]
    if not any(each.is_stuck for each in there):
        # The volume is about to leave, so a pin wins only seconds, and must cost nobody anything.
        has_failed = (
            failed_placements or node in seen.sick_nodes or any(e.had_failed_pin for e in there)
        )
        return None if has_failed or node in seen.could_preempt_on else node
    if not failed_placements:
        return node
    last = failed_placements[-1]
    if last.obstacle.reason is Reason.OTHER_PROFILE or seen.time_left < 2 * timings.MOVE:
        return None
    # There is one more try, so an error gets as long to end as the spawn's time allows.
    has_rested = seen.age - last.at >= timings.PIN_RETRY or seen.time_left < 3 * timings.MOVE
    return node if last.only_lacked_room or has_rested else None


def _nodes_to_avoid(state: State, seen: Snapshot) -> frozenset[str]:
    failed = {
        each.node
        for each in state.failed_placements
        if not each.only_lacked_room and each.obstacle.reason is not Reason.OTHER_PROFILE
    }
    # A second controller might not see this pod in time, and release the volume under it.
    unsafe = {
        each.attachment.node
        for each in seen.held
        if each.case.host.ready
        and (
            each.case.machine is Machine.OTHER
            or (each.is_about_to_be_released and not each.attachment.deleting)
        )
    }
    failed |= {each.attachment.node for each in seen.held if each.had_failed_pin}
    return frozenset(failed | unsafe | seen.sick_nodes)
