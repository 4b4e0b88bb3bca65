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
from .ledger import clock

FAILURE_IS_NEWS = 3600.0
"""For this long a failed spawn is shown as a present trouble, unless its user starts again."""
_AWAIT_THE_SWEEP = 600.0
"""For the sweep's record to show a release. It normally does within a quarter of a minute."""
_ORDINARY = (
    *(Reason.SETTLING, Reason.RELEASING, Reason.DETACHING, Reason.STOPPING),
    *(Reason.ATTACHING, Reason.MOUNTING, Reason.UNSCHEDULABLE),
)
"""A healthy start or a quick restart can wait a little for each of these."""
_ON_ARRIVAL = (Reason.ATTACHING, Reason.MOUNTING, Reason.UNSCHEDULABLE)

OnEntry = Callable[[Incident, bool], None]
"""Hears of a spawn's entry, and whether it is the first that it hears of this spawn."""


@dataclass(eq=False)
class SpawnAccount:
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
    """Without the attach and the mount on its own node, which every spawn has."""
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
        return now() - self.waited_at <= timings.REACTION

    def waits(self, reason: Reason) -> None:
        """A spawn says so about once a second, for as long as it waits."""
        if self.is_waiting:
            self.held_seconds += now() - self.waited_at
            if self.waits_because not in _ON_ARRIVAL:
                self.blocked_seconds += now() - self.waited_at
        self.waits_because, self.waited_at = reason, now()
        self.is_troubled |= self.blocked_seconds >= timings.SLOW
        if reason is Reason.MAY_BE_WRITING:
            self.is_troubled = True
        if reason is not self.cause and self.is_more_exact(reason):
            self.cause, self.proof, self.quote = reason, None, None

    def is_more_exact(self, reason: Reason) -> bool:
        if reason in _ON_ARRIVAL and self.cause not in _ON_ARRIVAL:
            return self.cause is None
        return reason not in _ORDINARY or self.cause is None or self.cause in _ORDINARY

    def because(self, case: Case, decision: Decision) -> None:
        if self.is_more_exact(decision.reason):
            self.cause, self.case, self.node = decision.reason, case, case.attachment.node
            self.proof, self.quote = decision.proof, for_admins.driver_error(case, decision)


@dataclass(frozen=True)
class _Started:
    """A spawn that a release may have saved, once the sweep's record shows one."""

    account: SpawnAccount
    entry: Incident
    claim_uids: frozenset[str]
    ended: float
    on_entry: OnEntry


