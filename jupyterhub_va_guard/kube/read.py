"""Fresh reads of the few objects that concern one volume. Nothing here is cached."""

from collections.abc import Iterable
from dataclasses import replace

from ..facts import Attachment, Case, Claim, Holder, Node, Volume
from . import parse
from .api import (
    ATTACHMENTS,
    CLAIMS,
    CSI_DRIVERS,
    CSI_NODES,
    LEASE_NAMESPACE,
    LEASES,
    NODES,
    PODS,
    VOLUMES,
    Api,
)


async def claim(api: Api, namespace: str, name: str) -> Claim | None:
    pvc = await api.get(CLAIMS, name, namespace)
    return parse.claim(pvc) if pvc else None


async def volume(api: Api, owner: Claim) -> Volume | None:
    """The volume that is bound to this claim, if there is one."""
    pv = await api.get(VOLUMES, owner.volume) if owner.volume else None
    # Anyone can write a PV's name into a claim; only the PV's side of the binding counts.
    reference = pv and parse.claim_reference(pv)
    if not pv or not reference or reference.uid != owner.uid:
        return None
    found = parse.volume(pv, owner)
    if found.multi_node or found.driver is None:
        return found
    csi_driver = await api.get(CSI_DRIVERS, found.driver)
    return replace(found, attach_required=parse.attach_required(csi_driver))


async def node(api: Api, name: str) -> Node | None:
    item = await api.get(NODES, name)
    return parse.node(item) if item else None


async def attachment(api: Api, name: str) -> Attachment | None:
    item = await api.get(ATTACHMENTS, name)
    return parse.attachment(item) if item else None


async def cases(api: Api, of: Volume, names: Iterable[str], own_pod: str | None) -> list[Case]:
    """The named attachments that still exist, then each one's node, then the pods.

    Pods come last: one that arrives in between is then seen, or changes the node's version.
    """
    found = [await attachment(api, name) for name in names]
    attachments = [item for item in found if item and item.volume == of.name]
    return [
        parse.case(
            of,
            subject,
            siblings=attachments,
            its_node=(its_node := await node(api, subject.node)),
            csi_node=await api.get(CSI_NODES, subject.node) if its_node else None,
            lease=await api.get(LEASES, subject.node, LEASE_NAMESPACE) if its_node else None,
            pods=await _pods_near(api, of.claim.namespace, subject.node),
            own_pod=own_pod,
        )
        for subject in attachments
    ]


async def _pods_near(api: Api, namespace: str, node_name: str) -> list[Holder]:
    # Unscheduled ones first, so that a pod that is bound meanwhile shows in the second list.
    return [
        holder
        for name in ("", node_name)
        async for pod in api.items(PODS, namespace, fieldSelector=f"spec.nodeName={name}")
        if (holder := parse.holder(pod))
    ]
