"""A simulated kubelet: its Node's status and its Lease. `pod_workers.py` runs its pods."""

import asyncio
from dataclasses import dataclass
from time import monotonic

from testbed.cluster.events import timestamp

from .pod_workers import PodWorkers

SHUTDOWN_TAINT = "node.cloudprovider.kubernetes.io/shutdown"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
CPUS = 64
_NO_NETWORK = (
    "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady "
    "message:Network plugin returns error: cni plugin not initialized"
)


@dataclass(frozen=True)
class Pace:
    status_seconds: float
    """How often it can report which volumes are in use. A mount waits for that report."""
    lease_seconds: int


REAL_PACE = Pace(status_seconds=10, lease_seconds=10)
QUICK_PACE = Pace(status_seconds=0.05, lease_seconds=2)


class Kubelet:
    def __init__(self, cluster, node):
        self.pods = PodWorkers(cluster, node)
        self.ticks = 0
        self._cluster, self._client, self._node = cluster, cluster.client, node
        self._compared_at = monotonic()
        self._tasks = []

    async def register(self):
        """Returns the Node's UID."""
        node = self._node
        metadata = {
            "name": node.name,
            "labels": {"testbed/zone": node.zone, "kubernetes.io/hostname": node.machine.id},
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        }
        resources = {"cpu": str(CPUS), "memory": "256Gi", "pods": "1100"}
        status = {"capacity": resources, "conditions": [self._ready_condition()]}
        spec = {"holderIdentity": node.name, "leaseDurationSeconds": 40, **self._renewal()}
        lease = {"metadata": {"name": node.name}, "spec": spec}
        await self._client.create("leases", lease, "kube-node-lease")
        body = {"metadata": metadata, "spec": {"providerID": node.provider_id}, "status": status}
        created = await self._client.create("nodes", body)
        loops = self._renew_lease(), self._report_status(), self.pods.run()
        self._tasks = [self._cluster.run_in_background(loop) for loop in loops]
        return created["metadata"]["uid"]

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    @property
    def _has_a_node(self):
        """A kubelet makes neither its Node nor its Lease again."""
        return self._node.is_alive and self._node.machine.in_cluster

    def _renewal(self):
        return {"renewTime": timestamp(self._node.clock_skew, micro=True)}

    async def _renew_lease(self):
        node = self._node
        while node.machine.in_cluster:
            if self._has_a_node:
                renewal = {"spec": self._renewal()}
                await self._client.patch("leases", node.name, renewal, "kube-node-lease")
            await asyncio.sleep(node.pace.lease_seconds if self._has_a_node else 0.1)

    async def _report_status(self):
        node, volumes = self._node, self.pods.volumes
        while node.machine.in_cluster:
            await asyncio.sleep(node.pace.status_seconds)
            if self._has_a_node and (status := self._changed_status()):
                await self._client.patch("nodes", f"{node.name}/status", {"status": status})
                volumes.reported = set(status.get("volumesInUse", volumes.reported))
                self.pods.notice()
            self.ticks += 1

    def _changed_status(self):
        node, volumes, status = self._node, self.pods.volumes, {}
        if node.ready_condition.get("status") != str(node.can_start_containers):
            status["conditions"] = [self._ready_condition()]
        if node.reports_volumes:
            in_use = volumes.in_use()
            # At any pace, an entry that someone removed comes back only as fast as a real one.
            is_due = monotonic() - self._compared_at >= REAL_PACE.status_seconds
            is_altered = is_due and in_use != set(node.volumes_in_use)
            if status or is_altered or in_use != volumes.reported:
                status["volumesInUse"] = sorted(in_use)
            if status or is_due:
                self._compared_at = monotonic()
        return status

    def _ready_condition(self):
        now, is_ready = timestamp(self._node.clock_skew), self._node.can_start_containers
        why_not = _NO_NETWORK if self._node.is_booting else "container runtime is down"
        return {
            "type": "Ready",
            "status": str(is_ready),
            "reason": "KubeletReady" if is_ready else "KubeletNotReady",
            "message": "kubelet is posting ready status" if is_ready else why_not,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        }
