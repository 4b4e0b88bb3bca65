"""Who has trouble now, from the controller's statuses and the spawns. It makes no request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from ..controller.ledger import wall_clock
from ..controller.spawn_incidents import SpawnHistory
from ..controller.status import Status
from ..kube.tasks import now
from ..rules import incidents, timings
from ..rules.decide import decide, if_permitted
from ..rules.decision import Action, Decision, Mode, Policy, Reason
from ..rules.facts import Case, Host
from ..rules.incidents import Incident
from .source import Covers, Source, Users

_NO_WRITES = Policy(writes=frozenset())
_IN_USE = (Reason.HOLDER, Reason.SINGLE_POD)
_ABOUT_AN_OLD_POD = (Reason.MAY_BE_WRITING, Reason.STOPPING)
ClaimKey = tuple[str | None, str | None]


class State(StrEnum):
    """The most urgent comes first."""

    FAILED = "failed"
    """The last start failed, and its cause is not known to have gone."""
    WAITING = "waiting"
    LOCKED_OUT = "locked-out"
    """A start would have to wait."""
    SHOWN_AS_RUNNING = "shown-as-running"
    """The hub shows the server as running, but its node is lost."""
    AT_RISK = "at-risk"
    """The volume is stuck, but the next start may get round that."""


@dataclass(frozen=True, slots=True)
class Trouble:
    """One user's, with one volume or one start."""

    user: str | None
    server: str
    state: State
    reason: str
    since: datetime | None
    """None for a server that the controller does not follow."""
    namespace: str
    claim: str | None = None
    node: str | None = None
    lost_host: Host | None = None
    case: Case | None = None
    decision: Decision | None = None
    may_pin: bool = False
    quote: str | None = None
    """The error that holds up a start. An attachment's own error is in `case`."""


def troubles(source: Source, users: Users, covers: Covers) -> list[Trouble] | None:
    """None while the guard cannot see the cluster, since its cache may then be wrong."""
    parts = source.parts
    if not (parts.feed.is_healthy and parts.controller.has_synced.is_set()):
        return None
    found = list(_TroubleFinder(source, covers).run())
    failed = {each.user for each in found if each.user and each.state is State.FAILED}
    deleted = failed - users.existing(failed)
    found = [each for each in found if each.case or each.user not in deleted]
    on_lost_nodes = [each for each in found if each.state is State.SHOWN_AS_RUNNING]
    active = users.active_servers({each.user for each in on_lost_nodes if each.user})
    # A stop leaves the pod's object on a silent node, so only the hub knows what it shows.
    return [
        each
        if each.state is not State.SHOWN_AS_RUNNING or (each.user, each.server) in active
        else replace(each, state=State.LOCKED_OUT)
        for each in found
        if each.case or not each.lost_host or (each.user, each.server) in active
    ]


