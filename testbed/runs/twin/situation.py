"""What a spawn meets, as plain data made from a seed. Times are seconds after the user's click.

There are three nodes. The user's last server ran on "a".
"""

import random
from dataclasses import dataclass
from enum import StrEnum

OLD_NODE, GPU_NODE = "a", "c"
NODES = ("a", "b", "c")
KUBELET_REPORT = 10
"""Between a kubelet's reports of the volumes that it uses."""


class LastStop(StrEnum):
    """What the user's last server left on the old node."""

    NEVER_RAN = "the user is new"
    CLEAN = "the volume is detached"
    JUST_STOPPED = "the old node has unmounted the volume, and reports that in 10 s"
    STUCK_UNMOUNT = "the unmount is stuck"
    VIEWER = "another pod has the volume open on the old node"
    DETACH_FAILING = "the detach fails"
    DETACH_NOT_MADE = "the driver reported a detach that it did not make"
    FORGOTTEN_ATTACHMENT = "the old node has an attachment that Kubernetes forgot"
    CUT_OFF = "the old node is cut off"
    POWERED_OFF = "the old node is off, with the cloud's taint"
    DELETED = "the cloud has deleted the old node"


class Room(StrEnum):
    """Whether the old node can take the pod."""

    FREE = "has room"
    FULL = "is filled by another user's server"
    CORDONED = "is cordoned"
    DRAINING = "is cordoned, and its other pods leave one by one"


class Kind(StrEnum):
    # Of nodes
    ATTACH_ERROR = "attaches fail"
    MOUNT_ERROR = "mounts fail"
    PLUGIN_DEAD = "the driver's plugin is dead"
    SUBPATH = "the subPath cannot be prepared"
    NO_SANDBOX = "pods get no address"
    PULL_ERROR = "image pulls fail"
    NOT_READY = "the node is NotReady"
    NO_ROOM = "other programs take all room"
    # Of the volume
    ONE_ATTACH_ERROR = "one attach fails"
    ABORTED = "the driver answers Aborted"
    CORRUPT = "the filesystem is corrupt"
    HOME_FULL = "the home is full"
    HOME_OVER_QUOTA = "the home is over its quota"
    HOME_READ_ONLY = "the home is read-only"
    VOLUME_QUOTA = "the cloud's quota of volumes is used up"
    # Of the API
    SLOW_API = "requests take 2 s"
    LATE_WATCH = "KubeSpawner's watch is 3 s late"
    GUARD_REFUSED = "the guard's own requests get 503"


_KINDS = tuple(Kind)
OF_NODES = _KINDS[: _KINDS.index(Kind.ONE_ATTACH_ERROR)]
OF_THE_API = _KINDS[_KINDS.index(Kind.SLOW_API) :]
OF_THE_HOME = (Kind.HOME_FULL, Kind.HOME_OVER_QUOTA, Kind.HOME_READ_ONLY)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    nodes: tuple[str, ...] = ()
    """Empty for a fault of the volume or of the API."""
    begins: float = 0
    ends: float | None = None

    def is_on_at(self, time: float) -> bool:
        return self.begins <= time and (self.ends is None or time < self.ends)

    def __str__(self) -> str:
        where = f" on {', '.join(self.nodes)}" if self.nodes else ""
        return f"{self.kind}{where} from {self.begins:g} s{_until(self.ends)}"


@dataclass(frozen=True)
class Storage:
    driver: str = "ebs.csi.aws.com"
    detach_seconds: float = 0.5
    attach_seconds: float = 0.5
    mount_seconds: float = 0

    @property
    def move_seconds(self) -> float:
        """One move of the volume. The node that it leaves and the next one each have to report."""
        return self.detach_seconds + self.attach_seconds + self.mount_seconds + 2 * KUBELET_REPORT


