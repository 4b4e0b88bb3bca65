"""Makes the one entry of each troubled spawn, and decides whether the guard saved it.

A spawn counts as saved only if its volume was stuck through no doing of the guard's, and the server
started by the guard's remedy. Where that is in doubt, it does not count.
"""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from math import inf

from ..kube.tasks import now
from ..rules import for_admins, incidents, timings
from ..rules.decision import Action, Decision, Mode, Reason
from ..rules.facts import Case, Claim
from ..rules.incidents import Incident
from ..rules.starts import Obstacle
from .controller import Controller
from .ledger import wall_clock

FAILURE_SHOWN_FOR = 3600.0
"""For this long a failed spawn is shown as a present trouble, unless its user starts again."""
_SWEEP_RECORD_WAIT = 600.0
"""A spawn waits this long to be matched with a release in the sweep's record."""
_BETWEEN_WAITS = 5.0
"""A waiting spawn reports about once a second. After a gap this long, its wait has ended."""
_ORDINARY = (
    *(Reason.SETTLING, Reason.RELEASING, Reason.DETACHING, Reason.STOPPING),
    *(Reason.ATTACHING, Reason.MOUNTING, Reason.UNSCHEDULABLE),
)
"""A healthy start or a quick restart can wait a little for each of these."""
_STEPS_OF_EVERY_START = (Reason.ATTACHING, Reason.MOUNTING, Reason.UNSCHEDULABLE)

OnEntry = Callable[[Incident, bool], None]
"""Called with a spawn's entry, and with whether that is the first call for this spawn."""


@dataclass(eq=False)
class SpawnHistory:
    """What has happened to one spawn so far."""

    user: str
    began: float
    server: str = ""
    namespace: str = ""
    pod_name: str = ""
    claim_names: Sequence[str] = ()

    waits_because: Reason | None = None
    """The reason of the latest wait."""
    waited_at: float = -inf
    held_seconds: float = 0.0
    blocked_seconds: float = 0.0
    """Like `held_seconds`, but without the attach and the mount that every spawn has."""
    is_troubled: bool = False

    cause: Reason | None = None
    """The most exact reason so far, which the next four fields go with."""
    case: Case | None = None
    node: str | None = None
    proof: str | None = None
    quote: str | None = None

    actions: dict[str, None] = field(default_factory=dict)
    unused_remedy: str | None = None
    pinned_to_stuck: str | None = None
    """The node of the present pin, if the volume was stuck there."""
    moved_from: str | None = None
    first_withdrawal: float = inf
    waited_for: set[str] = field(default_factory=set)
    stuck_before: set[str] = field(default_factory=set)
    """The UIDs of attachments that were stuck before the guard put a pod on their node."""

    @property
    def is_waiting(self) -> bool:
        return now() - self.waited_at <= _BETWEEN_WAITS

    def note_wait(self, reason: Reason) -> None:
        """Called about once a second, for as long as the spawn waits."""
        if self.is_waiting:
            self.held_seconds += now() - self.waited_at
            if self.waits_because not in _STEPS_OF_EVERY_START:
                self.blocked_seconds += now() - self.waited_at
        self.waits_because, self.waited_at = reason, now()
        self.is_troubled |= self.blocked_seconds >= timings.SLOW_STEP
        if reason is Reason.MAY_BE_WRITING:
            self.is_troubled = True
        if reason is not self.cause and self.is_more_exact(reason):
            self.cause, self.proof, self.quote = reason, None, None

    def is_more_exact(self, reason: Reason) -> bool:
        if reason in _STEPS_OF_EVERY_START and self.cause not in _STEPS_OF_EVERY_START:
            return self.cause is None
        return reason not in _ORDINARY or self.cause is None or self.cause in _ORDINARY

    def set_cause(self, case: Case, decision: Decision) -> None:
        if self.is_more_exact(decision.reason):
            self.cause, self.case, self.node = decision.reason, case, case.attachment.node
            self.proof, self.quote = decision.proof, for_admins.driver_error(case, decision)


@dataclass(frozen=True)
class _Started:
    """A spawn that a release may have saved, once the sweep's record shows one."""

    spawn: SpawnHistory
    entry: Incident
    claims: Sequence[Claim]
    ended: float
    on_entry: OnEntry

    def was_saved_by(self, release: Incident) -> bool:
        spawn, uid = self.spawn, release.attachment_uid
        kubernetes_frees_it = release.began + timedelta(seconds=timings.FORCED_DETACH)
        would_have_waited = uid in spawn.waited_for or self.entry.began < kubernetes_frees_it
        # A volume that got stuck under the guard's own pod was no trouble before the guard came.
        latest = wall_clock(min(spawn.first_withdrawal, self.ended))
        return would_have_waited and (uid in spawn.stuck_before or release.began < latest)


