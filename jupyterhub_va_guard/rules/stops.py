"""When a server's pod may be forced out of the API, without leading Kubernetes to harm.

Kubernetes forces a detach 6 minutes after the last pod that it counts has gone from a lost node. It
counts a pod that is being deleted only while a container of that pod runs.
"""

from collections.abc import Iterable

from .decision import Policy
from .facts import Host, Pod, Volume
from .machines import could_be_mounted_twice, why_it_cannot_write


def unfenced(volumes: Iterable[Volume], policy: Policy) -> list[Volume]:
    """No later pod can mount the volume of a claim that is being deleted."""
    return [v for v in volumes if could_be_mounted_twice(v, policy) and not v.claim.deleting]


def may_be_forced(
    pod: Pod, volumes: Iterable[Volume], host: Host, policy: Policy, *, lease_was_renewed: bool
) -> bool:
    """Whether the pod may be force-deleted. While it stays in the API, its user can have no second
    pod.

    `lease_was_renewed` says that the kubelet renewed its Lease after the pod was asked to end.
    """
    at_risk = [
        volume
        for volume in unfenced(volumes, policy)
        if not why_it_cannot_write(host, volume, pod.created, policy)
    ]
    # With no attachment, only the kubelet's removal of the pod shows that it has unmounted.
    if not all(volume.attach_required for volume in at_risk):
        return False
    if not pod.running and host.node:
        at_risk = [volume for volume in at_risk if host.node.may_have_mounted(volume)]
    has_ended_on_a_ready_node = pod.has_run and not pod.running and host.ready
    return not at_risk or lease_was_renewed or has_ended_on_a_ready_node


def what_kubernetes_does(pod: Pod) -> str:
    """About a pod that is being deleted, and stays on a silent node."""
    if pod.running:
        return "the node is silent, so the pod stays Terminating, and Kubernetes forces no detach"
    return (
        "the node is silent, and may have mounted the volume. Kubernetes does not count a pod that "
        "is not running, and forces the detach after 6 minutes. While this pod is Terminating, "
        "the user gets no new pod, because that could mount a block device twice"
    )
