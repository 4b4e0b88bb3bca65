"""What the guard knows about a volume: frozen records, free of any Kubernetes client."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from functools import lru_cache
from hashlib import sha256

OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
SHUTDOWN_TAINT = "node.cloudprovider.kubernetes.io/shutdown"
_DRAIN_TAINTS = frozenset({"ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"})
_ENTRY_PREFIX = "kubernetes.io/csi/"


def attachment_name(driver: str, handle: str, node: str) -> str:
    """The name that Kubernetes gives this VolumeAttachment, every time."""
    return "csi-" + sha256(f"{handle}{driver}{node}".encode()).hexdigest()


def attachment_name_of(entry: str, node: str) -> str:
    """The attachment that an entry of a node's volumesInUse or volumesAttached stands for."""
    driver, _, handle = entry.removeprefix(_ENTRY_PREFIX).partition("^")
    return attachment_name(driver, handle, node)


# The result is cached, because the rules ask about each of a node's volumes in turn.
@lru_cache(maxsize=64)
def _by_attachment_name(entries: tuple[str, ...], node: str) -> dict[str, str]:
    return {attachment_name_of(entry, node): entry for entry in entries}


@dataclass(frozen=True, slots=True)
class Claim:
    namespace: str
    name: str
    uid: str
    volume: str | None
    """The PV's name, once the claim is bound."""
    single_pod: bool = False
    """ReadWriteOncePod."""
    user: str | None = None
    server: str = ""
    deleting: bool = False


@dataclass(frozen=True, slots=True)
class Volume:
    """A PersistentVolume, with the claim that it is or was bound to."""

    name: str
    claim: Claim
    driver: str | None
    handle: str | None
    """None for an in-tree PV, whose CSI handle only Kubernetes knows."""
    multi_node: bool = False
    attach_required: bool = True
    raw_block: bool = False
    fs_type: str = ""
    attributes: Mapping[str, str] = field(default_factory=dict, hash=False)
    node_local: bool = False
    """A folder or disk of the node itself, which no other node can reach."""

    @property
    def can_block_a_spawn(self) -> bool:
        return self.attach_required and not self.multi_node


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    uid: str
    resource_version: str
    volume: str | None
    driver: str
    node: str
    created: datetime
    node_id: str | None = None
    """The driver's id for the machine that it attached the volume to."""
    attached: bool = False
    deleting: bool = False
    finalizers: tuple[str, ...] = ()
    attach_error: str | None = None
    attach_error_at: datetime | None = None
    """An error stands until the attach succeeds, so only a new time shows a new failure."""
    detach_error: str | None = None
    write_labels: tuple[str, ...] = ()
    """The keys of the labels that guards set for the time of a write."""

    @property
    def usable(self) -> bool:
        return self.attached and not self.deleting

    @property
    def detach_not_found(self) -> bool:
        # external-attacher records no code for a detach error, only gRPC's text for it.
        return (self.detach_error or "").startswith("rpc error: code = NotFound ")

    @property
    def attacher_finalizers(self) -> tuple[str, ...]:
        return tuple(name for name in self.finalizers if name.startswith("external-attacher/"))

    def entry_in(self, entries: tuple[str, ...]) -> str | None:
        """This volume's entry in one of a node's lists. Needs no handle from the PV."""
        return _by_attachment_name(entries, self.node).get(self.name)


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str
    resource_version: str
    created: datetime
    ready: bool
    unreachable: bool = False
    """Ready is Unknown: Kubernetes has not heard from the kubelet for its grace period."""
    heartbeat: str | None = None
    """The time of the kubelet's last report, on its own clock. Only a change of it counts."""
    taints: frozenset[str] = frozenset()
    cordoned: bool = False
    provider: str | None = None
    """The scheme of its providerID, such as `aws`."""
    devices: frozenset[str] = frozenset()
    """The extended resources that it has, such as GPUs."""
    boot_id: str | None = None
    tainted_while_unreachable: bool = False
    """The shutdown taint stands after Kubernetes' own `unreachable` taint, so it came later."""
    deleting: bool = False
    held_by_karpenter: bool = False
    """It is being deleted, and Karpenter's finalizer is still on it."""
    volumes_in_use: tuple[str, ...] = ()
    volumes_attached: tuple[str, ...] = ()
    write_labels: tuple[str, ...] = ()

    @property
    def draining(self) -> bool:
        return self.cordoned or not self.taints.isdisjoint(_DRAIN_TAINTS)

    @property
    def out_of_service(self) -> bool:
        return not self.ready and OUT_OF_SERVICE_TAINT in self.taints

    def may_have_mounted(self, volume: Volume) -> bool:
        """A kubelet lists a volume as in use before it mounts it."""
        entry = f"{_ENTRY_PREFIX}{volume.driver}^{volume.handle}"
        return volume.handle is None or entry in self.volumes_in_use

    def without_routine_changes(self) -> "Node":
        """A copy without the fields that every start, stop and report of a healthy node changes."""
        return replace(
            self,
            resource_version="",
            heartbeat=None if self.ready else self.heartbeat,
            volumes_in_use=(),
            volumes_attached=(),
            write_labels=(),
        )


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    created: datetime
    node: str | None
    claims: tuple[str, ...]
    running: bool = False
    """Some container runs, by the kubelet's last report."""
    finished: bool = False
    deleting: bool = False
    user: str | None = None
    server: str | None = None
    """The server's name ("" for the default one), or None if the pod is no user's server."""
    priority_class: str = ""
    priority: int = 0
    has_run: bool = True
    """The kubelet has reported that a container started or ended."""
    turned_down: bool = False
    """The scheduler has found no node for it, and no preemption is under way."""

    @property
    def may_be_scheduled_soon(self) -> bool:
        """False for a server that is waiting for a new node, so that its volume can leave the old
        one.
        """
        return self.node is None and not (self.turned_down and self.server is not None)

    @property
    def holds_its_volumes(self) -> bool:
        """Whether the attach/detach controller counts it, or will once it is scheduled."""
        return not self.finished and (self.running or not self.deleting)


