"""A simulated node: its kubelet, and the things that can happen to it."""

import asyncio
import contextlib
from datetime import UTC, datetime
from itertools import count
from time import monotonic

from .client import Refused
from .processes import until
from .truth import DRIVERS, Machine

SHUTDOWN_TAINT = "node.cloudprovider.kubernetes.io/shutdown"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
_CPUS = 64
_LEASE_SECONDS = 2
_STATUS_SECONDS = 10
_serial = count(1)


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _ready_conditions():
    return [{"type": "Ready", "status": "True", "lastHeartbeatTime": _now()[:19] + "Z"}]


class Node:
    def __init__(self, cluster, name, zone):
        self.name, self.zone = name, zone
        self.machine = Machine(name, f"vm-{next(_serial)}-{name}")
        self.rejects_pods = False
        self.starts_pods = True
        self.reports_volumes = True
        self.wake = asyncio.Event()
        self._cluster, self._client = cluster, cluster.client
        self._running = set()
        self._published, self._published_at = set(), monotonic()
        self._renewed_at = 0.0
        cluster.truth.machines[self.machine.id] = self.machine

    # What an admin, the cloud or bad luck can do

    async def cordon(self, on=True):
        await self._client.patch("nodes", self.name, {"spec": {"unschedulable": on}})

    async def taint(self, key, effect="NoSchedule", on=True):
        while node := await self._client.get("nodes", self.name):
            taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != key]
            taints += [{"key": key, "effect": effect}] * on
            version = {"resourceVersion": node["metadata"]["resourceVersion"]}
            with _unless_overtaken():
                patch = {"metadata": version, "spec": {"taints": taints}}
                return await self._client.patch("nodes", self.name, patch)

    async def fill(self, priority_class=None):
        container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": _CPUS}}}
        spec = {"nodeName": self.name, "containers": [container]}
        pod = {"metadata": {"name": f"filler-{self.name}"}, "spec": spec}
        pod["spec"]["priorityClassName"] = priority_class
        await self._client.create("pods", pod, "default")

    async def empty(self):
        await self._client.delete("pods", f"filler-{self.name}", "default", gracePeriodSeconds=0)

    def stick_unmounts(self, on=True):
        self.machine.unmount_sticks = on
        self.wake.set()

    def cut_off(self):
        """It goes on running, and its pods go on writing."""
        self.machine.connected = False

    def power_off(self):
        self.machine.powered = False
        self.machine.mounts.clear()
        self._running.clear()

    def come_back(self):
        self.machine.powered = self.machine.connected = True
        self.wake.set()

    async def shut_down(self):
        """Power off, and be noticed by the cloud's controller."""
        self.power_off()
        await self.until_not_ready()
        await self.taint(SHUTDOWN_TAINT)

    async def remove_from_cluster(self):
        self.machine.connected = self.machine.in_cluster = False
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
        await self._client.delete("nodes", self.name)
        await self._client.delete("csinodes", self.name)
        await self._client.delete("leases", self.name, "kube-node-lease")

    async def destroy(self):
        """The VM is deleted, which frees its disks, and so is its Node."""
        self.power_off()
        self.machine.exists = False
        for disk in self._cluster.truth.disks.values():
            disk.plugged_into.discard(self.machine)
        await self.remove_from_cluster()

    @property
    def is_ready(self):
        conditions = self._status.get("conditions", [])
        return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)

    @property
    def volumes_in_use(self):
        return self._status.get("volumesInUse", [])

    async def until_not_ready(self):
        await until(lambda: not self.is_ready, f"{self.name} to be NotReady")

    # The kubelet

    async def register(self):
        resources = {"cpu": str(_CPUS), "memory": "256Gi", "pods": "1000"}
        metadata = {
            "name": self.name,
            "labels": {"testbed/zone": self.zone, "kubernetes.io/hostname": self.machine.id},
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        }
        status = {"capacity": resources, "conditions": _ready_conditions()}
        drivers = [{"name": name, "nodeID": self.machine.id} for name in DRIVERS]
        named = {"metadata": {"name": self.name}}
        await self._client.create("csinodes", {**named, "spec": {"drivers": drivers}})
        lease = {**named, "spec": {"leaseDurationSeconds": 40, "renewTime": _now()}}
        await self._client.create("leases", lease, "kube-node-lease")
        node = await self._client.create("nodes", {"metadata": metadata, "status": status})
        self._task = self._cluster.run_in_background(self._run())

        def is_untainted():
            seen = self._cluster.node_objects.get(self.name)
            is_ours = seen and seen["metadata"]["uid"] == node["metadata"]["uid"]
            return is_ours and not seen["spec"].get("taints")

        await until(is_untainted, f"{self.name} to take pods")

    @property
    def _status(self):
        return self._cluster.node_objects.get(self.name, {}).get("status", {})

    @property
    def _is_alive(self):
        return self.machine.powered and self.machine.connected

    async def _run(self):
        while True:
            self.wake.clear()
            for step in (self._heartbeat, self._stop_pods, self._publish_volumes, self._start_pods):
                if self._is_alive:
                    with _unless_overtaken():
                        await step()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.wake.wait()

    async def _heartbeat(self):
        if monotonic() - self._renewed_at >= _LEASE_SECONDS:
            self._renewed_at = monotonic()
            renewal = {"spec": {"renewTime": _now()}}
            await self._client.patch("leases", self.name, renewal, "kube-node-lease")
        if not self.is_ready:
            self._published = set()
            await self._publish_volumes()
            status = {"conditions": _ready_conditions()}
            await self._client.patch("nodes", f"{self.name}/status", {"status": status})

    def _pods(self):
        return [p for p in self._cluster.pods.values() if p["spec"].get("nodeName") == self.name]

    def _wanted_pods(self):
        return [
            pod
            for pod in self._pods()
            if "deletionTimestamp" not in pod["metadata"]
            and pod["status"]["phase"] in ("Pending", "Running")
        ]

    def _wanted_disks(self):
        return {disk for pod in self._wanted_pods() for disk in self._cluster.disks_of(pod)}

    async def _stop_pods(self):
        self._running &= {pod["metadata"]["uid"] for pod in self._wanted_pods()}
        wanted = self._wanted_disks()
        for disk, writers in list(self.machine.mounts.items()):
            writers &= self._running
            if disk not in wanted and not self.machine.unmount_sticks:
                del self.machine.mounts[disk]
        for metadata in [pod["metadata"] for pod in self._pods()]:
            if "deletionTimestamp" in metadata and metadata["uid"] not in self._running:
                await self._client.delete(
                    "pods",
                    metadata["name"],
                    metadata["namespace"],
                    gracePeriodSeconds=0,
                    preconditions={"uid": metadata["uid"]},
                )

    async def _publish_volumes(self):
        if not self.reports_volumes:
            return
        disks = self._wanted_disks() | self.machine.mounts.keys()
        entries = {disk.entry for disk in disks if disk.driver.attach_required}
        is_due = monotonic() - self._published_at >= _STATUS_SECONDS
        if entries != self._published or (is_due and entries != set(self.volumes_in_use)):
            status = {"volumesInUse": sorted(entries)}
            await self._client.patch("nodes", f"{self.name}/status", {"status": status})
            self._published, self._published_at = entries, monotonic()
        elif is_due:
            self._published_at = monotonic()

    def _can_mount(self, disk):
        if disk in self.machine.mounts or not disk.driver.attach_required:
            return True
        attachment = self._cluster.attachments.get(disk.attachment_name(self.name))
        return (
            disk.entry in self._published
            and any(v["name"] == disk.entry for v in self._status.get("volumesAttached", []))
            and attachment
            and attachment["status"]["attached"]
            and "deletionTimestamp" not in attachment["metadata"]
            and (self.machine in disk.plugged_into or not disk.driver.unplugs)
        )

    async def _start_pods(self):
        for pod in self._wanted_pods():
            uid, disks = pod["metadata"]["uid"], self._cluster.disks_of(pod)
            conditions = pod["status"].get("conditions", [])
            is_ready = any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)
            if not self._is_alive or (uid in self._running and is_ready):
                continue
            if self.rejects_pods:
                await self._report(pod, {"phase": "Failed", "reason": "OutOfcpu"})
            elif self.starts_pods and all(map(self._can_mount, disks)):
                self._running.add(uid)
                is_pinned = "matchFields" in str(pod["spec"].get("affinity"))
                for disk in disks:
                    self._cluster.truth.mount(self.machine, disk, uid, is_pinned)
                await self._report(pod, _running_status(pod))

    async def _report(self, pod, status):
        metadata = pod["metadata"]
        patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
        await self._client.patch("pods", f"{metadata['name']}/status", patch, metadata["namespace"])


def _running_status(pod):
    running = {"ready": True, "restartCount": 0, "image": "none", "imageID": ""}
    return {
        "phase": "Running",
        "podIP": "127.0.0.1",
        "conditions": [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Ready")],
        "containerStatuses": [
            {"name": container["name"], "state": {"running": {}}, **running}
            for container in pod["spec"]["containers"]
        ],
    }


@contextlib.contextmanager
def _unless_overtaken():
    """The object changed, or was replaced by another of its name; the next round sees that."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in (409, 422):
            raise
