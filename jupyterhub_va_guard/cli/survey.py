"""Every claim of some hubs, from one list of each kind.

The lists are read at slightly different times, so a survey is only for display. The controller
that it fills reads everything again before it writes.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from ..controller.assembly import Assembly
from ..controller.controller import Controller
from ..controller.metrics import Metrics
from ..kube.cache import Scope
from ..rules.decision import Mode
from ..rules.facts import Claim, Pod, Volume
from .hubs import Hub, wrong_namespace
from .one_target import read_one_target
from .past import Past, read_past
from .session import unless_forbidden
from .terminal import Exit, Failure, progress
from .verdict import Verdict


@dataclass(frozen=True)
class Entry:
    """A claim, or what a PV remembers of a deleted one."""

    hub: Hub
    claim: Claim
    claim_exists: bool
    volume: Volume | None
    verdicts: tuple[Verdict, ...]
    """One for each attachment."""
    pods: tuple[Pod, ...]
    """Every pod that uses the claim, on any node."""


@dataclass(frozen=True)
class Survey:
    hubs: Sequence[Hub]
    parts: Assembly
    """Its controller does not run yet."""
    registry: CollectorRegistry
    entries: list[Entry]
    past: Past | None
    """None if the record was not asked for, or may not be read."""

    @property
    def where(self) -> str:
        return f"namespace {self.hubs[0].scope.namespace}" if len(self.hubs) == 1 else "any hub"

    async def check_namespace(self) -> None:
        """Raises Failure, so that a wrong namespace never looks like a hub with nothing stuck."""
        is_empty = not self.entries and len(self.hubs) == 1
        if is_empty and (line := await wrong_namespace(self.hubs[0])):
            raise Failure(Exit.NOT_FOUND, line)


async def survey(
    hubs: Sequence[Hub],
    mode: Mode = Mode.OBSERVE,
    rate: float | None = None,
    *,
    with_record: bool = False,
    target: str | None = None,
) -> Survey:
    """With a `target`, the survey may have only the claims that concern that target."""
    first, log, registry = hubs[0], logging.getLogger("va-guard"), CollectorRegistry()
    scope = first.scope if len(hubs) == 1 else Scope(first.scope.namespace, "")
    metrics = Metrics("jupyterhub", registry)
    parts = Assembly(first.session.api, scope, mode, first.policy, log, metrics, rate=rate)
    progress("Reading the cluster")
    try:
        if not (target and await read_one_target(parts.api, parts.cache, target)):
            await parts.feed.list_once()
        claims = {claim.uid: claim for claim in parts.cache.claims.items.values()}
        past = await unless_forbidden(read_past(hubs, claims)) if with_record else None
    finally:
        progress()
    return Survey(hubs, parts, registry, list(_entries(parts.controller, hubs, past)), past)


def _entries(controller: Controller, hubs: Sequence[Hub], past: Past | None) -> Iterator[Entry]:
    still_open = past.still_open if past else {}
    cache, homes = controller.cache, {hub.scope.namespace: hub for hub in hubs}

    def hub_of(claim: Claim) -> Hub | None:
        # One hub's prefix can also match the namespace of another hub.
        others = (hub for hub in hubs if claim.namespace in hub.scope)
        return homes.get(claim.namespace) or next(others, None)

    def pods_of(claim: Claim) -> tuple[Pod, ...]:
        pods = cache.pods_using[claim.namespace, claim.name]
        return tuple(pod for pod in pods if pod.holds_its_volumes)

    unmatched = {claim.uid: claim for claim in cache.claims.items.values()}
    # The volumes are sorted by node, since the rules cache the hashes of only a few nodes' volumes.
    names = sorted(cache.volumes.items, key=lambda pv: [a.node for a in cache.attachments_of[pv]])
    for volume in filter(None, (cache.volume(str(name)) for name in names)):
        exists = unmatched.pop(volume.claim.uid, None) is not None
        attachments = cache.attachments_of[volume.name]
        if (exists or attachments) and (hub := hub_of(volume.claim)):
            controller.cases.policy = hub.policy
            verdicts = tuple(
                Verdict.of(controller.case_of(volume, a), hub, still_open.get(a.uid))
                for a in attachments
            )
            yield Entry(hub, volume.claim, exists, volume, verdicts, pods_of(volume.claim))
    for claim in unmatched.values():
        if hub := hub_of(claim):
            yield Entry(hub, claim, True, None, (), pods_of(claim))
