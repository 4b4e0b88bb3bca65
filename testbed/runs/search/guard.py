"""The real rules, fed as the controller feeds them, for one volume in the model's world."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from jupyterhub_va_guard.kube import parse
from jupyterhub_va_guard.rules import decide, facts, machines
from jupyterhub_va_guard.rules.decision import Policy
from jupyterhub_va_guard.rules.history import NodeHistory

from .world import DOWN, SILENT, WATCHING, Node

_WAIT, _LEASE_READS, _RENEWALS = 20, (1, 9, 17, 19), (9, 17)
_POLICY = Policy()


def _day(number):
    return datetime(2026, 1, number, tzinfo=UTC)


_ATTACHED, _CREATED = _day(2), {1: _day(1), 2: _day(3)}
_POD = facts.Pod("jhub", "jupyter-ada", "pod", _ATTACHED, "a", ("claim",), True, server="")


class View(NamedTuple):
    """What the API has, and what a step changed there."""

    node: Node | None
    pod: bool
    event: int
    guard: str
    is_renewing: bool = False
    reported: bool = False
    rebooted: bool = False
    waited: bool = False


@dataclass
class Guard:
    driver: str
    provider: str
    history: NodeHistory
    mode: str = DOWN
    now: float = 0.0
    node: facts.Node | None = None
    pod: bool = False
    gist: tuple = ()
    is_settled: bool = False
    heartbeat: int = 0
    boot: int = 0
    renewal: int = 0
    last_renewal_read: int = 0

    @staticmethod
    def all_it_can_see(view):
        """Without its watches, it only reads the Lease."""
        if view.guard == WATCHING:
            return view
        return view._replace(node=view.node and Node(), pod=False, event=0)

    def after(self, view):
        if view.guard == DOWN:
            return Guard(self.driver, self.provider, NodeHistory("a"))
        guard = replace(self, history=copy(self.history))
        guard.heartbeat += view.reported
        guard.renewal += view.reported
        guard.boot += view.rebooted
        if view.guard == WATCHING:
            guard._watch(view, from_watch=self.mode == WATCHING)
        guard.mode = view.guard
        if view.waited:
            guard._wait(view)
        return guard

    def would_write(self, view):
        """The decision to release the volume or remove the server, after its fresh reads."""
        if self.mode == DOWN:
            return None
        history, node = copy(self.history), self._parsed(view.node)
        if node:
            history.saw_lease(str(self.renewal), self.now, self.now)
        is_settled = self.is_settled and _gist(view) == self.gist
        case = self._case(history.host(node, {}, self.now), view.pod, is_settled)
        decision = decide.decide(case, _POLICY)
        return decision if decision.write else None

    @property
    def key(self):
        """Equal for two guards that will act alike, whatever their clocks and counters say."""
        node = self.node
        return (
            *(_normal(value, self.now) for value in vars(self.history).values()),
            *(self.mode, self.gist, self.is_settled, self.renewal != self.last_renewal_read),
            node and (node.heartbeat == str(self.heartbeat), node.boot_id == str(self.boot)),
        )

    def _watch(self, view, *, from_watch):
        node, history = self._parsed(view.node), self.history
        if node and node != self.node:
            history.saw_node(node, self.now, from_watch=from_watch)
        elif self.node and not node:
            history.saw_node_deleted({}, self.now, from_watch=from_watch)
        if self.mode == SILENT:
            history.saw_watch_gap()
        if view.event:
            event = facts.CloudDeletion("a", str(view.event), _day(4))
            history.saw_cloud_deletion(event, self.now)
        self.is_settled &= from_watch and _gist(view) == self.gist
        self.node, self.pod, self.gist = node, view.pod, _gist(view)

    def _wait(self, view):
        began = self.now
        for second in _LEASE_READS:
            self.now = began + second
            self.renewal += view.is_renewing and second in _RENEWALS
            host = self.history.host(self.node, {}, self.now)
            case = self._case(host, self.pod, is_settled=False)
            if view.node and (
                host.may_be_deleted_soon or decide.depends_on_the_lease(case, _POLICY)
            ):
                self.history.saw_lease(str(self.renewal), self.now, self.now)
                self.last_renewal_read = self.renewal
        self.now, self.is_settled = began + _WAIT, True

    def _parsed(self, node):
        found = node and _parse(node, self.provider, self.driver)
        return found and replace(found, heartbeat=str(self.heartbeat), boot_id=str(self.boot))

    def _case(self, host, has_pod, is_settled):
        volume, attachment = _volume(self.driver)
        is_dead = has_pod and not host.ready and machines.dead_server(_POD, [volume], host, _POLICY)
        holders = (_POD,) * has_pod
        return facts.Case(
            volume, attachment, host, holders, bool(is_dead), unchanged_for=_WAIT * is_settled
        )


def _gist(view):
    """What must stay the same for a state to count as settled."""
    node = view.node
    return node and (node.uid, node.ready == "True", node.in_use), view.pod


@cache
def _volume(driver):
    volume = facts.Volume("pv", facts.Claim("jhub", "claim", "claim", "pv"), driver, "disk")
    name = facts.attachment_name(driver, "disk", "a")
    return volume, facts.Attachment(name, "va", "1", "pv", driver, "a", _ATTACHED, attached=True)


@cache
def _parse(node, provider, driver):
    metadata = {
        "name": "a",
        "uid": str(node.uid),
        "resourceVersion": "1",
        "creationTimestamp": _CREATED[node.uid].isoformat(),
        "finalizers": sorted(node.finalizers),
        **({"deletionTimestamp": "now"} if node.deleting else {}),
    }
    taints = [{"key": key, "effect": "NoSchedule"} for key in node.taints]
    entry = f"kubernetes.io/csi/{driver}^disk"
    status = {
        "conditions": [{"type": "Ready", "status": node.ready}],
        "volumesInUse": [entry] * node.in_use,
        "volumesAttached": [{"name": entry}],
    }
    spec = {"providerID": f"{provider}:///i-1", "taints": taints}
    return parse.node({"metadata": metadata, "spec": spec, "status": status})


def _normal(value, now):
    match value:
        case float():
            return min(now - value, _WAIT + 1)
        case Mapping():
            return frozenset((key, _normal(each, now)) for key, each in value.items())
        case facts.Node():
            return replace(value, heartbeat=None, boot_id=None)
        case facts.Host():
            return replace(value, node=_normal(value.node, now))
        case str():
            return True
    return value
