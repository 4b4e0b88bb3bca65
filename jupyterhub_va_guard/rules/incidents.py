"""An incident as one value, how the hub's and the sweep's parts of it join, and what they sum to.

The record, `va-guard history`, the hub's page and the counters of spawns are views of these values.
They are an account of the past, and never proof for a write.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from typing import Any

from .decision import Action, Mode, Reason
from .facts import Claim
from .timings import SETTLE

VOLUME, SPAWN = "volume", "spawn"
OPEN, DETACHED, IN_USE, UNKNOWN = "open", "detached", "in-use", "unknown"
STARTED, FAILED, CANCELLED = "started", "failed", "cancelled"
SPAWN_OUTCOMES = (STARTED, FAILED, CANCELLED)
PIN, RELEASE, MOVE = "pin", "release", "move"
REMEDIES = (PIN, RELEASE, MOVE)
HOW_IT_WAS_SAVED = {
    PIN: "on the node that its volume was stuck on",
    RELEASE: "because its volume had been released",
    MOVE: "on a second node",
}
WITHDRAW = "withdraw"
_FREEING = (Action.RELEASE, Action.DROP_FINALIZER)


@dataclass(frozen=True, slots=True)
class Incident:
    """A volume that was stuck on a node, or a spawn that had trouble for a volume's sake.

    Words are plain strings, so that an entry with a reason from another version still opens.
    """

    id: str
    kind: str
    began: datetime
    outcome: str
    cause: str
    mode: str
    ended: datetime | None = None
    user: str | None = None
    server: str | None = None
    namespace: str | None = None
    claim: str | None = None
    pv: str | None = None
    node: str | None = None
    claim_uid: str | None = None
    attachment_uid: str | None = None
    quote: str | None = None
    """The words of a driver, a kubelet or the scheduler."""
    actions: tuple[str, ...] = ()
    proof: str | None = None
    """Why the last action was safe, or why there was none."""
    saved_by: str | None = None
    unused_remedy: str | None = None
    """What the guard would have tried, if its mode or its rights had allowed that."""
    held_seconds: int | None = None
    user_deleted: bool = False

    @property
    def seconds(self) -> int | None:
        """None while it lasts, and if no guard saw it end."""
        if self.ended is None or self.outcome == UNKNOWN:
            return None
        return max(0, round((self.ended - self.began).total_seconds()))

    @property
    def owner(self) -> str | None:
        """USER, or USER/SERVER."""
        return f"{self.user}/{self.server}" if self.user and self.server else self.user

    @property
    def lacks_names(self) -> bool:
        """Only the sweep or a command wrote of it."""
        return self.claim is None and not self.user_deleted

    @property
    def was_freed(self) -> bool:
        """Whether a volume left its node after the guard had released it."""
        is_released = any(action in _FREEING for action in self.actions)
        return self.kind == VOLUME and is_released and self.outcome == DETACHED

    def without_names(self) -> "Incident":
        """Claims, namespaces, hand-made PVs and drivers' errors can all hold a user's name."""
        return replace(
            self, user=None, server=None, namespace=None, claim=None, pv=None, quote=None
        )

    def named_after(self, claim: Claim) -> "Incident":
        return replace(
            self,
            user=claim.user,
            server=claim.server,
            namespace=claim.namespace,
            claim=claim.name,
            pv=claim.volume,
        )

    def as_json(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in FIELDS}
        times = {"began": self.began.isoformat(), "ended": self.ended and self.ended.isoformat()}
        return values | times | {"actions": list(self.actions), "seconds": self.seconds}


FIELDS = tuple(each.name for each in fields(Incident))


def joined(parts: Iterable[Incident]) -> list[Incident]:
    """One entry for each incident, newest first, however many guards wrote of it."""
    whole: list[Incident] = []
    latest: dict[str | None, int] = {}
    for part in sorted(parts, key=lambda part: part.began):
        place = latest.get(part.attachment_uid) if part.kind == VOLUME else None
        if place is not None and _overlap(whole[place], part):
            whole[place] = merged(whole[place], part)
            continue
        if part.kind == VOLUME:
            latest[part.attachment_uid] = len(whole)
        whole.append(part)
    return whole[::-1]


def _overlap(earlier: Incident, later: Incident) -> bool:
    # The two guards' clocks may differ by more than a quick release takes.
    begin_together = later.began - earlier.began <= timedelta(seconds=SETTLE)
    return earlier.ended is None or later.began <= earlier.ended or begin_together


def merged(earlier: Incident, later: Incident) -> Incident:
    """Two accounts of one attachment's trouble. The guard that acted knows the cause best."""
    pair = (earlier, later)
    ending = max(pair, key=lambda part: (part.seconds is not None, part.outcome == OPEN))
    acting = max(pair, key=lambda part: (bool(part.actions), part is later))
    diagnosing = max(pair, key=lambda part: (part.cause != Reason.MANUAL, part is acting))
    named = max(pair, key=lambda part: (part.user_deleted, part.claim is not None))
    actions = tuple(dict.fromkeys(earlier.actions + later.actions))
    return replace(
        named,
        id=earlier.id,
        began=earlier.began,
        ended=ending.ended,
        outcome=ending.outcome,
        cause=diagnosing.cause,
        mode=acting.mode,
        actions=actions,
        proof=acting.proof,
        unused_remedy=None if actions else later.unused_remedy or earlier.unused_remedy,
    )


