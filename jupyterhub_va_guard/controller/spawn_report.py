"""What the admin is told of one spawn: each decision once, and how it ended."""

import logging
import uuid
from collections.abc import Hashable, Sequence

from ..kube.tasks import now
from ..rules import for_admins, incidents
from ..rules.decision import Action, Decision, Reason
from ..rules.facts import Case
from ..rules.for_admins import log_line, quotable
from ..rules.incidents import Incident
from ..rules.spawn import state as spawn
from ..rules.starts import Obstacle
from .controller import Controller
from .metrics import SpawnMetrics
from .spawn_incidents import SpawnHistory, SpawnIncidents


class SpawnReport(SpawnHistory):
    """Gets each action of a spawn. A wait comes about once a second, and is logged only once."""

    def __init__(
        self,
        controller: Controller,
        spawns: SpawnIncidents,
        metrics: SpawnMetrics,
        user: str,
        server: str,
    ) -> None:
        super().__init__(user, now(), server)
        self._controller, self._spawns, self._metrics = controller, spawns, metrics
        self._reports, self._cache = controller.reports, controller.cache
        self._reported: set[Hashable] = set()

    def report_action(self, action: spawn.Action, node: str | None) -> None:
        match action:
            case spawn.Create(decision=Decision() as decision):
                self._pinned(action.pinned_to, decision)
            case spawn.Withdraw():
                if action.is_a_move:
                    self._spawns.moved(self)
                self.withdrew(action.reason, action.why)
            case spawn.Wait(in_the_way=[_, *_]):
                for each in action.in_the_way:
                    self._report_blocking_attachment(each.case, each.decision)
        if isinstance(action, spawn.Wait | spawn.Fail) and (cause := action.cause):
            if cause.obstacle:
                self._report_obstacle(cause.obstacle, node)
            elif not (isinstance(action, spawn.Wait) and action.in_the_way):
                self._spawns.note_wait(self, cause.reason)

    def _pinned(self, cases: Sequence[Case], decision: Decision) -> None:
        for case in cases:
            is_stuck = self._spawns.pinned(self, case, decision)
            self._decided(case, decision, volume="stuck" if is_stuck else "just-stopped")

    def _report_blocking_attachment(self, case: Case, decision: Decision) -> None:
        self._spawns.note_blocking_attachment(self, case, decision)
        status = self._controller.status_of(case.attachment)
        if status and decision.needs_an_admin:
            status.reported.add("wait")
            self._reports.volumes.review(status)
        # The controller reports writes itself.
        if decision.write is None:
            self._decided(case, decision)

    def _report_obstacle(self, obstacle: Obstacle, node: str | None) -> None:
        self._spawns.note_obstacle(self, obstacle, node)
        if self._is_first_report((obstacle.reason, node)):
            verb = f"would-{Action.WAIT}" if self._spawns.only_observes else Action.WAIT
            self._reports.metrics.decisions.labels(verb, obstacle.reason).inc()
            step = for_admins.step_for_obstacle(obstacle.reason, self.namespace, self.pod_name)
            quote = obstacle.quote and quotable(obstacle.quote)
            level = logging.WARNING if obstacle.is_error else logging.INFO
            self._log(level, verb, node=node, reason=obstacle.reason, quote=quote, **step.fields)

    def withdrew(self, reason: Reason, why: str) -> None:
        self._reported.add("withdrawal")
        self._spawns.withdrew(self, reason, why)
        self._log(logging.INFO, "withdraw", reason=reason, why=quotable(why))

    def ended(self, outcome: str, seconds: float, failure: str | None) -> None:
        """`failure` is what the user read, if the guard failed the spawn."""
        entry = self._spawns.ended(self, outcome, self._count, failed_by_guard=bool(failure))
        if not (entry or self._reported or self.waited_for):
            return
        has_failed = bool(entry) and outcome == incidents.FAILED
        self._log(
            logging.WARNING if has_failed else logging.INFO,
            "spawn",
            outcome=outcome,
            seconds=round(seconds),
            how=entry and entry.saved_by,
            reason=self.waits_because if has_failed else None,
            unused_remedy=entry and entry.unused_remedy,
        )
        if failure:
            cause = self.waits_because
            text = f"The server of {self.user} failed to start after {seconds:.0f} s ({cause})."
            self._event("SpawnFailed", f"{text} The user was told: {failure}"[:1000], warning=True)

    def _count(self, entry: Incident, is_first: bool) -> None:
        """This is called again if the sweep's record later shows a release that saved the spawn."""
        if is_first:
            self._metrics.troubled.labels(entry.outcome).inc()
        if entry.unused_remedy:
            self._metrics.avoidable.labels(entry.outcome).inc()
        if entry.saved_by:
            self._metrics.saved.labels(entry.saved_by).inc()
            how = incidents.HOW_IT_WAS_SAVED[entry.saved_by]
            text = f"The server of {self.user} started after {entry.seconds} s, {how}."
            self._event("SpawnSaved", text, warning=False)

    def _decided(self, case: Case, decision: Decision, **more: object) -> None:
        if self._is_first_report((case.attachment.uid, decision.reason)):
            self._reports.decided(case, decision, self.user, **more)

    def _event(self, reason: str, text: str, *, warning: bool) -> None:
        for name in self.claim_names:
            claim = self._cache.claims.get((self.namespace, name))
            volume = self._cache.volume_of(self.namespace, name)
            if claim and not (volume and volume.multi_node and len(self.claim_names) > 1):
                self._reports.event(claim, reason, uuid.uuid4().hex, text, warning=warning)

    def _log(self, level: int, verb: str, **fields: object) -> None:
        line = log_line(verb, user=self.user, pod=f"{self.namespace}/{self.pod_name}", **fields)
        self._reports.log.log(level, "%s", line)

    def _is_first_report(self, what: Hashable) -> bool:
        is_news = what not in self._reported
        self._reported.add(what)
        return is_news
