"""A queue of keys. Each is in it once, is with one worker at a time, and backs off on failure."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count

from ..kube.tasks import next_backoff

_KEYS_BETWEEN_YIELDS = 50


class WorkQueue:
    def __init__(self) -> None:
        self._ready = asyncio.Queue[str]()
        self._wanted: set[str] = set()
        self._taken: set[str] = set()
        """Keys that a worker has, or that are backing off after a failure."""
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._delays: dict[str, float] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._wanted or key in self._taken

    async def until_empty(self) -> None:
        await self._ready.join()

    def add(self, key: str) -> None:
        if key not in self:
            self._ready.put_nowait(key)
        self._wanted.add(key)

    def add_later(self, key: str, seconds: float) -> None:
        """Replaces any earlier timer for the key."""
        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self._on_timer, key)

    async def work(self, sync: Callable[[str], Awaitable[float | None]]) -> None:
        """Runs until it is cancelled. `sync` returns None for success, or the shortest back-off."""
        for number in count(1):
            key = await self._ready.get()
            self._wanted.remove(key)
            self._taken.add(key)
            pause: float | None = 0
            try:
                pause = await sync(key)
            # This also runs if the worker is cancelled, so that the key is not lost.
            finally:
                self._finish(key, pause)
            if number % _KEYS_BETWEEN_YIELDS == 0:
                # A long queue must not hold up the hub's event loop.
                await asyncio.sleep(0)

    def _finish(self, key: str, pause: float | None) -> None:
        if pause is None:
            self._delays.pop(key, None)
            self._release_key(key)
        else:
            delay = self._delays[key] = next_backoff(self._delays.get(key, 0))
            self._wanted.add(key)
            asyncio.get_running_loop().call_later(max(delay, pause), self._release_key, key)
        self._ready.task_done()

    def _on_timer(self, key: str) -> None:
        del self._timers[key]
        self.add(key)

    def _release_key(self, key: str) -> None:
        self._taken.remove(key)
        if key in self._wanted:
            self._ready.put_nowait(key)
