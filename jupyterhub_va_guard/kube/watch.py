"""Following one kind of object: list, watch, and list again whenever the watch breaks."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from time import monotonic

from .api import Api, ApiError, Json, Kind

_LONGEST_RETRY_SECONDS = 15.0


class Watch(ABC):
    def __init__(self, api: Api, kind: Kind, namespace: str | None = None) -> None:
        self._api, self._kind, self._namespace = api, kind, namespace
        self._version = ""
        self._first_list_ended = asyncio.Event()
        self._failure: str | None = None
        self._is_following = False

    @abstractmethod
    async def _replace(self, items: AsyncIterator[Json]) -> None:
        """Take in a whole list. What is known must not change unless it ends."""

    @abstractmethod
    def _update(self, item: Json, deleted: bool) -> None: ...

    async def ready(self) -> None:
        """Wait for the first list. Raises ApiError while the watch is known to be broken."""
        await self._first_list_ended.wait()
        if self._failure:
            raise ApiError(f"watch {self._kind.resource}", self._failure)

    async def run(self, on_failure: Callable[[Exception], None]) -> None:
        """Until cancelled. `on_failure` hears of each outage once."""
        delay, reported = 0.0, False
        while True:
            began = monotonic()
            try:
                await self._replace(self._list())
                self._is_following, self._failure = True, None
                self._first_list_ended.set()
                while True:
                    await self._follow()
                    await asyncio.sleep(0.1)
            except Exception as error:
                listed, self._is_following = self._is_following, False
                if listed and monotonic() - began > _LONGEST_RETRY_SECONDS:
                    delay, reported = 0.0, False
                else:
                    delay = min(2 * delay + 0.25, _LONGEST_RETRY_SECONDS)
                # Watches drop and expire in the normal course of things.
                refused = isinstance(error, ApiError) and error.status == 403
                if refused or not listed:
                    if not reported:
                        on_failure(error)
                    self._failure, reported = str(error), True
                    self._first_list_ended.set()
            await asyncio.sleep(delay)

    async def _list(self) -> AsyncIterator[Json]:
        async for page in self._api.pages(self._kind, self._namespace):
            self._version = page["metadata"]["resourceVersion"]
            for item in page["items"]:
                yield item

    async def _follow(self) -> None:
        async for event in self._api.watch(self._kind, self._namespace, self._version):
            self._version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._update(event["object"], event["type"] == "DELETED")
