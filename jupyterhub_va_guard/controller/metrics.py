"""The guard's metrics. No label names a user or a volume."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..kube.tasks import now
from ..rules import timings
from ..rules.decision import NEEDS_AN_ADMIN, OUTCOMES
from ..rules.incidents import REMEDIES, SPAWN_OUTCOMES
from .status import Status

BUCKETS = (0.5, 1, 2.5, 5, 10, 15, 30, 60, 120, 300, 600)
_STAGES = ("options", "startup", "watch", "repair", "spawn", "stop", "poll", "record", "page")


def needs_an_admin_now(status: Status) -> bool:
    return status.decision.needs_an_admin and now() - status.since >= timings.SETTLE


class Metrics(Collector):
    def __init__(self, prefix: str, registry: CollectorRegistry) -> None:
        self.prefix = prefix = f"{prefix}_va_guard"
        self.mode = "off"
        self.is_up: Callable[[], bool] = lambda: False
        self.statuses: Callable[[], Iterable[Status]] = tuple
        self.decisions = Counter(
            f"{prefix}_decisions",
            "Pins and waits, each counted once a spawn, and writes that went through",
            ["action", "reason"],
            registry=registry,
        )
        self.detach_duration = Histogram(
            f"{prefix}_detach_duration_seconds",
            "Time from a server's stop until its volume was detached",
            buckets=BUCKETS,
            registry=registry,
        )
        self.leaks = Counter(
            f"{prefix}_leaks",
            "Volumes that stayed attached after a stop, and that the guard could not repair",
            registry=registry,
        )
        self.freed_volumes = Counter(
            f"{prefix}_freed_volumes",
            "Stuck volumes that left their node after this process had released them",
            registry=registry,
        )
        self.errors = Counter(
            f"{prefix}_errors", "Failures of the guard itself", ["stage"], registry=registry
        )
        # A series that first appears at 1 shows no increase, and would raise no alert.
        for stage in _STAGES:
            self.errors.labels(stage)
        registry.register(self)

    def start(self, mode: str, *, observing: bool) -> None:
        self.mode = mode
        for action, reasons in OUTCOMES.items():
            for reason in reasons:
                self.decisions.labels(f"would-{action}" if observing else action, reason)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def gauge(name: str, text: str, label: str, values: dict[str, float]) -> GaugeMetricFamily:
            family = GaugeMetricFamily(f"{self.prefix}_{name}", text, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            return family

        ages: dict[str, list[float]] = {reason: [] for reason in sorted(NEEDS_AN_ADMIN)}
        for status in self.statuses():
            if needs_an_admin_now(status):
                ages[status.decision.reason].append(now() - status.since)
        text = "1 while the controller runs and can read the cluster. The mode is `off` if it is"
        yield gauge("up", text, "mode", {self.mode: self.is_up()})
        counts = {reason: float(len(each)) for reason, each in ages.items()}
        yield gauge("stuck_volumes", "Volumes that need an admin now", "reason", counts)
        oldest = {reason: max(each, default=0) for reason, each in ages.items()}
        text = "For how long the guard has seen the oldest of those"
        yield gauge("oldest_stuck_seconds", text, "reason", oldest)


class SpawnMetrics:
    """Only a hub has these, since the controller apart sees no spawns."""

    def __init__(self, prefix: str, registry: CollectorRegistry) -> None:
        self.held = Gauge(
            f"{prefix}_held_spawns", "Spawns that are waiting for a volume now", registry=registry
        )
        self.held_seconds = Histogram(
            f"{prefix}_spawn_held_seconds",
            "Time that a spawn waited for a volume, for those that did",
            ["outcome"],
            buckets=BUCKETS,
            registry=registry,
        )
        self.saved = Counter(
            f"{prefix}_saved_spawns",
            "Servers that started by a pin to a stuck volume, after a release, or on a second node",
            ["how"],
            registry=registry,
        )
        self.troubled = Counter(
            f"{prefix}_troubled_spawns",
            "Spawns that had trouble with a volume, in any mode. Each has an entry in the record",
            ["outcome"],
            registry=registry,
        )
        self.avoidable = Counter(
            f"{prefix}_avoidable_spawns",
            "Troubled spawns with a remedy that the mode or the rights did not allow",
            ["outcome"],
            registry=registry,
        )
        for outcome in SPAWN_OUTCOMES:
            for metric in (self.held_seconds, self.troubled, self.avoidable):
                metric.labels(outcome)
        for how in REMEDIES:
            self.saved.labels(how)
