"""The controller, for as long as a command needs it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ..controller.assembly import Assembly
from ..controller.recorder import Recorder
from ..kube import rights
from ..rules import timings
from ..rules.decision import Mode
from ..rules.for_admins import printable
from .terminal import note

# These limit how long the last Events and the last statuses can delay the end of a command.
_EVENTS_TIMEOUT = 5.0
_RECONCILE_TIMEOUT = 1.0


@asynccontextmanager
async def running(
    parts: Assembly, resync: float = timings.RESYNC_INTERVAL, *, until_stopped: bool = False
) -> AsyncIterator[None]:
    """The command's repairs go on the sweep's record. A dry run records nothing."""
    recorder = Recorder(parts, rights.SWEEP_RECORD) if parts.mode is Mode.REPAIR else None
    recording = asyncio.create_task(recorder.run()) if recorder and until_stopped else None
    task = asyncio.create_task(parts.run(resync))
    command = asyncio.current_task()
    assert command is not None
    # A controller that crashes must end the command, which would otherwise wait for ever.
    task.add_done_callback(lambda _: task.cancelled() or command.cancel())
    try:
        yield
    finally:
        with suppress(TimeoutError):
            async with asyncio.timeout(_EVENTS_TIMEOUT):
                await parts.reports.flush()
        if recording:
            recording.cancel()
            await asyncio.wait([recording])
        elif recorder:
            await _record_what_was_done(parts, recorder)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def _record_what_was_done(parts: Assembly, recorder: Recorder) -> None:
    """A command that ends records its own writes, and leaves other troubles to the guards."""
    ledger = parts.reports.ledger
    with suppress(TimeoutError):
        async with asyncio.timeout(_RECONCILE_TIMEOUT):
            await parts.controller.until_up_to_date()
    parts.reports.volumes.close_as_unknown()
    ledger.unwritten = {key: each for key, each in ledger.unwritten.items() if each.actions}
    parts.on_failure = lambda _, error: note(f"This is not on the record: {printable(str(error))}")
    await recorder.finish()
