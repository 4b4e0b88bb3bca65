"""Facts for the tests that need no cluster."""

from dataclasses import replace
from datetime import UTC, datetime

from jupyterhub_va_guard.facts import Attachment, Case, Claim, Holder, Node, Volume, attachment_name

EBS, RBD, NFS = "ebs.csi.aws.com", "rbd.csi.ceph.com", "nfs.csi.k8s.io"
CINDER = "cinder.csi.openstack.org"
NOT_FOUND = "rpc error: code = NotFound desc = no such VM"
VIEWER = Holder("viewer", "pod-uid", "a", frozenset({"claim-ada"}), running=True)


def volume(driver=EBS, single_pod=False, **changes):
    claim = Claim("jhub", "claim-ada", "claim-uid", "pv-1", single_pod, user="ada")
    return replace(Volume("pv-1", claim, driver, "vol-1"), **changes)


def case(
    driver=EBS,
    *,
    node="a",
    gone=False,
    ready=True,
    taints=(),
    in_use=True,
    known_to_controller=True,
    of=None,
    attachment=None,
    **changes,
):
    """By default: settled, still mounted on a healthy node, and with no holder."""
    entry = (f"kubernetes.io/csi/{driver}^vol-1",)
    lists = ("kubernetes.io/csi/other^vol-1", *entry * in_use), entry * known_to_controller
    subject = Attachment(
        attachment_name(driver, "vol-1", node),
        f"uid-{node}",
        "1",
        "pv-1",
        driver,
        node,
        datetime(2026, 1, 1, tzinfo=UTC),
        node_id="vm-1",
        attached=True,
        finalizers=("external-attacher/driver",),
    )
    base = Case(
        volume(driver, **(of or {})),
        replace(subject, **(attachment or {})),
        None if gone else Node(node, "node-uid", "1", ready, frozenset(taints), *lists),
        node_id=None if gone else "vm-1",
        lease_fresh=not gone,
        unchanged_for=15,
    )
    return replace(base, **changes)