class _TroubleFinder:
    def __init__(self, source: Source, covers: Covers) -> None:
        self._spawns, self._covers = source.spawns, covers
        self._controller, self._cache = source.parts.controller, source.parts.cache
        self._volumes = source.parts.reports.volumes
        self._only_observes = source.parts.mode is Mode.OBSERVE
        self._stuck: dict[ClaimKey, Status] = {}
        self._starting: set[tuple[str | None, str]] = set()
        self._reported: set[tuple[str | None, ClaimKey]] = set()

    def run(self) -> Iterator[Trouble]:
        for status in self._controller.statuses():
            if not status.case.host.ready or self._volumes.of(status):
                claim = status.case.volume.claim
                other = self._stuck.setdefault((claim.namespace, claim.name), status)
                if status.decision.needs_an_admin > other.decision.needs_an_admin:
                    self._stuck[claim.namespace, claim.name] = status
        for spawn in self._spawns.under_way.values():
            if spawn.is_waiting and self._covers(spawn.user, spawn.server):
                yield from self._remember(self._waiting(spawn))
        for failure in self._spawns.recent_failures():
            is_starting_again = (failure.user, failure.server) in self._starting
            if not is_starting_again and self._covers(failure.user, failure.server):
                yield from self._remember(self._failed(failure))
        for key, status in self._stuck.items():
            yield from self._owners(key, status)
        yield from self._other_servers_on_lost_nodes()

    def _remember(self, trouble: Trouble | None) -> Iterator[Trouble]:
        if trouble:
            self._reported.add((trouble.user, (trouble.namespace, trouble.claim)))
            self._starting.add((trouble.user, trouble.server))
            yield trouble

    def _waiting(self, spawn: SpawnHistory) -> Trouble | None:
        user, server = spawn.user, spawn.server
        for name in spawn.claim_names:
            if status := self._stuck.get((spawn.namespace, name)):
                return self._about(status, user, server, State.WAITING)
        if not (spawn.is_troubled or spawn.blocked_seconds >= timings.SETTLE):
            return None
        reason, case = spawn.waits_because or Reason.SETTLING, spawn.case
        if reason is Reason.DETACHING and spawn.cause and incidents.MOVE in spawn.actions:
            reason = spawn.cause  # The volume is only moving because of that error.
        trouble = Trouble(
            user,
            server,
            State.WAITING,
            reason,
            wall_clock(spawn.began),
            spawn.namespace,
            claim=case.volume.claim.name if case else next(iter(spawn.claim_names), None),
            node=spawn.node,
            quote=spawn.quote,
        )
        if reason in _IN_USE and case:
            return self._if_still_held(trouble, case.volume.name)
        return trouble

    def _failed(self, failure: Incident) -> Trouble | None:
        server = failure.server or ""
        if status := self._stuck.get((failure.namespace, failure.claim)):
            return self._about(status, failure.user, server, State.FAILED)
        trouble = Trouble(
            failure.user,
            server,
            State.FAILED,
            failure.cause,
            failure.began,
            failure.namespace or "",
            claim=failure.claim,
            node=failure.node,
            quote=failure.quote,
        )
        if failure.cause in _IN_USE:
            return self._if_still_held(trouble, failure.pv)
        if failure.cause == Reason.CLAIM_DELETED:
            claim = self._cache.claims.get((trouble.namespace, failure.claim or ""))
            return trouble if claim and claim.deleting else None
        # An attachment or old pod that was in the way is no longer stuck. Only a new start can show
        # that about a failing attach or mount.
        is_over = failure.attachment_uid or failure.cause in _ABOUT_AN_OLD_POD
        return None if is_over else trouble

    def _if_still_held(self, trouble: Trouble, pv: str | None) -> Trouble | None:
        volume = self._cache.volume(pv)
        for attachment in self._cache.attachments_of[pv] if volume else ():
            assert volume is not None
            case = self._controller.case_of(volume, attachment)
            own = trouble.user, trouble.server
            if others := tuple(p for p in case.holders if p.node and (p.user, p.server) != own):
                decision = Decision(Action.WAIT, None, Reason(trouble.reason), "a pod uses it")
                case = replace(case, holders=others)
                may_pin = not self._only_observes
                return replace(trouble, case=case, decision=decision, may_pin=may_pin)
        return None

    def _owners(self, key: ClaimKey, status: Status) -> Iterator[Trouble]:
        case, claim = status.case, status.case.volume.claim
        servers = [(pod.user, pod.server) for pod in case.holders if pod.server is not None]
        state = State.SHOWN_AS_RUNNING if servers and not case.host.ready else None
        if status.decision.is_fine:
            return
        for user, server in servers or [(status.user or claim.user, claim.server)]:
            is_reported = (user, key) in self._reported and (
                not state or (user, server) in self._starting
            )
            if not is_reported and self._covers(user, server):
                yield self._about(status, user, server, state)

    def _about(self, status: Status, user: str | None, server: str, state: State | None) -> Trouble:
        case, decision = status.case, status.decision
        if not case.host.ready and not case.holders:  # Kubernetes' own timer runs
            case = status.with_durations(case, now())
        may_pin = False
        if self._only_observes:
            decision = if_permitted(decision, _NO_WRITES)
        elif case.node and case.node.ready and not case.node.draining:
            policy = self._controller.cases.policy
            may_pin = decide(case, policy, may_pin=True).action is Action.PIN
        has_arrived = any(other.usable for other in case.siblings)
        incident, claim = self._volumes.of(status), case.volume.claim
        return Trouble(
            user,
            server,
            state or (State.AT_RISK if may_pin or has_arrived else State.LOCKED_OUT),
            decision.reason,
            incident.began if incident else wall_clock(status.since),
            claim.namespace,
            claim=claim.name,
            node=case.host.name,
            lost_host=None if case.host.ready else case.host,
            case=case,
            decision=decision,
            may_pin=may_pin,
        )

    def _other_servers_on_lost_nodes(self) -> Iterable[Trouble]:
        """Servers with no volume that can get stuck, such as those with a home on NFS."""
        names = {node.name for node in self._cache.nodes.items.values() if not node.ready}
        names |= {s.case.host.name for s in self._stuck.values() if not s.case.host.ready}
        for host in map(self._controller.hosts.get, names):
            for pod in self._cache.pods_on[host.name]:
                is_reported = any((pod.namespace, name) in self._stuck for name in pod.claims)
                if (
                    pod.server is not None
                    and not is_reported
                    and self._covers(pod.user, pod.server)
                ):
                    yield Trouble(
                        pod.user,
                        pod.server,
                        State.SHOWN_AS_RUNNING,
                        Reason.MAY_BE_WRITING,
                        None,
                        pod.namespace,
                        node=host.name,
                        lost_host=host,
                    )
