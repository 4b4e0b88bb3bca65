"""A simulated node: the faults that its kubelet acts out."""

import asyncio

from testbed.cluster.node import Node
from testbed.cluster.truth import DRIVERS
from testbed.processes import until

from .kubelet import CPUS, Kubelet

DEVICE_NOT_FOUND = "rpc error: code = Internal desc = Failed to find device path: device not found"


class SimulatedNode(Node):
    def __init__(self, cluster, name, zone, provider, pace):
        super().__init__(cluster, name, zone, provider, pace, DRIVERS.values())
        self.rejects_pods = False
        self.starts_pods = True
        self.reports_volumes = True
        self.clock_skew = 0
        """Seconds by which every time that it writes is ahead."""
        self.mount_error = None
        """Every mount here fails with it: DEVICE_NOT_FOUND, for one."""
        self.mount_timeout = 120
        """When the kubelet gives up a call to the plugin. The plugin goes on."""
        self.pull_error = None
        """Every image pull here fails with it."""
        self.subpath_fails = False
        """A container that mounts a subPath stays in CreateContainerConfigError."""
        self.runtime_is_down = False
        """The node is NotReady and starts no container. Its Lease and its mounts go on."""
        self.unstage_fails = self.unpublish_fails = self.unstage_hangs = False
        self.plugin_is_dead = self.is_out_of_addresses = self.is_booting = False
        self._kubelet = Kubelet(cluster, self)

    async def register(self):
        await self._client.create("csinodes", self._csi_node())
        self.uid = await self._kubelet.register()
        await until(self._takes_pods, f"{self.name} to take pods")

    def notice(self, pod_uid=None):
        self._kubelet.pods.notice(pod_uid)

    async def fill(self, priority_class=None):
        container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": CPUS}}}
        spec = {"nodeName": self.name, "containers": [container]}
        pod = {"metadata": {"name": f"filler-{self.name}"}, "spec": spec}
        pod["spec"]["priorityClassName"] = priority_class
        await self._client.create("pods", pod, "default")

    async def empty(self):
        await self._client.delete("pods", f"filler-{self.name}", "default", gracePeriodSeconds=0)

    async def remove_driver(self, driver, on=True):
        """Its plugin is not registered here, so the CSINode lacks it."""
        self.drivers = self.drivers - {driver} if on else self.drivers | {driver}
        await self._client.patch("csinodes", self.name, self._csi_node())

    async def be_not_ready_for(self, seconds):
        self.runtime_is_down = True
        await self.until_not_ready()
        await asyncio.sleep(seconds)
        self.runtime_is_down = False

    @property
    def can_start_containers(self):
        return not (self.is_booting or self.runtime_is_down)

    def stick_unmounts(self, on=True):
        self.unstage_fails = on
        self.notice()

    def keep_pod_mounts_busy(self, on=True):
        self.unpublish_fails = on

    def hang_unstages(self, on=True):
        self.unstage_hangs = on

    def kill_plugin(self, on=True):
        self.plugin_is_dead = on

    def run_out_of_addresses(self, on=True):
        self.is_out_of_addresses = on

    def cut_off(self):
        self.machine.connected = False

    def power_off(self):
        self.machine.powered = False
        self.machine.mounts.clear()
        self._kubelet.pods.forget_everything()

    def boot(self):
        self.come_back()
        self.is_booting = True

    def come_back(self):
        self.machine.powered = self.machine.connected = True
        self.is_booting = False
        self.notice()

    @property
    def is_alive(self):
        """Whether its kubelet runs and reaches the API. A namesake takes over the Node's pods."""
        is_current = self._cluster.nodes.get(self.name) is self
        return self.machine.powered and self.machine.connected and is_current

    async def until_next_report(self):
        ticks = self._kubelet.ticks
        await until(lambda: self._kubelet.ticks > ticks, f"{self.name}'s status tick")

    async def _dismantle(self):
        await self._kubelet.stop()

    def _csi_node(self):
        names = sorted(driver.name for driver in self.drivers)
        drivers = [{"name": name, "nodeID": self.machine.id} for name in names]
        return {"metadata": {"name": self.name}, "spec": {"drivers": drivers}}
