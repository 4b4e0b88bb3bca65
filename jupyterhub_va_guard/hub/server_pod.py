"""A server's own pod: what KubeSpawner's reflector knows of it, and how to remove it."""

import asyncio
from collections.abc import Callable
from time import monotonic

from kubespawner import KubeSpawner

from ..kube import read, write
from ..kube.api import Api, Json

_GRACE_SECONDS = 3
_REFLECTOR_LAG_SECONDS = 2.0


def current(spawner: KubeSpawner) -> Json | None:
    """Costs no request."""
    reflector = spawner.pod_reflector
    return reflector.pods.get(f"{spawner.namespace}/{spawner.pod_name}") if reflector else None


def node_of(pod: Json | None) -> str | None:
    return pod["spec"].get("nodeName") if pod else None


async def remove_leftover(api: Api, spawner: KubeSpawner) -> None:
    """Make way for a spawn: gracefully for a few seconds on a Ready node, then by force."""
    if (pod := current(spawner)) is None:
        return
    node_name = node_of(pod)
    node = await read.node(api, node_name) if node_name else None
    if not (node and node.ready and await _delete(api, spawner, pod, _GRACE_SECONDS)):
        await force_delete(api, spawner, pod)


async def force_delete(api: Api, spawner: KubeSpawner, pod: Json) -> None:
    await _delete(api, spawner, pod, 0)


async def _delete(api: Api, spawner: KubeSpawner, pod: Json, grace_seconds: int) -> bool:
    """Waits for the reflector, since KubeSpawner would take this pod for the next one."""
    uid = pod["metadata"]["uid"]
    await write.delete_pod(api, spawner.namespace, spawner.pod_name, uid, grace_seconds)

    def is_gone() -> bool:
        now = current(spawner)
        return now is None or now["metadata"]["uid"] != uid

    return await holds_within(grace_seconds or _REFLECTOR_LAG_SECONDS, is_gone)


async def holds_within(seconds: float, condition: Callable[[], object]) -> bool:
    """Poll a condition on the reflector, which offers no way to wait for a change."""
    deadline = monotonic() + seconds
    while not condition():
        if monotonic() >= deadline:
            return False
        await asyncio.sleep(0.05)
    return True
