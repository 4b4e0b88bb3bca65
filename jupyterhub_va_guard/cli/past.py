"""What the guards have written on the record, for `history` and for verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..kube import parse, rights
from ..kube import record as config_maps
from ..kube.api import CLAIMS, together
from ..kube.watch import read_item
from ..rules import incidents
from ..rules.facts import Claim
from ..rules.incidents import Incident
from ..rules.record import Dropped, Unreadable
from .hubs import Hub
from .session import unless_forbidden

_RECORDS = {"hub": rights.HUB_RECORD, "sweep": rights.SWEEP_RECORD}


@dataclass(frozen=True)
class Past:
    incidents: list[Incident]
    """Newest first."""
    still_open: dict[str | None, Incident]
    """By the attachment's UID, as the guard in charge of its hub sees it."""
    dropped: Dropped
    exists: bool
    errors: list[str]


async def read_past(hubs: Sequence[Hub], claims: Mapping[str, Claim] | None = None) -> Past:
    """`claims`, by UID, are listed here if they are needed and not given. Raises ApiError."""
    api, parts, dropped, errors = hubs[0].session.api, list[Incident](), Dropped(), []
    sources = [(hub, place) for hub in hubs for place in _RECORDS]
    found = await together(
        config_maps.read(api, hub.scope.namespace, _RECORDS[place]) for hub, place in sources
    )
    still_open: dict[str | None, Incident] = {}
    for (hub, place), stored in zip(sources, found, strict=True):
        try:
            record = await stored.opened()
        except Unreadable as error:
            errors.append(str(error))
            continue
        parts += record.incidents
        dropped += record.dropped
        # What a guard left open when it stopped may have ended long ago.
        if hub.in_charge and hub.in_charge.place == place:
            still_open |= {each.attachment_uid: each for each in record.incidents if _is_open(each)}
    whole = incidents.joined(parts)
    if claims is None and any(each.lacks_names for each in whole):
        claims = await unless_forbidden(_claims_of(hubs))
    exists = any(stored.version for stored in found)
    return Past(incidents.with_names(whole, claims or {}), still_open, dropped, exists, errors)


def _is_open(incident: Incident) -> bool:
    return incident.kind == incidents.VOLUME and incident.outcome == incidents.OPEN


async def _claims_of(hubs: Sequence[Hub]) -> dict[str, Claim]:
    scope, api = hubs[0].scope, hubs[0].session.api
    where = None if len(hubs) > 1 or scope.cluster_wide else scope.namespace
    claims = [read_item(item, parse.claim) async for item in api.items(CLAIMS, where)]
    return {claim.uid: claim for claim in claims}
