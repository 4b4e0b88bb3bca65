"""Each node's history, and the reading of those few Leases that a decision depends on."""

from collections.abc import Callable

from ..kube.api import together
from ..kube.cache import Cache
from ..kube.read import LeaseRead, NodeRead, Reader
from ..kube.tasks import now
from ..rules import timings
from ..rules.facts import Host, Node
from ..rules.history import NodeHistory
from .queue import WorkQueue

_READERS = 4


class Hosts:
    def __init__(
        self,
        cache: Cache,
        reader: Reader,
        on_change: Callable[[str], None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self._cache, self._reader = cache, reader
        self._on_change, self._on_failure = on_change, on_failure
        self._histories: dict[str, NodeHistory] = {}
        self._wanted_until: dict[str, float] = {}
        self._last_states: dict[str, object] = {}
        self._queue = WorkQueue()

    def get(self, name: str) -> Host:
        node, node_ids = self._cache.nodes.get(name), self._cache.node_ids.get(name)
        return self.history(name).host(node, node_ids or {}, now())

    def confirm(self, name: str, fresh: NodeRead) -> Host:
        self._saw_lease(name, fresh.lease)
        return self.history(name).host(fresh.node, fresh.node_ids, now())

    def history(self, name: str) -> NodeHistory:
        if name not in self._histories:
            self._histories[name] = NodeHistory(name)
        return self._histories[name]

    def saw_node(self, name: str, node: Node | None, from_watch: bool) -> None:
        if node:
            self.history(name).saw_node(node, now(), from_watch=from_watch)
        else:
            node_ids = self._cache.node_ids.get(name) or {}
            self.history(name).saw_node_deleted(node_ids, now(), from_watch=from_watch)

    def saw_watch_gap(self) -> None:
        for history in self._histories.values():
            history.saw_watch_gap()

    def forget_unused(self) -> None:
        cache = self._cache
        for name in list(self._histories):
            if not (cache.nodes.get(name) or cache.attachments_on[name] or cache.pods_on[name]):
                del self._histories[name]

    def follow_lease(self, name: str, seconds: float = timings.LEASE_FOLLOWING) -> None:
        """Keeps reading the node's Lease for that many seconds."""
        if name not in self._wanted_until:
            self._queue.add(name)
        self._wanted_until[name] = max(self._wanted_until.get(name, 0), now() + seconds)

    def follow_lease_before_deletion(self, name: str) -> None:
        if self._may_be_deleted_with_a_volume(name):
            self.follow_lease(name, 0)

    async def run(self) -> None:
        await together(self._queue.work(self._read_lease) for _ in range(_READERS))

    def _may_be_deleted_with_a_volume(self, name: str) -> bool:
        cache = self._cache
        return self.get(name).may_be_deleted_soon and bool(
            cache.pods_on[name] or any(cache.ours_on(name))
        )

    async def _read_lease(self, name: str) -> float | None:
        is_wanted = now() <= self._wanted_until[name]
        if not (is_wanted or self._may_be_deleted_with_a_volume(name)):
            del self._wanted_until[name]
            self._last_states.pop(name, None)
            return None
        try:
            self._saw_lease(name, await self._reader.lease(name))
        except Exception as error:
            self._on_failure(error)
            return max(timings.LEASE_READ_INTERVAL, getattr(error, "retry_after", 0))
        host = self.get(name)
        # A drain can last for hours, so a Ready node is read less often while nobody is waiting.
        is_routine = host.ready and not is_wanted
        self._queue.add_later(
            name,
            timings.LEASE_READ_INTERVAL_IN_A_DRAIN if is_routine else timings.LEASE_READ_INTERVAL,
        )
        if self._last_states.get(name) != (state := (host.kubelet, host.evidence)):
            self._last_states[name] = state
            self._on_change(name)
        return None

    def _saw_lease(self, name: str, read: LeaseRead | None) -> None:
        if read:
            self.history(name).saw_lease(read.renewal, read.asked, read.answered)
