"""Every write that the guard makes. Each names the exact object that its evidence was about."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime

from ..rules import timings
from ..rules.decision import Write
from ..rules.facts import Attachment, Claim, Node, Pod
from . import rights
from .api import ATTACHMENTS, EVENTS, NODES, PODS, USER_AGENT, Api, ApiError, Json

_AT_ONCE = 8
_PODS_AT_ONCE = 64
"""A node's release waits for its last pod, and each batch takes a turn of a busy hub's loop."""
# Without the right to release, removing a server would only start Kubernetes' own timer.
_ALSO_NEEDS = {
    Write.DROP_FINALIZER: [rights.CREATE_EVENTS],
    Write.REMOVE_SERVER: [rights.FOR_WRITE[Write.DELETE_ATTACHMENT]],
}
IsFresh = Callable[[], bool]


class Writer:
    """A write returns False if its evidence is too old, or its object has changed or gone.

    It raises ApiError for anything else.
    """

    def __init__(self, api: Api, hub_namespace: str) -> None:
        self._api = api
        self.label = rights.label_key(hub_namespace)
        self._must_label = False
        self._turn, self._only_turn = asyncio.Semaphore(_AT_ONCE), asyncio.Lock()
        self._pods_turn = asyncio.Semaphore(_PODS_AT_ONCE)

    async def may(self, write: Write, namespace: str) -> bool:
        """Asked each time, so that a right counts from the moment that it is granted."""
        needed = [rights.FOR_WRITE[write], *_ALSO_NEEDS.get(write, ())]
        return not await rights.missing(self._api, needed, namespace)

    async def remove_entries(self, node: Node, entries: Collection[str], is_fresh: IsFresh) -> bool:
        status = {"volumesInUse": [entry for entry in node.volumes_in_use if entry not in entries]}

        async def write(labels: Json) -> Json | None:
            patch = {"metadata": _version(node) | labels, "status": status}
            return await self._send("PATCH", _path(node), patch) if is_fresh() else None

        return await self._confined(node, write)

    async def drop_finalizer(self, attachment: Attachment, is_fresh: IsFresh) -> bool:
        kept = [
            name for name in attachment.finalizers if name not in attachment.attacher_finalizers
        ]

        async def write(labels: Json) -> Json | None:
            patch = {"metadata": _version(attachment) | labels | {"finalizers": kept}}
            return await self._send("PATCH", _path(attachment), patch) if is_fresh() else None

        return await self._confined(attachment, write)

    async def delete_attachment(self, attachment: Attachment, is_fresh: IsFresh) -> bool:
        async def write(labels: Json) -> Json | None:
            version, path = _version(attachment), _path(attachment)
            if labels and is_fresh():
                labelled = await self._send("PATCH", path, {"metadata": version | labels})
                if labelled is None:
                    return None
                version["resourceVersion"] = labelled["metadata"]["resourceVersion"]
            options = {"preconditions": version}
            return await self._send("DELETE", path, options) if is_fresh() else None

        return await self._confined(attachment, write)

    async def remove_server(self, pod: Pod, is_fresh: IsFresh) -> bool | None:
        """None if someone else has removed it."""
        async with self._pods_turn:
            return is_fresh() and (await self.delete_pod(pod) or None)

    async def delete_pod(self, pod: Pod, grace: int = 0) -> bool:
        """A later pod of the same name is left alone. A spawn does not queue behind repairs."""
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}}
        return await self._send("DELETE", PODS.path(pod.namespace, pod.name), options) is not None

    async def remove_label(self, subject: Attachment | Node) -> None:
        """From that very version, since the policies refuse this once the label has gone."""
        async with self._only_turn:
            await self._remove_label(subject, _version(subject))

    async def _remove_label(self, subject: Attachment | Node, preconditions: Json) -> None:
        patch = {"metadata": preconditions | {"labels": {self.label: None}}}
        await self._send("PATCH", _path(subject), patch)

    async def record_event(
        self, claim: Claim, reason: str, about: str, message: str, *, warning: bool = True
    ) -> None:
        """An Event on the claim, once for each reason and `about`, whichever process is first."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        event = {
            "metadata": {"name": f"va-guard.{reason.lower()}.{about}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "namespace": claim.namespace,
                "name": claim.name,
                "uid": claim.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": USER_AGENT},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self._api.request("POST", EVENTS.path(claim.namespace), event)
        except ApiError as error:
            if error.status != 409:
                raise

    async def _confined(
        self, subject: Attachment | Node, write: Callable[[Json], Awaitable[Json | None]]
    ) -> bool:
        """The admission policies let the hub write only to what it labels, and say so."""
        async with self._turn:
            if not self._must_label:
                try:
                    return await write({}) is not None
                except ApiError as error:
                    if not (error.is_refusal and self.label in error.cause):
                        raise
                    self._must_label = True
        # One at a time, since the policy runs once for every PV on each write to what is labelled.
        async with self._only_turn:
            if await write({"labels": {self.label: rights.LABEL_VALUE}}) is None:
                return False
            with suppress(ApiError):  # the controller removes a label that is left
                await self._remove_label(subject, {"uid": subject.uid})
            return True

    async def _send(self, method: str, path: str, body: Json) -> Json | None:
        query = {"timeout": f"{timings.WRITE_ON_THE_SERVER}s"}
        try:
            return await self._api.request(method, path, body, query)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return None


def _path(subject: Attachment | Node) -> str:
    if isinstance(subject, Node):
        return NODES.path(name=subject.name) + "/status"
    return ATTACHMENTS.path(name=subject.name)


def _version(subject: Attachment | Node) -> Json:
    return {"uid": subject.uid, "resourceVersion": subject.resource_version}
