"""Places one spawn's pod, and withdraws it if another place would be better."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ..controller.queue import now
from ..rules import for_users, starts, timings
from ..rules.decide import decide, node_to_pin
from ..rules.decision import Reason
from ..rules.facts import Attachment, Case, Host, Machine
from ..rules.for_users import Notice
from ..rules.machines import could_be_mounted_twice
from ..rules.starts import Obstacle
from .guard import Guard
from .outlook import Narrator, Outlook
from .placement import Placement
from .sight import Lookout, Sight
from .spawn_report import SpawnReport


@dataclass(frozen=True)
class Withdrawal:
    reason: Reason
    why: str
    notice: Notice | None = None
    once_gone: tuple[Attachment, ...] = ()
    """The next pod waits for these."""


@dataclass(frozen=True)
class _Refusal:
    """How a node was when it turned a pin down."""

    at: float
    condition: Hashable
    pods: frozenset[str]


class Follower:
    def __init__(self, guard: Guard, report: SpawnReport, *, may_place: bool) -> None:
        self.may_place = may_place
        self.placement = Placement()
        self._guard, self._report = guard, report
        self._cache, self._controller = guard.cache, guard.controller
        self._lookout = Lookout(guard, report.namespace, report.pod_name, report.claim_names)
        self._narrator = Narrator(guard.controller, self._lookout, report)
        self._refusals: dict[str, _Refusal] = {}
        self._sick: set[str] = set()
        self._insists = True
        """On another node than the sick ones, until the scheduler finds none."""
        self._errors_read: set[str | None] = set()
        self._named: set[str] = set()
        self._next_pin: str | None = None
        self._pin_notice = for_users.FOLLOWING_THE_DISK
        self._is_second_pin = self._was_replaced = False

    def place(self) -> Placement:
        """For the next pod."""
        guard, cases = self._guard, self._lookout.cases()
        self._lookout.begin_a_pod(cases)
        pin, self._next_pin = self._next_pin, None
        self._pin_notice, self._is_second_pin = for_users.FOLLOWING_THE_DISK, False
        if pin is None and (pin := self._node_to_pin(cases)):
            there = [case for case in cases if case.attachment.node == pin]
            decision = decide(
                there[0], self._controller.policy_in(self._report.namespace), may_pin=True
            )
            self._pin_notice = for_users.about(there[0], decision, self._report.user)
            self._is_second_pin = any(guard.had_failed_pin(case.attachment) for case in there)
            self._report.pinned(there, decision)
        avoid = self._sick | {
            case.attachment.node
            for case in cases
            if guard.had_failed_pin(case.attachment)
            or (case.host.ready and case.machine is Machine.OTHER)
            or (case.host.ready and not case.attachment.deleting and self._is_about_to_leave(case))
        }
        self.placement = Placement()
        if self._may_act:
            self.placement = Placement(pin, frozenset(() if pin else avoid), self._insists)
        self._controller.pins[self] = [case.volume.name for case in cases if self.placement.pin]
        return self.placement

    def unplace(self) -> None:
        """The pod was created as KubeSpawner made it."""
        if self.placement.pin:
            self._refusals[self.placement.pin] = self._condition_of(self.placement.pin)
        self.placement = Placement()
        self.end()

    def end(self) -> None:
        self._controller.pins.pop(self, None)

    def look(self, start: starts.Start | None, time_left: float) -> Withdrawal | Outlook:
        sight = self._lookout.look(start)
        is_waiting = start is None or start.pending or start.lost
        if self._may_act and is_waiting and (withdrawal := self._why_to_withdraw(sight, time_left)):
            self.end()
            return withdrawal
        return self._narrator.outlook(sight, self._pin_notice if self.placement.pin else None)

    @property
    def _may_act(self) -> bool:
        return self.may_place and not self._guard.only_observes

    def _why_to_withdraw(self, sight: Sight, time_left: float) -> Withdrawal | None:
        start, pin = sight.start, self.placement.pin
        if sight.lost_host:
            return self._away_from(sight.lost_host, sight, time_left)
        if self.placement.narrows and (why := self._why_it_was_turned_down(sight, time_left)):
            if pin:
                self._refusals[pin] = self._condition_of(pin)
            else:
                self._insists = False
            notice = for_users.ELSEWHERE if self._lookout.last_node else None
            return Withdrawal(Reason.TURNED_DOWN, why, notice)
        # Kubernetes evicts by name, so what was meant for a lost node's pod can hit its successor.
        if start and start.deleted and not self._was_replaced:
            self._was_replaced = True
            return Withdrawal(Reason.TURNED_DOWN, "someone else deleted it")
        if start is None or start.node is None or start.lost:
            return None
        has_arrived = any(attachment.usable for attachment in sight.own)
        if not has_arrived and (better := self._node_to_pin(sight.in_the_way)):
            return Withdrawal(Reason.STILL_ATTACHED, f"its volume is on {better}")
        if sight.obstacle and sight.obstacle.is_error and not self._is_shared_on(start.node):
            return self._way_round(sight.obstacle, start.node, sight, time_left)
        return None

    def _away_from(self, host: Host, sight: Sight, time_left: float) -> Withdrawal | None:
        if not (sight.start and sight.start.deleted):
            # The node may have mounted it, and with no pod there Kubernetes would force a detach.
            policy, attached = (
                self._controller.policy_in(self._report.namespace),
                {item.volume for item in sight.own},
            )
            if any(v.name in attached and could_be_mounted_twice(v, policy) for v in sight.volumes):
                return None
            if not self.placement.pin and (host.name in self._sick or time_left < timings.MOVE):
                return None
        self._sick.add(host.name)
        return Withdrawal(Reason.TURNED_DOWN, f"{host.name} went down", for_users.ELSEWHERE)

    def _why_it_was_turned_down(self, sight: Sight, time_left: float) -> str | None:
        start, where = sight.start, self.placement.pin or "another node"
        if start and start.lost and self.placement.pin:
            return f"it was rejected, evicted or deleted on {where}"
        if self._lookout.last_node:
            return None
        if start and start.turned_down:
            return f"it cannot start on {where}: {start.unschedulable}"
        if self._lookout.lasted("unscheduled") >= timings.PREEMPTION or time_left <= 0:
            return f"it was not scheduled on {where} in time"
        return None

    def _way_round(
        self, obstacle: Obstacle, node: str, sight: Sight, time_left: float
    ) -> Withdrawal | None:
        if obstacle.reason is Reason.ATTACH_FAILING and (named := self._node_named(obstacle, node)):
            self._named.add(named)
            self._next_pin = named
            self._report.moved()
            why = f"the driver says that {named} has the disk: {obstacle.quote}"
            failed = tuple(attachment for attachment in sight.own if not attachment.attached)
            return Withdrawal(obstacle.reason, why, for_users.FOLLOWING_THE_DISK, failed)
        if self.placement.pin and not self._is_second_pin:
            is_time = sight.obstacle_lasted >= timings.FAILING_WHEN_PINNED
        else:
            may_help = node not in self._sick and obstacle.is_about_a_volume
            if self.placement.pin:  # its volume could not leave before, and may be able to now
                may_help = obstacle.reason is not Reason.PULL_FAILING
            has_lasted = sight.obstacle_lasted >= timings.FAILING_ELSEWHERE
            is_time = may_help and has_lasted and time_left >= timings.MOVE
        if not is_time:
            return None
        self._sick.add(node)
        for attachment in sight.own:
            self._guard.note_failed_pin(attachment)
        if not self.placement.pin:
            self._report.moved()
        return Withdrawal(obstacle.reason, f"on {node}: {obstacle.quote}", for_users.ELSEWHERE)

    def _node_named(self, obstacle: Obstacle, own_node: str) -> str | None:
        """A driver's text can point to a node to pin to. It is never proof for a release."""
        if obstacle.quote in self._errors_read:
            return None
        self._errors_read.add(obstacle.quote)
        named = starts.node_named_in(obstacle.quote or "", self._cache.node_aliases(), own_node)
        if named is None or named in self._named or not self._controller.hosts.get(named).ready:
            return None
        return None if any(c.attachment.node == named for c in self._lookout.cases()) else named

    def _node_to_pin(self, cases: Sequence[Case]) -> str | None:
        if (
            not self.may_place
            or (node := node_to_pin(cases, self._controller.policy_in(self._report.namespace)))
            is None
        ):
            return None
        there = [case for case in cases if case.attachment.node == node]
        if any(map(self._is_about_to_leave, there)):
            return None
        decisions = [self._lookout.decision(case) for case in there]
        cannot_leave = any(decision.needs_an_admin or decision.in_use for decision in decisions)
        if not cannot_leave and any(self._guard.had_failed_pin(c.attachment) for c in there):
            return None
        if (refusal := self._refusals.get(node)) is None:
            return node
        current, waited = self._condition_of(node), now() - refusal.at
        has_changed = current.condition != refusal.condition or not refusal.pods <= current.pods
        is_due = waited >= timings.PIN_RETRY and cannot_leave
        return node if is_due or (has_changed and waited >= timings.REACTION) else None

    def _is_about_to_leave(self, case: Case) -> bool:
        status = self._controller.status_of(case.attachment)
        return bool(
            status
            and status.may_be_released_now(
                now(), self._controller.policy_in(self._report.namespace)
            )
        )

    def _condition_of(self, name: str) -> _Refusal:
        node = self._cache.nodes.get(name)
        pods = (pod for pod in self._cache.pods_on[name] if pod.name != self._report.pod_name)
        condition = node and (node.uid, node.ready, node.cordoned, node.taints)
        return _Refusal(now(), condition, frozenset(pod.uid for pod in pods if not pod.finished))

    def _is_shared_on(self, node: str) -> bool:
        """Another pod keeps a volume there, so this one can run nowhere else."""
        return any(case.holders for case in self._lookout.cases() if case.attachment.node == node)
