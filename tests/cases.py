"""Facts for the tests that need no cluster."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from jupyterhub_va_guard.rules.facts import (
    SHUTDOWN_TAINT,
    Attachment,
    Case,
    Claim,
    CloudDeletion,
    Evidence,
    Host,
    Kubelet,
    Node,
    Pod,
    Volume,
    attachment_name,
)

EBS, RBD, NFS = "ebs.csi.aws.com", "rbd.csi.ceph.com", "nfs.csi.k8s.io"
CINDER, SCALEWAY = "cinder.csi.openstack.org", "csi.scaleway.com"
NOT_FOUND = "rpc error: code = NotFound desc = no such VM"
ATTACHED_AT = datetime(2026, 1, 1, tzinfo=UTC)
BEFORE, AFTER = ATTACHED_AT - timedelta(days=1), ATTACHED_AT + timedelta(days=1)
VIEWER = Pod("jhub", "viewer", "pod-uid", ATTACHED_AT, "a", ("claim-ada",), running=True)
SERVER = replace(VIEWER, name="jupyter-ada", user="ada", server="")
CLOUD_EVENT = CloudDeletion("a", "node-uid", AFTER)


def volume(driver=EBS, single_pod=False, **changes):
    claim = Claim("jhub", "claim-ada", "claim-uid", "pv-1", single_pod, user="ada")
    return replace(Volume("pv-1", claim, driver, "vol-1"), **changes)


def attachment(driver=EBS, node="a", **changes):
    name, finalizers = attachment_name(driver, "vol-1", node), ("external-attacher/driver",)
    base = Attachment(name, f"uid-{node}", "1", "pv-1", driver, node, ATTACHED_AT, "vm-1")
    return replace(base, **{"attached": True, "finalizers": finalizers} | changes)


def case(
    driver=EBS,
    *,
    node="a",
    gone=False,
    seen=True,
    events=(),
    ready=True,
    taints=(),
    in_use=True,
    known_to_controller=True,
    kubelet=None,
    node_id="vm-1",
    evidence=None,
    of=None,
    of_attachment=None,
    of_node=None,
    **changes,
):
    """By default: settled, still mounted on a healthy node, and with no holder.

    If the Node is `gone`, the other arguments say how it was last `seen`.
    """
    entry = (f"kubernetes.io/csi/{driver}^vol-1",)
    its_node = Node(
        node,
        "node-uid",
        "1",
        BEFORE,
        ready,
        unreachable=not ready,
        taints=frozenset(taints),
        provider="aws",
        volumes_in_use=("kubernetes.io/csi/other^vol-1", *entry * in_use),
        volumes_attached=entry * known_to_controller,
    )
    if evidence is None:
        evidence = [Evidence.SHUTDOWN_SEEN] * (SHUTDOWN_TAINT in taints and not ready)
    if any(event.node_uid == its_node.uid for event in events):
        evidence = [*evidence, Evidence.CLOUD_DELETION]
    host = Host(
        node,
        replace(its_node, **of_node or {}),
        {driver: node_id} if node_id else {},
        kubelet or (Kubelet.LIVE if ready else Kubelet.SILENT),
        frozenset(evidence),
    )
    if gone:
        host = Host(node, None, last_seen=host if seen else None, cloud_deletions=tuple(events))
    subject = attachment(driver, node, **of_attachment or {})
    return replace(Case(volume(driver, **of or {}), subject, host, unchanged_for=15), **changes)
