"""What the guard adds to /hub/metrics."""

from jupyterhub.metrics import metrics_prefix
from prometheus_client import REGISTRY

from ..controller.metrics import Metrics, SpawnMetrics

CONTROLLER = Metrics(metrics_prefix, REGISTRY)
SPAWNS = SpawnMetrics(CONTROLLER.prefix, REGISTRY)
