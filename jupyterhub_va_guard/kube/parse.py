"""API objects to facts. The cache keeps one for each, so text that repeats is shared."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import TypeVar

from ..rules.drivers import IN_TREE_SHARES, MIGRATED_PLUGINS
from ..rules.facts import SHUTDOWN_TAINT, Attachment, Claim, CloudDeletion, Node, Pod, Volume
from ..rules.starts import Event, PodStatus
from .api import Json
from .rights import label_key

Text = TypeVar("Text", bound=str | None)

USER = "hub.jupyter.org/username"
_SERVER = "hub.jupyter.org/servername"
_KARPENTER = "karpenter.sh/termination"
_UNREACHABLE = "node.kubernetes.io/unreachable"
_CONTAINERS = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")


def claim(pvc: Json) -> Claim:
    metadata, spec = pvc["metadata"], pvc["spec"]
    annotations = metadata.get("annotations", {})
    return Claim(
        namespace=_shared(metadata["namespace"]),
        name=metadata["name"],
        uid=metadata["uid"],
        volume=spec.get("volumeName") or None,
        single_pod="ReadWriteOncePod" in spec.get("accessModes", ()),
        user=annotations.get(USER),
        server=annotations.get(_SERVER, ""),
        deleting="deletionTimestamp" in metadata,
    )


def volume(pv: Json) -> Volume | None:
    """None if it names no claim. That claim, and `attach_required`, are the cache's to fill in."""
    name, spec = pv["metadata"]["name"], pv["spec"]
    owner = [_shared(spec.get("claimRef", {}).get(key, "")) for key in ("namespace", "name", "uid")]
    if not (owner[0] and owner[1]):
        return None
    csi, modes = spec.get("csi", {}), set(spec.get("accessModes", ()))
    migrated = next((driver for field, driver in MIGRATED_PLUGINS.items() if field in spec), None)
    in_tree_share = next((kind for field, kind in IN_TREE_SHARES.items() if field in spec), "")
    return Volume(
        name=name,
        claim=Claim(owner[0], owner[1], owner[2], name),
        driver=_shared(csi.get("driver", migrated)),
        handle=csi.get("volumeHandle"),
        multi_node=not modes or bool(modes & {"ReadWriteMany", "ReadOnlyMany"}),
        raw_block=spec.get("volumeMode") == "Block",
        fs_type=_shared(csi.get("fsType", in_tree_share)),
        attributes={_shared(k): _shared(v) for k, v in csi.get("volumeAttributes", {}).items()},
        node_local="local" in spec or "hostPath" in spec or _is_bound_to_one_node(spec),
    )


def _is_bound_to_one_node(spec: Json) -> bool:
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    return len(terms) == 1 and any(
        rule["key"].endswith(("/hostname", "/node", "/nodename"))
        and rule["operator"] == "In"
        and len(rule["values"]) == 1
        for rule in terms[0].get("matchExpressions", ())
    )


def attach_required(csi_driver: Json) -> bool:
    return csi_driver["spec"].get("attachRequired") is not False


def attached_volume(item: Json) -> str | None:
    name: str | None = item["spec"]["source"].get("persistentVolumeName")
    return name


def attachment(item: Json) -> Attachment:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})

    def error(key: str) -> str | None:
        return (status[key].get("message") or "unknown error") if key in status else None

    return Attachment(
        name=metadata["name"],
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        volume=attached_volume(item),
        driver=_shared(spec["attacher"]),
        node=_shared(spec["nodeName"]),
        created=_created(item),
        node_id=_shared(metadata.get("annotations", {}).get("csi.alpha.kubernetes.io/node-id")),
        attached=status.get("attached", False),
        deleting="deletionTimestamp" in metadata,
        finalizers=tuple(map(_shared, metadata.get("finalizers", ()))),
        attach_error=error("attachError"),
        attach_error_at=_time(status.get("attachError", {}).get("time")),
        detach_error=error("detachError"),
        write_labels=_write_labels(metadata),
    )


def node(item: Json) -> Node:
    metadata, spec, status = item["metadata"], item.get("spec", {}), item.get("status", {})
    ready, provider_id = _condition(status, "Ready"), spec.get("providerID", "")
    # Hetzner's dedicated servers have had ids in the scheme of its cloud.
    is_a_cloud = "://" in provider_id and not provider_id.startswith("hcloud://bm-")
    deleting = "deletionTimestamp" in metadata
    return Node(
        name=metadata["name"],
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        created=_created(item),
        ready=ready.get("status") == "True",
        unreachable=ready.get("status") == "Unknown",
        heartbeat=ready.get("lastHeartbeatTime"),
        taints=frozenset(taint["key"] for taint in spec.get("taints", ())),
        cordoned=spec.get("unschedulable", False),
        provider=provider_id.partition("://")[0] if is_a_cloud else None,
        devices=frozenset(
            k for k, n in status.get("allocatable", {}).items() if "/" in k and n != "0"
        ),
        boot_id=status.get("nodeInfo", {}).get("bootID"),
        tainted_while_unreachable=_is_tainted_while_unreachable(spec.get("taints", ())),
        deleting=deleting,
        held_by_karpenter=deleting and _KARPENTER in metadata.get("finalizers", ()),
        volumes_in_use=tuple(status.get("volumesInUse", ())),
        volumes_attached=tuple(e["name"] for e in status.get("volumesAttached", ())),
        write_labels=_write_labels(metadata),
    )


