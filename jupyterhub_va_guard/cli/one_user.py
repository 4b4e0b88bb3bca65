"""Fills a cache with one user's volumes alone, which is much quicker in a large hub.

Claims, pods and attachments must still be listed, since no selector finds those of a user. But
only the user's are parsed, and their PVs and nodes are read by name.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

from ..kube import api as kinds
from ..kube import parse
from ..kube.api import Api, Json, Kind, together
from ..kube.cache import Cache
from ..kube.rights import CLOUD_EVENT_NAMESPACE
from ..kube.store import Key, Store
from ..kube.watch import read_item
from .session import unless_forbidden

T = TypeVar("T")
_USER = "hub.jupyter.org/username"
_PREFIXES_OF_OBJECTS = ("pvc-", "csi-", "claim-", "jupyter-")


async def read_one_user(api: Api, cache: Cache, typed: str) -> bool:
    """`typed` may be USER or USER/SERVER. If it could be anything else, this returns False."""
    if typed.startswith(_PREFIXES_OF_OBJECTS):
        return False
    namespace = None if cache.scope.cluster_wide else cache.scope.namespace
    claims, pods, attachments = await together(
        [
            _list(api, kinds.CLAIMS, namespace),
            _list(api, kinds.PODS, namespace),
            _list(api, kinds.ATTACHMENTS),
        ]
    )
    user = typed.partition("/")[0]

    def is_the_users(item: Json) -> bool:
        owner = item["metadata"].get("annotations", {}).get(_USER)
        return owner in (user, user.lower()) and item["metadata"]["namespace"] in cache.scope

    own = {_key(claim) for claim in claims if is_the_users(claim)}
    if not own or _names_an_object(typed.rpartition("/")[2], claims, pods, attachments):
        return False
    # A pod counts as dead only if all of its volumes have a proof, so all of them are read.
    near = [pod for pod in pods if is_the_users(pod) or own & _claims_of(pod)]
    wanted = own.union(*map(_claims_of, near))
    _put(cache.claims, parse.claim, (claim for claim in claims if _key(claim) in wanted))
    _put(cache.pods, parse.pod, (pod for pod in pods if wanted & _claims_of(pod)))
    volumes = {claim.volume for claim in cache.claims.items.values() if claim.volume}
    _put(cache.attachments, parse.attachment, (a for a in attachments if _volume_of(a) in volumes))
    await _read_the_rest(api, cache, volumes)
    return True


async def _read_the_rest(api: Api, cache: Cache, volumes: set[str]) -> None:
    nodes = {attachment.node for attachment in cache.attachments.items.values()}

    async def get(kind: Kind, names: set[str]) -> list[Json]:
        return list(filter(None, await together(api.get(kind, name) for name in names)))

    async def deletion_events() -> list[Json]:
        selector = "reason=DeletingNode,involvedObject.kind=Node"
        events = _list(api, kinds.EVENTS, CLOUD_EVENT_NAMESPACE, fieldSelector=selector)
        return await unless_forbidden(events) or []

    pvs, node_items, csi_nodes, drivers, events = await together(
        [
            get(kinds.VOLUMES, volumes),
            get(kinds.NODES, nodes),
            get(kinds.CSI_NODES, nodes),
            _list(api, kinds.CSI_DRIVERS),
            deletion_events(),
        ]
    )
    _put(cache.volumes, parse.volume, pvs)
    _put(cache.nodes, parse.node, node_items)
    _put(cache.node_ids, parse.node_ids, csi_nodes)
    _put(cache.attach_required, parse.attach_required, drivers)
    _put(cache.cloud_deletions, parse.cloud_deletion, events)


def _names_an_object(
    word: str, claims: list[Json], pods: list[Json], attachments: list[Json]
) -> bool:
    return (
        any(item["metadata"]["name"] == word for item in (*claims, *pods, *attachments))
        or any(claim["spec"].get("volumeName") == word for claim in claims)
        or any(attachment["spec"]["nodeName"] == word for attachment in attachments)
    )


async def _list(api: Api, kind: Kind, namespace: str | None = None, **query: str) -> list[Json]:
    return [item async for page in api.pages(kind, namespace, **query) for item in page["items"]]


def _put(store: Store[T], parser: Callable[[Json], T | None], items: Iterable[Json]) -> None:
    for item in items:
        store.put(_key(item), read_item(item, parser), from_watch=False)


def _key(item: Json) -> Key:
    metadata = item["metadata"]
    name: str = metadata["name"]
    return (metadata["namespace"], name) if "namespace" in metadata else name


def _claims_of(pod: Json) -> set[Key]:
    metadata, volumes = pod["metadata"], pod["spec"].get("volumes", [])
    ephemeral = (f"{metadata['name']}-{each['name']}" for each in volumes if "ephemeral" in each)
    return {(metadata["namespace"], name) for name in (*parse.claim_names(volumes), *ephemeral)}


def _volume_of(attachment: Json) -> str | None:
    name: str | None = attachment["spec"]["source"].get("persistentVolumeName")
    return name