@dataclass(frozen=True)
class Situation:
    seed: int = 0
    last_stop: LastStop = LastStop.CLEAN
    mended_at: float | None = None
    """When the unmount or the detach works, the other pod ends, or the cut-off node returns."""
    room: Room = Room.FREE
    faults: tuple[Fault, ...] = ()
    storage: Storage = Storage()
    preference: tuple[str, ...] = ("b", "c", "a")
    """The scheduler's, among the nodes that can take the pod."""
    first_report: float = 5
    """Of each kubelet, but for an old node that has just stopped the server."""
    high_priority: bool = False
    needs_gpu: bool = False
    ephemeral_volume: bool = False
    services_enabled: bool = False
    start_timeout: int = 120

    @property
    def subpath(self) -> bool:
        return any(fault.kind is Kind.SUBPATH for fault in self.faults)

    def is_mended_at(self, time: float) -> bool:
        """An old node whose plugin is dead cannot unmount, whatever else is mended."""
        cannot_unmount = self.last_stop is not LastStop.DETACH_FAILING and any(
            fault.kind is Kind.PLUGIN_DEAD and OLD_NODE in fault.nodes and fault.is_on_at(time)
            for fault in self.faults
        )
        return self.mended_at is not None and time >= self.mended_at and not cannot_unmount

    def __str__(self) -> str:
        storage = self.storage
        features = {
            "high priority": self.high_priority,
            f"a GPU, which only {GPU_NODE} has": self.needs_gpu,
            "an ephemeral volume": self.ephemeral_volume,
            "a Service": self.services_enabled,
            "a subPath": self.subpath,
        }
        lines = [
            f"Last stop: {self.last_stop}{_until(self.mended_at)}. Node {OLD_NODE} {self.room}.",
            *(f"Fault: {fault}." for fault in self.faults),
            f"Storage: {storage.driver}; a detach takes {storage.detach_seconds:g} s, an attach "
            f"{storage.attach_seconds:g} s and a mount {storage.mount_seconds:g} s.",
            f"The scheduler prefers {', '.join(self.preference)}. "
            f"The timeout is {self.start_timeout} s.",
        ]
        if has := [name for name, is_on in features.items() if is_on]:
            lines.append(f"The pod has {'; '.join(has)}.")
        return "\n".join(lines)


def _until(end: float | None) -> str:
    return "" if end is None else f" until {end:g} s"


_LAST_STOPS = dict.fromkeys(LastStop, 1) | {
    LastStop.CLEAN: 3,
    LastStop.JUST_STOPPED: 10,
    LastStop.STUCK_UNMOUNT: 5,
}
_CAN_BE_MENDED = (
    LastStop.STUCK_UNMOUNT,
    LastStop.VIEWER,
    LastStop.DETACH_FAILING,
    LastStop.CUT_OFF,
)
_HAS_NO_OLD_NODE = (LastStop.NEVER_RAN, LastStop.CUT_OFF, LastStop.POWERED_OFF, LastStop.DELETED)
_EXCLUSIVE_DRIVERS = {"ebs.csi.aws.com": 5, "disk.csi.example.com": 1}
_DRIVERS = _EXCLUSIVE_DRIVERS | {"rbd.csi.ceph.com": 2, "org.democratic-csi.nfs-client": 1}
# Most often the old node is at fault, since a pin to it is the guard's commonest bet.
_PLACES = {("a",): 8, ("b",): 3, ("a", "b"): 1, ("b", "c"): 1, NODES: 2}
_PREFERENCES = {("b", "c", "a"): 4, ("b", "a", "c"): 1, ("a", "b", "c"): 1}


