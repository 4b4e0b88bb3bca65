"""What one process knows of incidents: its record, the sweep's, and what is not yet written."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from ..kube.tasks import now
from ..rules import incidents
from ..rules.incidents import Incident
from ..rules.record import MOST_ENTRIES, Dropped, Record


def wall_clock(moment: float | None = None) -> datetime:
    """The time of day, now or at a moment of the event loop's clock. It is only for showing."""
    ago = timedelta(seconds=0 if moment is None else now() - moment)
    return (datetime.now(UTC) - ago).replace(microsecond=0)


class Ledger:
    """It does no I/O. A `Recorder` fills it from the cluster, and stores its changes there."""

    def __init__(self) -> None:
        self.own, self.sweep_record = Record(), Record()
        self.unwritten: dict[str, Incident] = {}
        self.lost = Dropped()
        """Unwritten entries that did not fit, while the record could not be written."""
        self.has_changes = asyncio.Event()
        self.problems: dict[str, str] = {}
        """Why a record cannot be read or written now, by its name."""
        self.on_sweep_record_change: Callable[[], None] = lambda: None
        self._joined: list[Incident] | None = None

    def put(self, incident: Incident) -> None:
        self.unwritten[incident.id] = incident
        if len(self.unwritten) > MOST_ENTRIES:
            self.lost += Dropped(1, self.unwritten.pop(next(iter(self.unwritten))).began)
        self._joined = None
        self.has_changes.set()

    def set_own_record(self, record: Record) -> None:
        if record != self.own:
            self.own, self._joined = record, None

    def set_sweep_record(self, record: Record) -> None:
        self.sweep_record, self._joined = record, None
        self.on_sweep_record_change()

    def own_entries(self) -> list[Incident]:
        stored = (each for each in self.own.incidents if each.id not in self.unwritten)
        return [*stored, *self.unwritten.values()]

    def about_claim(self, uid: str) -> list[Incident]:
        """Newest first. It joins only this claim's entries, since each user of a lost node asks."""
        stored = (each for each in self.own.by_claim.get(uid, ()) if each.id not in self.unwritten)
        unwritten = (each for each in self.unwritten.values() if each.claim_uid == uid)
        return incidents.joined([*stored, *unwritten, *self.sweep_record.by_claim.get(uid, ())])

    @property
    def everything(self) -> list[Incident]:
        """Newest first. It is the same list until something changes."""
        if self._joined is None:
            self._joined = incidents.joined([*self.own_entries(), *self.sweep_record.incidents])
        return self._joined

    @property
    def dropped(self) -> Dropped:
        return self.own.dropped + self.sweep_record.dropped + self.lost
