"""What the guard adds to /hub/metrics. No label names a user or a volume."""

from jupyterhub.metrics import metrics_prefix
from prometheus_client import REGISTRY, Counter, Gauge, Histogram

from ..controller.metrics import BUCKETS, Metrics
from ..rules.incidents import REMEDIES, SPAWN_OUTCOMES

CONTROLLER = Metrics(metrics_prefix, REGISTRY)
HELD_SPAWNS = Gauge(f"{CONTROLLER.prefix}_held_spawns", "Spawns that are waiting for a volume now")
SPAWN_HELD_SECONDS = Histogram(
    f"{CONTROLLER.prefix}_spawn_held_seconds",
    "Time that a spawn waited for a volume, for those that did",
    ["outcome"],
    buckets=BUCKETS,
)
SAVED_SPAWNS = Counter(
    f"{CONTROLLER.prefix}_saved_spawns",
    "Servers that started by a pin to a stuck volume, after a release, or on a second node",
    ["how"],
)
TROUBLED_SPAWNS = Counter(
    f"{CONTROLLER.prefix}_troubled_spawns",
    "Spawns that had trouble with a volume, in any mode. Each has an entry in the record",
    ["outcome"],
)
AVOIDABLE_SPAWNS = Counter(
    f"{CONTROLLER.prefix}_avoidable_spawns",
    "Troubled spawns with a remedy that the mode or the rights did not allow",
    ["outcome"],
)

for _outcome in SPAWN_OUTCOMES:
    for _metric in (SPAWN_HELD_SECONDS, TROUBLED_SPAWNS, AVOIDABLE_SPAWNS):
        _metric.labels(_outcome)
for _how in REMEDIES:
    SAVED_SPAWNS.labels(_how)