def _is_tainted_while_unreachable(taints: Sequence[Json]) -> bool:
    """These taints have no time, but each is appended, and `unreachable` goes with any report."""
    keys = [taint["key"] for taint in taints if taint.get("effect") == "NoSchedule"]
    return SHUTDOWN_TAINT in keys and _UNREACHABLE in keys[: keys.index(SHUTDOWN_TAINT)]


def node_ids(csi_node: Json) -> Mapping[str, str]:
    return {_shared(d["name"]): _shared(d["nodeID"]) for d in csi_node["spec"].get("drivers") or ()}


def cloud_deletion(event: Json) -> CloudDeletion:
    subject = event["involvedObject"]
    return CloudDeletion(subject["name"], subject.get("uid", ""), _created(event))


def claim_names(volumes: list[Json] | None) -> tuple[str, ...]:
    sources = (entry.get("persistentVolumeClaim") for entry in volumes or ())
    return tuple(dict.fromkeys(source["claimName"] for source in sources if source))


def pod(item: Json) -> Pod:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status", {})
    annotations, labels = metadata.get("annotations", {}), metadata.get("labels", {})
    ephemeral = (
        f"{metadata['name']}-{entry['name']}"
        for entry in spec.get("volumes", ())
        if "ephemeral" in entry
    )
    return Pod(
        namespace=_shared(metadata["namespace"]),
        name=metadata["name"],
        uid=metadata["uid"],
        created=_created(item),
        node=_shared(spec.get("nodeName") or None),
        claims=(*claim_names(spec.get("volumes")), *ephemeral),
        running=any(not {"terminated", "waiting"} & state.keys() for state in _states(status)),
        finished=status.get("phase") in ("Succeeded", "Failed"),
        deleting="deletionTimestamp" in metadata,
        user=annotations.get(USER, labels.get(USER)),
        server=annotations.get(_SERVER, "") if USER in annotations and _SERVER in labels else None,
        priority_class=_shared(spec.get("priorityClassName", "")),
        priority=spec.get("priority", 0),
        has_run=status.get("phase") != "Pending",
        turned_down=not spec.get("nodeName") and pod_status(item).turned_down,
    )


def pod_with_claims(item: Json) -> Pod | None:
    """Or a server without any, which a pin must not preempt either."""
    found = pod(item)
    return found if found.claims or found.server is not None else None


def pod_status(item: Json) -> PodStatus:
    metadata, status = item["metadata"], item.get("status", {})
    scheduled = _condition(status, "PodScheduled")
    states = _states(status)
    errors = (
        (waiting["reason"], waiting.get("message") or waiting["reason"])
        for waiting in (state.get("waiting", {}) for state in states)
        if waiting.get("reason", "PodInitializing") not in ("ContainerCreating", "PodInitializing")
    )
    endings = (
        container.get(key, {}).get("terminated", {})
        for kind in _CONTAINERS
        for container in status.get(kind, ())
        for key in ("lastState", "state")
    )
    last_output = "\n".join(each.get("message", "") for each in endings if each.get("exitCode"))
    has_begun = any({"running", "terminated"} & state.keys() for state in states)
    return PodStatus(
        uid=metadata["uid"],
        node=item["spec"].get("nodeName"),
        pending=status.get("phase") == "Pending",
        lost=status.get("phase") == "Failed" or "deletionTimestamp" in metadata,
        deleted="deletionTimestamp" in metadata,
        unschedulable=(
            scheduled.get("message", "")
            if scheduled.get("reason") in ("Unschedulable", "SchedulerError")
            else None
        ),
        preempting=bool(status.get("nominatedNodeName")),
        has_sandbox=(
            has_begun or _condition(status, "PodReadyToStartContainers").get("status") == "True"
        ),
        container_error=next(errors, None),
        last_output=last_output,
        claim_mounts=_claim_mounts(item["spec"]) if last_output else (),
    )


def _claim_mounts(spec: Json) -> tuple[str, ...]:
    names = {entry["name"] for entry in spec.get("volumes", ()) if "persistentVolumeClaim" in entry}
    containers = (*spec.get("initContainers", ()), *spec.get("containers", ()))
    mounts = (mount for container in containers for mount in container.get("volumeMounts", ()))
    return tuple(mount["mountPath"] for mount in mounts if mount["name"] in names)


def pod_event(event: Json) -> Event:
    first = event.get("firstTimestamp") or event["metadata"]["creationTimestamp"]
    return Event(
        name=event["metadata"]["name"],
        subject_uid=event["involvedObject"].get("uid", ""),
        reason=_shared(event.get("reason", "")),
        message=event.get("message", "") if event.get("type") == "Warning" else "",
        first=datetime.fromisoformat(first),
        last=datetime.fromisoformat(event.get("lastTimestamp") or first),
    )


def _states(status: Json) -> list[Json]:
    return [container.get("state", {}) for key in _CONTAINERS for container in status.get(key, ())]


def _condition(status: Json, kind: str) -> Json:
    return next((c for c in status.get("conditions") or () if c["type"] == kind), {})


def _created(item: Json) -> datetime:
    return datetime.fromisoformat(item["metadata"]["creationTimestamp"])


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _write_labels(metadata: Json) -> tuple[str, ...]:
    return tuple(key for key in metadata.get("labels", ()) if key.startswith(label_key("")))


@lru_cache(maxsize=4096)
def _shared(text: Text) -> Text:
    """One copy of a text that repeats. On Python 3.12, what `sys.intern` keeps is never freed."""
    return text
