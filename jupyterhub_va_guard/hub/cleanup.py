"""Orders the hub's clean-up after servers that have ended, which a lost node makes by the hundred.

The hub deletes such a server's route from the proxy, and only then marks the server as stopped.
Its requests to the proxy wait in one queue, so in a crowd there is a long gap between the two. A
server that the user starts in that gap is stopped in place of the old one, and the route of any new
server waits until all of the old ones are deleted.
"""

import asyncio
from collections.abc import Awaitable, Callable

from jupyterhub.spawner import Spawner

CONCURRENT_ROUTE_DELETIONS = 20
"""The hub sends 10 requests to the proxy at a time. Twice as many keep it busy."""
Poll = Callable[[], Awaitable[int | None]]


class CleanUp:
    """Tells the hub once that a server has ended, however many polls and stops run into it."""

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots = slots
        self._task: asyncio.Task[int | None] | None = None
        self._stop_has_begun: asyncio.Future[int | None] | None = None

    async def poll_and_notify(self, spawner: Spawner, notify: Poll) -> int | None:
        """`notify` is JupyterHub's own `poll_and_notify`."""
        server = spawner.server

        def is_left_to_a_stop() -> bool:
            return spawner.pending == "stop" or spawner.server is not server

        status: int | None = await spawner.poll()
        # The guard may remove a pod while its stop is pending. That stop does the clean-up.
        if is_left_to_a_stop():
            return status
        if self._task is None:
            if status is None:
                return None
            self._task = asyncio.create_task(self._run(status, notify, is_left_to_a_stop))
        return await asyncio.shield(self._task)

    def note_stop(self) -> None:
        """The hub is stopping the server, so it has dealt with the route."""
        if self._stop_has_begun and not self._stop_has_begun.done():
            self._stop_has_begun.set_result(None)

    async def _run(
        self, status: int, notify: Poll, is_left_to_a_stop: Callable[[], bool]
    ) -> int | None:
        try:
            # The slot is free again before the stop itself, so a site's slow hook delays nobody.
            async with self._slots:
                if is_left_to_a_stop():
                    return status
                notifying, self._stop_has_begun = asyncio.ensure_future(notify()), asyncio.Future()
                await asyncio.wait(
                    [notifying, self._stop_has_begun], return_when=asyncio.FIRST_COMPLETED
                )
            return await notifying
        finally:
            self._task = None