class SpawnIncidents:
    def __init__(self, controller: Controller) -> None:
        self.under_way: dict[tuple[str, str], SpawnAccount] = {}
        """Spawns that have waited, by user and server."""
        self._controller, self._cache = controller, controller.cache
        self._ledger, self._volumes = controller.reports.ledger, controller.reports.volumes
        self._failures: dict[tuple[str, str], tuple[float, Incident]] = {}
        self._awaiting: list[_Started] = []
        self._credited: set[str | None] = set()
        self._ledger.on_sweeps_news = self._look_for_releases

    def recent_failures(self) -> list[Incident]:
        """The last spawn of each server, if it failed for a volume's sake a short while ago."""
        oldest = now() - FAILURE_IS_NEWS
        self._failures = {key: each for key, each in self._failures.items() if each[0] > oldest}
        return [entry for _, entry in self._failures.values()]

    @property
    def only_observes(self) -> bool:
        return self._controller.reports.metrics.mode == Mode.OBSERVE

    def waits(self, account: SpawnAccount, reason: Reason) -> None:
        account.waits(reason)
        self.under_way[account.user, account.server] = account

    def pinned(self, account: SpawnAccount, case: Case, decision: Decision) -> bool:
        """Returns whether the volume is stuck there, as against just stopped."""
        status = self._controller.status_of(case.attachment)
        # With one node, a plain spawn would have joined the other pod too.
        is_held = len(self._cache.nodes.items) > 1 and any(not p.deleting for p in case.holders)
        is_stuck = is_held or bool(status and self._volumes.is_stuck(status))
        if self.only_observes:
            if not (case.node and case.node.draining):  # the scheduler would turn that pin down
                account.unused_remedy = account.unused_remedy or incidents.PIN
            return is_stuck
        account.actions[Action.PIN] = None
        if is_stuck:
            account.pinned_to_stuck = case.attachment.node
            if account.first_withdrawal == inf:
                account.stuck_before.add(case.attachment.uid)
            if account.cause is None:
                account.because(case, decision)
        return is_stuck

    def waits_for(self, account: SpawnAccount, case: Case, decision: Decision) -> None:
        node = self._node_of(account)
        if any(other.usable and other.node == node for other in case.siblings):
            return  # the volume has arrived, whatever is left of it on the old node
        self.waits(account, decision.reason)
        account.because(case, decision)
        account.waited_for.add(case.attachment.uid)
        account.is_troubled |= decision.reason not in _ORDINARY and not (
            decision.in_use and all(pod.deleting for pod in case.holders)
        )
        is_ruled_out = decision.reason is Reason.NOT_PERMITTED
        if is_ruled_out or (decision.write and self.only_observes):
            account.unused_remedy = incidents.RELEASE

    def meets(self, account: SpawnAccount, obstacle: Obstacle, node: str | None) -> None:
        self.waits(account, obstacle.reason)
        account.is_troubled = True
        if account.cause is obstacle.reason or account.cause in _ORDINARY:
            account.cause, account.case, account.node = obstacle.reason, None, node
            account.quote = obstacle.quote and for_admins.quotable(obstacle.quote)

    def moved(self, account: SpawnAccount) -> None:
        account.actions[incidents.MOVE] = None
        account.moved_from = account.node = self._node_of(account) or account.node
        account.is_troubled = True

    def withdrew(self, account: SpawnAccount, reason: Reason, why: str) -> None:
        account.actions[incidents.WITHDRAW] = None
        account.pinned_to_stuck = None
        if reason is not Reason.TURNED_DOWN:
            account.is_troubled |= reason is not Reason.STILL_ATTACHED
            account.first_withdrawal = min(account.first_withdrawal, now())
            if account.is_more_exact(reason):
                account.cause, account.quote = reason, for_admins.quotable(why)

    def ended(
        self, account: SpawnAccount, outcome: str, on_entry: OnEntry, *, failed_by_guard: bool
    ) -> Incident | None:
        """The spawn's entry, unless it was healthy or failed for another reason than a volume."""
        key = account.user, account.server
        if self.under_way.get(key) is account:
            del self.under_way[key]
        if outcome == incidents.STARTED:
            self._failures.pop(key, None)
            return self._started(account, on_entry)
        was_blocked = outcome == incidents.FAILED and account.waits_because not in _ON_ARRIVAL
        if not (failed_by_guard or (account.is_waiting and (account.is_troubled or was_blocked))):
            return None
        entry = self._entry(account, outcome)
        if outcome == incidents.FAILED:
            self.recent_failures()  # which forgets the old ones
            self._failures[key] = now(), entry
        return self._keep(entry, on_entry, is_first=True)

    def _started(self, account: SpawnAccount, on_entry: OnEntry) -> Incident | None:
        node, saved_by = self._node_of(account), None
        if account.moved_from and node != account.moved_from:
            saved_by = incidents.MOVE
        elif account.pinned_to_stuck and node in (None, account.pinned_to_stuck):
            saved_by = incidents.PIN
        claims = self._claims(account)
        may_be_released = any(map(self._volumes.was_lately_stuck, claims))
        if not (saved_by or account.is_troubled or may_be_released):
            return None
        entry = replace(self._entry(account, incidents.STARTED), saved_by=saved_by)
        if may_be_released and not (saved_by or self.only_observes):
            uids = frozenset(claim.uid for claim in claims)
            started = _Started(account, entry, uids, now(), on_entry)
            if saved := self._if_released(started, self._releases()):
                return self._keep(saved, on_entry, is_first=True)
            self._awaiting = [*self._still_awaiting(), started]
        is_notable = saved_by or account.is_troubled
        return self._keep(entry, on_entry, is_first=True) if is_notable else None

    def _still_awaiting(self) -> list[_Started]:
        return [each for each in self._awaiting if now() - each.ended < _AWAIT_THE_SWEEP]

    def _look_for_releases(self) -> None:
        awaiting, self._awaiting = self._still_awaiting(), []
        releases = self._releases() if awaiting else []
        for started in awaiting:
            if saved := self._if_released(started, releases):
                self._keep(saved, started.on_entry, is_first=not started.account.is_troubled)
            else:
                self._awaiting.append(started)

    def _releases(self) -> list[Incident]:
        """Recent ones, that no spawn has been credited with."""
        everything = self._ledger.recent(clock() - timedelta(hours=1))
        self._credited = {e.attachment_uid for e in everything if e.saved_by == incidents.RELEASE}
        return [
            each
            for each in everything
            if each.kind == incidents.VOLUME
            and Action.RELEASE in each.actions
            and each.outcome != incidents.IN_USE
        ]

    def _if_released(self, started: _Started, releases: Sequence[Incident]) -> Incident | None:
        account, entry = started.account, started.entry
        # A volume that got stuck under the guard's own pod was no trouble before the guard came.
        latest = clock(min(account.first_withdrawal, started.ended))
        for release in releases:
            uid = release.attachment_uid
            # With no release, Kubernetes would not have freed the volume before this.
            is_too_soon = entry.began < release.began + timedelta(seconds=timings.FORCED_DETACH)
            if (
                release.claim_uid in started.claim_uids
                and uid not in self._credited
                and (uid in account.waited_for or is_too_soon)
                and (uid in account.stuck_before or release.began < latest)
            ):
                self._credited.add(uid)
                return replace(
                    entry,
                    saved_by=incidents.RELEASE,
                    unused_remedy=None,
                    cause=release.cause,
                    proof=release.proof,
                    node=release.node,
                    attachment_uid=uid,
                )
        return None

    def _entry(self, account: SpawnAccount, outcome: str) -> Incident:
        case, claims = account.case, self._claims(account)
        claim = case.volume.claim if case else claims[0] if claims else None
        return Incident(
            id=uuid.uuid4().hex[:12],
            kind=incidents.SPAWN,
            began=clock(account.began),
            ended=clock(),
            outcome=outcome,
            cause=account.cause or Reason.STILL_ATTACHED,
            mode=self._controller.reports.metrics.mode,
            user=account.user,
            server=account.server,
            namespace=account.namespace,
            claim=claim.name if claim else None,
            pv=claim.volume if claim else None,
            node=account.node or self._node_of(account),
            claim_uid=claim.uid if claim else None,
            attachment_uid=case.attachment.uid if case else None,
            quote=account.quote,
            actions=tuple(account.actions),
            proof=account.proof,
            unused_remedy=account.unused_remedy
            if self.only_observes or outcome != incidents.STARTED
            else None,
            held_seconds=round(account.held_seconds),
        )

    def _keep(self, entry: Incident, on_entry: OnEntry, *, is_first: bool) -> Incident:
        self._ledger.put(entry)
        on_entry(entry, is_first)
        return entry

    def _claims(self, account: SpawnAccount) -> list[Claim]:
        """Those that can get stuck come first, before a folder that all users share."""
        cache, found = self._cache, []
        for name in account.claim_names:
            if claim := cache.claims.get((account.namespace, name)):
                volume = cache.volume_of(account.namespace, name)
                found.append((bool(volume and volume.multi_node), claim))
        return [claim for _, claim in sorted(found, key=lambda pair: pair[0])]

    def _node_of(self, account: SpawnAccount) -> str | None:
        pod = self._cache.pods.get((account.namespace, account.pod_name))
        return pod.node if pod else None
