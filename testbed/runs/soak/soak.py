"""The soak's users, and its verdict.

The seed fixes each actor's choices. How those interleave is up to the real control plane.
"""

import asyncio
import json
import random
import re
import sys
from collections import Counter
from itertools import pairwise

import aiohttp

from testbed.cluster.truth import CINDER, CLOUD_DIRECTOR, EBS, LONGHORN, NFS, RBD, SCALEWAY
from testbed.hub.process import SPAWNER, server_path
from testbed.processes import Process, until

from .faults import ZONE, Faults
from .sabotage import SABOTAGES
from .verdicts import SpawnWitness, guards_part_in

DRIVERS = [EBS, RBD, NFS, CLOUD_DIRECTOR, CINDER, SCALEWAY, LONGHORN]
START_TIMEOUT = 45
CONFIG = f"""
c.KubeSpawner.start_timeout = {START_TIMEOUT}
c.Spawner.poll_interval = 10
# In proportion to the short timeout.
from jupyterhub_va_guard.rules import timings
timings.FAILING_WHEN_UNPINNED = timings.MOVE = 7
"""
# What KubeSpawner raises when the API fails it; anything else is taken for the guard's bug.
_API_TROUBLE = re.compile(r"ApiException|TimeoutError|aiohttp\.|CancelledError")
_SPAWNS_AT_ONCE = 64  # the chart's concurrent_spawn_limit
_LONGEST_RUN = 120  # with 25 s, a missing check of holders goes unnoticed


