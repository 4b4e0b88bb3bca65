"""Notes each pod that a user's default server gets from now on, however short its life."""

from dataclasses import replace
from time import monotonic

from .story import PodStory


class PodWitness:
    def __init__(self, cluster, student):
        self.ended_at = None
        """When the pod that was there at first was deleted."""
        self._cluster, self._key = cluster, (student.namespace, student.pod_name)
        self._first_uid = cluster.pods.get(self._key, {}).get("metadata", {}).get("uid")
        self._began, self._pods = monotonic(), {}
        cluster.pod_watchers[self._key] = self._notice

    def close(self):
        del self._cluster.pod_watchers[self._key]

    @property
    def pods(self):
        """A node is given by its letter."""
        return tuple(self._pods.values())

    def _notice(self, pod):
        uid, now = pod["metadata"]["uid"], monotonic() - self._began
        if uid == self._first_uid:
            if "deletionTimestamp" in pod["metadata"] and self.ended_at is None:
                self.ended_at = now
            return
        is_steered = "matchFields" in str(pod["spec"].get("affinity"))
        story = self._pods.get(uid) or PodStory(now, is_steered=is_steered)
        if node := pod["spec"].get("nodeName"):
            story = replace(story, node=node.rpartition("-")[2])
        if pod["status"]["phase"] == "Running" and story.running_at is None:
            story = replace(story, running_at=now)
        self._pods[uid] = story
