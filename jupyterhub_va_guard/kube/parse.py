"""API objects to facts."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from sys import intern

from ..drivers import MIGRATED_PLUGINS
from ..facts import Attachment, Case, Claim, Holder, Node, Volume
from .api import Json

LEASE_FRESH_SECONDS = 14.0
"""A kubelet renews every 10 s. Under the settle time, so that one renewal falls inside that."""
_USER = "hub.jupyter.org/username"
_SERVER = "hub.jupyter.org/servername"


def claim(pvc: Json) -> Claim:
    metadata, spec = pvc["metadata"], pvc["spec"]
    annotations = metadata.get("annotations", {})
    return Claim(
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        volume=spec.get("volumeName"),
        single_pod="ReadWriteOncePod" in spec.get("accessModes", ()),
        user=annotations.get(_USER),
        server=annotations.get(_SERVER, ""),
    )


def claim_reference(pv: Json) -> Claim | None:
    """The claim that a PV names, which may have been deleted."""
    reference = pv["spec"].get("claimRef", {})
    if not (reference.get("namespace") and reference.get("name")):
        return None
    return Claim(
        reference["namespace"], reference["name"], reference.get("uid", ""), pv["metadata"]["name"]
    )


def volume(pv: Json, owner: Claim) -> Volume:
    """`attach_required` comes from the CSIDriver, and is left for the caller to fill in."""
    spec = pv["spec"]
    csi, modes = spec.get("csi", {}), set(spec.get("accessModes", ()))
    migrated = next((driver for field, driver in MIGRATED_PLUGINS.items() if field in spec), None)
    return Volume(
        name=pv["metadata"]["name"],
        claim=owner,
        driver=csi.get("driver", migrated),
        handle=csi.get("volumeHandle"),
        multi_node=not modes or bool(modes & {"ReadWriteMany", "ReadOnlyMany"}),
        raw_block=spec.get("volumeMode") == "Block",
        fs_type=csi.get("fsType", "nfs" if "nfs" in spec else ""),
        attributes=csi.get("volumeAttributes", {}),
    )


def attach_required(csi_driver: Json | None) -> bool:
    return csi_driver is None or csi_driver["spec"].get("attachRequired") is not False


def attachment(item: Json) -> Attachment:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})

    def error(key: str) -> str | None:
        return (status[key].get("message") or "unknown error") if key in status else None

    # The hub keeps one of these for every attachment in the cluster, so repeated text is shared.
    node_id = metadata.get("annotations", {}).get("csi.alpha.kubernetes.io/node-id")
    return Attachment(
        name=metadata["name"],
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        volume=spec["source"].get("persistentVolumeName"),
        driver=intern(spec["attacher"]),
        node=intern(spec["nodeName"]),
        created=datetime.fromisoformat(metadata["creationTimestamp"]),
        node_id=intern(node_id) if node_id else None,
        attached=status.get("attached", False),
        deleting="deletionTimestamp" in metadata,
        finalizers=tuple(map(intern, metadata.get("finalizers", ()))),
        attach_error=error("attachError"),
        detach_error=error("detachError"),
    )


def is_ready(node_or_pod: Json) -> bool:
    conditions = node_or_pod.get("status", {}).get("conditions") or ()
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def node(item: Json) -> Node:
    metadata, status = item["metadata"], item.get("status", {})
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        ready=is_ready(item),
        taints=frozenset(taint["key"] for taint in item.get("spec", {}).get("taints", ())),
        volumes_in_use=tuple(status.get("volumesInUse", ())),
        volumes_attached=tuple(entry["name"] for entry in status.get("volumesAttached", ())),
    )


def claim_names(pod: Json) -> list[str]:
    volumes = pod["spec"].get("volumes") or ()
    sources = (entry.get("persistentVolumeClaim") for entry in volumes)
    return list(dict.fromkeys(source["claimName"] for source in sources if source))


def holder(pod: Json) -> Holder | None:
    """None for a pod that the attach/detach controller has stopped counting."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    running = any(
        not {"terminated", "waiting"} & container.get("state", {}).keys()
        for key in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
        for container in status.get(key, ())
    )
    if status.get("phase") in ("Succeeded", "Failed"):
        return None
    if "deletionTimestamp" in metadata and not running:
        return None
    annotations, labels = metadata.get("annotations", {}), metadata.get("labels", {})
    ephemeral = (
        f"{metadata['name']}-{entry['name']}"
        for entry in spec.get("volumes", ())
        if "ephemeral" in entry
    )
    is_server = _USER in annotations and _SERVER in labels
    return Holder(
        name=metadata["name"],
        uid=metadata["uid"],
        node=spec.get("nodeName"),
        claims=frozenset((*claim_names(pod), *ephemeral)),
        running=running,
        user=annotations.get(_USER, labels.get(_USER)),
        server=annotations.get(_SERVER, "") if is_server else None,
    )


def case(
    of: Volume,
    subject: Attachment,
    *,
    siblings: Sequence[Attachment],
    its_node: Node | None,
    csi_node: Json | None,
    lease: Json | None,
    pods: Iterable[Holder],
    own_pod: str | None = None,
) -> Case:
    """Put one attachment's facts together. The pod named `own_pod` is no holder."""
    drivers = (csi_node["spec"].get("drivers") or ()) if csi_node else ()
    near = [pod for pod in pods if of.claim.name in pod.claims and pod.node in (subject.node, None)]
    return Case(
        volume=of,
        attachment=subject,
        node=its_node,
        node_id=next((d["nodeID"] for d in drivers if d["name"] == subject.driver), None),
        lease_fresh=_is_fresh(lease),
        holders=tuple(
            sorted(
                {pod.uid: pod for pod in near if pod.name != own_pod}.values(),
                key=lambda pod: (not pod.running, pod.name),
            )
        ),
        wanted_here=any(pod.name == own_pod and pod.node for pod in near),
        attached_elsewhere_since=any(
            other.usable and other.node != subject.node and other.created >= subject.created
            for other in siblings
        ),
    )


def _is_fresh(lease: Json | None) -> bool:
    renewed = lease and lease.get("spec", {}).get("renewTime")
    if not renewed:
        return False
    # A time in the future is a wrong clock, and no sign of life.
    age = datetime.now(UTC) - datetime.fromisoformat(renewed)
    return abs(age.total_seconds()) <= LEASE_FRESH_SECONDS
