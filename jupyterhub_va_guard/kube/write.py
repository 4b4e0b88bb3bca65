"""Every write that the guard makes. Each names the exact object that its evidence was about."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime

from ..rules import timings
from ..rules.decision import Write
from ..rules.facts import Attachment, Claim, Node, Pod
from . import rights
from .api import ATTACHMENTS, EVENTS, NODES, PODS, USER_AGENT, Api, ApiError, Json

_CONCURRENT_WRITES = 8
_CONCURRENT_POD_DELETIONS = 64
"""This is high because a node's release waits for its last pod, and a busy hub answers slowly."""
# Without the right to release, removing a server would only start Kubernetes' own timer.
_ALSO_NEEDS = {
    Write.DROP_FINALIZER: [rights.CREATE_EVENTS],
    Write.REMOVE_SERVER: [rights.FOR_WRITE[Write.DELETE_ATTACHMENT]],
}
IsFresh = Callable[[], bool]


def rights_for(write: Write) -> list[rights.Right]:
    return [rights.FOR_WRITE[write], *_ALSO_NEEDS.get(write, ())]


class Writer:
    """A write returns False if its evidence is too old, or its object has changed or gone.

    It raises ApiError for anything else.
    """

    def __init__(self, api: Api, hub_namespace: str) -> None:
        self._api = api
        self.label = rights.label_key(hub_namespace)
        self._must_label = False
        self._write_slots, self._labelled_write_lock = (
            asyncio.Semaphore(_CONCURRENT_WRITES),
            asyncio.Lock(),
        )
        self._pod_deletion_slots = asyncio.Semaphore(_CONCURRENT_POD_DELETIONS)

    async def may(self, write: Write, namespace: str) -> bool:
        """The answer is not cached, so that a right counts from the moment that it is granted."""
        return not await rights.missing(self._api, rights_for(write), namespace)

    async def remove_entries(self, node: Node, entries: Collection[str], is_fresh: IsFresh) -> bool:
        status = {"volumesInUse": [entry for entry in node.volumes_in_use if entry not in entries]}
        return await self._write(node, {"status": status}, is_fresh)

    async def drop_finalizer(self, attachment: Attachment, is_fresh: IsFresh) -> bool:
        kept = [
            name for name in attachment.finalizers if name not in attachment.attacher_finalizers
        ]
        return await self._write(attachment, {"metadata": {"finalizers": kept}}, is_fresh)

    async def delete_attachment(self, attachment: Attachment, is_fresh: IsFresh) -> bool:
        return await self._write(attachment, None, is_fresh)

    async def remove_server(self, pod: Pod, is_fresh: IsFresh) -> bool | None:
        """Returns None if someone else has already removed the pod."""
        async with self._pod_deletion_slots:
            return is_fresh() and (await self.delete_pod(pod) or None)

    async def delete_pod(self, pod: Pod, grace: int = 0) -> bool:
        """A newer pod of the same name is left alone. A spawn's call never queues."""
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}}
        return await self._send("DELETE", PODS.path(pod.namespace, pod.name), options) is not None

    async def remove_label(self, subject: Attachment | Node) -> None:
        """It names the version, since the policies refuse this patch once the label has gone."""
        async with self._labelled_write_lock:
            await self._remove_label(subject, _version(subject))

    async def _remove_label(self, subject: Attachment | Node, preconditions: Json) -> None:
        patch = {"metadata": preconditions | {"labels": {self.label: None}}}
        await self._send("PATCH", _path(subject), patch)

    async def record_event(
        self, claim: Claim, reason: str, about: str, message: str, *, warning: bool = True
    ) -> None:
        """Creates an Event on the claim. Its name keeps two processes from recording it twice."""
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

    async def _write(
        self, subject: Attachment | Node, patch: Json | None, is_fresh: IsFresh
    ) -> bool:
        """With no patch, it deletes. It labels the object first if an admission policy asks."""
        async with self._write_slots:
            if not self._must_label:
                try:
                    return is_fresh() and await self._change(subject, _version(subject), patch)
                except ApiError as error:
                    if not (error.is_refusal and self.label in error.cause):
                        raise
                    self._must_label = True
        # Labelled writes go one at a time, since the policy runs once for every PV on each of them.
        async with self._labelled_write_lock:
            return is_fresh() and await self._write_labelled(subject, patch, is_fresh)

    async def _write_labelled(
        self, subject: Attachment | Node, patch: Json | None, is_fresh: IsFresh
    ) -> bool:
        """A patch takes the label off again in the same request.

        The label slows everyone's writes to the object. Kubernetes answers a release with one
        write to the Node for each volume, and a later removal would lose the race against those.
        """
        label = {"metadata": _version(subject) | {"labels": {self.label: rights.LABEL_VALUE}}}
        if (labelled := await self._send("PATCH", _path(subject), label)) is None:
            return False
        version = {"uid": subject.uid, "resourceVersion": labelled["metadata"]["resourceVersion"]}
        if patch:
            patch = patch | {"metadata": patch.get("metadata", {}) | {"labels": {self.label: None}}}
        is_written = False
        try:
            is_written = is_fresh() and await self._change(subject, version, patch)
            return is_written
        finally:
            if not (is_written and patch):
                with suppress(ApiError):  # The controller removes a label that is left.
                    await self._remove_label(subject, {"uid": subject.uid})

    async def _change(self, subject: Attachment | Node, version: Json, patch: Json | None) -> bool:
        if patch is None:
            return bool(await self._send("DELETE", _path(subject), {"preconditions": version}))
        patch = patch | {"metadata": patch.get("metadata", {}) | version}
        return bool(await self._send("PATCH", _path(subject), patch))

    async def _send(self, method: str, path: str, body: Json) -> Json | None:
        query = {"timeout": f"{timings.WRITE_TIMEOUT_ON_THE_SERVER}s"}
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