class Soak:
    def __init__(self, bed, seed, students, nodes, sabotage=None, longest_run=_LONGEST_RUN):
        self._longest_run = longest_run
        self.spawns, self.violations = Counter(), []
        self.admin_releases = self.hub_exits = 0
        self._bed, self._seed, self._sabotage = bed, seed, sabotage
        self._student_count, self._node_count = students, nodes

    def _rng(self, actor):
        return random.Random(f"{self._seed}/{actor}")

    async def run(self, spawns, report=lambda: None):
        await self._set_up()
        faults, play = self.faults, self.faults.play
        of_a_claim = [
            faults.detach_fails,
            faults.another_pod_takes_the_claim,
            faults.stale_attachment,
        ]
        of_a_node, calm = faults.of_a_node, (5, 300)
        if self._sabotage:  # only the faults that its check is there for, so that it shows soon
            aims, faults.shortest_cut = SABOTAGES[self._sabotage].faults, 47
            of_a_node = [fault for fault in of_a_node if fault.__name__ in aims]
            if of_a_claim := [fault for fault in of_a_claim if fault.__name__ in aims]:
                calm = (1, 10)
        async with asyncio.TaskGroup() as group:
            for node in self._nodes if of_a_node else ():
                group.create_task(play(self._rng(node.name), of_a_node, (3, 45), node))
            for student in self._students:
                group.create_task(self._use_the_hub(self._rng(student.name), student))
                if of_a_claim:
                    group.create_task(play(self._rng(student.claim), of_a_claim, calm, student))
            group.create_task(play(self._rng("sickness"), [faults.one_node_is_sick], (0, 5)))
            group.create_task(play(self._rng("api"), faults.of_the_api, (3, 20)))
            killers = [self.hub_killed, faults.controller_manager_killed]
            group.create_task(play(self._rng("processes"), killers, (20, 100)))
            while self.spawns.total() < spawns and not self.find_violations():
                await asyncio.sleep(2)
                await self._restart_hub_if_it_exited()
                report()
            faults.called_off.set()
        if not self.find_violations():
            await self._check_that_everyone_can_start()
        self._sweep.kill()
        return self.find_violations()

    async def _set_up(self):
        bed, config, va_guard = self._bed, SPAWNER + CONFIG, ["va-guard"]
        if self._sabotage:
            config += (
                f"from testbed.runs.soak.sabotage import SABOTAGES\nSABOTAGES[{self._sabotage!r}]()"
            )
            va_guard = [sys.executable, "-m", "testbed.runs.soak.sabotage", self._sabotage]
        self.hub = hub = await bed.start_hub(config, proxied=True)
        self._hub_is_ours = asyncio.Lock()
        self.faults = Faults(bed, hub)
        self._nodes = [await self.faults.new_node() for _ in range(self._node_count)]
        self._students = []
        for number in range(self._student_count):
            student = await bed.new_student(hub, name=f"soak-{number}")
            aim = self._sabotage and SABOTAGES[self._sabotage].driver
            bed.cluster.homes[student.name] = (aim or DRIVERS[number % len(DRIVERS)], ZONE)
            self._students.append(student)
        sweep = [*va_guard, "sweep", "--apply", "--every=10"]
        self._sweep = Process(sweep, hub.folder / "sweep.log", hub.process.env)
        hub.stack.callback(self._sweep.kill)
        await until(lambda: "Sweeping" in self._sweep.log.read_text(), "the sweep to start")

    async def hub_killed(self, rng, _):
        async with self._hub_is_ours:
            try:
                tasks = await self.hub.passing_tasks()
            except (ConnectionError, json.JSONDecodeError):
                return  # it is exiting by itself, which is judged below
            if len(tasks) > 5 * len(self._students):
                self.violations.append(f"tasks pile up: {Counter(tasks)}")
            await self.faults.hub_killed(rng, None)

    async def _restart_hub_if_it_exited(self):
        if self._hub_is_ours.locked() or self.hub.process.is_running:
            return
        async with self._hub_is_ours:
            last_run = self.hub.log_of_this_run
            since_success = last_run.partition("Aborting due to")[0].rpartition("seconds to start")[
                2
            ]
            own_failures = re.findall("Unhandled error starting|failed to start in", since_success)
            if len(own_failures) < 5 and "halting Hub" not in last_run:
                self.violations.append(f"the hub exited:\n{last_run[-3000:]}")
            self.hub_exits += 1
            await self.hub.restart()

    async def _use_the_hub(self, rng, student):
        while await self.faults.pause(rng, 0, rng.choice([0.2, 3, 10])):
            try:
                await self._start_and_stop(rng, student)
            except (aiohttp.ClientError, AssertionError):
                await self.faults.pause(rng, 1, 3)  # the hub is down

    async def _start_and_stop(self, rng, student):
        path, patience = server_path(student.name, ""), rng.choice([rng.uniform(0, 3)] + [99] * 9)
        if (await self.hub.api("POST", path))[0] in (201, 202):
            page = asyncio.ensure_future(self.hub.open_spawn_page(student.name))
            waiting = asyncio.ensure_future(self.faults.pause(rng, patience, patience))
            witness = SpawnWitness(self._bed.cluster, self.faults, student)
            while not (page.done() or waiting.done()):
                witness.look()
                await asyncio.wait(
                    [page, waiting], timeout=0.5, return_when=asyncio.FIRST_COMPLETED
                )
            outcome = "cancelled" if not page.done() else _outcome(page)
            self.spawns[outcome] += 1
            if outcome.startswith("failed") and page.result().seconds > 0.85 * START_TIMEOUT:
                self.violations += witness.judge_timeout(page.result())
            page.cancel()
            waiting.cancel()
            if outcome == "started":
                await self.faults.pause(rng, 0, rng.choice([1, 5, self._longest_run]))
        await self.hub.stop_server(student.name, timeout=START_TIMEOUT + 20)

    async def _check_that_everyone_can_start(self):
        """An admin follows the runbook for the disks of machines that went with no evidence."""
        hub, plane = self.hub, self._bed.control_plane
        if "Aborting due to" in hub.log_of_this_run:
            await until(lambda: not hub.process.is_running, "the hub to exit, as it announced")
        await self._restart_hub_if_it_exited()
        where = ["--namespace", hub.namespace]

        turn = asyncio.Semaphore(_SPAWNS_AT_ONCE)

        async def start(student):
            await student.stop()
            async with turn:
                spawn = await student.spawn(start_timeout=300)
            if not spawn.succeeded:
                told = await plane.run("va-guard", "explain", student.name, *where)
                self.violations.append(
                    f"{student.name} cannot start: {spawn.messages}\n{told.stdout}"
                )

        def release(node):
            return plane.run("va-guard", "release", f"node/{node}", "-y", *where, check=False)

        async def admin():
            while True:
                status = await plane.run("va-guard", "status", *where, "-o", "json")
                stuck = json.loads(status.stdout)["items"]
                nodes = {item["node"] for item in stuck if item["reason"] == "may-be-writing"}
                await asyncio.gather(*map(release, nodes))
                self.admin_releases += len(nodes)
                await asyncio.sleep(10)

        on_call = asyncio.create_task(admin())
        try:
            await asyncio.gather(*map(start, self._students))
            await asyncio.gather(*(student.stop() for student in self._students))
            await hub.until_idle(timeout=200)
        except AssertionError as error:
            left = await plane.run("va-guard", "status", *where)
            tasks, errors = await hub.passing_tasks(), re.findall(r"\w+Error: .*", hub.log)[-3:]
            self.violations.append(f"{error}\nTasks: {tasks}\nLast errors: {errors}\n{left.stdout}")
        finally:
            on_call.cancel()
        if await hub.metric("held_spawns"):
            self.violations.append("held_spawns did not return to zero")

    def harms(self):
        """Each one, with the guard's part in it, if any."""
        cluster, requests = self._bed.cluster, self.hub.requests(guard_only=True)
        return [(h, guards_part_in(h, requests, cluster.in_use_at)) for h in cluster.truth.harms]

    def find_violations(self):
        found = [f"the guard caused harm by {part}: {harm}" for harm, part in self.harms() if part]
        found += [
            f"the hub forced {pod} off a node that is cut off" for pod in self.faults.forced_off
        ]
        found += [f"the test bed crashed: {error!r}" for error in self._bed.cluster.crashes]
        return found + self.violations

    def find_bugs(self):
        """Errors in the logs that no injected fault explains."""
        lines = self.hub.log.splitlines()
        bugs = [a for a, b in pairwise(lines) if "va-guard: " in a and "Traceback" in b]
        for record in re.split(r"^(?=\[\w \d{4}-)", self.hub.log, flags=re.M):
            innermost = record.rpartition('File "')[2]
            if "/jupyterhub_va_guard/" in innermost and not _API_TROUBLE.search(innermost):
                bugs += [record] * ("Your server c" not in innermost)
        return bugs + ["the sweep crashed"] * ("Traceback" in self._sweep.log.read_text())

    def decisions(self):
        text = self.hub.log + self._sweep.log.read_text()
        acts = "pin|withdraw|release|drop-finalizer|remove-server|leak"
        return Counter(map(" ".join, re.findall(rf"va-guard: ({acts}) .*? reason=(\S+)", text)))


def _outcome(page):
    if page.exception() or not page.result().events:
        return "lost in a hub restart"
    if page.result().succeeded:
        return "started"
    said_why = "could not start in time" in page.result().failure
    return "failed with the guard's reason" if said_why else "failed otherwise"
