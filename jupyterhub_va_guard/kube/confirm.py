"""Compares the cache with fresh reads, since a watch that has fallen silent reports no error."""

import asyncio
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ..rules import timings
from ..rules.facts import Node
from . import parse
from .api import ATTACHMENTS, CLAIMS, NODES, PODS, Api, ApiError, Json, Kind, together
from .cache import Cache
from .store import Key, Store
from .watch import OddObject, read_item


class _Part(NamedTuple):
    store: Store[Any]
    parse: Callable[[Json], Any]
    relevant_part: Callable[[Any], object] = lambda item: item
    """Returns the fields that decisions use, without those that change all the time."""


class Confirmer:
    def __init__(self, api: Api, cache: Cache, on_silence: Callable[[Exception], None]) -> None:
        self._api, self._on_silence = api, on_silence
        self._parts = {
            NODES: _Part(cache.nodes, parse.node, Node.without_routine_changes),
            ATTACHMENTS: _Part(
                cache.attachments,
                parse.attachment,
                lambda item: (item.uid, item.attached, item.deleting, bool(item.attach_error)),
            ),
            CLAIMS: _Part(cache.claims, parse.claim),
            PODS: _Part(cache.pods, parse.pod_with_claims, lambda p: replace(p, turned_down=False)),
        }
        self._reads: dict[Hashable, asyncio.Task[bool]] = {}

    async def all_agree(self, subjects: Iterable[tuple[Kind, Key]]) -> bool:
        """Whether the API server has these objects as the cache does. Raises ApiError, OddObject.

        Callers that ask about one object at the same time, as a node's users do, share a read.
        """
        reads = (self._once((kind, key), self._agrees, kind, key) for kind, key in set(subjects))
        return all(await together(map(asyncio.shield, reads)))

    def expect_pod(self, key: tuple[str, str], uid: str) -> None:
        """KubeSpawner's watch has this pod. If ours does not show it soon, a read finds out why."""
        if not self._has_pod(key, uid):
            self._once((key, uid), self._look_for_pod, key, uid)

    def compare(self, kind: Kind, key: Key, cached_before: object, fresh: object) -> bool:
        """`cached_before` is what the cache had when the read was sent."""
        store, _, relevant_part = self._parts[kind]
        cached = store.get(key)
        agrees = (cached and relevant_part(cached)) == (fresh and relevant_part(fresh))

        def check_that_it_caught_up() -> None:
            if store.get(key) is cached_before:
                name = key if isinstance(key, str) else "/".join(key)
                cause = f"it has fallen silent, and missed a change of {name}"
                self._on_silence(ApiError(f"watch {kind.resource}", cause))

        if not agrees and cached is cached_before:
            asyncio.get_running_loop().call_later(timings.WATCH_CATCH_UP, check_that_it_caught_up)
        return bool(agrees)

    async def _agrees(self, kind: Kind, key: Key) -> bool:
        part = self._parts[kind]
        namespace, name = (None, key) if isinstance(key, str) else key
        before, item = part.store.get(key), await self._api.find(kind, name, namespace)
        return self.compare(kind, key, before, read_item(item, part.parse) if item else None)

    async def _look_for_pod(self, key: tuple[str, str], uid: str) -> bool:
        await asyncio.sleep(timings.WATCH_LAG)
        # If the API server fails, the watches report that.
        with suppress(ApiError, OddObject):
            return self._has_pod(key, uid) or await self._agrees(PODS, key)
        return False

    def _has_pod(self, key: tuple[str, str], uid: str) -> bool:
        pod = self._parts[PODS].store.get(key)
        return bool(pod and pod.uid == uid)

    def _once(self, what: Hashable, read: Callable[..., Any], *args: object) -> asyncio.Task[bool]:
        def forget(task: asyncio.Task[bool]) -> None:
            del self._reads[what]
            if not task.cancelled():
                # This marks an error as retrieved, since every caller may have stopped waiting.
                task.exception()

        if what not in self._reads:
            self._reads[what] = asyncio.create_task(read(*args))
            self._reads[what].add_done_callback(forget)
        return self._reads[what]
