"""The parts of a running controller, put together for a mode. The hub and the commands share it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from .. import __version__
from ..kube import presence
from ..kube.api import Api
from ..kube.cache import Cache, Scope
from ..kube.feed import Feed
from ..kube.read import Reader
from ..kube.write import Writer
from ..rules import timings
from ..rules.decision import Mode, Policy
from . import loaded_chart
from .controller import Controller
from .metrics import Metrics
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
        self.reader, self.writer = Reader(api), Writer(api, scope.namespace)
        self.reports = Reports(log, metrics, cache, None if mode is Mode.OBSERVE else self.writer)
        self.controller = Controller(cache, self.reader, policy, self.reports)
        self._repairer = Repairer(self.controller)
        if mode is Mode.REPAIR:
            self._repairer = Writing(self.controller, self.reader, self.writer, rate)
        elif mode is Mode.OBSERVE:
            self._repairer = DryRun(self.controller)
        self.on_failure: Callable[[str, Exception], None] = self.reports.fault
        """Hears of a watch, or the guard's own Lease, that fails."""
        metrics.start(mode, observing=mode is Mode.OBSERVE)
        metrics.is_up, metrics.statuses = lambda: self.feed.is_healthy, self.controller.statuses

    async def run(self, resync: float = timings.RESYNC) -> None:
        """Until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self.feed.run(partial(self.on_failure, "watch")))
            group.create_task(self.reports.run())
            while await self.feed.first_try():
                await asyncio.sleep(timings.GLANCE)
            group.create_task(self._repairer.run())
            await self.controller.run(resync)

    async def keep_saying_that_it_runs(self, lease: str, **more: Any) -> None:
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
        await presence.keep_saying(self.api, namespace, lease, settings, on_failure)
