"""A whole node of users at once, against a healthy wave of the same users in the same run."""

import asyncio
from contextlib import suppress
from statistics import median
from time import monotonic

from testbed.bed import Bed
from testbed.cluster.truth import EBS
from testbed.control_plane.client import path
from testbed.hub.process import PLAIN, SPAWNER
from testbed.processes import until
from testbed.simulated.kubelet import SHUTDOWN_TAINT

from .ballast import add_claims
from .report import table, target

WAITING, WAITING_SECONDS, CONTROLLER_CHECK = 60, 30, 60
OTHER_VOLUMES = 400
"""The admission policies check each of the hub's writes once for every PV in the cluster."""
REAL_SIZE = """
c.KubeSpawner.environment = {f"COURSE_SETTING_{n}": "x" * 40 for n in range(25)}
c.JupyterHub.concurrent_spawn_limit = 0
c.Spawner.consecutive_failure_limit = 0
c.Spawner.start_timeout = 900
"""
"""With the hub's own, 45 environment variables."""
_HEADER = [
    "Situation",
    "Median, s",
    "To healthy",
    "Slowest, s",
    "Requests a user",
    "Pods",
    "Conflicts",
]
_CROWDED = """
# With a thousand open pages, KubeSpawner's sorting of Events would be all that is measured.
c.KubeSpawner.events_enabled = False
# A thousand requests at once wait for longer than its defaults allow.
c.KubeSpawner.k8s_api_request_timeout = c.KubeSpawner.k8s_api_request_retry_timeout = 300
c.Spawner.http_timeout = 300
# A stop answers when it is over, or a thousand clients would poll the hub.
c.JupyterHub.tornado_settings = {"slow_spawn_timeout": 0, "slow_stop_timeout": 900}
# The default queue of 128 connections overflows, and TCP's retries would then set the pace.
from functools import partialmethod
from tornado.tcpserver import TCPServer
TCPServer.listen = partialmethod(TCPServer.listen, backlog=4096)
"""


class Class:
    """Users who do everything together."""

    def __init__(self, bed, hub, size, accounts=("hub",)):
        self.bed, self.hub, self._accounts = bed, hub, accounts
        self.users = [f"user-{number}" for number in range(size)]
        self.node = None

    async def move_to_a_new_node(self):
        """The scheduler then prefers it. Returns the last one."""
        old, name = self.node, f"{self.hub.namespace}-node-{len(self.bed.cluster.nodes)}"
        if old and old.machine.in_cluster:
            await old.taint("testbed/second-choice", "PreferNoSchedule")
        self.node = await self.bed.cluster.add_node(name, self.hub.namespace)
        return old

    async def enrol(self):
        await self.hub.add_users(*self.users)
        self.bed.cluster.homes |= dict.fromkeys(self.users, (EBS, self.hub.namespace))
        await self.move_to_a_new_node()
        await self.wave(self.users)

    async def wave(self, users, stop_first=False, event=None, ticking=None):
        """Each user's time runs from one of the kubelet's ticks, so that no wave is luckier."""
        # KubeSpawner filters all of the namespace's Events for each spawn page, every second.
        await self.bed.client.request("DELETE", path("events", namespace=self.hub.namespace))
        await (ticking or self.node).until_next_report()
        position, began = self.bed.control_plane.audit_position(), monotonic()
        if event:
            await event()

        async def one(user):
            if stop_first:
                await self._stop_one(user)
            spawn = await (await self.hub.begin_spawn(user))
            assert spawn.succeeded, spawn.messages
            return monotonic() - began

        seconds = await asyncio.gather(*map(one, users))
        requests = self.requests(position)
        subjects = [(r["verb"], r["objectRef"]["resource"]) for r in requests]
        edits = (r for r in requests if r["verb"] in ("patch", "delete"))
        return {
            "seconds": median(seconds),
            "slowest": max(seconds),
            "requests": len(requests) / len(users),
            "pods": subjects.count(("create", "pods")),
            "conflicts": sum(r["responseStatus"]["code"] == 409 for r in edits),
        }

    def requests(self, position):
        names = {f"system:serviceaccount:{self.hub.namespace}:{name}" for name in self._accounts}
        return [r for r in self.bed.control_plane.audit(position) if r["user"]["username"] in names]

    async def stop(self, users):
        """This is not timed, so it goes in batches that the hub can take."""
        for first in range(0, len(users), 100):
            await asyncio.gather(*map(self._stop_one, users[first : first + 100]))

    async def _stop_one(self, user):
        """A busy hub gives up a stop if its request to the proxy times out. The user asks again."""
        with suppress(AssertionError):
            return await self.hub.stop_server(user, timeout=20)
        await self.hub.stop_server(user, timeout=300)

    async def until_detached(self):
        def is_ours(attachment):
            return attachment["spec"]["nodeName"].startswith(f"{self.hub.namespace}-")

        attachments = self.bed.cluster.attachments
        await until(lambda: not any(map(is_ours, attachments.values())), "the detaches", 900)

    async def healthy_wave(self, users):
        await self.stop(self.users)
        await self.until_detached()
        return await self.wave(users)

    async def quick_restart(self, users):
        old = await self.move_to_a_new_node()
        return await self.wave(users, stop_first=True, ticking=old)

    async def lose_the_node(self, fate):
        old = await self.move_to_a_new_node()
        old.power_off()
        await old.until_not_ready()
        return await self.wave(self.users, stop_first=True, event=lambda: fate(old))


