"""A node, real or simulated, and what an admin, the cloud or bad luck can do to either kind."""

from abc import ABC, abstractmethod
from itertools import count

from testbed.control_plane.client import unless_overtaken
from testbed.processes import until
from testbed.simulated.kubelet import SHUTDOWN_TAINT

from .events import Recorder, reference
from .truth import Machine

KARPENTER_FINALIZER = "karpenter.sh/termination"
GPU = "nvidia.com/gpu"
_serial = count(1)


class Node(ABC):
    def __init__(self, cluster, name, zone, provider, pace, drivers):
        self.name, self.zone, self.pace, self.drivers = name, zone, pace, set(drivers)
        self.machine = Machine(name, f"i-{next(_serial):017x}")
        self.provider_id = f"{provider}:///{self.machine.id}" if provider else ""
        self.uid = None
        self.attach_error = None
        """Every attach to this node fails with it."""
        self._cluster, self._client = cluster, cluster.client
        self._has_finalizer = False
        cluster.truth.machines[self.machine.id] = self.machine

    # What each kind does in its own way

    @abstractmethod
    async def register(self):
        """Start the machine, and wait until it takes pods."""

    @abstractmethod
    def notice(self, pod_uid=None):
        """Something of this node's has changed in the API."""

    @abstractmethod
    def stick_unmounts(self, on=True):
        """NodeUnstage fails: a pod goes, and its disk stays mounted."""

    @abstractmethod
    def keep_pod_mounts_busy(self, on=True):
        """NodeUnpublish fails: a pod's containers end, and its object stays."""

    @abstractmethod
    def hang_unstages(self, on=True):
        """NodeUnstage does not return, which holds up the next mount of that disk."""

    @abstractmethod
    def kill_plugin(self, on=True):
        """Nothing can be mounted or unmounted, though the CSINode still lists the drivers."""

    @abstractmethod
    def run_out_of_addresses(self, on=True):
        """New pods get their volumes, and no sandbox."""

    @abstractmethod
    def cut_off(self):
        """It goes on running, and its pods go on writing."""

    @abstractmethod
    def power_off(self):
        """Its disks stay attached."""

    @abstractmethod
    def boot(self):
        """Power on. It renews its Lease and mounts volumes, and is not Ready until `come_back`."""

    @abstractmethod
    def come_back(self):
        """From being cut off, powered off or half booted."""

    @abstractmethod
    async def until_next_report(self):
        """Until the kubelet's status tick, so that the one after it is as far off as can be."""

    @abstractmethod
    async def _dismantle(self):
        """Free what the machine took, now that it is off for good."""

    # The admin

    async def cordon(self, on=True):
        await self._client.patch("nodes", self.name, {"spec": {"unschedulable": on}})

    async def label(self, labels):
        await self._client.patch("nodes", self.name, {"metadata": {"labels": labels}})

    async def add_gpu(self):
        """An extended resource, which a profile asks for in `extra_resource_limits`."""
        status = {"capacity": {GPU: "1"}, "allocatable": {GPU: "1"}}
        await self._client.patch("nodes", f"{self.name}/status", {"status": status})

    async def taint(self, key, effect="NoSchedule", on=True):
        while node := await self._client.get("nodes", self.name):
            taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != key]
            taints += [{"key": key, "effect": effect}] * on
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            with unless_overtaken():
                patch = {"metadata": version, "spec": {"taints": taints}}
                return await self._client.patch("nodes", self.name, patch)

    async def remove_from_cluster(self, cut_off=True):
        """`kubectl delete node`: there is no Event, and the machine runs on.

        A kubelet that is not cut off stops its pods once they are deleted.
        """
        if cut_off:
            self.cut_off()
        if self._has_finalizer:
            await self._client.delete("nodes", self.name)
        else:
            await self._delete_objects()

    # The cloud

    async def shut_down(self):
        """Power off, and be noticed by the cloud's controller."""
        self.power_off()
        await self.until_not_ready()
        await self.taint(SHUTDOWN_TAINT)

    async def destroy(self, event=True):
        """The VM is deleted, which frees its disks, and the cloud's controller deletes the Node."""
        self.power_off()
        self.machine.exists = False
        for disk in self._cluster.truth.disks.values():
            if self.machine in disk.plugged_into:
                self._cluster.truth.unplug(self.machine, disk)
        await self._dismantle()
        if event and self.machine.in_cluster:
            await self.until_not_ready()  # the cloud's controller asks only about such nodes
            await self.post_deletion_event()
        await self._delete_objects()

    async def post_deletion_event(self):
        """By itself, it is an Event that comes late, or one about a machine that is still there."""
        about = reference("Node", {"name": self.name, "uid": self.uid})
        message = f"Deleting node {self.name} because it does not exist in the cloud provider"
        recorder = Recorder(self._client, "cloud-node-lifecycle-controller")
        await recorder.record(about, "Normal", "DeletingNode", message)

    async def add_karpenter_finalizer(self):
        """The Node then outlasts `remove_from_cluster`, until `destroy`."""
        self._has_finalizer = True
        await self._set_finalizers([KARPENTER_FINALIZER])

    def hold_without_attachment(self, disk, named_by="id"):
        """The back end has the disk here. Attaches elsewhere say so, by "id" or by "name"."""
        disk.names_machines_by = named_by
        self._cluster.truth.plug(self.machine, disk)

    async def _set_finalizers(self, finalizers):
        await self._client.patch("nodes", self.name, {"metadata": {"finalizers": finalizers}})

    async def _delete_objects(self):
        if not self.machine.in_cluster:
            return  # the name may be another machine's by now
        self.machine.in_cluster = False
        await self._client.delete("nodes", self.name)
        if self._has_finalizer:
            await self._set_finalizers([])
        await self._client.delete("csinodes", self.name)
        await self._client.delete("leases", self.name, "kube-node-lease")

    # What can be seen

    @property
    def status(self):
        return self._cluster.node_objects.get(self.name, {}).get("status", {})

    @property
    def ready_condition(self):
        return next((c for c in self.status.get("conditions", []) if c["type"] == "Ready"), {})

    @property
    def is_ready(self):
        return self.ready_condition.get("status") == "True"

    @property
    def volumes_in_use(self):
        return self.status.get("volumesInUse", [])

    def has_mounted(self, disk):
        """In truth, whatever the API says."""
        return self._cluster.truth.is_mounted(self.machine, disk)

    async def until_unmounted(self, disk):
        await until(lambda: not self.has_mounted(disk), f"{self.name} to unmount the disk")

    async def until_not_ready(self):
        await until(lambda: not self.is_ready, f"{self.name} to be NotReady")

    def _takes_pods(self):
        seen = self._cluster.node_objects.get(self.name)
        is_ours = seen and seen["metadata"]["uid"] == self.uid
        return is_ours and self.is_ready and not seen["spec"].get("taints")
