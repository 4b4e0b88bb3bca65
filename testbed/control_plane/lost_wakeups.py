"""Works around kubernetes/kubernetes#93552, which would fail a test now and then.

When a claim is bound, the scheduler can retry its pod before its own cache has the news. Nothing
else happens in a quiet cluster, so the pod waits 5 minutes. Any write to the claim ends that.
"""

import asyncio
import uuid

_PATIENCE_SECONDS = 2


class LostWakeups:
    def __init__(self, cluster):
        self._cluster = cluster
        self._following = set()

    def notice(self, pod):
        key = pod["metadata"]["namespace"], pod["metadata"]["name"]
        if _waits_for_binding(pod) and key not in self._following:
            self._following.add(key)
            self._cluster.run_in_background(self._follow(*key))

    async def _follow(self, namespace, name):
        bound_before = set()
        while (pod := self._cluster.pods.get((namespace, name))) and _waits_for_binding(pod):
            bound = self._bound_claims(pod)
            for claim in bound & bound_before:
                touch = {"metadata": {"annotations": {"testbed/wakeup": uuid.uuid4().hex}}}
                await self._cluster.client.patch("persistentvolumeclaims", claim, touch, namespace)
            bound_before = bound
            await asyncio.sleep(_PATIENCE_SECONDS)
        self._following.remove((namespace, name))

    def _bound_claims(self, pod):
        return {
            claim["metadata"]["name"]
            for claim in self._cluster.claims_of(pod)
            if claim["status"]["phase"] == "Bound"
        }


def _waits_for_binding(pod):
    conditions = pod["status"].get("conditions", [])
    return any("unbound immediate" in condition.get("message", "") for condition in conditions)
