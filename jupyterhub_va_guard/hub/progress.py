"""Merges the guard's notices into the spawn page's stream of events."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from ..kube.tasks import now
from ..rules.for_users import Notice, with_contact
from . import metrics

Event = dict[str, Any]


class WaitStatus:
    """Why a spawn is waiting, and for how long it has."""

    def __init__(self, contact: str) -> None:
        self.contact = contact
        self.notices: list[Notice] = []
        self.reason: Notice | None = None
        self.next_notice = asyncio.Future[None]()
        self._since = 0.0
        self._total = 0.0

    def update(self, notice: Notice | None, *, held: bool) -> None:
        if notice and self.notices[-1:] != [notice]:
            self.notices.append(notice)
            self.next_notice.set_result(None)
            self.next_notice = asyncio.Future()
        self._set(notice if held else None)

    def end(self) -> float:
        """Returns the seconds that the spawn waited for its volumes."""
        self._set(None)
        return self._total

    def _set(self, reason: Notice | None) -> None:
        if reason and not self.reason:
            self._since = now()
            metrics.SPAWNS.held.inc()
        elif self.reason and not reason:
            self._total += now() - self._since
            metrics.SPAWNS.held.dec()
        self.reason = reason


async def merged_progress(
    kubespawner_events: AsyncGenerator[Event, None],
    wait_status: Callable[[], WaitStatus | None],
    ended: Callable[[], bool],
) -> AsyncGenerator[Event, None]:
    """One listener's view of KubeSpawner's events and the guard's notices."""
    shown, is_overwritten, current = 0, False, None
    next_notice = asyncio.Future[Any]()
    async with aclosing(kubespawner_events):
        upcoming: asyncio.Future[Event | None] | None = asyncio.ensure_future(
            anext(kubespawner_events, None)
        )
        try:
            while True:
                is_last_round = upcoming is None and ended()
                await asyncio.wait(
                    [next_notice, upcoming] if upcoming else [next_notice],
                    timeout=0.1 if is_overwritten or is_last_round or not current else 1,
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if upcoming and upcoming.done():
                    event, upcoming = upcoming.result(), None
                    if event is not None:
                        upcoming, is_overwritten = (
                            asyncio.ensure_future(anext(kubespawner_events, None)),
                            True,
                        )
                        yield event
                        continue
                if current := wait_status():
                    new_notices, next_notice = current.notices[shown:], current.next_notice
                    shown += len(new_notices)
                    # The page shows only the latest message, which should stay the reason.
                    for notice in new_notices or (
                        [current.reason] if is_overwritten and current.reason else []
                    ):
                        yield {"message": with_contact(notice.while_waiting, current.contact)}
                is_overwritten = False
                if is_last_round:
                    return
        finally:
            if upcoming is not None:
                upcoming.cancel()
                await asyncio.gather(upcoming, return_exceptions=True)
