"""Fresh reads. One of a node and its pods serves every write to that node's volumes."""

import asyncio
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from ..rules import timings
from ..rules.facts import Attachment, Claim, Node, Pod, Volume
from . import parse
from .api import (
    ATTACHMENTS,
    CLAIMS,
    CSI_DRIVERS,
    CSI_NODES,
    LEASE_NAMESPACE,
    LEASES,
    NODES,
    PODS,
    VOLUMES,
    Api,
    Json,
    together,
)
from .cache import Cache
from .confirm import Confirmer
from .tasks import now
from .watch import read_item


@dataclass(frozen=True)
class LeaseRead:
    renewal: str
    """The Lease's renewTime.

    It is on the node's clock, so it is only compared with another read's.
    """
    asked: float
    answered: float


@dataclass(frozen=True)
class NodeRead:
    node: Node | None
    """None only if the API server said that no such node exists."""
    node_ids: Mapping[str, str]
    lease: LeaseRead | None
    pods: list[Pod]
    """The pods on the node, and unscheduled pods."""
    began: float
    pods_asked: float


class Reader:
    """Its methods raise ApiError and OddObject."""

    def __init__(self, api: Api, cache: Cache, confirmer: Confirmer) -> None:
        self._api, self._cache, self._confirmer = api, cache, confirmer
        self._list_lock = asyncio.Lock()
        self._listed: list[Attachment] = []
        self._listed_at = -inf

    async def claim(self, namespace: str, name: str) -> Claim | None:
        item = await self._api.get(CLAIMS, name, namespace)
        return read_item(item, parse.claim) if item else None

    async def pod(self, namespace: str, name: str) -> Json | None:
        return await self._api.find(PODS, name, namespace)

    async def volume_of(self, namespace: str, claim_name: str) -> Volume | None:
        """Reads the claim's volume, in the same form as `Cache.volume_of` returns it."""
        claim = await self.claim(namespace, claim_name)
        item = await self._api.get(VOLUMES, claim.volume) if claim and claim.volume else None
        if not (claim and item and (volume := read_item(item, parse.volume))):
            return None
        driver = await self._api.get(CSI_DRIVERS, volume.driver) if volume.driver else None
        attach_required = driver is None or read_item(driver, parse.attach_required)
        return replace(volume, claim=claim, attach_required=attach_required)

    async def lease(self, node: str) -> LeaseRead | None:
        asked = now()
        lease = await self._api.get(LEASES, node, LEASE_NAMESPACE)
        renewal = lease and lease.get("spec", {}).get("renewTime")
        return LeaseRead(renewal, asked, now()) if renewal else None

    async def attachments(self) -> list[Attachment]:
        """The attachments of the hub's volumes.

        No selector can narrow the list, so nodes share one.
        """
        async with self._list_lock:
            if now() - self._listed_at > timings.ATTACHMENT_LIST_LIFETIME:
                self._listed = [
                    read_item(item, parse.attachment)
                    async for item in self._api.items(ATTACHMENTS)
                    if self._cache.volumes.get(read_item(item, parse.attached_volume) or "")
                ]
                self._listed_at = now()
            return self._listed

    async def node_alone(self, name: str) -> Node | None:
        cached, item = self._cache.nodes.get(name), await self._api.get(NODES, name)
        node = read_item(item, parse.node) if item else None
        self._confirmer.compare(NODES, name, cached, node)
        return node

    async def node(self, name: str, namespaces: Collection[str | None]) -> NodeRead:
        """The node's pods are read last.

        A pod that arrives during the reads is then either in that list, or changes the Node's
        resourceVersion.
        """
        began = now()
        reads: list[Awaitable[Any]] = [self.node_alone(name), self._api.get(CSI_NODES, name)]
        reads += [self.lease(name), self._pods("", namespaces)]
        node, csi_node, lease, unscheduled = await together(reads)
        pods_asked = now()
        pods = {pod.uid: pod for pod in (*unscheduled, *await self._pods(name, namespaces))}
        return NodeRead(
            node,
            read_item(csi_node, parse.node_ids) if csi_node else {},
            lease,
            list(pods.values()),
            began,
            pods_asked,
        )

    async def _pods(self, node: str, namespaces: Collection[str | None]) -> list[Pod]:
        return [
            read_item(item, parse.pod)
            for namespace in namespaces
            async for item in self._api.items(
                PODS, namespace, fieldSelector=f"spec.nodeName={node}"
            )
        ]
