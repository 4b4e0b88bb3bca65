"""The stored form of the incidents, and its bounds. docs/admin-page.md describes the format."""

import gzip
import json
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from .incidents import FIELDS, Incident

FORMAT = 1
KEPT_FOR = timedelta(days=90)
MOST_ENTRIES = 5000
MOST_BYTES = 600_000
"""Compressed. A ConfigMap holds 1 MiB, and a request carries it a third larger, in base64."""
_MOST_TEXT = 32 * 2**20

_REQUIRED = ("id", "kind", "began", "outcome", "cause", "mode")
_NOT_TEXT = {"actions": list, "held_seconds": int, "user_deleted": bool}


class Unreadable(Exception):
    """The record is damaged, or is of a later format. It must be left as it is."""


@dataclass(frozen=True)
class Dropped:
    """The entries that have left a record, because of its bounds."""

    count: int = 0
    until: datetime | None = None
    """When the newest of them began. The record is complete from then on."""

    def __add__(self, other: "Dropped") -> "Dropped":
        until = max(filter(None, (self.until, other.until)), default=None)
        return Dropped(self.count + other.count, until)

    def as_json(self) -> dict[str, Any]:
        return {"count": self.count, "until": self.until and self.until.isoformat()}

    def warning(self, since: datetime) -> str | None:
        """For a reader who asks about a time that the record no longer covers in full."""
        if self.until is None or self.until < since:
            return None
        return (
            f"The record has dropped {self.count} of its oldest entries, so it is complete only "
            f"from {self.until:%Y-%m-%d %H:%M} UTC."
        )


@dataclass(frozen=True)
class Record:
    lines: Mapping[bytes, Incident] = field(default_factory=dict)
    """Each entry, by its stored line. A line is kept whole, with a later version's fields."""
    dropped: Dropped = Dropped()

    @property
    def incidents(self) -> Collection[Incident]:
        return self.lines.values()

    @cached_property
    def by_claim(self) -> Mapping[str | None, list[Incident]]:
        """The entries by the UID of their claim."""
        groups: dict[str | None, list[Incident]] = {}
        for each in self.incidents:
            groups.setdefault(each.claim_uid, []).append(each)
        return groups

    def updated(self, changes: Iterable[Incident], lost: Dropped) -> "Record":
        """`lost` are entries that were dropped before they could be written."""
        new = {each.id: each for each in changes}
        lines = {line: each for line, each in self.lines.items() if each.id not in new}
        return Record(lines | {_line(each): each for each in new.values()}, self.dropped + lost)

    def bounded(self, now: datetime, most: int = MOST_ENTRIES) -> "Record":
        """The oldest entries go first, but those that are still open go last."""
        limit = now - KEPT_FOR
        young = [item for item in self.lines.items() if (item[1].ended or now) >= limit]
        if len(young) == len(self.lines) <= most:
            return self
        young.sort(key=lambda item: (item[1].ended is None, item[1].began))
        kept = dict(young[max(0, len(young) - most) :])
        gone = [each.began for line, each in self.lines.items() if line not in kept]
        return Record(kept, self.dropped + Dropped(len(gone), max(gone)))


def encode(record: Record, now: datetime) -> tuple[Record, bytes]:
    """What is left of the record within its bounds, and the bytes to store."""
    record = record.bounded(now)
    while True:
        header = json.dumps({"format": FORMAT, "dropped": record.dropped.as_json()}).encode()
        data = gzip.compress(b"\n".join([header, *record.lines, b""]), compresslevel=6, mtime=0)
        if len(data) <= MOST_BYTES:
            return record, data
        record = record.bounded(now, most=int(0.95 * len(record.lines) * MOST_BYTES / len(data)))


def decode(data: bytes, earlier: Record | None = None) -> Record:
    """Raises Unreadable. The lines that `earlier` has too are not parsed again."""
    known = earlier.lines if earlier else {}
    try:
        unpacker = zlib.decompressobj(wbits=31)
        text = unpacker.decompress(data, _MOST_TEXT)
        if not unpacker.eof:
            raise ValueError("it is cut short, or far too large")
        first, *lines = text.splitlines()
        header = json.loads(first)
        if header["format"] != FORMAT:
            raise Unreadable(
                f"it has format {header['format']!r}, and this version reads format {FORMAT}"
            )
        count, until = header["dropped"]["count"], header["dropped"]["until"]
        dropped = Dropped(int(count), None if until is None else _time(until))
        return Record({line: known.get(line) or _incident(line) for line in lines}, dropped)
    except (zlib.error, AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise Unreadable(f"it is damaged ({type(error).__name__}: {error})") from None


def forgetting(incident: Incident) -> Incident:
    """The entry as it is kept once its user has been deleted."""
    return replace(incident.without_names(), user_deleted=True)


def _line(incident: Incident) -> bytes:
    values = incident.as_json()
    is_default = {"actions": not incident.actions, "user_deleted": not incident.user_deleted}
    given = {k: values[k] for k in FIELDS if values[k] is not None and not is_default.get(k)}
    return json.dumps(given, separators=(",", ":")).encode()


def _incident(line: bytes) -> Incident:
    values = {name: value for name, value in json.loads(line).items() if name in FIELDS}
    for name in (*_REQUIRED, *values):
        if not isinstance(values[name], _NOT_TEXT.get(name, str)):
            raise ValueError(f"an entry has an odd {name}")
    values["actions"] = tuple(map(str, values.get("actions", ())))
    values |= {name: _time(values[name]) for name in ("began", "ended") if name in values}
    return Incident(**values)


def _time(text: str) -> datetime:
    time = datetime.fromisoformat(text)
    if time.utcoffset() != timedelta():
        raise ValueError("a time is not in UTC")
    return time
