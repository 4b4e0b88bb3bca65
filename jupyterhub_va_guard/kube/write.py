"""Every write that the guard makes. Each names the exact object that its evidence was about."""

from datetime import UTC, datetime

from ..decision import Write
from ..facts import Attachment, Case, Node
from .api import ATTACHMENTS, EVENTS, NODES, PODS, USER_AGENT, Api, ApiError, Json


async def apply(api: Api, write: Write, case: Case) -> bool:
    """False if the object has changed or gone since it was read, so that nothing was written."""
    attachment, node = case.attachment, case.node
    path = ATTACHMENTS.path(name=attachment.name)
    match write:
        case Write.DELETE_ATTACHMENT:
            return await _if_unchanged(api, "DELETE", path, {"preconditions": _version(attachment)})
        case Write.DROP_FINALIZER:
            kept = [f for f in attachment.finalizers if f not in attachment.attacher_finalizers]
            patch = {"metadata": {**_version(attachment), "finalizers": kept}}
            return await _if_unchanged(api, "PATCH", path, patch)
        case Write.REMOVE_IN_USE_ENTRY:
            assert node is not None
            removed = case.in_use_entry
            kept = [entry for entry in node.volumes_in_use if entry != removed]
            patch = {"metadata": _version(node), "status": {"volumesInUse": kept}}
            return await _if_unchanged(api, "PATCH", NODES.path(name=node.name) + "/status", patch)


async def delete_pod(api: Api, namespace: str, name: str, uid: str, grace_seconds: int) -> None:
    """A later pod of the same name is left alone."""
    options = {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": uid}}
    await _if_unchanged(api, "DELETE", PODS.path(namespace, name), options)


async def record_event(api: Api, case: Case, reason: str, message: str) -> None:
    """An Event on the claim, once per attachment and reason, whichever process gets there first."""
    claim, now = case.volume.claim, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"name": f"va-guard.{reason.lower()}.{case.attachment.uid}"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": claim.namespace,
            "name": claim.name,
            "uid": claim.uid,
        },
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": USER_AGENT},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.request("POST", EVENTS.path(claim.namespace), event)
    except ApiError as error:
        if error.status != 409:
            raise


def _version(subject: Attachment | Node) -> Json:
    return {"uid": subject.uid, "resourceVersion": subject.resource_version}


async def _if_unchanged(api: Api, method: str, path: str, body: Json) -> bool:
    try:
        # The server's own deadline, so that a write cannot sit in a queue while its proof ages.
        await api.request(method, path, body, {"timeout": "8s"})
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True