@dataclass(frozen=True, slots=True)
class CloudDeletion:
    """The cloud controller's Event for a Node whose machine it cannot find."""

    node: str
    node_uid: str
    created: datetime


class Kubelet(Enum):
    LIVE = auto()
    """Its Lease was seen to change within the settle time."""
    SILENT = auto()
    """Its node is unreachable, or its Lease was seen to stay the same for the settle time."""
    UNKNOWN = auto()


class Evidence(Enum):
    """A report from the cloud or from Karpenter that a machine is off or gone."""

    SHUTDOWN_SEEN = auto()
    """The cloud's shutdown taint came while the guard was watching."""
    SHUTDOWN_INFERRED = auto()
    """The taint came while the guard was not watching.

    The order of the taints shows that the kubelet has not reported since.
    """
    CLOUD_DELETION = auto()
    KARPENTER = auto()
    """Karpenter's finalizer was taken off."""


@dataclass(frozen=True, slots=True)
class Host:
    """All that is known about one node name: the Node that has it now, and any earlier Node."""

    name: str
    node: Node | None
    node_ids: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Each driver's id for the node, from its CSINode."""
    kubelet: Kubelet = Kubelet.UNKNOWN
    evidence: frozenset[Evidence] = frozenset()
    """Only the evidence that no later report or Lease renewal of the kubelet has contradicted."""
    last_seen: "Host | None" = None
    """If the Node is deleted, its last known state."""
    deleted_in_watch_gap: bool = False
    """The Node went during a gap in the watch, so `last_seen` is from some time before the end."""
    cloud_deletions: tuple[CloudDeletion, ...] = ()

    @property
    def ready(self) -> bool:
        return bool(self.node and self.node.ready)

    @property
    def may_be_deleted_soon(self) -> bool:
        """The Lease is deleted with the Node, so the guard must learn now whether the kubelet is
        silent.
        """
        node = self.node
        return bool(node and not node.unreachable and (node.deleting or not node.ready))

    def shows_life_since(self, earlier: "Host") -> bool:
        before, node = earlier.node, self.node
        has_woken = node and not node.unreachable and (before is None or before.unreachable)
        has_lost_evidence = node and not earlier.evidence <= self.evidence
        return bool(self.ready > earlier.ready or has_woken or has_lost_evidence)


class Machine(Enum):
    """Whether the node of that name is still the machine that the volume was attached to."""

    SAME = auto()
    OTHER = auto()
    UNCONFIRMED = auto()


@dataclass(frozen=True, slots=True)
class Case:
    """One attachment, and everything that the rules need to know about it."""

    volume: Volume
    attachment: Attachment
    host: Host
    holders: tuple[Pod, ...] = ()
    """Pods that use the claim on the attachment's node. If that is Ready, unscheduled pods too."""
    holders_are_dead: bool = False
    """Every holder is a user's server on a machine that is proven to be off or gone."""
    siblings: tuple[Attachment, ...] = ()
    """The volume's other attachments."""
    entry_removed: bool = False
    """This process took the volume out of the node's volumesInUse."""
    unchanged_for: float = 0.0
    not_found_for: float = 0.0

    @property
    def node(self) -> Node | None:
        return self.host.node

    @property
    def in_use_entry(self) -> str | None:
        return self.attachment.entry_in(self.node.volumes_in_use) if self.node else None

    @property
    def known_to_controller(self) -> bool:
        return bool(self.node and self.attachment.entry_in(self.node.volumes_attached))

    @property
    def handle_confirmed(self) -> bool:
        """Whether an entry for this volume would be recognised, so that its absence counts."""
        attachment = self.attachment
        if self.volume.handle is None:
            return self.known_to_controller
        name = attachment_name(attachment.driver, self.volume.handle, attachment.node)
        return name == attachment.name

    @property
    def machine(self) -> Machine:
        node_id = (self.host.last_seen or self.host).node_ids.get(self.attachment.driver)
        # A driver with nothing to attach records no id, so there is none to disagree with.
        if self.attachment.node_id in (None, node_id):
            return Machine.SAME
        return Machine.UNCONFIRMED if node_id is None else Machine.OTHER

    @property
    def predates_node(self) -> bool:
        """Whether the attachment is older than the Node.

        Both times are on the API server's clock.
        """
        return bool(self.node and self.attachment.created < self.node.created)

    @property
    def attached_elsewhere(self) -> bool:
        """Whether the volume is attached, or being attached, to another node."""
        return any(not other.deleting for other in self.siblings)

    @property
    def attached_elsewhere_since(self) -> bool:
        since = self.attachment.created
        return any(other.usable and other.created >= since for other in self.siblings)
