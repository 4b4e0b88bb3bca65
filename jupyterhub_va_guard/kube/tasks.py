"""The one clock, and tasks that must last as long as the guard does."""

import asyncio
from collections.abc import Awaitable, Callable

from ..rules import timings


def now() -> float:
    """The event loop's time, so that tests can run in virtual time."""
    return asyncio.get_running_loop().time()


def next_backoff(delay: float) -> float:
    """The next pause of a back-off."""
    return min(2 * delay or timings.FIRST_RETRY, timings.LONGEST_RETRY)


async def keep_running(
    start: Callable[[], Awaitable[None]], on_failure: Callable[[Exception], None]
) -> None:
    """Starts it again after any exception, until it returns or is cancelled."""
    delay = 0.0
    while True:
        began = now()
        try:
            return await start()
        except Exception as error:
            cause = error
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            on_failure(cause)
        delay = next_backoff(delay if now() - began < timings.RESYNC_INTERVAL else 0)
        await asyncio.sleep(delay)