def from_seed(seed: int) -> Situation:
    rng = random.Random(f"twin/{seed}")
    last_stop = _pick(rng, _LAST_STOPS)
    drivers = _EXCLUSIVE_DRIVERS if last_stop is LastStop.DETACH_NOT_MADE else _DRIVERS
    driver = _pick(rng, drivers)
    mended_at = rng.choice([8, 25, 60, None, None]) if last_stop in _CAN_BE_MENDED else None
    if rng.random() < 0.12 and mended_at in (8, None):
        storage, faults, start_timeout = _with_no_time_to_start_again(rng, driver)
    else:
        seconds = _pick(rng, {(0.5, 0.5, 0): 4, (3, 2, 1): 2, (8, 8, 2): 1})
        storage, faults, start_timeout = Storage(driver, *seconds), _faults(rng, last_stop), 120
    rooms = {Room.FREE: 6, Room.FULL: 2, Room.CORDONED: 1, Room.DRAINING: 1}
    room = Room.FREE if last_stop in _HAS_NO_OLD_NODE else _pick(rng, rooms)
    return Situation(
        seed=seed,
        last_stop=last_stop,
        mended_at=mended_at,
        room=room,
        faults=faults,
        storage=storage,
        preference=_pick(rng, _PREFERENCES),
        first_report=rng.choice([2, 5, 9]),
        high_priority=rng.random() < (0.5 if room is Room.FULL else 0.1),
        needs_gpu=rng.random() < 0.08,
        ephemeral_volume=rng.random() < 0.12,
        services_enabled=rng.random() < (0.7 if _has(faults, Kind.LATE_WATCH) else 0.1),
        start_timeout=start_timeout,
    )


def _with_no_time_to_start_again(
    rng: random.Random, driver: str
) -> tuple[Storage, tuple[Fault, ...], int]:
    """One step takes most of the time, and what happens meanwhile passes by itself.

    A lasting fault is left out: a pin that finds it only after such a step has lost its bet,
    whatever the guard then does.
    """
    if rng.random() < 0.5:
        return Storage(driver, attach_seconds=58), (Fault(Kind.ONE_ATTACH_ERROR),), 110
    begins = rng.choice([25, 45])
    flap = Fault(Kind.NOT_READY, _pick(rng, _PLACES), begins, begins + KUBELET_REPORT)
    return Storage(driver, mount_seconds=60), (flap,), 100


def _faults(rng: random.Random, last_stop: LastStop) -> tuple[Fault, ...]:
    weights = dict.fromkeys(Kind, 1) | dict.fromkeys(OF_NODES, 4) | {Kind.CORRUPT: 2}
    weights |= dict.fromkeys(OF_THE_API, 0)
    weights[Kind.VOLUME_QUOTA] = 30 * (last_stop is LastStop.NEVER_RAN)
    kinds = []
    for _ in range(_pick(rng, {0: 2, 1: 7, 2: 1})):
        kinds.append(kind := _pick(rng, weights))
        weights |= dict.fromkeys(OF_THE_HOME if kind in OF_THE_HOME else [kind], 0)
    if rng.random() < 0.3:
        kinds.append(rng.choice(OF_THE_API))
    return tuple(_fault(rng, kind) for kind in kinds)


def _fault(rng: random.Random, kind: Kind) -> Fault:
    nodes = _pick(rng, _PLACES) if kind in OF_NODES else ()
    # The rest are there before the click, or no spawn would ever meet them.
    may_come_later = kind in OF_THE_API or (nodes and kind is not Kind.NO_ROOM)
    begins = rng.choice([0, 0, 0, 0, 0, 0, 1, 4]) if may_come_later else 0
    lasts = rng.choice([10, 25, 50, None, None, None])
    if kind is Kind.NOT_READY:
        lasts = rng.choice([KUBELET_REPORT, 40])  # a shorter one can fall between two reports
    elif kind is Kind.GUARD_REFUSED:
        lasts = lasts or 50
    elif kind is Kind.ONE_ATTACH_ERROR:
        lasts = None
    return Fault(kind, nodes, begins, lasts and begins + lasts)


def _has(faults: tuple[Fault, ...], kind: Kind) -> bool:
    return any(fault.kind is kind for fault in faults)


def _pick(rng: random.Random, weights: dict):
    return rng.choices(list(weights), list(weights.values()))[0]
