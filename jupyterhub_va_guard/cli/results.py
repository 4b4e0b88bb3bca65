"""Follows each attachment that a sweep repairs, until the repair has ended."""

from dataclasses import dataclass

from ..controller.assembly import Assembly
from ..controller.status import Status
from ..kube.api import Json
from ..kube.tasks import now
from ..rules import timings
from ..rules.decision import Decision, Reason
from ..rules.facts import Case
from .hubs import Hub
from .verdict import Verdict

_GIVE_UP_AFTER = 2 * timings.CONTROLLER_CHECK


@dataclass
class Result:
    verdict: Verdict
    outcome: str = "would-repair"
    error: str | None = None
    written: bool = False

    @property
    def failed(self) -> bool:
        return self.outcome in ("failed", "still-attached")

    def as_json(self) -> Json:
        return {**self.verdict.as_json(), "result": self.outcome, "error": self.error}


class Results:
    def __init__(self, parts: Assembly, hub: Hub) -> None:
        self._controller, self._hub = parts.controller, hub
        self._open: dict[str, Result] = {}
        self._last_write = now()
        parts.reports.on_write = self._on_write

    def __len__(self) -> int:
        return len(self._open)

    def expect(self, verdict: Verdict) -> Result:
        return self._open.setdefault(verdict.case.attachment.uid, Result(verdict))

    def take_ended(self) -> list[Result]:
        """Call this only after the controller has seen every volume."""
        ended = []
        for uid, result in list(self._open.items()):
            if outcome := self._outcome(result):
                result.outcome = outcome
                ended.append(self._open.pop(uid))
        return ended

    def _on_write(self, _: Status, case: Case, decision: Decision) -> None:
        self._last_write = now()
        self.expect(Verdict(case, decision, self._hub)).written = True

    def _outcome(self, result: Result) -> str | None:
        args, attachment = self._hub.session.args, result.verdict.case.attachment
        if not args.apply:
            return "would-repair"
        status = self._controller.status_of(attachment)
        if status is None:
            current = self._controller.cache.attachments.get(attachment.name)
            if current and current.uid == attachment.uid:
                return "changed"
            return "repaired" if result.written else "gone-already"
        if status.decision.reason is Reason.NOT_PERMITTED:
            result.error = status.error or status.decision.proof
            return "failed"
        eventual = Verdict.of(status.case, self._hub).decision
        is_leaving = status.case.attachment.deleting or eventual.reason is Reason.OUT_OF_SERVICE
        if not (eventual.write or is_leaving):
            return "changed"
        # While an attachment waits for its turn, a write for another one counts as progress.
        since = status.written_at if status.written and not args.rate else self._last_write
        wait = self._hub.policy.force_after if eventual.reason is Reason.FORCED else 0
        if now() - since > wait + _GIVE_UP_AFTER:
            result.error = status.error or status.case.attachment.detach_error
            return "still-attached" if result.written else "failed"
        return None
