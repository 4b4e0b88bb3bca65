"""Fills a cache with only what concerns one target, which is much quicker in a large hub.

No selector finds a user's claims or a volume's attachments. So those kinds are listed in a brief
form, as an index, and only the objects that matter are read whole.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable
from typing import TypeVar

from ..kube import api as kinds
from ..kube import parse
from ..kube.api import Api, Json, Kind, together
from ..kube.cache import Cache
from ..kube.feed import CLOUD_DELETIONS
from ..kube.rights import CLOUD_EVENT_NAMESPACE
from ..kube.store import Store
from ..kube.watch import key_of, read_item
from ..rules.facts import Pod
from . import names
from .session import unless_forbidden

T = TypeVar("T")
ClaimKey = tuple[str, str]
_MOST_ATTACHMENTS = 20
"""Beyond this many, as for a folder that every node mounts, whole lists are quicker."""


async def read_one_target(api: Api, cache: Cache, typed: str) -> bool:
    """False if the whole hub must be read: the target is unknown, or has many attachments."""
    kind, name = names.split_kind(typed)
    return kind != "node" and await _TargetReader(api, cache).read(kind, name)


class _TargetReader:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._namespace = None if cache.scope.cluster_wide else cache.scope.namespace
        self._attachment_rows: list[Json] = []
        self._pods: dict[str, Pod] = {}
        """Every pod that has been read, by its UID. Most do not concern the target."""

    async def read(self, kind: str | None, typed: str) -> bool:
        """A name with no kind is read in all of its meanings, so that `find` can choose."""
        cache, name = self._cache, typed.rpartition("/")[2]
        self._attachment_rows, users_claims, named_claims, _, _ = await asyncio.gather(
            self._api.table(kinds.ATTACHMENTS),
            self._claims_of_user(None if kind else typed),
            self._named(kinds.CLAIMS, name if kind in (None, "claim") else ""),
            self._read_pods_named(name if kind in (None, "pod") else ""),
            self._read_drivers_and_cloud_events(),
        )
        if any(row["Node"] == name for row in self._attachment_rows):
            return False
        volumes = {row["PV"] for row in self._attachment_rows if row["Name"] == name}
        volumes |= {name} if kind in (None, "pv") else set()
        if named_claims:
            volumes |= await self._volumes_made_for(name)
        await self._read_volumes(volumes)
        claims = {
            (each["metadata"]["namespace"], each["metadata"]["name"]) for each in named_claims
        }
        claims |= {(each["namespace"], each["name"]) for each in users_claims}
        claims |= {(each.claim.namespace, each.claim.name) for each in cache.volumes.items.values()}
        claims = {key for key in claims | _claims_of(self._pods.values()) if key[0] in cache.scope}
        if not (claims and await self._read_claims(claims)):
            return False
        await self._read_pods_on_other_nodes(users_claims)

        # A pod counts as dead only if all of its volumes have a proof, so those are read too.
        users = {each["annotations"][parse.USER] for each in users_claims}
        near = [p for p in self._pods.values() if p.user in users or claims & _claims_of([p])]
        if not await self._read_claims(more := _claims_of(near) - claims):
            return False
        for pod in self._pods.values():
            if (claims | more) & _claims_of([pod]):
                cache.pods.put((pod.namespace, pod.name), pod, from_watch=False)
        return True

    async def _claims_of_user(self, typed: str | None) -> list[Json]:
        """The metadata of each. `typed` may be USER, USER/SERVER or USER:SERVER."""
        if typed is None:
            return []
        users = {typed, typed.partition("/")[0], typed.rpartition(":")[0]}
        users |= {user.lower() for user in users}
        everything = await self._api.metadata(kinds.CLAIMS, self._namespace)
        return [each for each in everything if each.get("annotations", {}).get(parse.USER) in users]

    async def _volumes_made_for(self, claim_name: str) -> set[str]:
        """A deleted claim of the same name can have left a PV that is still attached."""
        rows = await self._api.table(kinds.VOLUMES)
        return {row["Name"] for row in rows if row["Claim"].partition("/")[2] == claim_name}

    async def _read_claims(self, keys: Collection[ClaimKey]) -> bool:
        """Also reads their volumes, attachments and nodes. False if those are too many."""
        api, cache = self._api, self._cache
        found = await together(api.get(kinds.CLAIMS, name, where) for where, name in keys)
        _put(cache.claims, parse.claim, found)
        await self._read_volumes(claim.volume or "" for claim in cache.claims.items.values())
        rows = [row for row in self._attachment_rows if cache.volume(row["PV"])]
        if len(rows) > _MOST_ATTACHMENTS:
            return False
        new = [row for row in rows if not cache.attachments.get(row["Name"])]
        nodes = {row["Node"] for row in new}
        attachments, node_items, csi_nodes, _ = await asyncio.gather(
            together(api.find(kinds.ATTACHMENTS, row["Name"]) for row in new),
            together(api.get(kinds.NODES, node) for node in nodes),
            together(api.get(kinds.CSI_NODES, node) for node in nodes),
            together(self._read_pods(fieldSelector=f"spec.nodeName={n}") for n in nodes),
        )
        _put(cache.attachments, parse.attachment, attachments)
        _put(cache.nodes, parse.node, node_items)
        _put(cache.node_ids, parse.node_ids, csi_nodes)
        return True

    async def _read_volumes(self, wanted: Iterable[str]) -> None:
        new = {name for name in wanted if names.is_valid(name)} - set(self._cache.volumes.items)
        found = await together(self._api.get(kinds.VOLUMES, name) for name in new)
        _put(self._cache.volumes, parse.volume, found)

    async def _read_pods_on_other_nodes(self, users_claims: Iterable[Json]) -> None:
        """A pod with no attachment on its node is Pending, unless any node can mount its volume."""
        volumes = filter(None, map(self._cache.volume, map(str, self._cache.volumes.items)))
        if not all(volume.driver and volume.can_block_a_spawn for volume in volumes):
            await self._read_pods()
            return
        # The user's own servers are read in any phase, since an attachment may have been deleted.
        labels = {each.get("labels", {}).get(parse.USER) for each in users_claims} - {None}
        reads = [self._read_pods(labelSelector=f"{parse.USER}={label}") for label in labels]
        await together([*reads, self._read_pods(fieldSelector="status.phase=Pending")])

    async def _read_pods_named(self, name: str) -> None:
        self._keep_pods(await self._named(kinds.PODS, name))

    async def _read_pods(self, **selector: str) -> None:
        self._keep_pods(await self._list(kinds.PODS, self._namespace, **selector))

    def _keep_pods(self, items: Iterable[Json]) -> None:
        pods = (read_item(item, parse.pod) for item in items)
        self._pods |= {pod.uid: pod for pod in pods if pod.namespace in self._cache.scope}

    async def _read_drivers_and_cloud_events(self) -> None:
        events = self._list(kinds.EVENTS, CLOUD_EVENT_NAMESPACE, fieldSelector=CLOUD_DELETIONS)
        drivers, deletions = await together(
            [self._list(kinds.CSI_DRIVERS, None), unless_forbidden(events)]
        )
        _put(self._cache.attach_required, parse.attach_required, drivers or ())
        _put(self._cache.cloud_deletions, parse.cloud_deletion, deletions or ())

    async def _named(self, kind: Kind, name: str) -> list[Json]:
        """In any of the hub's namespaces. Only a valid name may go into a selector."""
        if not names.is_valid(name):
            return []
        return await self._list(kind, self._namespace, fieldSelector=f"metadata.name={name}")

    async def _list(self, kind: Kind, namespace: str | None, **query: str) -> list[Json]:
        return [item async for item in self._api.items(kind, namespace, **query)]


def _claims_of(pods: Iterable[Pod]) -> set[ClaimKey]:
    return {(pod.namespace, name) for pod in pods for name in pod.claims}


def _put(store: Store[T], parser: Callable[[Json], T | None], items: Iterable[Json | None]) -> None:
    for item in filter(None, items):
        store.put(key_of(item), read_item(item, parser), from_watch=False)
