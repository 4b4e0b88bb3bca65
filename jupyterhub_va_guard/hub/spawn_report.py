"""One spawn's report, which goes to the hub's log, record and metrics."""

from ..controller import spawn_report
from . import metrics
from .guard import Guard


class SpawnReport(spawn_report.SpawnReport):
    def __init__(self, guard: Guard, user: str, server: str = "") -> None:
        super().__init__(guard.controller, guard.spawns, metrics.SPAWNS, user, server)
