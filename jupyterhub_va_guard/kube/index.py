"""What the watches know of claims and attachments, shared by every spawn and check.

They say where to look. They can lag or be wrong, so no decision is made from them.
"""

from collections import OrderedDict
from collections.abc import AsyncIterator
from time import monotonic

from ..facts import Attachment
from . import parse
from .api import ATTACHMENTS, CLAIMS, Api, Json
from .watch import Watch

_DETACHES_REMEMBERED = 2048


class ClaimIndex(Watch):
    """The name of the volume of each claim in one namespace."""

    def __init__(self, api: Api, namespace: str) -> None:
        super().__init__(api, CLAIMS, namespace)
        self._volumes: dict[str, str | None] = {}

    def covers(self, namespace: str) -> bool:
        return self._is_following and namespace == self._namespace

    def volume_of(self, claim_name: str) -> str | None:
        return self._volumes.get(claim_name)

    async def _replace(self, items: AsyncIterator[Json]) -> None:
        claims = (parse.claim(item) async for item in items)
        self._volumes = {claim.name: claim.volume async for claim in claims}

    def _update(self, item: Json, deleted: bool) -> None:
        claim = parse.claim(item)
        if deleted:
            self._volumes.pop(claim.name, None)
        else:
            self._volumes[claim.name] = claim.volume


class AttachmentIndex(Watch):
    """The cluster's attachments, by the name of their volume."""

    def __init__(self, api: Api) -> None:
        super().__init__(api, ATTACHMENTS)
        self._by_volume: dict[str, tuple[Attachment, ...]] = {}
        self._detached_at: OrderedDict[str, float] = OrderedDict()

    def of(self, volume: str | None) -> tuple[Attachment, ...]:
        return self._by_volume.get(volume or "", ())

    def names(self, volume: str | None) -> list[str]:
        return [attachment.name for attachment in self.of(volume)]

    def detached_at(self, volume: str | None) -> float | None:
        """When the watch last saw an attachment of this volume go, on the monotonic clock."""
        return self._detached_at.get(volume or "")

    async def _replace(self, items: AsyncIterator[Json]) -> None:
        by_volume: dict[str, tuple[Attachment, ...]] = {}
        async for item in items:
            attachment = parse.attachment(item)
            if volume := attachment.volume:
                by_volume[volume] = (*by_volume.get(volume, ()), attachment)
        self._by_volume = by_volume

    def _update(self, item: Json, deleted: bool) -> None:
        attachment = parse.attachment(item)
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
