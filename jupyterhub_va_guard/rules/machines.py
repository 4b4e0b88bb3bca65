"""What counts as proof that a machine is off or gone, and what follows for the servers on it."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from .decision import Action, Decision, Policy, Reason, Write
from .drivers import Storage, classify, fence_text
from .facts import Evidence, Host, Kubelet, Pod, Volume

# These are schemes of a Node's providerID.
OFF_MEANS_POWERED_OFF = frozenset({"openstack", "hcloud", "digitalocean"})
"""Elsewhere the shutdown taint also covers machines that are hibernated or suspended."""
_CLOUD_SAYS_GONE = "the cloud says that the node's machine is gone"


class Proof(NamedTuple):
    rule: int
    reason: Reason
    text: str


def why_it_cannot_write(
    host: Host, volume: Volume, since: datetime, policy: Policy
) -> Proof | None:
    """Why the machine that has had `volume` from `since` on can never write to it again."""
    last, fence = host.last_seen or host, _fence(volume, policy)
    if host.node and host.node.out_of_service:
        return Proof(3, Reason.OUT_OF_SERVICE, "the node is marked as out of service")
    if last.node is None:
        # The guard never saw the Node, so the cloud's Event has to stand alone.
        if fence and any(event.created >= since for event in host.cloud_deletions):
            return Proof(5, Reason.NODE_DELETED, f"{_CLOUD_SAYS_GONE}; {fence}")
        return None
    if host.ready or last.node.created > since:
        # Node names are reused, and evidence about a later Node says nothing about this machine.
        return None
    if last.node.out_of_service:
        return Proof(5, Reason.NODE_DELETED, "the node was out of service, and then deleted")
    if off := _why_it_is_off(last, fence):
        if host.node:
            return Proof(4, Reason.NODE_OFF, off)
        return Proof(5, Reason.NODE_DELETED, f"the node was deleted while off: {off}")
    # The cloud's Event and Karpenter's finalizer can both be wrong about a machine that runs on.
    if fence and (gone := _why_it_is_gone(host)):
        return Proof(5, Reason.NODE_DELETED, f"{gone}; {fence}")
    return None


def _fence(volume: Volume, policy: Policy) -> str | None:
    if volume.node_local:
        return "no other node can reach the volume"
    match classify(volume, policy):
        case Storage.EXCLUSIVE:
            return fence_text(volume)
        case Storage.NETWORK_FILESYSTEM:
            return "the volume is a network filesystem"
    return None


def _why_it_is_off(host: Host, fence: str | None) -> str | None:
    if host.node is None or host.node.ready or host.kubelet is not Kubelet.SILENT:
        return None
    if fence and host.evidence & {Evidence.SHUTDOWN_SEEN, Evidence.SHUTDOWN_INFERRED}:
        return f"the cloud says the node is off, and its kubelet is silent; {fence}"
    if Evidence.SHUTDOWN_SEEN in host.evidence and host.node.provider in OFF_MEANS_POWERED_OFF:
        return f"{host.node.provider} says the machine is powered off, and its kubelet is silent"
    return None


def _why_it_is_gone(host: Host) -> str | None:
    last = host.last_seen or host
    if host.deleted_in_watch_gap:
        return _CLOUD_SAYS_GONE if Evidence.CLOUD_DELETION in last.evidence else None
    if last.kubelet is not Kubelet.SILENT or (host.node and not host.node.deleting):
        return None
    if Evidence.CLOUD_DELETION in last.evidence:
        return f"{_CLOUD_SAYS_GONE}, and its kubelet is silent"
    if Evidence.KARPENTER in last.evidence:
        return "Karpenter's finalizer has left the node, and its kubelet is silent"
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
