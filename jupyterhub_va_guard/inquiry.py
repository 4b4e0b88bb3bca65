"""Read, decide, act and tell, for one volume. Spawns, checks and commands all go through here."""

import logging
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic

from . import messages
from .decide import decide
from .decision import Action, Decision, Policy, Reason, Write
from .facts import Case, Volume
from .history import History
from .kube import read, rights, write
from .kube.api import Api, ApiError

EVIDENCE_SECONDS = 3.0
"""From the first read to the write. Older evidence is void."""

Judge = Callable[[Case, Policy], Decision]


@dataclass
class Actor:
    """What all the inquiries of one process share."""

    api: Api
    policy: Policy
    log: logging.Logger
    observe_only: bool = False
    on_decision: Callable[[str, Reason], None] = lambda action, reason: None
    busy_volumes: set[str] = field(default_factory=set)
    # UIDs of attachments. One goes soon after its entry, so the latest few are enough.
    entries_removed: deque[str] = field(default_factory=lambda: deque(maxlen=4096))


class Inquiry:
    """One operation's attention to one volume. Its methods raise ApiError."""

    def __init__(
        self, actor: Actor, volume: Volume, user: str | None = None, own_pod: str | None = None
    ) -> None:
        self.volume = volume
        self.policy = actor.policy
        """The actor's, less the writes that turn out to be refused."""
        self._actor, self._user, self._own_pod = actor, user, own_pod
        self._history = History()
        self._names: list[str] = []
        self._told: set[Hashable] = set()

    async def look(self, attachment_names: Sequence[str]) -> list[Case]:
        """Read afresh. A look that fails or is cancelled starts the settle time again."""
        try:
            cases = await read.cases(self._actor.api, self.volume, attachment_names, self._own_pod)
        except BaseException:
            self._history.forget()
            raise
        return self.note(cases)

    def note(self, cases: Sequence[Case]) -> list[Case]:
        """Count a look at all of the volume's attachments towards their settle time."""
        self._names = [case.attachment.name for case in cases]
        removed = self._actor.entries_removed
        cases = [replace(case, entry_removed=case.attachment.uid in removed) for case in cases]
        return self._history.stamp(cases, monotonic())

    async def repair(self, case: Case, judge: Judge = decide) -> Decision | None:
        """Make the write that `judge` calls for, if it still does on new evidence.

        Returns the decision that was carried out, if any was.
        """
        actor, intended = self._actor, judge(case, self.policy)
        if intended.write is None or self.volume.name in actor.busy_volumes:
            return None
        if actor.observe_only:
            self.tell(case, intended)
            return None
        actor.busy_volumes.add(self.volume.name)
        try:
            if not await self.is_allowed(intended.write):
                return None
            began = monotonic()
            for fresh in await self.look(self._names):
                decision = judge(fresh, self.policy)
                if fresh.attachment.uid == case.attachment.uid and decision.write is intended.write:
                    return decision if await self._carry_out(fresh, decision, began) else None
            return None
        except ApiError as error:
            if error.status in (403, 422):  # RBAC or an admission policy; asking again won't help
                self._rule_out(intended.write)
            raise
        finally:
            actor.busy_volumes.discard(self.volume.name)

    async def is_allowed(self, change: Write) -> bool:
        """Asked each time, so that a right counts from the moment that it is granted."""
        needed = [rights.FOR_WRITE[change]]
        if change is Write.DROP_FINALIZER:
            needed.append(rights.CREATE_EVENTS)
        if await rights.missing(self._actor.api, needed, self.volume.claim.namespace):
            self._rule_out(change)
            return False
        return True

    def tell(self, case: Case, decision: Decision) -> None:
        """Log and count a decision, the first time that it is made."""
        key = (case.attachment.uid, decision.rule, decision.reason, decision.write)
        if decision.action is Action.PROCEED or key in self._told:
            return
        self._told.add(key)
        verb = f"would-{decision.action}" if self._actor.observe_only else decision.action
        level = logging.WARNING if decision.write or decision.needs_an_admin else logging.INFO
        self._actor.log.log(level, "%s", messages.for_admin(verb, case, decision, self._user))
        self._actor.on_decision(verb, decision.reason)

    async def record(self, reason: str, verb: str, case: Case, decision: Decision) -> None:
        """Put an Event on the claim. The log has the same facts, so a failure is only logged."""
        if self._actor.observe_only:
            return
        try:
            text = messages.for_event(verb, case, decision)
            await write.record_event(self._actor.api, case, reason, text)
        except ApiError as error:
            self._actor.log.warning("%s", messages.log_line("no-event", error=error))

    async def _carry_out(self, case: Case, decision: Decision, evidence_from: float) -> bool:
        actor, change = self._actor, decision.write
        assert change is not None
        if change is Write.DROP_FINALIZER:
            # First, and without fail: afterwards nothing else says that the attachment existed.
            self.tell(case, decision)
            text = messages.for_event("Dropping the finalizer of", case, decision)
            await write.record_event(actor.api, case, "FinalizerDropped", text)
        if monotonic() - evidence_from > EVIDENCE_SECONDS:
            raise ApiError(str(change), f"the reads took over {EVIDENCE_SECONDS:g} s; not written")
        written = None
        try:
            written = await write.apply(actor.api, change, case)
        except ApiError as error:
            if error.status and error.status < 500:
                written = False
            raise
        finally:
            if written is not False:  # an unanswered or cancelled request may have gone through
                self.tell(case, decision)
                if change is Write.REMOVE_IN_USE_ENTRY:  # so the node's list is no longer proof
                    actor.entries_removed.append(case.attachment.uid)
        if written and decision.action is Action.RELEASE:
            await self.record("VolumeReleased", "Released", case, decision)
        return written

    def _rule_out(self, change: Write) -> None:
        self.policy = replace(self.policy, writes=self.policy.writes - {change})