async def measure(size, apart):
    async with Bed(default_timers=True) as bed:
        await add_claims(bed.client, await bed.new_namespace(), range(OTHER_VOLUMES))
        guarded = await _guarded_class(bed, size, apart)
        await guarded.enrol()
        healthy = await guarded.healthy_wave(guarded.users)
        off = await guarded.lose_the_node(lambda node: node.taint(SHUTDOWN_TAINT))
        deleted = await guarded.lose_the_node(lambda node: node.destroy())
        rows = [
            _row(f"Healthy wave of {size}", healthy, healthy),
            _row("Their node is powered off", off, healthy),
            _row("The cloud deletes it", deleted, healthy),
        ]
        where = "apart" if apart else "in the hub"
        table(f"Until servers run, with the controller {where}", _HEADER, rows)
        print()
        for name, wave, more in (("powered off", off, 0), ("deleted", deleted, CONTROLLER_CHECK)):
            is_met = wave["seconds"] <= 1.5 * healthy["seconds"] + more and wave["requests"] <= 12
            target(f"{name}: 1.5 times a healthy wave and {more} s, in 12 requests a user", is_met)
        # A plain hub loses some of a thousand stops, because its requests to the proxy time out.
        if size <= 100:
            await _quick_restarts(guarded, healthy)
            await _silent_node(guarded)
        harms = bed.cluster.truth.take_harms()
        target(f"no disk came to harm ({len(harms)})", not harms)
        print(*guarded.hub.guard_lines("va-guard: error")[:5], sep="\n")


def _config(size):
    return REAL_SIZE + _CROWDED * (size > 100)


async def _guarded_class(bed, size, apart):
    config = SPAWNER + _config(size)
    if not apart:
        return Class(bed, await bed.start_hub(config), size)
    namespace = await bed.new_namespace()
    await bed.grant(namespace, "pin", sweep_account="sweep")
    config += 'c.VAGuard.mode = "pin"'
    hub = await bed.start_hub(config, rights=None, namespace=namespace)
    await bed.start_sweep(hub)
    return Class(bed, hub, size, accounts=("hub", "sweep"))


async def _quick_restarts(guarded, healthy):
    bed, size = guarded.bed, len(guarded.users)
    restart = await guarded.quick_restart(guarded.users)
    plain = Class(bed, await bed.start_hub(PLAIN + _config(size), rights=None), size)
    await plain.enrol()
    plain_restart = await plain.quick_restart(plain.users)
    rows = [_row("Plain KubeSpawner", plain_restart, healthy), _row("Guard", restart, healthy)]
    table("All stop and start at once, on a healthy node", _HEADER, rows)
    print()
    is_fast = restart["seconds"] <= plain_restart["seconds"]
    target("a quick restart is no slower than with plain KubeSpawner", is_fast)
    is_cheap = restart["pods"] == size and restart["requests"] <= 4
    target("it takes one pod and 4 requests a user", is_cheap)


async def _silent_node(guarded):
    hub, users = guarded.hub, guarded.users[:WAITING]
    await guarded.stop(guarded.users)
    await guarded.until_detached()
    await guarded.wave(users)
    old = await guarded.move_to_a_new_node()
    old.power_off()
    await old.until_not_ready()
    await guarded.stop(users)
    spawns = await asyncio.gather(*map(hub.begin_spawn, users))
    await asyncio.gather(*(spawn.until_it_says("not responding") for spawn in spawns))
    await asyncio.sleep(10)  # for the last pods to be created
    position, before, answers = guarded.bed.control_plane.audit_position(), await hub.probe(), []
    for _ in range(WAITING_SECONDS):
        asked = monotonic()
        await hub.api("GET", "/")
        answers.append(monotonic() - asked)
        await asyncio.sleep(1 - answers[-1])
    rate = len(guarded.requests(position)) / WAITING_SECONDS
    share = ((await hub.probe())["cpu_seconds"] - before["cpu_seconds"]) / WAITING_SECONDS
    await guarded.stop(users)
    tainted = monotonic()
    await old.taint(SHUTDOWN_TAINT)
    await guarded.until_detached()
    header = ["Requests a second", "Of the hub's core", "Hub's slowest answer, ms"]
    row = [f"{rate:.2f}", f"{share:.0%}", f"{1000 * max(answers):.0f}"]
    header.append("Their volumes are free after the taint, with nobody waiting, s")
    table(
        f"{WAITING} spawns wait on a silent node",
        header,
        [[*row, f"{monotonic() - tainted:.1f}"]],
    )
    print()
    target("2 requests a second", rate <= 2)


def _row(name, wave, healthy):
    ratio = wave["seconds"] / healthy["seconds"]
    figures = f"{wave['seconds']:.1f}", f"{ratio:.2f}", f"{wave['slowest']:.1f}"
    return [name, *figures, f"{wave['requests']:.1f}", wave["pods"], wave["conflicts"]]
