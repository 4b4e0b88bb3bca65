"""What is really so, apart from the API: which machines run, and who has each disk mounted."""

import hashlib
from dataclasses import dataclass, field
from datetime import UTC, datetime


@dataclass(frozen=True)
class Driver:
    name: str
    unplugs: bool = False
    """The back end allows one attachment, and a detach cuts the machine off."""
    is_filesystem: bool = False
    attributes: tuple = ()
    attach_required: bool = True
    fails_without_vm: bool = False
    detaches_from_anyone: bool = False
    """A detach takes the disk from whoever has it, whichever node it names."""
    is_replicated: bool = False
    """The disk lives on other nodes, and goes on there without a machine that is cut off."""


EBS = Driver("ebs.csi.aws.com", unplugs=True)
CINDER = Driver("cinder.csi.openstack.org", unplugs=True)
CLOUD_DIRECTOR = Driver(
    "named-disk.csi.cloud-director.vmware.com", unplugs=True, fails_without_vm=True
)
RBD = Driver("rbd.csi.ceph.com")
NFS = Driver(
    "org.democratic-csi.nfs-client", is_filesystem=True, attributes=(("node_attach_driver", "nfs"),)
)
UNLISTED = Driver("disk.csi.example.com", unplugs=True)
NO_ATTACH = Driver("no-attach.csi.example.com", attach_required=False)
SCALEWAY = Driver("csi.scaleway.com", unplugs=True, detaches_from_anyone=True)
LONGHORN = Driver("driver.longhorn.io", unplugs=True, is_replicated=True)
DRIVERS = {
    driver.name: driver
    for driver in (EBS, CINDER, CLOUD_DIRECTOR, RBD, NFS, UNLISTED, NO_ATTACH, SCALEWAY, LONGHORN)
}


@dataclass(eq=False)
class Disk:
    driver: Driver
    handle: str
    volume: str
    plugged_into: set = field(default_factory=set)
    attach_seconds: float = 0.5
    detach_seconds: float = 0.5
    attach_error: str | None = None
    detach_error: str | None = None
    next_attach_error: str | None = None
    """The next attach fails with it at once. The error stands while the retry takes its time."""
    skips_next_detach: bool = False
    """The driver reports that detach as done, and the disk stays where it is."""
    longest_retry: float = 1
    """external-attacher's pause after an error doubles from 1 s up to this. Really it is 300."""
    attach_timeout: float = 15
    """When external-attacher gives up a call and records an error. The attach goes on."""
    mount_seconds: float = 0
    """On simulated nodes."""
    mount_error: str | None = None
    """Every simulated node that has yet to mount the disk fails with it."""
    write_error: int | None = None
    """The errno with which a server crashes, on a simulated node, soon after it has started."""
    names_machines_by: str | None = None
    """How a refused attach says who has the disk: by "id", by "name", or not at all."""

    @property
    def entry(self):
        return f"kubernetes.io/csi/{self.driver.name}^{self.handle}"

    def attachment_name(self, node):
        text = self.handle + self.driver.name + node
        return "csi-" + hashlib.sha256(text.encode()).hexdigest()


@dataclass(eq=False)
class Machine:
    name: str
    id: str
    powered: bool = True
    connected: bool = True
    exists: bool = True
    in_cluster: bool = True
    mounts: dict = field(default_factory=dict)
    """Each mounted disk, with the UIDs of the pods that write to it."""


@dataclass(frozen=True)
class Harm:
    kind: str
    disk: Disk
    machine: Machine
    at: datetime = field(default_factory=lambda: datetime.now(UTC))
    since: datetime | None = None
    """When the disk was attached to that machine."""
    by_a_pin: bool = False
    detached_from: str | None = None
    """The node that the detach named, if that was another than the one that lost the disk."""

    def __str__(self):
        return f"{self.kind}: {self.disk.volume} ({self.disk.driver.name}) on {self.machine.name}"


PULLED = "disk pulled from a live mount"
MOUNTED_TWICE = "block device mounted twice"
POWER_CUT = "disk pulled from a running machine that has left the cluster"
LOST_WRITES = "replicated disk moved on without the writes of a machine that is cut off"


class Truth:
    def __init__(self):
        self.disks = {}
        self.machines = {}
        self.harms = []
        self._plugged_at = {}

    def plug(self, machine, disk):
        disk.plugged_into.add(machine)
        self._plugged_at[machine, disk] = datetime.now(UTC)

    def is_mounted(self, machine, disk):
        return disk in machine.mounts

    def mount(self, machine, disk, pod_uid, is_pinned):
        if disk not in machine.mounts and not disk.driver.is_filesystem:
            for other in self.machines.values():
                if disk in other.mounts:
                    # A new pod, pinned to the name of a node that is another machine now.
                    misled = machine.name == other.name and pod_uid not in other.mounts[disk]
                    self._harm(MOUNTED_TWICE, disk, other, by_a_pin=is_pinned and misled)
        machine.mounts.setdefault(disk, set()).add(pod_uid)

    def _harm(self, kind, disk, machine, **more):
        since = self._plugged_at.get((machine, disk))
        self.harms.append(Harm(kind, disk, machine, since=since, **more))

    def unplug(self, machine, disk, named=None):
        """As the real attacher does it: with no check at all."""
        disk.plugged_into.discard(machine)
        is_idle_share = disk.driver.is_filesystem and not machine.mounts.get(disk)
        if self.is_mounted(machine, disk) and not is_idle_share:
            is_fenced = disk.driver.unplugs or disk.driver.is_filesystem
            kind = POWER_CUT if is_fenced and not machine.in_cluster else PULLED
            is_left_behind = disk.driver.is_replicated and not machine.connected
            self._harm(LOST_WRITES if is_left_behind else kind, disk, machine, detached_from=named)
        if disk.driver.unplugs:
            machine.mounts.pop(disk, None)

    def take_harms(self):
        harms, self.harms = self.harms, []
        return harms
