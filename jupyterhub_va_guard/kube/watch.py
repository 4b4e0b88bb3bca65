"""Keeps a store in step with the API server, and knows when it is not."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from math import inf
from typing import Generic, TypeVar

from ..rules import timings
from .api import Api, ApiError, Json, Kind
from .store import Key, Store
from .tasks import next_backoff, now

T = TypeVar("T")
_EVENTS_BETWEEN_YIELDS = 50


class OddObject(Exception):
    """The API server sent something that the guard cannot make sense of."""


def read_item(item: Json, parse: Callable[[Json], T]) -> T:
    try:
        return parse(item)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        name = item.get("metadata", {}).get("name")
        raise OddObject(f"cannot read the object {name}: {error!r}") from None


def key_of(item: Json) -> Key:
    metadata = item["metadata"]
    name: str = metadata["name"]
    return (metadata["namespace"], name) if "namespace" in metadata else name


class Watch(Generic[T]):
    def __init__(
        self,
        api: Api,
        kind: Kind,
        store: Store[T],
        parse: Callable[[Json], T | None],
        namespace: str | None = None,
        **selectors: str,
    ) -> None:
        self.kind, self.namespace = kind, namespace
        self.failure: Exception | None = None
        """The latest error since it last worked."""
        self._api, self._store, self._parse, self._selectors = api, store, parse, selectors
        self._version: str | None = None
        self._current_until = -inf
        self._stale_since = now()
        self._is_suspect = False
        """A suspect watch must complete a short trial before it is trusted again."""
        self._deadline: asyncio.Timeout | None = None

    @property
    def is_current(self) -> bool:
        """Whether it has listed everything, and is not known to be missing changes."""
        return now() < self._current_until

    @property
    def has_failed(self) -> bool:
        """Whether it has been down for longer than a routine reconnection takes."""
        return bool(self.failure) and now() - self._stale_since >= timings.WATCH_OUTAGE

    @property
    def is_refused(self) -> bool:
        return isinstance(self.failure, ApiError) and self.failure.status in (401, 403)

    async def list(self, on_failure: Callable[[Exception], None] | None = None) -> None:
        """Raises ApiError.

        It raises OddObject too, unless there is an `on_failure` to report it to.
        """
        unseen, version = self._own_keys(), None
        async for page in self._api.pages(self.kind, self.namespace, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            for item in page["items"]:
                unseen.discard(self._take(item, on_failure, from_watch=False))
        for key in unseen:
            self._store.put(key, None, from_watch=False)
        self._version = version
        self._store.on_list()

    def forget(self) -> None:
        """Removes this watch's objects from the store, when it has ended for good."""
        for key in self._own_keys():
            self._store.put(key, None, from_watch=False)

    def distrust(self, cause: Exception) -> None:
        """Restarts a watch that is open but may have fallen silent."""
        if self.is_current:
            self.failure, self._is_suspect = cause, True
            self._current_until = self._stale_since = -inf
            if self._deadline and not self._deadline.expired():
                self._deadline.reschedule(now())

    async def run(self, on_failure: Callable[[Exception], None]) -> None:
        """Runs until it is cancelled. `on_failure` gets each odd object, and each refusal once."""
        delay = 0.0
        while True:
            began, has_just_listed = now(), self._version is None
            try:
                if has_just_listed:
                    await self.list(on_failure)
                await self._follow(on_failure)
                delay = 0.0
            except Exception as error:
                if self.is_current and now() - began > timings.LONGEST_RETRY:
                    delay = 0.0
                if now() - began > timings.WATCH_TIMEOUT:
                    # The API server would have ended a working watch before this.
                    self.distrust(error)
                status = error.status if isinstance(error, ApiError) else None
                if status == 410:
                    self._version = None
                    if not has_just_listed:
                        # The version of an idle watch expires routinely, and a new list repairs
                        # that.
                        continue
                was_refused, self.failure = self.is_refused, self._cause(error)
                self._is_suspect |= delay > 0
                if self.is_refused and not was_refused:
                    on_failure(error)
                delay = next_backoff(delay)
                await asyncio.sleep(max(delay, getattr(error, "retry_after", 0)))

    def _cause(self, error: Exception) -> Exception:
        if not isinstance(error, TimeoutError):
            return error
        return self.failure or ApiError(f"watch {self.kind.resource}", "no answer")

    async def _follow(self, on_failure: Callable[[Exception], None]) -> None:
        assert self._version is not None
        is_trial, began, count = self._is_suspect, now(), 0
        seconds = timings.TRIAL_WATCH_TIMEOUT if is_trial else timings.WATCH_TIMEOUT
        events = self._api.watch(
            self.kind, self.namespace, self._version, seconds, **self._selectors
        )
        try:
            async with asyncio.timeout(timings.REQUEST_TIMEOUT) as self._deadline, aclosing(events):
                async for event in events:
                    if event is not None:
                        self._apply(event, on_failure)
                        if (count := count + 1) % _EVENTS_BETWEEN_YIELDS == 0:
                            # A backlog of events must not hold up the hub's event loop.
                            await asyncio.sleep(0)
                    elif not self._is_suspect:
                        self._deadline.reschedule(None)
                        self._current_until, self.failure = inf, None
        finally:
            self._deadline = None
            if self._current_until == inf:
                self._current_until, self._stale_since = now() + timings.WATCH_LAG, now()
        if now() - began < timings.TRIAL_WATCH_TIMEOUT / 2 and not count:
            raise ApiError(f"watch {self.kind.resource}", "it ended as soon as it began")
        self._is_suspect &= not is_trial

    def _apply(self, event: Json, on_failure: Callable[[Exception], None]) -> None:
        item = event["object"]
        if event["type"] != "BOOKMARK":
            # A deletion comes with the object's last state, which may hold a change of its own.
            key = self._take(item, on_failure, from_watch=True)
            if event["type"] == "DELETED":
                self._store.put(key, None)
        self._version = item["metadata"]["resourceVersion"]

    def _take(
        self, item: Json, on_failure: Callable[[Exception], None] | None, *, from_watch: bool
    ) -> Key:
        key = key_of(item)
        try:
            self._store.put(key, read_item(item, self._parse), from_watch=from_watch)
        except OddObject as error:
            if on_failure is None:
                raise
            on_failure(error)
        return key

    def _own_keys(self) -> set[Key]:
        return {key for key in self._store.items if self.namespace in (None, key[0])}
