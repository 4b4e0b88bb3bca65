"""The lists and watches that fill a cache. Node Leases are left out: they change all the time."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..rules import timings
from ..rules.facts import Claim, Pod, Volume
from ..rules.starts import HARMLESS_WARNINGS, PAST_THE_MOUNT_EVENTS, PROVISIONING_EVENT, Event
from . import api as kinds
from . import parse
from .api import Api, ApiError, Json, together
from .cache import Cache
from .rights import CLOUD_EVENT_NAMESPACE
from .tasks import keep_running, now
from .watch import Watch, read_item

CLOUD_DELETIONS = "reason=DeletingNode,involvedObject.kind=Node"
# A field selector can only rule reasons out. These are the ones that every start and stop has.
_ROUTINE = (
    *("Scheduled", "SuccessfulAttachVolume", "Created", "Started", "Killing"),
    *("WaitForFirstConsumer", "ExternalProvisioning", "Provisioning", "ProvisioningSucceeded"),
)
_POD_EVENTS = ",".join(f"reason!={reason}" for reason in (*_ROUTINE, *HARMLESS_WARNINGS))


@dataclass
class _Namespace:
    claims: Watch[Claim]
    pods: Watch[Pod]
    events: Watch[Event] | None
    has_volumes: bool
    """False until the PVs of a newly adopted namespace are fetched. The first list skipped them."""
    needed_at: float = field(default_factory=now)

    @property
    def watches(self) -> list[Watch[Any]]:
        return [self.claims, self.pods, *([self.events] if self.events else [])]


class Feed:
    def __init__(self, api: Api, cache: Cache, *, pod_events: bool = False) -> None:
        self._api, self._cache, self._wants_pod_events = api, cache, pod_events
        self._cluster: list[Watch[Any]] = [
            Watch(api, kinds.ATTACHMENTS, cache.attachments, parse.attachment),
            Watch(api, kinds.VOLUMES, cache.volumes, self._our_volume),
            Watch(api, kinds.NODES, cache.nodes, parse.node),
            Watch(api, kinds.CSI_NODES, cache.node_ids, parse.node_ids),
            Watch(api, kinds.CSI_DRIVERS, cache.attach_required, parse.attach_required),
        ]
        self._cloud_deletions = Watch(
            api,
            kinds.EVENTS,
            cache.cloud_deletions,
            parse.cloud_deletion,
            CLOUD_EVENT_NAMESPACE,
            fieldSelector=CLOUD_DELETIONS,
        )
        scope = cache.scope
        self._home = self._new_namespace(None if scope.cluster_wide else scope.namespace)
        self._adopted: dict[str, _Namespace] = {}
        self._newly_adopted = asyncio.Queue[str]()
        cache.is_current = self.is_current

    # The state of the watches

    @property
    def is_healthy(self) -> bool:
        return self.is_current(self._cache.scope.namespace)

    def is_current(self, namespace: str) -> bool:
        """Whether all that a decision about this namespace needs is complete and up to date."""
        part = self._part_for(namespace)
        return bool(part and part.has_volumes) and all(w.is_current for w in self._needed(part))

    def pod_events_are_current(self, namespace: str) -> bool:
        part = self._part_for(namespace)
        return bool(part and part.events and part.events.is_current)

    def stale_watches(self) -> Iterator[tuple[str, list[Watch[Any]]]]:
        """The watches that are not current, grouped by what the guard cannot see without them."""
        groups = {"cluster": self._needed(self._home)}
        if self.is_healthy:
            groups["events"] = [self._cloud_deletions, *self._home.watches]
            groups |= {f"namespace/{n}": [p.claims, p.pods] for n, p in self._adopted.items()}
        for name, watches in groups.items():
            if stale := [watch for watch in watches if not watch.is_current]:
                yield name, stale

    def distrust_watches(self, cause: Exception) -> None:
        """What silences one watch, such as a gateway, most likely silences the others too."""
        adopted = (watch for part in self._adopted.values() for watch in part.watches)
        for watch in (*self._cluster, self._cloud_deletions, *self._home.watches, *adopted):
            watch.distrust(cause)

    # Filling the cache

    async def list_once(self) -> None:
        """For a command that takes one look. Raises ApiError or OddObject."""
        await together(watch.list() for watch in self._needed(self._home))
        try:
            await self._cloud_deletions.list()
        except ApiError as error:
            # Without these Events, the guard only has less proof.
            if error.status != 403:
                raise

    async def run(self, on_failure: Callable[[Exception], None]) -> None:
        """Runs until it is cancelled."""
        async with asyncio.TaskGroup() as group:
            for watch in (*self._cluster, self._cloud_deletions, *self._home.watches):
                group.create_task(keep_running(partial(watch.run, on_failure), on_failure))
            while True:
                follow = partial(self._follow, await self._newly_adopted.get(), on_failure)
                group.create_task(keep_running(follow, on_failure))

    def adopt(self, namespace: str) -> None:
        """A profile can put a server in any namespace, which is then watched while it is in use."""
        scope = self._cache.scope
        if part := self._adopted.get(namespace):
            part.needed_at = now()
        elif namespace not in scope:
            scope.adopted.add(namespace)
            if not scope.cluster_wide:
                self._adopted[namespace] = self._new_namespace(namespace, has_volumes=False)
                self._newly_adopted.put_nowait(namespace)

    async def catch_up(self, namespace: str, claim_names: Iterable[str]) -> bool:
        """Waits until the cache has these claims' volumes. False if it is known that it cannot."""
        self.adopt(namespace)
        while not self.is_current(namespace):
            if any(w.has_failed or w.is_refused for w in self._needed(self._part_for(namespace))):
                return False
            await asyncio.sleep(timings.FAST_POLL_INTERVAL / 2)
        if namespace in self._adopted:
            claims = (self._cache.claims.get((namespace, name)) for name in claim_names)
            await self._fetch_volumes(list(filter(None, claims)))
        return True

    async def _follow(self, namespace: str, on_failure: Callable[[Exception], None]) -> None:
        """Watches an adopted namespace, until it has no pod or attachment left."""
        part = self._adopted[namespace]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(watch.run(on_failure)) for watch in part.watches]
            while (
                claims := self._in_use(namespace)
            ) or now() - part.needed_at < timings.IDLE_NAMESPACE:
                if all(watch.is_current for watch in self._needed(part)):
                    await self._fetch_volumes(claims)
                    part.has_volumes = True
                await asyncio.sleep(
                    timings.IDLE_NAMESPACE / 4 if part.has_volumes else timings.FAST_POLL_INTERVAL
                )
            for task in tasks:
                task.cancel()
            self._drop(namespace)

    def _in_use(self, namespace: str) -> list[Claim]:
        cache = self._cache
        return [
            claim
            for claim in cache.claims.items.values()
            if claim.namespace == namespace
            and claim.volume
            and (cache.attachments_of[claim.volume] or cache.pods_using[namespace, claim.name])
        ]

    async def _fetch_volumes(self, claims: Collection[Claim]) -> None:
        """Reads the claims' PVs once. From then on, the watch of PVs keeps them up to date."""
        volumes = self._cache.volumes
        for name in (claim.volume for claim in claims):
            if name and not volumes.get(name):
                item = await self._api.get(kinds.VOLUMES, name)
                if item and not volumes.get(name):
                    volumes.put(name, read_item(item, self._our_volume), from_watch=False)

    def _drop(self, namespace: str) -> None:
        cache = self._cache
        cache.scope.adopted.discard(namespace)
        for watch in self._adopted.pop(namespace).watches:
            watch.forget()
        for name, volume in list(cache.volumes.items.items()):
            if volume.claim.namespace == namespace:
                cache.volumes.put(name, None, from_watch=False)

    def _part_for(self, namespace: str) -> _Namespace | None:
        scope = self._cache.scope
        is_home = scope.cluster_wide or namespace == scope.namespace
        return self._home if is_home else self._adopted.get(namespace)

    def _needed(self, part: _Namespace | None) -> list[Watch[Any]]:
        return [*self._cluster, part.claims, part.pods] if part else []

    def _new_namespace(self, name: str | None, *, has_volumes: bool = True) -> _Namespace:
        api, cache = self._api, self._cache
        events = Watch(api, kinds.EVENTS, cache.pod_events, _event, name, fieldSelector=_POD_EVENTS)
        return _Namespace(
            Watch(api, kinds.CLAIMS, cache.claims, parse.claim, name),
            Watch(api, kinds.PODS, cache.pods, parse.pod_with_claims, name),
            events if self._wants_pod_events else None,
            has_volumes,
        )

    def _our_volume(self, pv: Json) -> Volume | None:
        scope, namespace = self._cache.scope, pv["spec"].get("claimRef", {}).get("namespace", "")
        return parse.volume(pv) if scope.cluster_wide or namespace in scope else None


def _event(item: Json) -> Event | None:
    reason, is_about_a_pod = item.get("reason"), item["involvedObject"].get("kind") == "Pod"
    is_news = item.get("type") == "Warning" or reason in PAST_THE_MOUNT_EVENTS
    is_useful = (is_about_a_pod and is_news) or reason == PROVISIONING_EVENT
    return parse.pod_event(item) if is_useful else None
