"""Log lines, Events and counts. An incident gets a line when it begins, and one when it ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Hashable
from functools import partial

from ..kube.api import ApiError
from ..kube.cache import Cache
from ..kube.tasks import now
from ..kube.watch import OddObject
from ..kube.write import Writer
from ..rules import for_admins, timings
from ..rules.decision import Action, Decision
from ..rules.facts import Case, Claim, Pod
from ..rules.for_admins import log_line
from ..rules.record import Unreadable
from .ledger import Ledger
from .metrics import Metrics
from .status import Status
from .volume_incidents import VolumeIncidents

_EVENT_WRITERS = 2
_REPEATED_FAULT_INTERVAL = 60.0


class Reports:
    def __init__(
        self, log: logging.Logger, metrics: Metrics, cache: Cache, writer: Writer | None
    ) -> None:
        """With no `writer` it only observes: there are no Events, and verbs begin with would-."""
        self.log, self.metrics = log, metrics
        self.ledger = Ledger()
        self.volumes = VolumeIncidents(self.ledger, cache, metrics)
        self.on_write: Callable[[Status, Case, Decision], None] = lambda *_: None
        self._cache, self._writer = cache, writer
        self._events = asyncio.Queue[Callable[[], Awaitable[None]]]()
        self._faults: dict[Hashable, float] = {}
        self._lost_nodes: dict[str, float] = {}
        self._removed: set[str] = set()
        self._maybe_removed: dict[str, Decision] = {}

    async def run(self) -> None:
        await asyncio.gather(*(self._post_events() for _ in range(_EVENT_WRITERS)))

    async def flush(self) -> None:
        await self._events.join()

    # Attachments

    def decided(
        self, case: Case, decision: Decision, user: str | None = None, **more: object
    ) -> None:
        """Reports a pin or a wait. In mode observe it also reports a write that was not made."""
        verb = self._count(decision)
        warn = bool(decision.write) or decision.needs_an_admin
        self._about(verb, case, decision, user, warn, **more)

    def would_write(self, status: Status) -> None:
        if self._is_first_report(status, (status.intent.reason, status.intent.write)):
            self.decided(status.case, status.intent, status.user)
            self.on_write(status, status.case, status.intent)

    def wrote(
        self,
        status: Status,
        decision: Decision,
        case: Case | None = None,
        *,
        seen_by_watch: bool = False,
    ) -> None:
        case, confirmed = case or status.case, "by-watch" if seen_by_watch else None
        status.reported.add("write")
        self.volumes.wrote(status, decision)
        self._about(self._count(decision), case, decision, status.user, True, confirmed=confirmed)
        if decision.action is Action.RELEASE:
            text = for_admins.event_about("Released", case, decision)
            self.event(case.volume.claim, "VolumeReleased", case.attachment.uid, text)
        self.on_write(status, case, decision)

    def unconfirmed(self, status: Status, decision: Decision, error: ApiError) -> None:
        if self._is_first_report(status, ("unconfirmed", decision.write)):
            self._about("unconfirmed", status.case, decision, status.user, True, error=error.cause)

    def review(self, status: Status) -> None:
        case, decision = status.case, status.decision
        if decision.needs_an_admin and not case.host.ready and now() - status.since >= timings.LEAK:
            self._node_is_lost(case, decision)
        if decision.action is Action.REMOVE_SERVER:
            # This counts as an incident, even if Kubernetes then detaches the volume by itself.
            status.reported.add("dead server")
        if status.is_leak(now()) and self._is_first_report(status, "leak"):
            self.metrics.leaks.inc()
            self._about("leak", case, decision, status.user, True)
            text = for_admins.event_about("A stop did not free", case, decision)
            self.event(case.volume.claim, "VolumeLeaked", case.attachment.uid, text)
        self.volumes.review(status)

    def closed(self, status: Status, is_detached: bool) -> None:
        case, seconds = status.case, now() - status.since
        if is_detached and status.began_with_a_stop and status.unused_since is not None:
            self.metrics.detach_duration.observe(now() - status.unused_since)
        self.volumes.closed(status, is_detached)
        if not status.reported:
            return
        outcome = "detached" if is_detached else "in-use"
        subject = for_admins.subject(case, status.user)
        self.log.info(
            "%s", log_line("resolved", **subject, outcome=outcome, seconds=round(seconds))
        )
        how = "was detached from" if is_detached else "is in use again on"
        text = f"Volume {case.volume.name} {how} node {case.host.name} after {seconds:.0f} s."
        self.event(case.volume.claim, "VolumeRecovered", case.attachment.uid, text, warning=False)

    # Dead servers

    def has_removed(self, pod: Pod) -> bool:
        return pod.uid in self._removed

    def may_have_removed(self, pod: Pod) -> bool:
        return pod.uid in self._maybe_removed

    def removed_server(self, pod: Pod, decision: Decision, **more: object) -> None:
        """In mode observe, the line says that the guard would have removed the server."""
        self._maybe_removed.pop(pod.uid, None)
        if self._cache.pods.get((pod.namespace, pod.name)):
            self._removed.add(pod.uid)
        if self._writer:
            self.volumes.removed_server(pod, decision)
        self._about_server(self._count(decision), pod, decision, **more)

    def unconfirmed_removal(self, pod: Pod, decision: Decision, error: ApiError) -> None:
        if not self.may_have_removed(pod):
            self._maybe_removed[pod.uid] = decision
            self._about_server("unconfirmed", pod, decision, how=decision.write, error=error.cause)
        current = self._cache.pods.get((pod.namespace, pod.name))
        if current is None or current.uid != pod.uid:
            self.pod_went(pod)

    def pod_went(self, pod: Pod) -> None:
        if decision := self._maybe_removed.get(pod.uid):
            self.removed_server(pod, decision, confirmed="by-watch")
        self._removed.discard(pod.uid)

    # Nodes

    def node_is_ready(self, name: str) -> None:
        self._node_is_resolved(name, "ready")

    def forget_nodes_but(self, in_trouble: Collection[str]) -> None:
        for name in [name for name in self._lost_nodes if name not in in_trouble]:
            self._node_is_resolved(name, "no-volume-left")

    # The guard itself

    def fault(self, stage: str, error: BaseException, user: str | None = None, **more: str) -> None:
        """Counts every error, and logs each kind of error at most once a minute."""
        self.metrics.errors.labels(stage).inc()
        cause = str(error) if stage == "watch" else getattr(error, "status", None)
        kind: Hashable = (stage, user, *more.values(), type(error).__name__, cause)
        self._faults = {
            k: at for k, at in self._faults.items() if now() - at < _REPEATED_FAULT_INTERVAL
        }
        if kind not in self._faults:
            self._faults[kind] = now()
            cause = "the API server was too slow" if isinstance(error, TimeoutError) else error
            line = log_line("error", stage=stage, user=user, **more, error=cause)
            is_bug = not isinstance(error, ApiError | OddObject | TimeoutError | Unreadable)
            self.log.warning("%s", line, exc_info=error if is_bug else None)

    def event(
        self, claim: Claim, reason: str, about: str, text: str, *, warning: bool = True
    ) -> None:
        if self._writer:
            record = partial(self._writer.record_event, claim, reason, about, text, warning=warning)
            self._events.put_nowait(record)

    async def _post_events(self) -> None:
        while True:
            record = await self._events.get()
            try:
                await record()
            # The Event is not tried again, because the log has the same facts.
            except ApiError as error:
                self.log.warning("%s", log_line("no-event", error=error))
                await asyncio.sleep(error.retry_after)
            finally:
                self._events.task_done()

    def _count(self, decision: Decision) -> str:
        verb = str(decision.action) if self._writer else f"would-{decision.action}"
        self.metrics.decisions.labels(verb, decision.reason).inc()
        return verb

    def _about(
        self,
        verb: str,
        case: Case,
        decision: Decision,
        user: str | None,
        warn: bool,
        **more: object,
    ) -> None:
        if warn and not case.host.ready:
            self._node_is_lost(case, decision)
        level = logging.WARNING if warn and case.host.ready else logging.INFO
        self.log.log(level, "%s", for_admins.line_about(verb, case, decision, user, **more))

    def _about_server(self, verb: str, pod: Pod, decision: Decision, **more: object) -> None:
        line = log_line(
            verb,
            user=pod.user,
            pod=f"{pod.namespace}/{pod.name}",
            node=pod.node,
            rule=decision.rule,
            reason=decision.reason,
            proof=decision.proof,
            **more,
        )
        self.log.info("%s", line)

    def _node_is_lost(self, case: Case, decision: Decision) -> None:
        """One warning for a whole node. The lines about its volumes are only information."""
        host = case.host
        if host.name in self._lost_nodes:
            return
        self._lost_nodes[host.name] = now()
        scope = self._cache.scope
        step = for_admins.step_for_node(host, scope.namespace, scope.user_namespace_prefix)
        line = log_line(
            "node-lost",
            node=host.name,
            volumes=sum(1 for _ in self._cache.ours_on(host.name)),
            reason=decision.reason,
            proof=decision.proof,
            otherwise=for_admins.what_kubernetes_does(case, decision),
            **(step.fields if decision.needs_an_admin else {}),
        )
        self.log.warning("%s", line)

    def _node_is_resolved(self, name: str, outcome: str) -> None:
        if (since := self._lost_nodes.pop(name, None)) is not None:
            seconds = round(now() - since)
            self.log.info("%s", log_line("resolved", node=name, outcome=outcome, seconds=seconds))

    @staticmethod
    def _is_first_report(status: Status, what: Hashable) -> bool:
        is_news = what not in status.reported
        status.reported.add(what)
        return is_news
