"""One warning when the guard can no longer see the cluster, and one line when it can again."""

import asyncio
from contextlib import suppress
from itertools import count

from ..kube.api import ATTACHMENTS, NODES, ApiError
from ..kube.confirm import Confirmer
from ..kube.feed import Feed
from ..kube.tasks import now
from ..rules import timings
from ..rules.for_admins import log_line
from .controller import Controller

_EFFECTS = {
    "cluster": "the guard repairs nothing, and servers start as with plain KubeSpawner",
    "events": "the guard cannot see a failing mount, or the cloud's report that a machine is gone",
    "namespace": "the guard repairs nothing there, and servers start as with plain KubeSpawner",
}


class Outages:
    def __init__(self, feed: Feed, confirmer: Confirmer, controller: Controller) -> None:
        self._feed, self._confirmer, self._controller = feed, confirmer, controller
        self._reports = controller.reports
        self._since: dict[str, float] = {}

    @property
    def is_blind(self) -> bool:
        stale = dict(self._feed.stale_watches()).get("cluster", ())
        return any(watch.has_failed for watch in stale)

    async def run(self) -> None:
        while True:
            self.check()
            await asyncio.sleep(timings.POLL_INTERVAL)

    async def spot_check(self) -> None:
        """Compares stuck volumes with fresh reads, since a silent watch can make one only look
        stuck.
        """
        for turn in count():
            await asyncio.sleep(timings.SPOT_CHECK_INTERVAL)
            stuck = [each for each in self._controller.statuses() if each.decision.needs_an_admin]
            if stuck and self._feed.is_healthy:
                attachment = stuck[turn % len(stuck)].case.attachment
                subjects = [(NODES, attachment.node), (ATTACHMENTS, attachment.name)]
                # If the API server fails, the watches report that.
                with suppress(ApiError):
                    await self._confirmer.all_agree(subjects)

    def check(self, *, a_spawn_was_unguarded: bool = False) -> None:
        """A list that is only slow is no outage, until a spawn has had to do without it."""
        stale, log = dict(self._feed.stale_watches()), self._reports.log
        for name, watches in stale.items():
            kind = name.partition("/")[0]
            is_reported_as_a_missing_right = kind != "namespace" and any(
                w.is_refused for w in watches
            )
            failed = next((watch.failure for watch in watches if watch.has_failed), None)
            if name in self._since or is_reported_as_a_missing_right:
                continue
            if failed or (a_spawn_was_unguarded and kind != "events"):
                self._since[name] = now()
                self._reports.metrics.errors.labels("watch").inc()
                error = failed or watches[0].failure or "the API server was too slow"
                log.warning("%s", log_line("blind", to=name, error=error, effect=_EFFECTS[kind]))
        for name in self._since.keys() - stale.keys() if self._feed.is_healthy else ():
            seconds = round(now() - self._since.pop(name))
            log.info("%s", log_line("resolved", blind_to=name, outcome="over", seconds=seconds))
            if name != "events":
                self._controller.restart_timers()