def with_names(incidents: Iterable[Incident], claims: Mapping[str, Claim]) -> list[Incident]:
    """Names what only the sweep saw, from the claims (by UID) that still exist."""
    return [
        each.named_after(claim)
        if each.lacks_names and (claim := claims.get(each.claim_uid or ""))
        else each
        for each in incidents
    ]


def since(incidents: Iterable[Incident], moment: datetime) -> list[Incident]:
    """Those that were not over by then."""
    return [each for each in incidents if each.ended is None or each.ended >= moment]


@dataclass(frozen=True)
class Summary:
    spawns: Counter[str]
    """By outcome."""
    saved: Counter[str]
    """By remedy."""
    avoidable: Counter[str]
    """Spawns with a remedy that the guard was not allowed to try, by outcome."""
    held_seconds: int
    volumes: int
    freed: int
    could_have_freed: int
    still_stuck: int
    has_only_observed: bool

    @classmethod
    def of(cls, incidents: Iterable[Incident]) -> "Summary":
        spawns: list[Incident] = []
        volumes: list[Incident] = []
        for each in incidents:
            (spawns if each.kind == SPAWN else volumes).append(each)
        return cls(
            spawns=Counter(each.outcome for each in spawns),
            saved=Counter(each.saved_by for each in spawns if each.saved_by),
            avoidable=Counter(each.outcome for each in spawns if each.unused_remedy),
            held_seconds=sum(each.held_seconds or 0 for each in spawns),
            volumes=len(volumes),
            freed=sum(each.was_freed for each in volumes if each.actions),
            could_have_freed=sum(each.unused_remedy is not None for each in volumes),
            still_stuck=sum(each.outcome == OPEN for each in volumes),
            has_only_observed=all(each.mode == Mode.OBSERVE for each in spawns + volumes),
        )

    def as_json(self) -> dict[str, Any]:
        return {
            "spawns": {outcome: self.spawns[outcome] for outcome in SPAWN_OUTCOMES},
            "saved": {remedy: self.saved[remedy] for remedy in REMEDIES},
            "avoidable": {outcome: self.avoidable[outcome] for outcome in SPAWN_OUTCOMES},
            "held_seconds": self.held_seconds,
            "volumes": {
                "stuck": self.volumes,
                "freed": self.freed,
                "could_have_freed": self.could_have_freed,
                "still_stuck": self.still_stuck,
            },
        }

    def sentences(self) -> list[str]:
        """For an admin who asks whether the guard is worth having."""
        return [*self._about_spawns(), *self._about_volumes()]

    def _about_spawns(self) -> Iterable[str]:
        if not self.spawns:
            yield "No server start had trouble with a volume."
            return
        outcomes = _parts(
            (self.spawns[FAILED], "failed"),
            (self.spawns[CANCELLED], "cancelled"),
            (self.spawns[STARTED], "started"),
        )
        starts = count(self.spawns.total(), "server start")
        yield f"{starts} had trouble with a volume: {outcomes}."
        if self.held_seconds:
            yield f"Together they waited for {duration(self.held_seconds)}."
        if self.saved:
            ways = _parts(
                (self.saved[PIN], "by starting where the volume was"),
                (self.saved[RELEASE], "by releasing the volume"),
                (self.saved[MOVE], "by trying another node"),
            )
            yield f"The guard saved {self.saved.total()} of them: {ways}."
        if self.avoidable:
            yield (
                f"The guard had a remedy for {self.avoidable.total()} of them "
                f"({self.avoidable[FAILED]} of the {self.spawns[FAILED]} that failed), "
                "which its mode or its rights did not allow."
            )
        elif self.has_only_observed:
            yield "The guard had a remedy for none of them."

    def _about_volumes(self) -> Iterable[str]:
        if not self.volumes:
            yield "No volume was stuck."
            return
        details = _parts(
            (self.freed, "freed by the guard"),
            (self.could_have_freed, "that the guard would have freed if allowed"),
            (self.still_stuck, "still stuck"),
        )
        stuck = f"{count(self.volumes, 'volume')} got stuck"
        yield f"{stuck}: {details}." if details else f"{stuck}."


def _parts(*counts: tuple[int, str]) -> str:
    return ", ".join(f"{number} {words}" for number, words in counts if number)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)


def duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(round(seconds / length), unit)
    return count(max(0, round(seconds)), "second")
