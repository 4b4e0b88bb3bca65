"""The parts of a running controller, put together for a mode. The hub and the commands share it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from .. import __version__
from ..kube import presence
from ..kube.api import Api
from ..kube.cache import Cache, Scope
from ..kube.confirm import Confirmer
from ..kube.feed import Feed
from ..kube.read import Reader
from ..kube.tasks import keep_running
from ..kube.write import Writer
from ..rules import timings
from ..rules.decision import Mode, Policy
from . import loaded_chart
from .controller import Controller
from .metrics import Metrics
from .outages import Outages
from .repair import DryRun, Repairer, Writing
from .reports import Reports


class Assembly:
    def __init__(
        self,
        api: Api,
        scope: Scope,
        mode: Mode,
        policy: Policy,
        log: logging.Logger,
        metrics: Metrics,
        *,
        rate: float | None = None,
        pod_events: bool = False,
    ) -> None:
        self.api, self.mode = api, mode
        self.cache = cache = Cache(scope)
        self.feed = Feed(api, cache, pod_events=pod_events)
        self.confirmer = Confirmer(api, cache, self.feed.distrust_watches)
        self.reader, self.writer = Reader(api, cache, self.confirmer), Writer(api, scope.namespace)
        self.reports = Reports(log, metrics, cache, None if mode is Mode.OBSERVE else self.writer)
        self.controller = Controller(cache, self.reader, policy, self.reports)
        self.outages = Outages(self.feed, self.confirmer, self.controller)
        self._repairer = Repairer(self.controller)
        if mode is Mode.REPAIR:
            self._repairer = Writing(self.controller, self.reader, self.writer, rate)
        elif mode is Mode.OBSERVE:
            self._repairer = DryRun(self.controller)
        self.on_failure: Callable[[str, Exception], None] = self.reports.fault
        """Called when a watch fails, or the renewal of the guard's own Lease."""
        metrics.start(mode, observing=mode is Mode.OBSERVE)
        metrics.is_up = lambda: self.feed.is_healthy
        metrics.statuses = lambda: self.controller.statuses() if self.feed.is_healthy else ()

    async def run(self, resync: float = timings.RESYNC_INTERVAL) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as group:

            def start(stage: str, run: Callable[[], Awaitable[None]]) -> None:
                group.create_task(keep_running(run, partial(self.reports.fault, stage)))

            start("watch", partial(self.feed.run, lambda error: self.on_failure("watch", error)))
            start("watch", self.outages.run)
            start("watch", self.outages.spot_check)
            start("repair", self.reports.run)
            while not self.feed.is_healthy:
                await asyncio.sleep(timings.FAST_POLL_INTERVAL)
            start("repair", self._repairer.run)
            start("repair", partial(self.controller.run, resync))

    async def renew_lease(self, lease: str, **more: Any) -> None:
        policy = self.controller.cases.policy
        settings = {
            "version": __version__,
            "mode": self.mode,
            "user_namespace_prefix": self.cache.scope.user_namespace_prefix,
            "exclusive_drivers": sorted(policy.exclusive_drivers),
            "share_drivers": sorted(policy.share_drivers),
            "force_drivers": sorted(policy.force_drivers),
            "force_after": policy.force_after,
            "chart_revision": loaded_chart.revision(),
            **more,
        }
        namespace, on_failure = self.cache.scope.namespace, partial(self.on_failure, "startup")

        def as_of_now() -> dict[str, Any]:
            return settings | {"sees_the_cluster": not self.outages.is_blind}

        await presence.keep_renewing(self.api, namespace, lease, as_of_now, on_failure)
