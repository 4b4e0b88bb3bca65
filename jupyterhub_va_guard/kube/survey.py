"""Every volume of a hub at once, in a number of requests that grows with pages only.

The lists are not of one instant, so a survey is for showing and for choosing where to look.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from ..facts import Attachment, Case, Claim, Holder, Volume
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
    Kind,
)

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    namespace: str
    user_namespace_prefix: str | None = None

    def __contains__(self, namespace: str) -> bool:
        prefix = self.user_namespace_prefix
        return namespace == self.namespace or bool(prefix and namespace.startswith(prefix))


@dataclass(frozen=True)
class Entry:
    """A claim, or what a PV remembers of a deleted one."""

    claim: Claim
    claim_exists: bool
    volume: Volume | None
    cases: tuple[Case, ...]
    pods: tuple[Holder, ...]
    """All that use the claim, on any node."""


async def survey(
    api: Api, scope: Scope, on_progress: Callable[[int], None] = lambda objects_read: None
) -> list[Entry]:
    objects_read = 0

    async def read(
        kind: Kind, keep: Callable[[Json], T | None], namespace: str | None = None
    ) -> list[tuple[str, T]]:
        nonlocal objects_read
        kept = []
        async for page in api.pages(kind, namespace):
            for item in page["items"]:
                if (value := keep(item)) is not None:
                    metadata = item["metadata"]
                    kept.append((metadata["namespace" if kind == PODS else "name"], value))
            objects_read += len(page["items"])
            on_progress(objects_read)
        return kept

    def if_ours(pv: Json) -> Volume | None:
        owner = parse.claim_reference(pv)
        return parse.volume(pv, owner) if owner and owner.namespace in scope else None

    where = None if scope.user_namespace_prefix else scope.namespace
    try:
        async with asyncio.TaskGroup() as group:
            claims = group.create_task(read(CLAIMS, parse.claim, where))
            volumes = group.create_task(read(VOLUMES, if_ours))
            attachments = group.create_task(read(ATTACHMENTS, parse.attachment))
            drivers = group.create_task(read(CSI_DRIVERS, parse.attach_required))
            nodes = group.create_task(read(NODES, parse.node))
            csi_nodes = group.create_task(read(CSI_NODES, dict))
            pods = group.create_task(read(PODS, parse.holder, where))
        leases = dict(await read(LEASES, dict, LEASE_NAMESPACE))  # last, as they age by the second
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None

    attachments_of: dict[str | None, list[Attachment]] = defaultdict(list)
    for _, attachment in attachments.result():
        attachments_of[attachment.volume].append(attachment)
    pods_of: dict[tuple[str, str], list[Holder]] = defaultdict(list)
    for namespace, pod in pods.result():
        for name in pod.claims:
            pods_of[namespace, name].append(pod)
    node_named, csi_node_named = dict(nodes.result()), dict(csi_nodes.result())
    attach_required = dict(drivers.result())
    unmatched = {claim.uid: claim for _, claim in claims.result() if claim.namespace in scope}

    entries = []
    for name, found in volumes.result():
        claim = unmatched.pop(found.claim.uid, None)
        volume = replace(
            found,
            claim=claim or found.claim,
            attach_required=attach_required.get(found.driver or "", True),
        )
        users = pods_of[volume.claim.namespace, volume.claim.name]
        cases = tuple(
            parse.case(
                volume,
                attachment,
                siblings=attachments_of[name],
                its_node=node_named.get(attachment.node),
                csi_node=csi_node_named.get(attachment.node),
                lease=leases.get(attachment.node),
                pods=users,
            )
            for attachment in attachments_of[name]
        )
        if claim or cases:
            entries.append(Entry(volume.claim, bool(claim), volume, cases, tuple(users)))
    return entries + [
        Entry(claim, True, None, (), tuple(pods_of[claim.namespace, claim.name]))
        for claim in unmatched.values()
    ]
