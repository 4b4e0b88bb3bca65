"""One watch on the cluster's attachments, shared by every spawn and check.

It says where to look. It can lag or be wrong, so no decision is made from it.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic

from ..facts import Attachment
from . import parse
from .api import ATTACHMENTS, Api, ApiError

_LONGEST_RETRY_SECONDS = 15.0
_DETACHES_REMEMBERED = 2048


class AttachmentIndex:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._by_volume: dict[str, tuple[Attachment, ...]] = {}
        self._detached_at: OrderedDict[str, float] = OrderedDict()
        self._first_list_ended = asyncio.Event()
        self._failure: str | None = None

    def of(self, volume: str | None) -> tuple[Attachment, ...]:
        return self._by_volume.get(volume or "", ())

    def names(self, volume: str | None) -> list[str]:
        return [attachment.name for attachment in self.of(volume)]

    def detached_at(self, volume: str | None) -> float | None:
        """When the watch last saw an attachment of this volume go, on the monotonic clock."""
        return self._detached_at.get(volume or "")

    async def ready(self) -> None:
        """Wait for the first list. Raises ApiError while the watch is known to be broken."""
        await self._first_list_ended.wait()
        if self._failure:
            raise ApiError("watch volumeattachments", self._failure)

    async def run(self, on_failure: Callable[[Exception], None]) -> None:
        """Follow the cluster until cancelled, listing again whenever the watch breaks."""
        delay = 0.0
        while True:
            began, listed = monotonic(), False
            try:
                version = await self._list()
                listed, self._failure = True, None
                self._first_list_ended.set()
                while True:
                    version = await self._watch(version)
                    await asyncio.sleep(0.1)
            except Exception as error:
                # Watches drop and expire in the normal course of things.
                refused = isinstance(error, ApiError) and error.status == 403
                if refused or not listed:
                    if self._failure is None:
                        on_failure(error)
                    self._failure = str(error)
                    self._first_list_ended.set()
            lasted = listed and monotonic() - began > _LONGEST_RETRY_SECONDS
            delay = 0.0 if lasted else min(2 * delay + 0.25, _LONGEST_RETRY_SECONDS)
            await asyncio.sleep(delay)

    async def _watch(self, version: str) -> str:
        async for event in self._api.watch(ATTACHMENTS, version):
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self._update(parse.attachment(event["object"]), event["type"] == "DELETED")
        return version

    async def _list(self) -> str:
        by_volume: dict[str, tuple[Attachment, ...]] = {}
        async for page in self._api.pages(ATTACHMENTS):
            for attachment in map(parse.attachment, page["items"]):
                if attachment.volume:
                    by_volume[attachment.volume] = (
                        *by_volume.get(attachment.volume, ()),
                        attachment,
                    )
        self._by_volume = by_volume
        return str(page["metadata"]["resourceVersion"])

    def _update(self, attachment: Attachment, deleted: bool) -> None:
        if not (volume := attachment.volume):
            return
        others = tuple(a for a in self._by_volume.pop(volume, ()) if a.name != attachment.name)
        if current := others if deleted else (*others, attachment):
            self._by_volume[volume] = current
        if deleted:
            self._detached_at[volume] = monotonic()
            self._detached_at.move_to_end(volume)
            if len(self._detached_at) > _DETACHES_REMEMBERED:
                self._detached_at.popitem(last=False)
