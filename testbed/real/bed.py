"""The test bed with real nodes. It runs only under `python -m testbed.real`."""

from testbed.bed import Bed
from testbed.cluster.cluster import Cluster
from testbed.simulated.kubelet import REAL_PACE

from . import images, sandbox
from .kernel_truth import KernelTruth
from .network import Network
from .node import RealNode


class RealBed(Bed):
    def __init__(self, default_timers=False, fork_hubs=False):
        if not sandbox.is_inside():
            raise RuntimeError("real nodes run only in the sandbox of `python -m testbed.real`")
        super().__init__(default_timers, fork_hubs, REAL_PACE)
        self.images = images.archive()
        self._nodes = []

    async def __aexit__(self, *error):
        self.inspect_disks()
        await super().__aexit__(*error)

    def inspect_disks(self):
        """Power every node off, and say what is wrong with the disks' contents."""
        while self._nodes:
            self._nodes.pop().power_off()
        return self.cluster.truth.inspect()

    def node_logs(self):
        return "\n".join(f"{node.name}:\n{node.log.read_text()[-6000:]}" for node in self._nodes)

    def _make_network(self, stack):
        self.network = Network()
        stack.callback(self.network.remove)
        return self.network.address

    def _make_cluster(self):
        truth = KernelTruth(sandbox.DISKS)
        cluster = Cluster(self.client, self.pace, truth, self._make_node)
        cluster.run_in_background(truth.watch_for_double_mounts())
        return cluster

    def _make_node(self, *how):
        self._nodes.append(RealNode(self, *how))
        return self._nodes[-1]