class SpawnIncidents:
    def __init__(self, controller: Controller) -> None:
        self.under_way: dict[tuple[str, str], SpawnHistory] = {}
        """Spawns that have waited, by user and server."""
        self._controller, self._cache = controller, controller.cache
        self._ledger, self._volumes = controller.reports.ledger, controller.reports.volumes
        self._failures: dict[tuple[str, str], tuple[float, Incident]] = {}
        self._awaiting: list[_Started] = []
        self._ledger.on_sweep_record_change = self._look_for_releases

    def recent_failures(self) -> list[Incident]:
        """The last spawn of each server, if it failed for a volume's sake a short while ago."""
        oldest = now() - FAILURE_SHOWN_FOR
        self._failures = {key: each for key, each in self._failures.items() if each[0] > oldest}
        return [entry for _, entry in self._failures.values()]

    @property
    def only_observes(self) -> bool:
        return self._controller.reports.metrics.mode == Mode.OBSERVE

    def note_wait(self, spawn: SpawnHistory, reason: Reason) -> None:
        spawn.note_wait(reason)
        self.under_way[spawn.user, spawn.server] = spawn

    def pinned(self, spawn: SpawnHistory, case: Case, decision: Decision) -> bool:
        """Returns True if the volume is stuck on that node, and False after an ordinary stop."""
        status = self._controller.status_of(case.attachment)
        # With one node, a plain spawn would have joined the other pod too.
        is_held = len(self._cache.nodes.items) > 1 and any(not p.deleting for p in case.holders)
        is_stuck = is_held or bool(status and self._volumes.is_stuck(status))
        if self.only_observes:
            # The scheduler would turn down a pin to a node that is being drained.
            if not (case.node and case.node.draining):
                spawn.unused_remedy = spawn.unused_remedy or incidents.PIN
            return is_stuck
        spawn.actions[Action.PIN] = None
        if is_stuck:
            spawn.pinned_to_stuck = case.attachment.node
            if spawn.first_withdrawal == inf:
                spawn.stuck_before.add(case.attachment.uid)
            if spawn.cause is None:
                spawn.set_cause(case, decision)
        return is_stuck

    def note_blocking_attachment(self, spawn: SpawnHistory, case: Case, decision: Decision) -> None:
        node = self._node_of(spawn)
        if any(other.usable and other.node == node for other in case.siblings):
            # The volume has reached the new node, so the old attachment does not hold the pod up.
            return
        self.note_wait(spawn, decision.reason)
        spawn.set_cause(case, decision)
        spawn.waited_for.add(case.attachment.uid)
        spawn.is_troubled |= decision.reason not in _ORDINARY and not (
            decision.in_use and all(pod.deleting for pod in case.holders)
        )
        is_ruled_out = decision.reason is Reason.NOT_PERMITTED
        if is_ruled_out or (decision.write and self.only_observes):
            spawn.unused_remedy = incidents.RELEASE

    def note_obstacle(self, spawn: SpawnHistory, obstacle: Obstacle, node: str | None) -> None:
        self.note_wait(spawn, obstacle.reason)
        spawn.is_troubled = True
        if spawn.cause is obstacle.reason or spawn.cause in _ORDINARY:
            spawn.cause, spawn.case, spawn.node = obstacle.reason, None, node
            spawn.quote = obstacle.quote and for_admins.quotable(obstacle.quote)

    def moved(self, spawn: SpawnHistory) -> None:
        spawn.actions[incidents.MOVE] = None
        spawn.moved_from = spawn.node = self._node_of(spawn) or spawn.node
        spawn.is_troubled = True

    def withdrew(self, spawn: SpawnHistory, reason: Reason, why: str) -> None:
        spawn.actions[incidents.WITHDRAW] = None
        spawn.pinned_to_stuck = None
        if reason is not Reason.TURNED_DOWN:
            spawn.is_troubled |= reason is not Reason.STILL_ATTACHED
            spawn.first_withdrawal = min(spawn.first_withdrawal, now())
            if spawn.is_more_exact(reason):
                spawn.cause, spawn.quote = reason, for_admins.quotable(why)

    def ended(
        self, spawn: SpawnHistory, outcome: str, on_entry: OnEntry, *, failed_by_guard: bool
    ) -> Incident | None:
        """The spawn's entry, unless it was healthy or failed for another reason than a volume."""
        key = spawn.user, spawn.server
        if self.under_way.get(key) is spawn:
            del self.under_way[key]
        if outcome == incidents.STARTED:
            self._failures.pop(key, None)
            return self._started(spawn, on_entry)
        was_blocked = (
            outcome == incidents.FAILED and spawn.waits_because not in _STEPS_OF_EVERY_START
        )
        if not (failed_by_guard or (spawn.is_waiting and (spawn.is_troubled or was_blocked))):
            return None
        entry = self._entry(spawn, outcome)
        if outcome == incidents.FAILED:
            # This call drops the failures that are too old to show.
            self.recent_failures()
            self._failures[key] = now(), entry
        return self._keep(entry, on_entry, is_first=True)

    def _started(self, spawn: SpawnHistory, on_entry: OnEntry) -> Incident | None:
        node, saved_by = self._node_of(spawn), None
        if spawn.moved_from and node != spawn.moved_from:
            saved_by = incidents.MOVE
        elif spawn.pinned_to_stuck and node in (None, spawn.pinned_to_stuck):
            saved_by = incidents.PIN
        claims = self._claims(spawn)
        may_be_released = any(map(self._volumes.was_lately_stuck, claims))
        if not (saved_by or spawn.is_troubled or may_be_released):
            return None
        entry = replace(self._entry(spawn, incidents.STARTED), saved_by=saved_by)
        if may_be_released and not (saved_by or self.only_observes):
            started = _Started(spawn, entry, claims, now(), on_entry)
            if saved := self._if_released(started):
                return self._keep(saved, on_entry, is_first=True)
            self._awaiting = [*self._still_awaiting(), started]
        is_notable = saved_by or spawn.is_troubled
        return self._keep(entry, on_entry, is_first=True) if is_notable else None

    def _still_awaiting(self) -> list[_Started]:
        return [each for each in self._awaiting if now() - each.ended < _SWEEP_RECORD_WAIT]

    def _look_for_releases(self) -> None:
        awaiting, self._awaiting = self._still_awaiting(), []
        for started in awaiting:
            if saved := self._if_released(started):
                self._keep(saved, started.on_entry, is_first=not started.spawn.is_troubled)
            else:
                self._awaiting.append(started)

    def _unused_releases(self, claim: Claim) -> list[Incident]:
        """The claim's releases of the last hour that have not saved a spawn yet."""
        an_hour_ago = wall_clock() - timedelta(hours=1)
        recent = incidents.since(self._ledger.about_claim(claim.uid), an_hour_ago)
        used = {each.attachment_uid for each in recent if each.saved_by == incidents.RELEASE}
        return [
            each
            for each in recent
            if each.kind == incidents.VOLUME
            and Action.RELEASE in each.actions
            and each.outcome != incidents.IN_USE
            and each.attachment_uid not in used
        ]

    def _if_released(self, started: _Started) -> Incident | None:
        """The spawn's entry as one that was saved, if a release is what let it start."""
        for claim in started.claims:
            for release in filter(started.was_saved_by, self._unused_releases(claim)):
                return replace(
                    started.entry,
                    saved_by=incidents.RELEASE,
                    unused_remedy=None,
                    cause=release.cause,
                    proof=release.proof,
                    node=release.node,
                    claim=claim.name,
                    pv=claim.volume,
                    claim_uid=claim.uid,
                    attachment_uid=release.attachment_uid,
                )
        return None

    def _entry(self, spawn: SpawnHistory, outcome: str) -> Incident:
        case, claims = spawn.case, self._claims(spawn)
        claim = case.volume.claim if case else claims[0] if claims else None
        return Incident(
            id=uuid.uuid4().hex[:12],
            kind=incidents.SPAWN,
            began=wall_clock(spawn.began),
            ended=wall_clock(),
            outcome=outcome,
            cause=spawn.cause or Reason.STILL_ATTACHED,
            mode=self._controller.reports.metrics.mode,
            user=spawn.user,
            server=spawn.server,
            namespace=spawn.namespace,
            claim=claim.name if claim else None,
            pv=claim.volume if claim else None,
            node=spawn.node or self._node_of(spawn),
            claim_uid=claim.uid if claim else None,
            attachment_uid=case.attachment.uid if case else None,
            quote=spawn.quote,
            actions=tuple(spawn.actions),
            proof=spawn.proof,
            unused_remedy=spawn.unused_remedy
            if self.only_observes or outcome != incidents.STARTED
            else None,
            held_seconds=round(spawn.held_seconds),
        )

    def _keep(self, entry: Incident, on_entry: OnEntry, *, is_first: bool) -> Incident:
        self._ledger.put(entry)
        on_entry(entry, is_first)
        return entry

    def _claims(self, spawn: SpawnHistory) -> list[Claim]:
        """The spawn's claims.

        Those that can get stuck come before a folder that all users share.
        """
        cache, found = self._cache, []
        for name in spawn.claim_names:
            if claim := cache.claims.get((spawn.namespace, name)):
                volume = cache.volume_of(spawn.namespace, name)
                found.append((bool(volume and volume.multi_node), claim))
        return [claim for _, claim in sorted(found, key=lambda pair: pair[0])]

    def _node_of(self, spawn: SpawnHistory) -> str | None:
        pod = self._cache.pods.get((spawn.namespace, spawn.pod_name))
        return pod.node if pod else None
