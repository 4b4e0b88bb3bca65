"""What counts as proof that a machine is off or gone, and what follows for the servers on it."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from .decision import Action, Decision, Policy, Reason, Write
from .drivers import Storage, classify, fence_text
from .facts import SHUTDOWN_TAINT, Host, Kubelet, Pod, Volume

# By the scheme of a Node's providerID.
OFF_MEANS_POWERED_OFF = frozenset({"openstack", "hcloud", "digitalocean"})
"""Elsewhere the shutdown taint also covers machines that are hibernated or suspended."""
KNOWN_CLOUDS = OFF_MEANS_POWERED_OFF | {"aws", "azure", "gce", "vsphere", "vmware-cloud-director"}
"""A cloud controller also deletes the Nodes of machines that it never could see."""


class Proof(NamedTuple):
    rule: int
    reason: Reason
    text: str


def why_it_cannot_write(
    host: Host, volume: Volume, since: datetime, policy: Policy
) -> Proof | None:
    """Why the machine that has had `volume` from `since` on can never write to it again."""
    last = host.last_seen or host
    if host.node and host.node.out_of_service:
        return Proof(3, Reason.OUT_OF_SERVICE, "an admin marked the node as off")
    if last.node and last.node.created > since:
        return None  # names recur, and what is known is about a later Node
    fence = _fence(volume, policy)
    if host.node:
        text = _why_it_is_off(host, fence)
        return Proof(4, Reason.NODE_OFF, text) if text else None
    text = _why_it_is_gone(host, fence, since)
    return Proof(5, Reason.NODE_DELETED, text) if text else None


def _fence(volume: Volume, policy: Policy) -> str | None:
    if volume.node_local:
        return "no other node can reach it"
    match classify(volume, policy):
        case Storage.EXCLUSIVE:
            return fence_text(volume)
        case Storage.NETWORK_FILESYSTEM:
            return "it is a network filesystem"
    return None


def _why_it_is_off(host: Host, fence: str | None) -> str | None:
    node = host.node
    if node is None or node.ready or SHUTDOWN_TAINT not in node.taints:
        return None
    # A machine that boots keeps the taint, and mounts its disks before it is Ready.
    if host.kubelet is not Kubelet.SILENT or host.stirred:
        return None
    if fence:
        return f"the cloud says the node is off, and its kubelet is silent; {fence}"
    if host.saw_shutdown and node.provider in OFF_MEANS_POWERED_OFF:
        return f"{node.provider} says the machine is powered off, and its kubelet is silent"
    return None


def _why_it_is_gone(host: Host, fence: str | None, since: datetime) -> str | None:
    cloud_says = "the cloud deleted the node, since its machine is gone"
    if host.last_seen is None or (node := host.last_seen.node) is None:
        is_this_node = any(event.created >= since for event in host.cloud_deletions)
        return f"{cloud_says}; {fence}" if is_this_node and fence else None
    if node.out_of_service:
        return "the node was marked as out of service, and then deleted"
    if off := _why_it_is_off(host.last_seen, fence):
        return f"the node was deleted while off: {off}"
    if node.karpenter_is_ending_it:
        return "Karpenter let the node go, which it does once the machine is gone"
    if any(event.node_uid == node.uid for event in host.cloud_deletions):
        if fence:
            return f"{cloud_says}; {fence}"
        if node.provider in KNOWN_CLOUDS:
            return f"{cloud_says}; it was a machine of {node.provider}"
    return None


def could_be_mounted_twice(volume: Volume, policy: Policy) -> bool:
    """Whether only the old pod's object keeps Kubernetes from giving a second node the device."""
    if volume.node_local or (volume.multi_node and not volume.raw_block):
        return False
    is_block = classify(volume, policy) is Storage.BLOCK
    return is_block and volume.driver not in policy.force_drivers


def dead_server(
    pod: Pod, volumes: Sequence[Volume | None], host: Host, policy: Policy
) -> Decision | None:
    """The decision to force-delete a server's pod outside a spawn, if there is proof for it.

    That starts Kubernetes' own timer for a forced detach, so each of its volumes needs a proof.
    """
    proofs = [v and why_it_cannot_write(host, v, pod.created, policy) for v in volumes]
    if pod.server is None or not all(proofs) or not (proof := next(iter(proofs), None)):
        return None
    return Decision(Action.REMOVE_SERVER, *proof, Write.REMOVE_SERVER)
