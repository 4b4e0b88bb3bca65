"""Removing the pod of a server whose node is shown to be off or gone."""

import asyncio
from dataclasses import replace
from time import monotonic

from kubespawner import KubeSpawner

from .. import messages
from ..decide import decide, server_is_dead
from ..decision import Decision
from ..inquiry import EVIDENCE_SECONDS, Inquiry
from ..kube import parse, read
from ..kube.api import Json
from . import server_pod
from .guard import Faults, Guard

_POLL_SECONDS = 5.0


class DeadServerCheck:
    """Lives as long as its spawner, so that the settle time runs across polls."""

    def __init__(self, guard: Guard, spawner: KubeSpawner) -> None:
        self._guard, self._spawner = guard, spawner
        self._faults = Faults(guard, "poll", spawner.user.name)
        self._inquiries: dict[str, Inquiry] = {}
        self._told = False

    async def remove_if_dead(self, patience: float | None = _POLL_SECONDS) -> bool:
        """Never raises: the hub takes a failed poll at start-up for a stopped server."""
        guard, pod = self._guard, server_pod.current(self._spawner)
        node_name = server_pod.node_of(pod)
        if pod and node_name and parse.claim_names(pod) and guard.options.mode != "pin":
            with self._faults.contained():
                async with asyncio.timeout(patience):
                    is_ready = await guard.ready_nodes.has(node_name)
                    return not is_ready and await self._try(pod, node_name)
        return False

    async def keep_checking(self) -> None:
        """For as long as a stop is waiting for its pod to go. The stop does not wait for this."""
        pause = 1.0
        while True:
            await asyncio.sleep(pause)
            await self.remove_if_dead(patience=None)
            pause = min(pause + 0.5, 10.0)

    async def _try(self, pod: Json, node_name: str) -> bool:
        guard, spawner = self._guard, self._spawner
        await guard.attachments.ready()
        for name in parse.claim_names(pod):
            if name not in self._inquiries:
                claim = await read.claim(guard.api, spawner.namespace, name)
                volume = claim and await read.volume(guard.api, claim)
                if not volume:
                    return False
                self._inquiries[name] = Inquiry(guard.actor, volume, own_pod=spawner.pod_name)
        began, cases = monotonic(), []
        for inquiry in self._inquiries.values():
            there = [
                a.name for a in guard.attachments.of(inquiry.volume.name) if a.node == node_name
            ]
            for case in await inquiry.look(there):
                cases.append((inquiry, replace(case, wanted_here=False)))  # but for this pod
        volumes, policy = [each.volume for each in self._inquiries.values()], guard.actor.policy
        if not server_is_dead(volumes, [case for _, case in cases], policy):
            return False
        decisions = [(inquiry, decide(case, policy)) for inquiry, case in cases]
        proof = next(decision for _, decision in decisions if decision.rule in (3, 4, 5))
        if guard.actor.observe_only:
            self._tell("would-remove-server", node_name, proof)
            return False
        # Without the right to release, removing the pod would only start Kubernetes' own timer.
        for inquiry, decision in decisions:
            if decision.write and not await inquiry.is_allowed(decision.write):
                return False
        if monotonic() - began > EVIDENCE_SECONDS:
            return False
        # First: a stop ends as soon as its pod is gone, and cancels this.
        self._tell("remove-server", node_name, proof)
        await server_pod.force_delete(guard.api, spawner, pod)
        return True

    def _tell(self, verb: str, node_name: str, decision: Decision) -> None:
        if self._told:
            return
        self._told, spawner = True, self._spawner
        line = messages.log_line(
            verb,
            user=spawner.user.name,
            pod=f"{spawner.namespace}/{spawner.pod_name}",
            node=node_name,
            rule=decision.rule,
            reason=decision.reason,
            proof=decision.proof,
        )
        self._guard.log.warning("%s", line)
        self._guard.actor.on_decision(verb, decision.reason)
