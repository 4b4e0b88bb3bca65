"""The top of the page: whether the guard runs and sees the cluster, and what it is missing."""

from dataclasses import asdict, dataclass
from typing import Any

from .. import __version__
from ..rules.decision import Mode
from .source import Source


@dataclass(frozen=True)
class Problem:
    what: str
    run: str | None = None


@dataclass(frozen=True)
class Health:
    running: bool
    sees_the_cluster: bool
    mode: str | None
    missing: list[Problem]
    version: str = __version__

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def health(source: Source) -> Health:
    parts, missing = source.parts, []
    sees = parts.feed.is_healthy and parts.controller.has_synced.is_set()
    if rights := source.missing_rights.missing:
        what = f"The guard lacks these rights: {rights}. {source.missing_rights.advice}"
        missing.append(Problem(what, source.missing_rights.command))
    if parts.mode is Mode.PIN and not parts.controller.repairs_happen(parts.cache.scope.namespace):
        missing.append(Problem("No sweep is running, so stuck files are not freed."))
    for name, problem in parts.reports.ledger.problems.items():
        if name not in rights:
            missing.append(Problem(f"The record of past troubles is not up to date: {problem}"))
    return Health(True, sees, parts.mode, missing)


def off(error: str) -> Health:
    return Health(False, False, None, [Problem(f"It could not start: {error}")])
