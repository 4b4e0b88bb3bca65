"""Everything around the control plane: nodes, drivers and disks."""

import asyncio
from collections import defaultdict

from testbed.control_plane.client import Mirror
from testbed.control_plane.lost_wakeups import LostWakeups

from .csi import STORAGE_CLASS, Attacher, fail_to_provision, provision
from .servers import Servers
from .truth import DRIVERS, EBS

HIGH_PRIORITY = "high-priority-user"
_PRIORITY_CLASSES = {"placeholder": -10, HIGH_PRIORITY: 10}


class Cluster:
    def __init__(self, client, pace, truth, make_node):
        self.client, self.pace, self.truth = client, pace, truth
        self._make_node = make_node
        self.nodes = {}
        self.homes = {}
        """The driver and zone of each user's volumes."""
        self.provisioning_errors = {}
        """For as long as a user has one, the driver answers it in place of making a volume."""
        self.new_disks = defaultdict(dict)
        """Attributes for a disk that is yet to be made, by its claim's name."""
        self.pod_watchers = {}
        """A function that is given every version of a pod, by the pod's namespace and name."""
        self.servers = Servers()
        self.pods_on = defaultdict(dict)
        """The pods of each node's name, by UID."""
        self.in_use_at = {}
        """The volumesInUse of each resourceVersion of a Node."""
        self.crashes = []
        self._placed = {}
        self._tasks, self._provisioned = set(), set()
        self._attacher = Attacher(self)
        self._lost_wakeups = LostWakeups(self)
        self.pods = Mirror(client, "pods", self._on_pod)
        self.node_objects = Mirror(client, "nodes", self._on_node)
        self.attachments = Mirror(client, "volumeattachments", self._on_attachment)
        self.claims = Mirror(client, "persistentvolumeclaims", self._on_claim)

    async def start(self):
        storage_class = {"metadata": {"name": STORAGE_CLASS}, "provisioner": "testbed"}
        await self.client.create("storageclasses", storage_class)
        for driver in DRIVERS.values():
            spec = {"attachRequired": driver.attach_required}
            await self.client.create(
                "csidrivers", {"metadata": {"name": driver.name}, "spec": spec}
            )
        for name, value in _PRIORITY_CLASSES.items():
            priority_class = {"metadata": {"name": name}, "value": value}
            await self.client.create("priorityclasses", priority_class)
        await self.servers.start()
        for mirror in (self.pods, self.node_objects, self.attachments, self.claims):
            self.run_in_background(mirror.follow())

    async def stop(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.servers.stop()

    async def add_node(self, name, zone="default", provider="aws", pace=None):
        """Under the name of a node that was removed, this is that node rebuilt.

        `provider` is the scheme of its providerID. With None it has none, like bare metal.
        """
        node = self.nodes[name] = self._make_node(self, name, zone, provider, pace or self.pace)
        await node.register()
        return node

    def claims_of(self, pod):
        names = (_claim_name(pod, volume) for volume in pod["spec"].get("volumes", []))
        keys = ((pod["metadata"]["namespace"], name) for name in names)
        return [self.claims[key] for key in keys if key in self.claims]

    def disks_of(self, pod):
        return [disk for disk in map(self._disk_behind, self.claims_of(pod)) if disk]

    def disk_of(self, namespace, claim_name):
        claim = self.claims.get((namespace, claim_name))
        return claim and self._disk_behind(claim)

    def _disk_behind(self, claim):
        return self.truth.disks.get(f"pvc-{claim['metadata']['uid']}")

    def attachments_of(self, disk):
        return {
            attachment["spec"]["nodeName"]: attachment
            for attachment in self.attachments.values()
            if attachment["spec"]["source"].get("persistentVolumeName") == disk.volume
        }

    def run_in_background(self, coroutine):
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task):
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.crashes.append(task.exception())

    def _wake(self, node_name, pod_uid=None):
        if node := self.nodes.get(node_name):
            node.notice(pod_uid)

    def _on_node(self, node):
        metadata = node["metadata"]
        self.in_use_at[metadata["resourceVersion"]] = node["status"].get("volumesInUse", ())
        self._wake(metadata["name"])

    def _on_pod(self, pod):
        self._lost_wakeups.notice(pod)
        key = pod["metadata"]["namespace"], pod["metadata"]["name"]
        if watcher := self.pod_watchers.get(key):
            watcher(pod)
        if before := self._placed.pop(key, None):
            del self.pods_on[before[0]][before[1]]
            self._wake(*before)
        if key in self.pods and (node_name := pod["spec"].get("nodeName")):
            uid = pod["metadata"]["uid"]
            self._placed[key], self.pods_on[node_name][uid] = (node_name, uid), pod
            self._wake(node_name, uid)

    def _on_attachment(self, attachment):
        self._attacher.notice(attachment)
        self._wake(attachment["spec"]["nodeName"])

    def _on_claim(self, claim):
        metadata = claim["metadata"]
        is_ours = claim["spec"].get("storageClassName") == STORAGE_CLASS
        if is_ours and metadata["uid"] not in self._provisioned:
            self._provisioned.add(metadata["uid"])
            user = metadata.get("annotations", {}).get("hub.jupyter.org/username")
            self.run_in_background(self._provision(claim, user))

    async def _provision(self, claim, user):
        await fail_to_provision(self, claim, lambda: self.provisioning_errors.get(user))
        await provision(self, claim, *self.homes.get(user, (EBS, "default")))


def _claim_name(pod, volume):
    if "ephemeral" in volume:
        return f"{pod['metadata']['name']}-{volume['name']}"
    return volume.get("persistentVolumeClaim", {}).get("claimName")
