"""A controller in virtual time, with facts put straight into its cache and its writes noted.

It is for timing alone. What the API server and Kubernetes do is tested against the real ones.
"""

import asyncio
import functools
import logging
from dataclasses import replace

import async_solipsism
from cases import ATTACHED_AT, BEFORE, EBS, SERVER
from prometheus_client import CollectorRegistry

from jupyterhub_va_guard.controller.controller import Controller
from jupyterhub_va_guard.controller.metrics import Metrics
from jupyterhub_va_guard.controller.repair import Writing
from jupyterhub_va_guard.controller.reports import Reports
from jupyterhub_va_guard.kube.cache import Cache, Scope
from jupyterhub_va_guard.kube.read import LeaseRead, NodeRead
from jupyterhub_va_guard.kube.tasks import now
from jupyterhub_va_guard.rules.decision import Policy
from jupyterhub_va_guard.rules.facts import (
    SHUTDOWN_TAINT,
    Attachment,
    Claim,
    Node,
    Volume,
    attachment_name,
)


def in_virtual_time(test):
    """The test gets a World, and fails if the controller crashes."""

    @functools.wraps(test)
    def run(**arguments):
        async def main():
            world = arguments["world"]
            await test(**arguments)
            assert not any(task.done() for task in world.tasks)
            assert not any(record.exc_info for record in world.records)

        with asyncio.Runner(loop_factory=async_solipsism.EventLoop) as runner:
            runner.run(main())

    return run


class World(logging.Handler):
    """One node, named a. It stands where the controller's reader and writer do."""

    label = "va-guard/jhub"

    def __init__(self):
        super().__init__()
        self.cache, self.registry = Cache(Scope("jhub")), CollectorRegistry()
        self.records, self.tasks, self.requests, self.events = [], [], [], []
        self.writes = []
        """(time, what, how many volumes)"""
        self.renews = True
        self.has_rights = True
        self.latency = 0
        self.errors = {}
        """By the name of a method: raised in its place."""
        self._renewal = 0

    def start(self, policy=None):
        log = logging.Logger("virtual")
        log.addHandler(self)
        metrics = Metrics("test", self.registry)
        reports = Reports(log, metrics, self.cache, self)
        self.controller = Controller(self.cache, self, policy or Policy(), reports)
        metrics.statuses = self.controller.statuses
        self.cache.nodes.put("a", Node("a", "node-uid", "1", BEFORE, True, provider="aws"))
        loops = self.controller.run(), Writing(self.controller, self, self).run(), reports.run()
        self.tasks = [asyncio.create_task(loop) for loop in loops]

    def emit(self, record):
        self.records.append(record)

    def lines(self, verb):
        messages = (record.getMessage() for record in self.records)
        return [line for line in messages if line.startswith(f"va-guard: {verb} ")]

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"test_va_guard_{name}", labels)

    # The cluster

    async def run_servers(self, count=1, driver=EBS):
        cache, entries = self.cache, []
        for n in range(count):
            claim = Claim("jhub", f"claim-{n}", f"claim-uid-{n}", f"pv-{n}", user=f"user-{n}")
            pod = replace(SERVER, name=f"pod-{n}", uid=f"pod-uid-{n}", claims=(claim.name,))
            name = attachment_name(driver, f"vol-{n}", "a")
            cache.claims.put(("jhub", claim.name), claim)
            cache.volumes.put(claim.volume, Volume(claim.volume, claim, driver, f"vol-{n}"))
            cache.pods.put(("jhub", pod.name), pod)
            item = Attachment(
                name, name, "1", claim.volume, driver, "a", ATTACHED_AT, attached=True
            )
            cache.attachments.put(name, item)
            entries.append(f"kubernetes.io/csi/{driver}^vol-{n}")
        self.edit_node(volumes_in_use=tuple(entries), volumes_attached=tuple(entries))
        await asyncio.sleep(1)

    def stop_servers(self):
        for key in list(self.cache.pods.items):
            self.cache.pods.put(key, None)
        return now()

    def edit_node(self, **changes):
        self.cache.nodes.put("a", replace(self.cache.nodes.get("a"), **changes))

    def edit_attachments(self, **changes):
        for name, item in list(self.cache.attachments.items.items()):
            self.cache.attachments.put(name, replace(item, **changes))

    def detach(self):
        for name in list(self.cache.attachments.items):
            self.cache.attachments.put(name, None)

    def shut_down(self):
        self.renews = False
        self.edit_node(ready=False, unreachable=True, taints=frozenset({SHUTDOWN_TAINT}))

    # The reader and the writer

    async def _request(self, name):
        self.requests.append((now(), name))
        await asyncio.sleep(self.latency)
        if error := self.errors.get(name):
            raise error

    async def lease(self, _):
        asked = now()
        await self._request("lease")
        if self.renews:
            self._renewal = now() // 10
        return LeaseRead(str(self._renewal), asked, now())

    async def node(self, name, _):
        began, lease = now(), await self.lease(name)
        pods_asked = now()
        await self._request("node")
        pods = list(self.cache.pods.items.values())
        return NodeRead(self.cache.nodes.get(name), {}, lease, pods, began, pods_asked)

    async def may(self, *_):
        await self._request("may")
        return self.has_rights

    async def _write(self, what, count, is_fresh):
        if not is_fresh():
            return False
        await self._request(what)
        self.writes.append((now(), what, count))
        return True

    async def remove_entries(self, node, entries, is_fresh):
        if written := await self._write("remove_entries", len(entries), is_fresh):
            self.edit_node(volumes_in_use=tuple(set(node.volumes_in_use) - entries))
        return written

    async def delete_attachment(self, attachment, is_fresh):
        if written := await self._write("delete_attachment", 1, is_fresh):
            self.cache.attachments.put(attachment.name, replace(attachment, deleting=True))
        return written

    async def remove_server(self, pod, is_fresh):
        if written := await self._write("delete_pod", 1, is_fresh):
            self.cache.pods.put((pod.namespace, pod.name), None)
        return written

    async def record_event(self, claim, reason, *_, **__):
        self.events.append(reason)
