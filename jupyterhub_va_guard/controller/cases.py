"""Puts an attachment's facts together, from the cache or from a fresh read."""

from collections.abc import Iterable, Sequence

from ..kube.cache import Cache
from ..rules.decision import Decision, Policy
from ..rules.facts import Attachment, Case, Host, Pod, Volume
from ..rules.judges import Judge


class Cases:
    def __init__(self, cache: Cache, policy: Policy) -> None:
        self.judge, self.policy = Judge(), policy
        self._cache = cache

    def build(
        self,
        volume: Volume,
        attachment: Attachment,
        host: Host,
        users: Iterable[Pod],
        attachments: Sequence[Attachment],
    ) -> Case:
        """`users` are pods that use the claim, and `attachments` all of the volume's."""
        near = (
            pod
            for pod in users
            if pod.holds_its_volumes
            and (pod.node == host.name or (host.ready and pod.may_be_scheduled_soon))
        )
        holders = tuple(sorted(near, key=lambda pod: (not pod.running, pod.name)))
        return Case(
            volume,
            attachment,
            host,
            holders,
            holders_are_dead=bool(holders) and all(self.dead_server(pod, host) for pod in holders),
            siblings=tuple(other for other in attachments if other.name != attachment.name),
        )

    def dead_server(self, pod: Pod, host: Host) -> Decision | None:
        if host.ready or pod.node != host.name or pod.namespace not in self._cache.scope:
            return None
        return self.judge.dead_server(pod, self._cache.volumes_of(pod), host, self.policy)
