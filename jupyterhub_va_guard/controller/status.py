"""What the controller remembers of an attachment that is not simply in use, with its timers."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from ..rules import timings
from ..rules.decide import NOT_IN_THE_WAY, decide, if_nothing_changes, if_permitted
from ..rules.decision import Decision, Policy, Reason, Write
from ..rules.facts import Case

_UNDER_WAY = (Reason.DETACHING, Reason.ATTACHING, Reason.SETTLING, Reason.RELEASING)


@dataclass(eq=False, slots=True)
class Status:
    case: Case
    since: float
    began_with_a_stop: bool = False
    """The controller saw it in use before, so `unused_since` is the time of a stop."""
    unused_since: float | None = None
    intent: Decision = NOT_IN_THE_WAY
    """What the rules call for, whatever the mode and the rights."""
    decision: Decision = NOT_IN_THE_WAY
    user: str | None = None

    written: Decision | None = None
    written_at: float = 0.0
    entry_removed: bool = False
    is_being_written: bool = False
    unconfirmed: Decision | None = None
    """A write that got no answer."""
    lacks_right_to: set[Write] = field(default_factory=set)
    refused: Write | None = None
    """The write that an admission policy refused at the last try."""
    refused_at: float = 0.0
    error: str | None = None

    reported: set[Hashable] = field(default_factory=set)
    """What has been reported so far. If anything has, the end of the trouble is reported too."""

    _state: Hashable = None
    _state_since: float = 0.0
    _not_found_since: float | None = None

    def observe(self, case: Case, now: float) -> None:
        """Updates the case and its timers from what the watches show now."""
        case = replace(case, entry_removed=self.entry_removed)
        if (state := _state(case)) != self._state:
            self._state, self._state_since = state, now
        if not case.attachment.detach_not_found:
            self._not_found_since = None
        elif self._not_found_since is None:
            self._not_found_since = now
        if (
            any(pod.node and not pod.deleting for pod in case.holders)
            and not case.attachment.deleting
        ):
            self.unused_since = None
        elif self.unused_since is None:
            self.unused_since = now
        self.case = self.with_durations(case, now)

    def restart_timers(self, now: float) -> None:
        self._state_since, self._not_found_since = now, None

    def with_durations(self, case: Case, now: float) -> Case:
        """Fills in how long the state has lasted.

        A state that the watches have not shown gets zero.
        """
        case = replace(case, entry_removed=self.entry_removed)
        if _state(case) != self._state:
            return case
        not_found_for = 0.0 if self._not_found_since is None else now - self._not_found_since
        return replace(case, unchanged_for=now - self._state_since, not_found_for=not_found_for)

    def permitted(self, decision: Decision, policy: Policy) -> Decision:
        if self.lacks_right_to or self.refused:
            policy = replace(policy, writes=policy.writes - self.lacks_right_to - {self.refused})
        return if_permitted(decision, policy)

    def note_write(self, decision: Decision, now: float) -> None:
        self.written, self.written_at = decision, now
        self.entry_removed |= decision.write is Write.REMOVE_IN_USE_ENTRY
        self.unconfirmed = self.error = self.refused = None

    @property
    def _is_being_released(self) -> bool:
        """False if the kubelet has listed the volume again, which undoes the release."""
        is_undone = self.case.in_use_entry and self.intent.needs_an_admin
        return self.is_being_written or bool((self.written or self.unconfirmed) and not is_undone)

    def may_be_released_now(self, now: float, policy: Policy) -> bool:
        """Whether a release is due about now.

        Another controller may make it before it sees a new pod on that node.
        """

        def is_due_after(seconds: float) -> bool:
            case = replace(if_nothing_changes(self.case), unchanged_for=seconds)
            return bool(self.permitted(decide(case, policy), policy).write)

        lasted = now - self._state_since
        # If this controller did not see the stop, another one may have started its timer earlier.
        ahead = timings.RELEASE_LEAD if self.began_with_a_stop else timings.SETTLE
        is_near = is_due_after(lasted + ahead) and not is_due_after(
            lasted - timings.RELEASE_OVERDUE
        )
        return is_near or self._is_being_released

    def wants(self, decision: Decision, now: float) -> bool:
        """Whether the decision calls for a write, other than one that has only just been made."""
        is_repeat = self.written and self.written.write is decision.write
        return bool(decision.write) and not (
            is_repeat and now - self.written_at < timings.WRITE_TO_WATCH
        )

    def is_leak(self, now: float) -> bool:
        patience = timings.SLOW_DETACH if self.decision.reason in _UNDER_WAY else timings.LEAK
        is_overdue = self.unused_since is not None and now - self.unused_since >= patience
        return is_overdue and not self.decision.is_fine

    def seconds_until_requeue(self, now: float, policy: Policy) -> float:
        """Seconds until time alone can change the decision or call for a report."""
        case, unused_for = self.case, now - (self.unused_since or self.since)
        waits = (
            *(
                t - case.unchanged_for
                for t in (timings.CLOUD_EVENT_DELAY, timings.SETTLE, policy.force_after)
            ),
            *(t - unused_for for t in (timings.KUBELET_REPORT, timings.LEAK, timings.SLOW_DETACH)),
            timings.DETACH_NOT_FOUND - case.not_found_for
            if case.attachment.detach_not_found
            else 0,
            self.written_at + timings.WRITE_TO_WATCH - now if self.written else 0,
        )
        return min((wait + 0.01 for wait in waits if wait > 0), default=timings.RESYNC_INTERVAL)


def shows_effect(case: Case, write: Write | None) -> bool:
    match write:
        case Write.REMOVE_IN_USE_ENTRY:
            return not case.in_use_entry
        case Write.DELETE_ATTACHMENT:
            return case.attachment.deleting
    return not case.attachment.attacher_finalizers


def _state(case: Case) -> Hashable:
    # The state leaves out `deleting`, so that a release does not restart the timer of a node that
    # is gone. It also leaves out unscheduled pods, which have mounted nothing.
    return (
        case.attachment.attached,
        case.node and (case.node.uid, case.node.ready),
        case.machine,
        case.in_use_entry,
        case.entry_removed,
        frozenset(pod.uid for pod in case.holders if pod.node),
    )
