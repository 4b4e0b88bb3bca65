"""The soak's faults. Each one lasts a while, and mends itself, at once if it is called off."""

import asyncio
import contextlib
from collections import Counter
from itertools import count

from .api_proxy import failure, is_from_guard
from .kubelet import SHUTDOWN_TAINT
from .processes import until

ZONE = "soak"


class Faults:
    def __init__(self, bed, hub):
        self.played = Counter()
        self.called_off = asyncio.Event()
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
        return await self._bed.cluster.add_node(name or f"node-{next(self._serial)}", ZONE)

    @property
    def of_a_node(self):
        return [
            self.cut_off,
            self.powered_off,
            self.deleted,
            self.deleted_while_running,
            self.cordoned,
            self.filled,
            self.unmounts_stick,
        ]

    async def cut_off(self, rng, node):
        node.cut_off()
        await self.pause(rng, 5, 50)
        await self._bring_back(node)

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

    async def deleted_while_running(self, rng, node):
        await node.remove_from_cluster()
        successor = await self._replace(rng, node)
        await self.pause(rng, 30, 90)
        node.power_off()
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
        process.kill()
        await self.pause(rng, 0, 20)
        process.start()

    @property
    def of_the_api(self):
        return [self.api_slow, self.api_429s, self.api_500s, self.watch_dropped, self.watch_expired]

    async def api_slow(self, rng, _):
        await self._interfere(rng, lambda request: asyncio.sleep(rng.expovariate(1 / 0.3)))

    async def api_429s(self, rng, _):
        await self._refuse_some(rng, 429)

    async def api_500s(self, rng, _):
        await self._refuse_some(rng, 500)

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
