"""Ending a server's pod, in a stop or to make way for a spawn, without leading Kubernetes to harm.

Kubernetes forces a detach 6 minutes after a pod's object goes, and never while it stays.
"""

import asyncio
from collections.abc import Callable
from math import inf

from ..controller.queue import now
from ..kube import parse
from ..rules import for_admins, for_users, timings
from ..rules.decision import Action, Reason
from ..rules.facts import Host, Kubelet, Pod
from ..rules.for_users import Notice
from ..rules.machines import could_be_mounted_twice, why_it_cannot_write
from .guard import Guard
from .private import Seams

_SILENT = "the node is silent, so the pod's object stays, and Kubernetes forces no detach"


class OldPod:
    def __init__(self, guard: Guard, spawner: Seams, pod: Pod) -> None:
        self._guard, self._spawner, self._first_seen = guard, spawner, pod
        self.uid, self._began = pod.uid, now()
        self._ended_at = inf
        self._told: set[Reason] = set()

    @classmethod
    def of(cls, guard: Guard, spawner: Seams) -> "OldPod | None":
        item = spawner.va_pod()
        pod = parse.pod(item) if item else None
        return cls(guard, spawner, pod) if pod else None

    @property
    def is_dead(self) -> bool:
        """Its machine is shown to be off or gone, and a controller is about to remove it."""
        controller, pod = self._guard.controller, self._first_seen
        if not (
            pod.node
            and controller.has_seen_all.is_set()
            and controller.repairs_happen(pod.namespace)
        ):
            return False
        if not controller.cases.dead_server(pod, controller.hosts.get(pod.node)):
            return False
        statuses = map(controller.status_of, self._guard.cache.attachments_on[pod.node])
        return not any(status and status.lacks_right_to for status in statuses)

    async def may_be_forced(self) -> bool:
        """A volume that cannot be read is left to KubeSpawner's ways."""
        guard, pod = self._guard, self._now()
        if pod is None or pod.node is None:
            return True
        with guard.contained("stop", pod.user):
            async with asyncio.timeout(timings.FIRST_LOOK):
                await guard.parts.feed.catch_up(pod.namespace, pod.claims)
        hosts, policy = guard.controller.hosts, guard.controller.cases.policy
        at_risk = [
            volume
            for volume in filter(None, guard.cache.volumes_of(pod))
            if could_be_mounted_twice(volume, policy)
            and not why_it_cannot_write(hosts.get(pod.node), volume, pod.created, policy)
        ]
        # With no attachment, only the kubelet's removal of the pod shows that it has unmounted.
        if not all(volume.attach_required for volume in at_risk):
            return False
        if not (at_risk and pod.holds_its_volumes):
            return True
        hosts.listen(pod.node)
        return hosts.history(pod.node).heard_after >= self._began

    def is_not_worth_waiting_for(self) -> bool:
        """For a stop that has asked for its deletion."""
        pod = self._now()
        if pod is None or pod.node is None or not pod.deleting:
            return False
        hosts, is_overdue = self._guard.controller.hosts, self._age >= timings.GRACE
        if not pod.running:
            self._ended_at = min(self._ended_at, now())
        if now() - self._ended_at >= timings.GRACE:
            why = "no container runs, and the kubelet keeps the pod, as it does until it unmounts"
            self._tell("stop", pod, Reason.STILL_MOUNTED, why)
            return True
        if is_overdue and pod.running:
            hosts.listen(pod.node, 2 * timings.REACTION)  # KubeSpawner asks at least every 5 s
        host = hosts.get(pod.node)
        is_deleted = host.node is None and self._guard.parts.feed.is_healthy
        if host.kubelet is Kubelet.SILENT or (is_deleted and is_overdue):
            self._tell("stop", pod, Reason.MAY_BE_WRITING, _SILENT, host)
            return True
        return False

    async def make_way(self, say: Callable[[Notice, Reason], None]) -> None:
        """Gracefully for a few seconds on a Ready node, and then by force if that is safe."""
        writer, hosts = self._guard.parts.writer, self._guard.controller.hosts
        pod, has_asked = self._now(), False
        has_had_its_time = bool(pod and pod.deleting and not pod.running)
        while pod := self._now():
            host = hosts.get(pod.node) if pod.node else None
            is_patient = host and host.ready and self._age < timings.GRACE and not has_had_its_time
            if not is_patient and await self.may_be_forced():
                async with asyncio.timeout(timings.REACTION):
                    await writer.delete_pod(pod)
                # KubeSpawner would take this pod for the next one, while its reflector has it.
                deadline = now() + timings.FIRST_LOOK
                while self._now() and now() < deadline:
                    await asyncio.sleep(timings.QUICK_GLANCE / 2)
                return
            if not has_asked:
                async with asyncio.timeout(timings.REACTION):
                    await writer.delete_pod(pod, timings.GRACE)
                has_asked = True
            elif host and not is_patient:
                say(*self._why_it_stays(pod, host))
            is_early = self._age < timings.GRACE
            await asyncio.sleep(timings.QUICK_GLANCE if is_early else timings.GLANCE)

    def _why_it_stays(self, pod: Pod, host: Host) -> tuple[Notice, Reason]:
        if not host.ready:
            self._tell(Action.WAIT, pod, Reason.MAY_BE_WRITING, _SILENT, host)
            return for_users.may_be_writing(host), Reason.MAY_BE_WRITING
        why = "the kubelet has not ended the old pod, which has a block device that nothing fences"
        self._tell(Action.WAIT, pod, Reason.STOPPING, why)
        return for_users.STOPPING, Reason.STOPPING

    def _tell(
        self, verb: str, pod: Pod, reason: Reason, why: str, lost: Host | None = None
    ) -> None:
        if reason in self._told:
            return
        self._told.add(reason)
        guard = self._guard
        step = for_admins.step_for_pod(pod.namespace, pod.name)
        if lost and not lost.ready:
            scope = guard.cache.scope
            step = for_admins.step_for_node(lost, scope.namespace, scope.user_namespace_prefix)
        if verb == Action.WAIT:
            guard.reports.metrics.decisions.labels(verb, reason).inc()
        name = f"{pod.namespace}/{pod.name}"
        fields = {"user": pod.user, "pod": name, "node": pod.node, "reason": reason, "proof": why}
        guard.log.info("%s", for_admins.log_line(verb, **fields, **step.fields))

    def _now(self) -> Pod | None:
        item = self._spawner.va_pod()
        is_the_same = item and item["metadata"]["uid"] == self.uid
        return parse.pod(item) if item and is_the_same else None

    @property
    def _age(self) -> float:
        return now() - self._began
