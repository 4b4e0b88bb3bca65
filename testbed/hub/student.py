"""A user with a home volume, and two nodes that no other user's volume can reach."""

import asyncio
from urllib.parse import quote

from kubespawner.slugs import safe_slug

from testbed.processes import PATIENCE, until

from .process import IMAGE, server_path

WITH_SUBPATH = {"volume_mounts": [{"name": "home", "mountPath": "/home/jovyan", "subPath": "home"}]}
"""Traits for a spawn."""


class Student:
    def __init__(self, bed, hub, name, zone):
        self.hub, self.name, self.zone = hub, name, zone
        self.namespace = hub.namespace
        self.claim = f"claim-{safe_slug(name, max_length=48)}"
        self.pod_name = f"jupyter-{safe_slug(name, max_length=48)}"
        """Of the default server."""
        self.a = self.b = None
        self.has_a_stale_attachment = False
        self._cluster, self._client = bed.cluster, bed.client

    async def settle_in(self, nodes=None, **traits):
        """Run a first server on node A. Then add node B, which the scheduler prefers."""
        self.a = await self._cluster.add_node(f"{self.zone}-a", self.zone, **nodes or {})
        first = await self.spawn(**traits)
        assert first.succeeded, first.messages
        await self.a.taint("testbed/second-choice", "PreferNoSchedule")
        self.b = await self._cluster.add_node(f"{self.zone}-b", self.zone, **nodes or {})

    async def add_node(self, letter):
        """One more that the user's volume can reach."""
        return await self._cluster.add_node(f"{self.zone}-{letter}", self.zone)

    async def begin_spawn(self, server="", **traits):
        return await self.hub.begin_spawn(self.name, server, **traits)

    async def spawn(self, server="", **traits):
        return await (await self.begin_spawn(server, **traits))

    async def spawn_in_place_of_dead_server(self, timeout=PATIENCE):
        """Keep asking: the hub polls a running server each time that its user asks for one."""

        async def is_accepted():
            return (await self.hub.api("POST", server_path(self.name, "")))[0] == 202

        await until(is_accepted, "the hub to see that the server is dead", timeout)
        return await self.hub.open_spawn_page(self.name)

    async def stop(self, server="", timeout=PATIENCE):
        await self.hub.stop_server(self.name, server, timeout)

    async def until_the_hub_sees_it_stopped(self):
        async def is_so():
            return await self.hub.server(self.name) is None

        await until(is_so, "the hub's next poll")

    async def stop_and_detach(self):
        await self.stop()
        await until(lambda: not self.attachments, "the volume to detach")

    async def leave(self):
        """Ask for all of this user's servers to stop, and do not wait."""
        status, model = await self.hub.api("GET", f"/users/{quote(self.name)}")
        for server in model["servers"] if status == 200 else ():
            await self.hub.api("DELETE", server_path(self.name, server))

    async def lose_pod(self):
        """The pod is force-deleted behind the hub's back, and the hub finds out."""
        name = self.pod()["metadata"]["name"]
        await self._client.delete("pods", name, self.namespace, gracePeriodSeconds=0)
        await self.stop()

    @property
    def disk(self):
        return self._cluster.disk_of(self.namespace, self.claim)

    @property
    def attachments(self):
        """By the name of their node."""
        return self._cluster.attachments_of(self.disk)

    def pod(self, server=""):
        for (namespace, _), pod in self._cluster.pods.items():
            notes = pod["metadata"].get("annotations", {})
            owner = (
                notes.get("hub.jupyter.org/username"),
                notes.get("hub.jupyter.org/servername", ""),
            )
            if namespace == self.namespace and owner == (self.name, server):
                return pod
        return None

    def node(self, server=""):
        return self._cluster.nodes.get(self.pod(server)["spec"].get("nodeName"))

    def log(self, containing=""):
        return [line for line in self.hub.guard_lines(f" user={self.name} ") if containing in line]

    async def until_logged(self, *parts, timeout=PATIENCE):
        return await self.hub.until_it_logs(f" user={self.name} ", *parts, timeout=timeout)

    async def events(self):
        """The guard's Events on the claim."""
        selector = f"involvedObject.name={self.claim},source=va-guard"
        return await self._client.list("events", self.namespace, fieldSelector=selector)

    async def pod_events(self, reason):
        """Those about the default server's present pod."""
        selector = f"involvedObject.uid={self.pod()['metadata']['uid']},reason={reason}"
        return await self._client.list("events", self.namespace, fieldSelector=selector)

    async def until_event(self, reason):
        async def find():
            return next((event for event in await self.events() if event["reason"] == reason), None)

        return await until(find, f"the guard's Event {reason}")

    async def create_claim(self, name):
        """As KubeSpawner would for this user."""
        await self._client.create("persistentvolumeclaims", self._claim(name=name), self.namespace)

    @property
    def with_ephemeral_volume(self):
        """Traits for a spawn whose pod has a generic ephemeral volume beside the home."""
        home = {"name": "home", "persistentVolumeClaim": {"claimName": self.claim}}
        scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": self._claim()}}
        return {"volumes": [home, scratch]}

    def _claim(self, **metadata):
        metadata["annotations"] = {"hub.jupyter.org/username": self.name}
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
            "storageClassName": "testbed",
        }
        return {"metadata": metadata, "spec": spec}

    async def service_is_the_pods(self):
        """With `services_enabled`, nobody reaches a server whose Service has gone."""
        service = await self._client.get("services", self.pod_name, self.namespace)
        owners = service["metadata"]["ownerReferences"] if service else ()
        return [owner["uid"] for owner in owners] == [self.pod()["metadata"]["uid"]]

    async def crowd(self, node, count):
        """Put that many small pods on the node, with a volume between them. Returns their names."""
        await self.create_claim(claim := f"crowd-{node.name}")
        names = [f"{claim}-{number}" for number in range(count)]
        spec = {
            "nodeName": node.name,
            "containers": [{"name": "main", "image": IMAGE}],
            "volumes": [{"name": "files", "persistentVolumeClaim": {"claimName": claim}}],
        }
        for name in names:
            pod = {"metadata": {"name": name}, "spec": spec}
            await self._client.create("pods", pod, self.namespace)
        return names

    async def open_viewer(self, node, wait=True):
        """Another program with the claim open. With no node, it is left unscheduled."""
        name = f"viewer-{self.zone}"
        mount = {"name": "files", "mountPath": "/home/jovyan"}
        spec = {
            "containers": [{"name": "main", "image": IMAGE, "volumeMounts": [mount]}],
            "volumes": [{"name": "files", "persistentVolumeClaim": {"claimName": self.claim}}],
            **({"nodeName": node.name} if node else {"schedulerName": "none"}),
        }
        await self._client.create(
            "pods", {"metadata": {"name": name}, "spec": spec}, self.namespace
        )

        def is_running():
            pod = self._cluster.pods.get((self.namespace, name))
            return pod and pod["status"]["phase"] == "Running"

        if node and wait:
            await until(is_running, "the viewer to run")
        return name

    async def close_viewer(self, **options):
        await self._client.delete("pods", f"viewer-{self.zone}", self.namespace, **options)

    async def attach_behind_the_controller(
        self, node, wait=True, attacher=None, after=3, name=None
    ):
        """An attachment that the controller does not know. The disk must have been detached."""
        # The controller confirms a detach by polling, and would take this for the old attachment.
        await asyncio.sleep(after)
        source = {"persistentVolumeName": self.disk.volume}
        attacher = attacher or self.disk.driver.name
        spec = {"attacher": attacher, "nodeName": node.name, "source": source}
        metadata = {"name": name or self.disk.attachment_name(node.name)}
        await self._client.create("volumeattachments", {"metadata": metadata, "spec": spec})

        def is_attached():
            return self.attachments.get(node.name, {}).get("status", {}).get("attached")

        if wait:
            await until(is_attached, "the disk to attach")
