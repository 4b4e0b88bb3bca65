"""Carries out what `rules/stops.py` decides, for a stop or to make way for a spawn."""

import asyncio
from contextlib import AbstractContextManager
from math import inf

from ..kube import parse
from ..kube.api import NODES, Json, together
from ..kube.tasks import now
from ..rules import for_admins, for_users, stops, timings
from ..rules.decision import Action, Reason
from ..rules.facts import Host, Kubelet, Volume
from ..rules.spawn.state import Cause
from .guard import Guard
from .private import SpawnerOverrides


class Stop:
    """Follows the deletion of one pod. Its methods catch the guard's own errors."""

    def __init__(self, guard: Guard, spawner: SpawnerOverrides, item: Json) -> None:
        self.why_pod_remains: Cause | None = None
        self._guard, self._spawner, self._pod = guard, spawner, parse.pod(item)
        self._parts, self._hosts = guard.parts, guard.controller.hosts
        self._began, self._last_read_at = now(), -inf
        self._volumes: list[Volume] | None = None
        self._host: Host | None = None
        self._is_watched = spawner.va_pod(self._pod.uid) is not None
        self._reported: set[Reason] = set()

    @classmethod
    async def of(
        cls, guard: Guard, spawner: SpawnerOverrides, *, read_if_unwatched: bool = False
    ) -> "Stop | None":
        """None if there is no pod.

        KubeSpawner's watch lacks a pod if it lags, or if the pod has other labels.
        `read_if_unwatched` then asks the API server.
        """
        with guard.catching_errors("stop", spawner.user.name):
            item = spawner.va_pod()
            if item is None and read_if_unwatched:
                async with asyncio.timeout(timings.SPAWN_REQUEST_TIMEOUT):
                    item = await guard.parts.reader.pod(spawner.namespace, spawner.pod_name)
            return cls(guard, spawner, item) if item else None
        return None

    async def is_dead(self) -> bool:
        """Whether the pod's machine is proven off or gone, and a controller will remove the pod."""
        controller, pod = self._guard.controller, self._pod
        if not (pod.node and self._cache_is_current and controller.repairs_happen(pod.namespace)):
            return False
        return (
            bool(controller.cases.dead_server(pod, self._hosts.get(pod.node)))
            and not controller.lacks_a_right_on(pod.node)
            and await self._node_is_confirmed(pod.node)
        )

    async def may_be_forced(self) -> bool:
        """Whether the pod may be force-deleted.

        If its volumes cannot be read, the answer is yes, as in plain KubeSpawner.
        """
        volumes = await self._read_volumes()
        if not stops.unfenced(volumes, self._guard.controller.cases.policy):
            return True
        if self._pod.node and self._cache_is_current:
            self._host = self._hosts.get(self._pod.node)
            if not self._rules_allow_force(volumes, self._host):
                return False
        elif now() - self._last_read_at < timings.REREAD_INTERVAL:
            return False
        self._last_read_at, reader = now(), self._parts.reader
        with self._catching_errors():
            async with asyncio.timeout(timings.SPAWN_REQUESTS_TIMEOUT):
                item = await reader.pod(self._pod.namespace, self._pod.name)
                if item is None or (node := (pod := parse.pod(item)).node) is None:
                    return True
                self._pod, fresh = pod, await reader.node_alone(node)
            self._host = self._hosts.history(node).host(fresh, {}, now())
            return self._rules_allow_force(volumes, self._host)
        return False

    async def end_wait_if_pod_is_stuck(self) -> None:
        """Ends KubeSpawner's wait for a pod that is kept by a silent node or a stuck unmount."""
        ended_at, pause = inf, timings.FAST_POLL_INTERVAL
        with self._catching_errors():
            while self._age < self._spawner.start_timeout:
                await asyncio.sleep(pause)
                if not (self._is_watched and await self._is_still_there()):
                    return
                pod, pause = self._pod, timings.POLL_INTERVAL
                if not (pod.node and pod.deleting):
                    continue
                ended_at = inf if pod.running else min(ended_at, now())
                if await self._node_is_silent(pod.node):
                    host = self._hosts.get(pod.node)
                    self._log_once(
                        "stop", Reason.MAY_BE_WRITING, stops.what_kubernetes_does(pod), host
                    )
                elif now() - ended_at >= timings.GRACE:
                    why = "the server has ended, but its pod stays until the volume is unmounted"
                    self._log_once("stop", Reason.STILL_MOUNTED, why)
                if self._reported:
                    return self.treat_as_deleted()

    async def remove_old_pod(self) -> None:
        """Removes the pod so that a new one can take its name.

        It deletes gracefully for a few seconds on a Ready node, and then by force if that is safe.
        If a request fails, KubeSpawner later gets a 409, and removes the pod if that is safe.
        """
        has_asked = self._pod.deleting
        has_ended = has_asked and not self._pod.running
        with self._catching_errors():
            while await self._is_still_there():
                node = self._pod.node
                is_ready = node and (self._hosts.get(node).ready or not self._cache_is_current)
                is_graceful = is_ready and self._age < timings.GRACE and not has_ended
                is_forced = not is_graceful and await self.may_be_forced()
                if is_forced or not has_asked:
                    async with asyncio.timeout(timings.SPAWN_REQUEST_TIMEOUT):
                        await self._parts.writer.delete_pod(
                            self._pod, timings.GRACE * (not is_forced)
                        )
                    if is_forced:
                        break
                elif not is_graceful:
                    self._report_why_pod_remains()
                has_asked, is_early = True, self._age < timings.GRACE
                await asyncio.sleep(
                    timings.FAST_POLL_INTERVAL if is_early else timings.POLL_INTERVAL
                )
        self.treat_as_deleted()

    def treat_as_deleted(self) -> None:
        """Hides the pod from KubeSpawner, which would wait for it or take it for the next."""
        self._spawner.va_ignored_pod_uids |= {self._pod.uid}

    async def _is_still_there(self) -> bool:
        pod = self._pod
        item = self._spawner.va_pod(pod.uid)
        if not self._is_watched:
            item = await self._parts.reader.pod(pod.namespace, pod.name)
        if item and item["metadata"]["uid"] == pod.uid:
            self._pod = parse.pod(item)
        return self._pod is not pod

    async def _read_volumes(self) -> list[Volume]:
        """Reads them from the API server if the cache is not current or lacks one."""
        pod, reader = self._pod, self._parts.reader
        volumes = self._guard.cache.volumes_of(pod)
        if not (self._cache_is_current and all(volumes)):
            with self._catching_errors():
                if self._volumes is None:
                    async with asyncio.timeout(timings.SPAWN_REQUESTS_TIMEOUT):
                        reads = (reader.volume_of(pod.namespace, name) for name in pod.claims)
                        self._volumes = list(filter(None, await together(reads)))
                return self._volumes
        return list(filter(None, volumes))

    def _rules_allow_force(self, volumes: list[Volume], host: Host) -> bool:
        self._hosts.follow_lease(host.name)
        return stops.may_be_forced(
            self._pod,
            volumes,
            host,
            self._guard.controller.cases.policy,
            lease_was_renewed=self._hosts.history(host.name).lease_renewed_after >= self._began,
        )

    async def _node_is_silent(self, name: str) -> bool:
        if not self._cache_is_current:
            return False
        is_overdue, host = self._age >= timings.GRACE, self._hosts.get(name)
        if is_overdue and self._pod.running:
            self._hosts.follow_lease(name)
        is_silent = host.kubelet is Kubelet.SILENT or (host.node is None and is_overdue)
        return is_silent and await self._node_is_confirmed(name)

    async def _node_is_confirmed(self, name: str) -> bool:
        with self._catching_errors():
            async with asyncio.timeout(timings.SPAWN_REQUEST_TIMEOUT):
                return await self._parts.confirmer.all_agree([(NODES, name)])
        return False

    def _report_why_pod_remains(self) -> None:
        if (host := self._host) and not host.ready:
            self._log_once(
                Action.WAIT, Reason.MAY_BE_WRITING, stops.what_kubernetes_does(self._pod), host
            )
            self.why_pod_remains = Cause(Reason.MAY_BE_WRITING, for_users.old_pod_stays(host), True)
        else:
            why = "the old pod has not ended, and forcing it out could mount its disk twice"
            self._log_once(Action.WAIT, Reason.STOPPING, why)
            self.why_pod_remains = Cause(Reason.STOPPING, for_users.STOPPING, True)

    def _log_once(self, verb: str, reason: Reason, why: str, lost: Host | None = None) -> None:
        if reason in self._reported:
            return
        self._reported.add(reason)
        guard, pod, scope = self._guard, self._pod, self._guard.cache.scope
        step = for_admins.step_for_pod(pod.namespace, pod.name)
        if lost and not lost.ready:
            step = for_admins.step_for_node(lost, scope.namespace, scope.user_namespace_prefix)
        if verb == Action.WAIT:
            guard.reports.metrics.decisions.labels(verb, reason).inc()
        name = f"{pod.namespace}/{pod.name}"
        fields = {"user": pod.user, "pod": name, "node": pod.node, "reason": reason, "proof": why}
        guard.log.info("%s", for_admins.log_line(verb, **fields, **step.fields))

    @property
    def _cache_is_current(self) -> bool:
        return self._guard.cache.is_current(self._pod.namespace)

    @property
    def _age(self) -> float:
        return now() - self._began

    def _catching_errors(self) -> AbstractContextManager[None]:
        return self._guard.catching_errors("stop", self._pod.user)
