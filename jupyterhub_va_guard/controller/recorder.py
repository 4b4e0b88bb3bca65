"""Keeps a ledger's changes in the cluster, a batch at a time, and reads the sweep's part."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ..kube import record as config_maps
from ..kube import rights
from ..kube.record import Stored
from ..kube.store import Store
from ..kube.watch import Watch
from ..rules import record, timings
from ..rules.incidents import Incident
from .ledger import wall_clock

if TYPE_CHECKING:
    from .assembly import Assembly

BATCH_DELAY = 2.0
"""A change waits this long to be written, so that all volumes of a lost node share one write."""
BETWEEN_WRITES = 10.0
_FINAL_WRITE_TIMEOUT = 3.0
"""The most that writing the record may delay the end of a process."""


class Recorder:
    """Only the hub knows when a user is deleted, so only the hub's record holds names."""

    def __init__(self, parts: "Assembly", name: str) -> None:
        self.existing_users: Callable[[set[str]], set[str]] = lambda names: names
        """Which of these names the hub still has."""
        self._parts, self._name = parts, name
        self._ledger, self._namespace = parts.reports.ledger, parts.cache.scope.namespace

    async def run(self) -> None:
        """Runs until it is cancelled, whatever fails. It then writes the remaining changes."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_writing())
                if self._name == rights.HUB_RECORD:
                    group.create_task(self._follow_the_sweep())
        finally:
            last = asyncio.create_task(self.finish())
            # A hub that is stopping cancels each task more than once.
            while not last.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([last])

    async def finish(self) -> None:
        """Write what is left, if that can be done at once."""
        if self._ledger.unwritten:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FINAL_WRITE_TIMEOUT):
                    await self._attempt(self._name, self._write)

    async def _keep_writing(self) -> None:
        has_changes = self._ledger.has_changes
        await self._attempt(self._name, self._write)
        await self._parts.controller.has_synced.wait()
        while True:
            await asyncio.sleep(BATCH_DELAY)
            await self._attempt(self._name, self._tidy_and_write)
            has_failed = self._name in self._ledger.problems
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    timings.LONGEST_RETRY if has_failed else timings.RESYNC_INTERVAL
                ):
                    await has_changes.wait()
            has_changes.clear()

    async def _tidy_and_write(self) -> None:
        ledger, parts = self._ledger, self._parts
        # An incident has not ended just because a stale cache lacks its attachment.
        if parts.feed.is_healthy:
            parts.reports.volumes.resume(
                {s.case.attachment.uid for s in parts.controller.statuses()}
            )
        self._forget_deleted_users()
        is_too_old = ledger.own.bounded(wall_clock()) is not ledger.own
        if ledger.unwritten or is_too_old or self._name in ledger.problems:
            await self._write()
            await asyncio.sleep(BETWEEN_WRITES - BATCH_DELAY)

    def _forget_deleted_users(self) -> None:
        entries = self._ledger.own_entries()
        if names := {each.user for each in entries if each.user}:
            deleted = names - self.existing_users(names)
            for each in entries:
                if each.user in deleted:
                    self._ledger.put(record.forgetting(each))

    async def _write(self) -> None:
        """It reads first, since a command or an overlapping process may have written too."""
        ledger, api = self._ledger, self._parts.api
        while True:
            stored = await config_maps.read(api, self._namespace, self._name)
            ledger.set_own_record(current := await stored.opened(ledger.own))
            changes, lost = dict(ledger.unwritten), ledger.lost
            if not changes and current.bounded(wall_clock()) is current:
                return
            new, data = await asyncio.to_thread(self._encode, current, [*changes.values()], lost)
            if await config_maps.write(api, self._namespace, stored, data):
                break
            await asyncio.sleep(timings.FIRST_RETRY)
        ledger.unwritten = {k: v for k, v in ledger.unwritten.items() if changes.get(k) is not v}
        ledger.lost = record.Dropped(ledger.lost.count - lost.count, ledger.lost.until)
        ledger.set_own_record(new)

    def _encode(
        self, current: record.Record, changes: list[Incident], lost: record.Dropped
    ) -> tuple[record.Record, bytes]:
        if self._name != rights.HUB_RECORD:
            changes = [each.without_names() for each in changes]
        return record.encode(current.updated(changes, lost), wall_clock())

    async def _follow_the_sweep(self) -> None:
        name, ledger, has_changed = rights.SWEEP_RECORD, self._ledger, asyncio.Event()
        found = Store[Stored]()
        found.on_change = lambda *_: has_changed.set()

        async def take() -> None:
            stored = found.get((self._namespace, name)) or Stored(name)
            ledger.set_sweep_record(await stored.opened(ledger.sweep_record))

        watch = Watch(
            self._parts.api,
            rights.CONFIG_MAPS,
            found,
            config_maps.parse,
            self._namespace,
            fieldSelector=f"metadata.name={name}",
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(watch.run(partial(self._parts.on_failure, "record")))
            while await has_changed.wait():
                has_changed.clear()
                await self._attempt(name, take)

    async def _attempt(self, name: str, step: Callable[[], Awaitable[None]]) -> None:
        """Each outage is reported once. The changes stay in the ledger until they are written."""
        problems = self._ledger.problems
        try:
            await step()
        except Exception as error:
            if name not in problems:
                self._parts.on_failure("record", error)
            problems[name] = str(error)
        else:
            problems.pop(name, None)
