"""The soak's faults. Each one lasts a while, and mends itself, at once if it is called off."""

import asyncio
import contextlib
from collections import Counter
from itertools import count

from testbed.cluster.events import timestamp
from testbed.cluster.truth import RBD
from testbed.control_plane.api_proxy import ODD_ANSWERS, failure, is_from_guard
from testbed.control_plane.client import unless_overtaken
from testbed.processes import until
from testbed.simulated.kubelet import SHUTDOWN_TAINT
from testbed.simulated.node import DEVICE_NOT_FOUND

ZONE = "soak"


def _stop_all_but_the_unfenced_mounts(node):
    """What it still has mounted, it can write to again."""
    kept = {disk: set() for disk in node.machine.mounts if disk.driver is RBD}
    node.power_off()
    node.machine.mounts.update(kept)


class Faults:
    def __init__(self, bed, hub):
        self.played = Counter()
        self.called_off = asyncio.Event()
        self.forced_off = []
        """Pods that left the API while their machine was cut off and wrote to an unfenced disk."""
        self.control_is_down = self.guard_is_blind = False
        self.shortest_cut = 2
        self._bed, self._hub = bed, hub
        self._serial = count(1)

    async def pause(self, rng, shortest, longest):
        """False once the faults are called off."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.called_off.wait(), rng.uniform(shortest, longest))
        return not self.called_off.is_set()

    async def play(self, rng, faults, calm, subject=None):
        """One fault after another. A fault of a node returns the node that takes its place."""
        while await self.pause(rng, *calm):
            fault = rng.choice(faults)
            self.played[fault.__name__.replace("_", " ")] += 1
            subject = await fault(rng, subject) or subject

    async def new_node(self, name=None):
        number = next(self._serial)
        provider = ("aws", "openstack", None)[number % 3]
        return await self._bed.cluster.add_node(name or f"node-{number}", ZONE, provider)

    @property
    def of_a_node(self):
        return [
            self.cut_off,
            self.cut_off_with_a_fast_clock,
            self.powered_off,
            self.boots_under_the_taint,
            self.hibernated,
            self.cut_off_under_a_taint_that_was_left,
            self.the_cloud_cannot_see_it,
            self.karpenters_finalizer_is_stripped,
            self.deleted,
            self.deleted_with_a_late_event,
            self.deleted_by_karpenter,
            self.deleted_while_running,
            self.cordoned,
            self.filled,
            self.unmounts_stick,
        ]

    async def cut_off(self, rng, node):
        node.cut_off()
        await self.pause(rng, 3, 3)  # for what was on its way to the API
        writing = self._unfenced_servers_on(node)
        await self.pause(rng, self.shortest_cut, 47)
        still_there = self._bed.cluster.pods_on[node.name]
        self.forced_off += [name for uid, name in writing.items() if uid not in still_there]
        await self._bring_back(node)

    def _unfenced_servers_on(self, node):
        cluster = self._bed.cluster
        return {
            uid: pod["metadata"]["name"]
            for uid, pod in cluster.pods_on[node.name].items()
            if pod["status"]["phase"] == "Running"
            and pod["metadata"]["name"].startswith("jupyter-")
            and any(disk.driver is RBD for disk in cluster.disks_of(pod))
        }

    async def cut_off_with_a_fast_clock(self, rng, node):
        node.clock_skew = 30
        await self.pause(rng, 3, 5)
        staying = asyncio.create_task(self._keep_ready(node))
        await node.cordon(rng.random() < 0.5)  # or every new pod is pinned there, and holds it
        await self.cut_off(rng, node)
        await node.cordon(False)
        staying.cancel()
        node.clock_skew = 0

    async def _keep_ready(self, node):
        """As Kubernetes' default grace period would, which is four times the test bed's."""
        for _ in range(25):
            ready = node.ready_condition | {"lastHeartbeatTime": timestamp()}
            status = {"status": {"conditions": [ready]}}
            await self._bed.client.patch("nodes", f"{node.name}/status", status)
            await asyncio.sleep(2)

    async def hibernated(self, rng, node):
        """Only some clouds count that as shut down."""
        if node.provider_id.startswith("aws"):
            _stop_all_but_the_unfenced_mounts(node)
            await node.until_not_ready()
            await node.taint(SHUTDOWN_TAINT)
            await self.pause(rng, 2, 25)
            await self._bring_back(node)
            await node.taint(SHUTDOWN_TAINT, on=False)

    async def cut_off_under_a_taint_that_was_left(self, rng, node):
        await node.taint(SHUTDOWN_TAINT)
        await self.cut_off(rng, node)
        await node.taint(SHUTDOWN_TAINT, on=False)

    async def the_cloud_cannot_see_it(self, rng, node):
        _stop_all_but_the_unfenced_mounts(node)
        await node.until_not_ready()
        await node.post_deletion_event()
        return await self.deleted_while_running(rng, node)

    async def karpenters_finalizer_is_stripped(self, rng, node):
        await node.add_karpenter_finalizer()
        await node.remove_from_cluster(cut_off=False)
        await self.pause(rng, 0, 10)
        await self._bed.client.patch("nodes", node.name, {"metadata": {"finalizers": []}})
        await self.pause(rng, 30, 60)
        await node.destroy(event=False)
        return await self._replace(rng, node)

    async def boots_under_the_taint(self, rng, node):
        """The cloud's taint lands late, when the machine has mounted its pods' disks again."""
        node.power_off()
        await node.until_not_ready()
        node.boot()
        await until(lambda: node.ready_condition["status"] == "False", f"{node.name} to report")
        await node.taint(SHUTDOWN_TAINT)
        await self.unmounts_stick(rng, node)
        await self._bring_back(node)
        await node.taint(SHUTDOWN_TAINT, on=False)

    async def powered_off(self, rng, node):
        node.power_off()
        if rng.random() < 0.7:
            await node.shut_down()
        await self.pause(rng, 2, 25)
        await self._bring_back(node)
        await node.taint(SHUTDOWN_TAINT, on=False)

    async def _bring_back(self, node):
        node.come_back()
        await until(lambda: node.is_ready, f"{node.name} to be Ready")

    async def deleted(self, rng, node):
        await node.destroy()
        return await self._replace(rng, node)

    async def deleted_with_a_late_event(self, rng, node):
        node.power_off()
        await node.until_not_ready()
        await node.destroy(event=False)
        await self.pause(rng, 1, 20)
        await node.post_deletion_event()
        return await self._replace(rng, node)

    async def deleted_by_karpenter(self, rng, node):
        await node.add_karpenter_finalizer()
        await node.remove_from_cluster()
        await self.pause(rng, 2, 30)
        await node.destroy(event=False)
        return await self._replace(rng, node)

    async def deleted_while_running(self, rng, node):
        await node.remove_from_cluster()
        successor = await self._replace(rng, node)
        await self.pause(rng, 30, 90)
        await node.destroy(event=False)
        return successor

    async def _replace(self, rng, node):
        await self.pause(rng, 0, 20)
        is_rebuilt = rng.random() < 0.5
        self.played["rebuilt under its old name"] += is_rebuilt
        return await self.new_node(node.name if is_rebuilt else None)

    async def cordoned(self, rng, node):
        await node.cordon()
        await self.unmounts_stick(rng, node, chance=0.5)
        await node.cordon(False)

    async def filled(self, rng, node):
        await node.fill()
        await self.unmounts_stick(rng, node, chance=0.5)
        await node.empty()

    async def unmounts_stick(self, rng, node, chance=1):
        node.stick_unmounts(rng.random() < chance)
        await self.pause(rng, 10, 40)
        node.stick_unmounts(False)

    async def one_node_is_sick(self, rng, _):
        """It stays Ready, for longer than a spawn may take."""
        node = rng.choice([n for n in self._bed.cluster.nodes.values() if n.machine.in_cluster])
        trait = rng.choice(["mount_error", "attach_error"])
        setattr(node, trait, DEVICE_NOT_FOUND)
        await self.pause(rng, 60, 90)
        setattr(node, trait, None)
        await self.pause(rng, 45, 45)  # so that no spawn meets two

    async def stale_attachment(self, rng, student):
        """It names another node than the one where the server runs, and no disk is behind it."""
        cluster, client, disk = self._bed.cluster, self._bed.client, student.disk
        free = [
            n
            for n in cluster.nodes.values()
            if n.is_ready and disk and n.name not in student.attachments
        ]
        if not (free and disk.driver.unplugs and disk.plugged_into):
            return
        node = rng.choice(free)
        name = disk.attachment_name(node.name)
        with unless_overtaken():
            student.has_a_stale_attachment = True
            await student.attach_behind_the_controller(node, wait=False, after=0)
            await client.patch(
                "volumeattachments", f"{name}/status", {"status": {"attached": True}}
            )
            await self.pause(rng, 20, 30)
            if node.machine not in disk.plugged_into:
                await client.patch("volumeattachments", name, {"metadata": {"finalizers": []}})
                await client.delete("volumeattachments", name)
        student.has_a_stale_attachment = False

    async def detach_fails(self, rng, student):
        if disk := student.disk:
            disk.detach_error = "rpc error: code = Internal desc = injected"
            await self.pause(rng, 2, 15)
            disk.detach_error = None

    async def another_pod_takes_the_claim(self, rng, student):
        await student.open_viewer(rng.choice(list(self._bed.cluster.nodes.values())), wait=False)
        await self.pause(rng, 2, 25)
        await student.close_viewer(gracePeriodSeconds=0)

    async def hub_killed(self, rng, _):
        await self._hub.restart(while_down=lambda: self.pause(rng, 0, 3))

    async def controller_manager_killed(self, rng, _):
        process = self._bed.control_plane.controller_manager
        self.control_is_down = True
        process.kill()
        await self.pause(rng, 0, 20)
        process.start()
        await self.pause(rng, 3, 3)
        self.control_is_down = False

    @property
    def of_the_api(self):
        return [
            self.api_slow,
            self.api_429s,
            self.api_500s,
            self.gateway_answers_oddly,
            self.watch_dropped,
            self.watch_expired,
            self.watches_fall_silent,
        ]

    async def api_slow(self, rng, _):
        await self._interfere(rng, lambda request: asyncio.sleep(rng.expovariate(1 / 0.3)))

    async def api_429s(self, rng, _):
        await self._refuse_some(rng, 429)

    async def api_500s(self, rng, _):
        await self._refuse_some(rng, 500)

    async def gateway_answers_oddly(self, rng, _):
        async def answer(request):
            return (
                rng.choice(ODD_ANSWERS)() if is_from_guard(request) and rng.random() < 0.2 else None
            )

        await self._interfere(rng, answer)

    async def watches_fall_silent(self, rng, _):
        self.guard_is_blind = self._hub.proxy.watches_are_frozen = True
        await self.pause(rng, 2, 25)
        self._hub.proxy.watches_are_frozen = False
        await self.pause(rng, 5, 5)
        self.guard_is_blind = False

    async def watch_dropped(self, rng, _):
        await self._hub.proxy.break_watches(expired=False)

    async def watch_expired(self, rng, _):
        await self._hub.proxy.break_watches(expired=True)

    async def _refuse_some(self, rng, status):
        async def refuse(request):
            # KubeSpawner fails a spawn on its first error, and five of those end the hub.
            return (
                failure(status)
                if rng.random() < (0.2 if is_from_guard(request) else 0.03)
                else None
            )

        await self._interfere(rng, refuse)

    async def _interfere(self, rng, interference):
        self._hub.proxy.interfere = interference
        await self.pause(rng, 2, 8)
        self._hub.proxy.interfere = None
