""" "Before": the part of the record that one reader may see, summed up and by day."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from ..controller.ledger import wall_clock
from ..rules import incidents
from ..rules.incidents import Incident, Summary
from ..rules.record import Dropped
from .source import Covers, Source

DAYS = 30
SERIES = {
    "failed": "Failed starts",
    "saved": "Saved starts",
    "delayed": "Delayed or cancelled starts",
    "stuck": "Stuck volumes",
}


@dataclass(frozen=True)
class Past:
    since: datetime
    incidents: list[Incident]
    """Newest first."""
    summary: Summary
    days: dict[date, Counter[str]]
    """How many of each of the SERIES began on each day, in UTC."""
    dropped: Dropped

    def as_json(self, offset: int, limit: int) -> dict[str, Any]:
        return {
            "since": self.since.isoformat(),
            "summary": self.summary.as_json(),
            "dropped": self.dropped.as_json(),
            "days": [
                {"date": day.isoformat(), **{name: counts[name] for name in SERIES}}
                for day, counts in self.days.items()
            ],
            "total": len(self.incidents),
            "items": [each.as_json() for each in self.incidents[offset : offset + limit]],
        }


def past(source: Source, covers: Covers, search: str) -> Past:
    """`search` is part of a user's name, in any case."""
    ledger, today = source.parts.reports.ledger, wall_clock()
    since = today - timedelta(days=DAYS)
    found = incidents.since(ledger.everything, since)
    if any(each.lacks_names for each in found):
        claims = {claim.uid: claim for claim in source.parts.cache.claims.items.values()}
        found = incidents.with_names(found, claims)
    found = [each for each in found if covers(each.user, each.server)]
    if wanted := search.strip().casefold():
        found = [each for each in found if wanted in (each.owner or "").casefold()]
    days = {(since + timedelta(days=n)).date(): Counter[str]() for n in range(DAYS + 1)}
    for each in found:
        if (counts := days.get(each.began.date())) is not None:
            counts[series_of(each)] += 1
    return Past(since, found, Summary.of(found), days, ledger.dropped)


def series_of(incident: Incident) -> str:
    if incident.kind == incidents.VOLUME:
        return "stuck"
    if incident.outcome == incidents.FAILED:
        return "failed"
    return "saved" if incident.saved_by else "delayed"
