"""Follows one node through its changes. All times are on the guard's clock, and are passed in."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from math import inf

from .facts import SHUTDOWN_TAINT, CloudDeletion, Evidence, Host, Kubelet, Node
from .timings import LEASE_READ_INTERVAL, SETTLE

_SHUTDOWN = frozenset({Evidence.SHUTDOWN_SEEN, Evidence.SHUTDOWN_INFERRED})


class _Boot(Enum):
    """How far the machine got since it last started, as far as the guard has watched."""

    UNKNOWN = auto()
    STARTING = auto()
    WAS_READY = auto()


class NodeHistory:
    """Its attributes are replaced and never changed in place, so a shallow copy is independent."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._node: Node | None = None
        self._last_seen: Host | None = None
        self._deleted_in_watch_gap = False
        self._deletions: frozenset[CloudDeletion] = frozenset()
        self._reset()

    def _reset(self) -> None:
        self._evidence: Mapping[Evidence, float] = {}
        """When each piece of evidence came. A report or Lease renewal removes all earlier ones."""
        self._boot = _Boot.UNKNOWN
        self._lease: str | None = None
        self._lease_first_read = self._lease_last_asked = -inf
        self.lease_renewed_after = -inf
        """The kubelet is known to have renewed its Lease later than this."""

    def saw_node(self, node: Node, now: float, *, from_watch: bool) -> None:
        """If it is not `from_watch`, the Node may have been through any number of other states."""
        before, self._node, self._last_seen = self._node, node, None
        if before is None or before.uid != node.uid:
            before = None
            self._reset()
            if not node.ready and any(event.node_uid == node.uid for event in self._deletions):
                self._add(Evidence.CLOUD_DELETION, now)
        has_reported = before is None or _has_reported(before, node)
        if before and has_reported:
            self._evidence = {}
            # The kubelet has reported, so its silence is timed again from now.
            self._lease_first_read = max(self._lease_first_read, now)
        self._follow_boot(before, node, has_missed_reports=has_reported and not from_watch)
        if node.ready or SHUTDOWN_TAINT not in node.taints:
            self._evidence = {e: at for e, at in self._evidence.items() if e not in _SHUTDOWN}
        elif before and from_watch:
            if SHUTDOWN_TAINT not in before.taints and self._cannot_be_starting(node):
                self._add(Evidence.SHUTDOWN_SEEN, now)
        elif node.unreachable and node.tainted_while_unreachable:
            was_so_before = before and before.unreachable and before.tainted_while_unreachable
            if (has_reported or not was_so_before) and self._cannot_be_starting(node):
                self._add(Evidence.SHUTDOWN_INFERRED, now)
        if from_watch and before and before.held_by_karpenter and not node.held_by_karpenter:
            self._add(Evidence.KARPENTER, now)

    def saw_node_deleted(
        self, node_ids: Mapping[str, str], now: float, *, from_watch: bool
    ) -> None:
        if self._node is None:
            return
        if from_watch and self._node.held_by_karpenter:
            self._add(Evidence.KARPENTER, now)
        self._last_seen = self._host(self._node, node_ids, now)
        self._node, self._deleted_in_watch_gap = None, not from_watch
        if not from_watch:
            self.saw_watch_gap()

    def saw_watch_gap(self) -> None:
        """A machine that was only off may have started, and had a Node that is gone again."""
        if (last := self._last_seen) and last.node:
            bare = replace(last.node, taints=frozenset())
            self._last_seen = replace(last, node=bare, evidence=last.evidence - _SHUTDOWN)

    def saw_cloud_deletion(self, event: CloudDeletion, now: float) -> None:
        if event in self._deletions:
            return
        # The Event is kept here, because Kubernetes deletes it after an hour.
        self._deletions |= {event}
        if self._node and self._node.uid == event.node_uid:
            self._add(Evidence.CLOUD_DELETION, now)
        elif (last := self._last_seen) and last.node and last.node.uid == event.node_uid:
            self._last_seen = replace(last, evidence=last.evidence | {Evidence.CLOUD_DELETION})

    def saw_lease(self, renewal: str, asked: float, answered: float) -> None:
        if asked < self._lease_last_asked:
            # This answer was slow, and a later read has already been handled.
            return
        if renewal != self._lease:
            if self._lease is not None:
                heard = self.lease_renewed_after = self._lease_last_asked
                self._evidence = {e: at for e, at in self._evidence.items() if at > heard}
            self._lease, self._lease_first_read = renewal, answered
        self._lease_last_asked = asked

    def host(self, node: Node | None, node_ids: Mapping[str, str], now: float) -> Host:
        """`node` may come from a fresh read, and so be ahead of what the watch has shown."""
        if node is None:
            if self._node:
                # The watch has not yet shown the deletion, so nothing is known about it.
                return Host(self._name, None)
            return Host(
                self._name,
                None,
                last_seen=self._last_seen,
                deleted_in_watch_gap=self._deleted_in_watch_gap,
                cloud_deletions=tuple(self._deletions),
            )
        if node is self._node:
            return self._host(node, node_ids, now)
        ahead = copy(self)
        ahead.saw_node(node, now, from_watch=False)
        return ahead._host(node, node_ids, now)

    def _host(self, node: Node, node_ids: Mapping[str, str], now: float) -> Host:
        kubelet = Kubelet.SILENT if node.unreachable else Kubelet.UNKNOWN
        if now - self.lease_renewed_after <= SETTLE:
            kubelet = Kubelet.LIVE
        elif (
            self._lease_last_asked - self._lease_first_read >= SETTLE
            and now - self._lease_last_asked <= 3 * LEASE_READ_INTERVAL
        ):
            kubelet = Kubelet.SILENT
        return Host(self._name, node, node_ids, kubelet, frozenset(self._evidence))

    def _add(self, evidence: Evidence, now: float) -> None:
        self._evidence = {evidence: now, **self._evidence}

    def _follow_boot(self, before: Node | None, node: Node, *, has_missed_reports: bool) -> None:
        if node.ready:
            self._boot = _Boot.WAS_READY
        elif has_missed_reports:
            self._boot = _Boot.UNKNOWN
        elif before and (before.boot_id != node.boot_id or before.unreachable > node.unreachable):
            self._boot = _Boot.STARTING

    def _cannot_be_starting(self, node: Node) -> bool:
        """The cloud's taint can land late, on a machine that has started since it was found off."""
        return self._boot is _Boot.WAS_READY or (self._boot is _Boot.UNKNOWN and node.unreachable)


def _has_reported(before: Node, after: Node) -> bool:
    return before.heartbeat != after.heartbeat or before.unreachable > after.unreachable
