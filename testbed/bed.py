"""The whole test bed: `async with Bed() as bed`."""

import asyncio
import json
import shutil
import tempfile
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path

from jupyterhub_va_guard.cli import manifests as rbac

from .cluster.cluster import Cluster
from .cluster.truth import EBS, Truth
from .control_plane.api_proxy import ApiProxy
from .control_plane.client import path
from .control_plane.kubernetes import ControlPlane
from .hub.fork_server import ForkServer
from .hub.process import SPAWNER, Hub
from .hub.student import Student
from .processes import Process, until
from .simulated.kubelet import QUICK_PACE, REAL_PACE
from .simulated.node import SimulatedNode

# The hub's Role in zero-to-jupyterhub 4.4.0.
CHART_RULES = [
    {
        "apiGroups": [""],
        "resources": ["pods", "persistentvolumeclaims", "secrets", "services"],
        "verbs": ["get", "watch", "list", "create", "delete"],
    },
    {"apiGroups": [""], "resources": ["events"], "verbs": ["get", "watch", "list"]},
]


class Bed:
    def __init__(self, default_timers=False, fork_hubs=False, pace=None):
        """Forked hubs start sooner, and share memory, which would spoil a benchmark.

        `pace` is that of the kubelets, and follows `default_timers` unless it is given.
        """
        self.pace = pace or (REAL_PACE if default_timers else QUICK_PACE)
        self._default_timers, self._fork_hubs = default_timers, fork_hubs
        self._serial = count(1)
        self._students = []

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            self.folder = Path(tempfile.mkdtemp(prefix="va-guard-testbed-"))
            stack.callback(shutil.rmtree, self.folder)
            self.fork_server = stack.enter_context(ForkServer()) if self._fork_hubs else None
            self.control_plane = ControlPlane(self.folder, stack, self._make_network(stack))
            await self.control_plane.start(self._default_timers, self.pace.lease_seconds)
            self.client = self.control_plane.client
            self.cluster = self._make_cluster()
            stack.push_async_callback(self.cluster.stop)
            await self.cluster.start()
            self.server_port = self.cluster.servers.port
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *error):
        await self._stack.aclose()

    def _make_network(self, stack):
        """Returns the address at which nodes reach the API server."""
        return "127.0.0.1"

    def _make_cluster(self):
        return Cluster(self.client, self.pace, Truth(), SimulatedNode)

    async def new_namespace(self, name=None):
        """With the chart's account for the hub, and the chart's Role."""
        name = name or f"jhub{next(self._serial)}"
        await self.client.create("namespaces", {"metadata": {"name": name}})
        named = {"metadata": {"name": "hub"}}
        await self.client.create("serviceaccounts", named, name)
        await self.client.create("roles", {**named, "rules": CHART_RULES}, name)
        binding = {
            "roleRef": {"kind": "Role", "name": "hub"},
            "subjects": [{"kind": "ServiceAccount", "name": "hub", "namespace": name}],
        }
        await self.client.create("rolebindings", named | binding, name)
        return name

    async def grant(self, namespace, mode="repair", verb="apply", **more):
        """What `va-guard rbac | kubectl apply -f -` does."""
        objects = rbac.objects(rbac.Grant(namespace, "hub", mode, **more))
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        lax = "--validate=false" if verb == "apply" else "--ignore-not-found"
        await self.control_plane.run("kubectl", verb, lax, "-f", "-", stdin=listing)

    async def start_hub(
        self, config=SPAWNER, rights="repair", proxied=False, namespace=None, **how
    ):
        """`rights` is a mode of `va-guard rbac`, or None for the chart's Role alone."""
        namespace = namespace or await self.new_namespace()
        if rights:
            await self.grant(namespace, rights)
        proxy = ApiProxy(self.control_plane.url) if proxied else None
        token = await self.control_plane.token(namespace, "hub")
        kubeconfig = self.control_plane.write_kubeconfig(
            namespace, token, proxy and proxy.url, namespace
        )
        own_proxy = how.pop("own_proxy", False)
        hub = Hub(self, namespace, config, kubeconfig, **how)
        self._stack.push_async_callback(hub.stack.aclose)
        if proxy:
            hub.proxy = proxy
            await proxy.start(hub.stack)
        await hub.start(own_proxy)
        return hub

    async def start_sweep(self, hub, program=("va-guard",)):
        """The controller apart, under the account `sweep`, which must have been granted."""
        name, plane = hub.namespace, self.control_plane
        token = await plane.token(name, "sweep")
        kubeconfig = plane.write_kubeconfig(f"{name}-sweep", token, namespace=name)
        command = [*program, "sweep", "--apply", "--every=30", f"--kubeconfig={kubeconfig}"]
        sweep = Process(command, hub.folder / "sweep.log", hub.process.env)
        hub.stack.callback(sweep.kill)
        await until(lambda: "Sweeping" in sweep.log.read_text(), "the sweep to start")
        return sweep

    async def new_student(self, hub, driver=EBS, name=None):
        """One who has never started a server, and has no nodes yet."""
        zone = f"z{next(self._serial)}"
        student = Student(self, hub, name or f"student-{zone}", zone)
        self.cluster.homes[student.name] = (driver, zone)
        self._students.append(student)
        await hub.add_users(student.name)
        return student

    async def student(self, hub, driver=EBS, name=None, nodes=None, **traits):
        """One whose server is running on node A. `nodes` are options for `Cluster.add_node`."""
        student = await self.new_student(hub, driver, name)
        await student.settle_in(nodes, **traits)
        return student

    async def neighbour(self, hub, node, cpus):
        """Another user, whose server has no volume and takes that many of the node's CPUs."""
        neighbour = await self.new_student(hub)
        no_home = {"storage_pvc_ensure": False, "volumes": [], "volume_mounts": []}
        there = {"kubernetes.io/hostname": node.machine.id}
        spawn = await neighbour.spawn(node_selector=there, cpu_guarantee=float(cpus), **no_home)
        assert spawn.succeeded, spawn.messages
        return neighbour

    async def remove(self, student):
        """The user, and every node, pod, attachment and volume of that user's zone."""
        cluster, client, namespace = self.cluster, self.client, student.namespace
        self._students.remove(student)
        await student.leave()
        nodes = [node for node in cluster.nodes.values() if node.zone == student.zone]
        pods = {(namespace, student.pod_name)}
        for node in nodes:
            on_it = (pod["metadata"] for pod in cluster.pods_on[node.name].values())
            pods.update((metadata["namespace"], metadata["name"]) for metadata in on_it)
            await node.destroy(event=False)
            del cluster.nodes[node.name]
        for its_namespace, name in pods:
            await client.delete("pods", name, its_namespace, gracePeriodSeconds=0)
        names = {node.name for node in nodes}
        for name, attachment in list(cluster.attachments.items()):
            if attachment["spec"]["nodeName"] in names:
                cluster.truth.disks.pop(attachment["spec"]["source"]["persistentVolumeName"], None)
                await self._remove_attachment(name)
        for metadata in [claim["metadata"] for claim in cluster.claims.values()]:
            if metadata.get("annotations", {}).get("hub.jupyter.org/username") == student.name:
                await client.delete("persistentvolumeclaims", metadata["name"], namespace)
                await client.delete("persistentvolumes", f"pvc-{metadata['uid']}")
        # KubeSpawner sorts all of the namespace's Events, each second, for each open spawn page.
        about_the_pod = f"involvedObject.name={student.pod_name}"
        await client.request("DELETE", path("events", None, namespace), fieldSelector=about_the_pod)

    async def _remove_attachment(self, name):
        await self.client.patch("volumeattachments", name, {"metadata": {"finalizers": []}})
        await self.client.delete("volumeattachments", name)

    async def clear(self):
        """Remove every server, node, pod, attachment and volume."""
        cluster = self.cluster
        students, self._students = self._students, []
        await asyncio.gather(*(s.leave() for s in students if s.hub.process.is_running))
        for node in list(cluster.nodes.values()):
            await node.destroy(event=False)
        cluster.nodes.clear()
        cluster.truth.disks.clear()
        for namespace, name in list(cluster.pods):
            await self.client.delete("pods", name, namespace, gracePeriodSeconds=0)
        for name in list(cluster.attachments):
            await self._remove_attachment(name)
        for name in list(cluster.node_objects):
            await self.client.delete("nodes", name)
        # Each hub's admission policy runs once for every PV, on each write to an attachment.
        for namespace in {namespace for namespace, _ in cluster.claims}:
            await self.client.delete("persistentvolumeclaims", None, namespace)
        await self.client.delete("persistentvolumes", None)
        await self.client.delete("events", None, "default")
        await until(lambda: not cluster.node_objects, "the nodes to go")
