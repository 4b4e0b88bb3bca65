"""Takes one spawn's snapshots, from the cache, KubeSpawner's pod and the clock."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..kube import parse
from ..kube.api import ATTACHMENTS, CLAIMS, NODES, PODS, Json, Kind
from ..kube.store import Key
from ..kube.tasks import now
from ..rules import starts, timings
from ..rules.decide import decide
from ..rules.decision import Reason
from ..rules.facts import Attachment, Volume
from ..rules.spawn.state import HeldVolume, Phase, Snapshot, State
from ..rules.starts import Obstacle, PodStatus
from .guard import Guard
from .private import SpawnerOverrides

_DELETED = PodStatus("", None, lost=True, deleted=True)


class Snapshots:
    """Only `confirm` and `look_for_a_late_pod` make requests."""

    def __init__(
        self,
        guard: Guard,
        spawner: SpawnerOverrides,
        claim_names: Sequence[str],
        priority_class: str,
    ) -> None:
        self._parts, self._cache, self._controller = guard.parts, guard.cache, guard.controller
        self._spawner, self._namespace, self._name = spawner, spawner.namespace, spawner.pod_name
        self._claims, self._priority_class = claim_names, priority_class
        self.expect_a_new_pod()

    def expect_a_new_pod(self) -> None:
        self._pod: PodStatus | None = None
        self._was_watched, self._read_at = False, now()

    def take(self, state: State, clock: Snapshot, *, has_fresh_pod: bool = False) -> Snapshot:
        """Adds the cluster's state to `clock`, which has only the times and the old pod."""
        if state.phase is not Phase.CLEARING and not has_fresh_pod:
            self._take_the_watched_pod()
        pod = None if state.phase is Phase.CLEARING else self._pod
        if not self._cache.is_current(self._namespace):
            obstacle = starts.obstacle(pod, (), (), None) if pod and pod.node else None
            return replace(
                clock, pod=pod, obstacle=obstacle, cache_is_current=False, events_are_current=False
            )
        cache, controller, hints = self._cache, self._controller, self._controller.hints
        claims = [cache.claims.get((self._namespace, name)) for name in self._claims]
        volumes = tuple(filter(None, (cache.volume_of(self._namespace, c) for c in self._claims)))
        held = tuple(
            self._held(volume, attachment)
            for volume in volumes
            if volume.can_block_a_spawn
            for attachment in cache.attachments_of[volume.name]
        )
        node = (pod.node or state.attempt.node) if pod else None
        events_are_current = self._parts.feed.pod_events_are_current(self._namespace)
        obstacle = self._obstacle(pod, events_are_current) if pod else None
        named_node, last_node = self._where_the_disk_may_be(obstacle, volumes, node)
        nodes = {each.attachment.node for each in held}
        return replace(
            clock,
            pod=pod,
            obstacle=obstacle,
            events_are_current=events_are_current,
            policy=controller.policy_in(self._namespace),
            claim_is_being_deleted=any(claim and claim.deleting for claim in claims),
            volumes=volumes,
            held=held,
            host=controller.hosts.get(node) if node else None,
            was_just_freed=any(controller.was_just_freed(volume.name) for volume in volumes),
            named_node=named_node,
            last_node=last_node,
            sick_nodes=hints.sick_nodes(),
            could_preempt_on=frozenset(
                name for name in nodes if hints.could_preempt(self._priority_class, name)
            ),
        )

    async def confirm(self, seen: Snapshot, *, with_pod: bool) -> bool:
        """Whether fresh reads agree with the snapshot. The pod is not compared, only read again."""
        is_confirmed = await self._parts.confirmer.all_agree(self._subjects(seen))
        if with_pod:
            await self._read_the_pod()
        return is_confirmed

    async def look_for_a_late_pod(self) -> None:
        """Reads a pod that KubeSpawner's watch has not shown. It may have come and gone."""
        if not self._was_watched and now() - self._read_at >= timings.REREAD_INTERVAL:
            async with asyncio.timeout(timings.SPAWN_REQUEST_TIMEOUT):
                await self._read_the_pod()

    async def _read_the_pod(self) -> None:
        self._read_at = now()
        self._pod = _status_of(await self._parts.reader.pod(self._namespace, self._name))

    def _take_the_watched_pod(self) -> None:
        item = self._spawner.va_pod()
        if item or self._was_watched:
            self._pod, self._was_watched = _status_of(item), True
        if item and self._cache.is_current(self._namespace):
            self._parts.confirmer.expect_pod((self._namespace, self._name), item["metadata"]["uid"])

    def _held(self, volume: Volume, attachment: Attachment) -> HeldVolume:
        controller = self._controller
        case, status = controller.case_of(volume, attachment), controller.status_of(attachment)
        others = tuple(pod for pod in case.holders if pod.name != self._name)
        case = replace(
            case, holders=others, holders_are_dead=case.holders_are_dead and bool(others)
        )
        policy = controller.policy_in(self._namespace)
        decision = decide(case, policy)
        return HeldVolume(
            case,
            status.permitted(decision, policy) if status else decision,
            bool(status and status.may_be_released_now(now(), policy)),
            controller.hints.had_failed_pin(attachment),
        )

    def _obstacle(self, pod: PodStatus, events_are_current: bool) -> Obstacle | None:
        cache = self._cache
        # A pod's ephemeral claims can fail too, and only the pod itself names them.
        watched = cache.pods.get((self._namespace, self._name))
        names = watched.claims if watched and watched.uid == pod.uid else self._claims
        claims = filter(None, (cache.claims.get((self._namespace, name)) for name in names))
        volumes = list(filter(None, (cache.volume_of(self._namespace, name) for name in names)))
        return starts.obstacle(
            pod,
            [a for v in volumes for a in cache.attachments_of[v.name] if a.node == pod.node],
            [volume.name for volume in volumes],
            cache.events_of[pod.uid] if events_are_current else None,
            [event for claim in claims if not claim.volume for event in cache.events_of[claim.uid]],
        )

    def _where_the_disk_may_be(
        self, obstacle: Obstacle | None, volumes: Sequence[Volume], node: str | None
    ) -> tuple[str | None, str | None]:
        """Returns the node that an attach error names, and the node that last had the volume."""
        if not (node and obstacle and obstacle.reason is Reason.ATTACH_FAILING):
            return None, None
        cache, hints = self._cache, self._controller.hints
        named = starts.node_named_in(obstacle.quote or "", cache.node_aliases(), node)
        failing = (
            v.name for v in volumes if any(a.attach_error for a in cache.attachments_of[v.name])
        )
        last = next(filter(None, map(hints.last_node_of, failing)), None)

        def if_open(name: str | None) -> str | None:
            found = cache.nodes.get(name or "")
            return name if found and found.ready and not found.draining else None

        return if_open(named), if_open(last)

    def _subjects(self, seen: Snapshot) -> Iterator[tuple[Kind, Key]]:
        if seen.claim_is_being_deleted:
            yield from ((CLAIMS, (self._namespace, name)) for name in self._claims)
        if seen.host:
            yield NODES, seen.host.name
        for each in seen.held:
            yield NODES, each.attachment.node
            yield ATTACHMENTS, each.attachment.name
            yield from ((PODS, (pod.namespace, pod.name)) for pod in each.case.holders[:1])


def _status_of(item: Json | None) -> PodStatus:
    return parse.pod_status(item) if item else _DELETED
