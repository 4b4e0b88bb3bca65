"""The ConfigMaps that hold the record: one that the hub writes, and one for the controller apart.

No chart owns them, so they outlive an upgrade and a rollback. No pod mounts them.
"""

import asyncio
from base64 import b64decode, b64encode
from dataclasses import dataclass

from ..rules import record
from ..rules.record import Record, Unreadable
from .api import USER_AGENT, Api, ApiError, Json
from .presence import SELECTOR
from .rights import CONFIG_MAPS

_KEY = "incidents.jsonl.gz"


@dataclass(frozen=True)
class Stored:
    """One version of a record's ConfigMap."""

    name: str
    version: str | None = None
    """None if there is no such ConfigMap yet."""
    content: str | None = None

    async def opened(self, earlier: Record | None = None) -> Record:
        """Raises Unreadable. It works in a thread, since a full record would hold up the hub."""
        if self.version is None:
            return Record()
        try:
            if self.content is None:
                raise Unreadable(f"it has no {_KEY}")
            return await asyncio.to_thread(record.decode, b64decode(self.content), earlier)
        except Unreadable as error:
            raise Unreadable(
                f"the ConfigMap {self.name} is left as it is, because {error}; "
                "to begin a new record, delete it"
            ) from None


def parse(item: Json) -> Stored:
    metadata = item["metadata"]
    return Stored(
        metadata["name"], metadata["resourceVersion"], item.get("binaryData", {}).get(_KEY)
    )


async def read(api: Api, namespace: str, name: str) -> Stored:
    """Raises ApiError."""
    item = await api.get(CONFIG_MAPS, name, namespace)
    return parse(item) if item else Stored(name)


async def write(api: Api, namespace: str, before: Stored, data: bytes) -> bool:
    """False if someone else has written since `before` was read. Raises ApiError."""
    metadata = {"name": before.name, "labels": dict([SELECTOR.split("=")])}
    if before.version:
        metadata["resourceVersion"] = before.version
    body = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "binaryData": {_KEY: b64encode(data).decode()},
    }
    # A server-side apply names the object that it creates, so RBAC can limit the right to it.
    query = {"fieldManager": USER_AGENT, "force": "true"}
    try:
        await api.request("PATCH", CONFIG_MAPS.path(namespace, before.name), body, query)
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True
