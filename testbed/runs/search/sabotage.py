"""Ways to weaken one rule, to show that the search notices."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pytest import MonkeyPatch

from jupyterhub_va_guard.kube import parse
from jupyterhub_va_guard.rules import history, machines
from jupyterhub_va_guard.rules.facts import SHUTDOWN_TAINT, Evidence, Kubelet

from . import guard
from .explore import BLOCK, EXCLUSIVE, Search


class Sabotage(NamedTuple):
    weaken: Callable
    driver: str
    depth: int
    """How many upsets it takes to show the weakness."""
    fault: str
    event: str
    """Words from one event of the sequence that the search has to find."""

    def __str__(self):
        return self.weaken.__name__.replace("_", "-")

    def is_noticed(self):
        with MonkeyPatch.context() as monkeypatch:
            self.weaken(monkeypatch)
            # Nodes that were parsed by the weakened code must not stay in the real cache.
            monkeypatch.setattr(guard, "_parse", cache(guard._parse.__wrapped__))
            result = Search(self.driver, "aws").run(self.depth, first_only=True)
        return any(
            fault.startswith(self.fault) and any(self.event in text for text in sequence)
            for fault, sequence in result.findings.items()
        )


def believe_the_cloud_without_a_fence(monkeypatch):
    monkeypatch.setattr(machines, "_fence", lambda *_: "it is a machine of a known cloud")


def believe_karpenter_of_a_live_kubelet(monkeypatch):
    why_it_is_gone = machines._why_it_is_gone

    def as_if_silent(host):
        last = host.last_seen
        return last and why_it_is_gone(
            replace(host, last_seen=replace(last, kubelet=Kubelet.SILENT))
        )

    monkeypatch.setattr(machines, "_why_it_is_gone", as_if_silent)


def believe_a_taint_on_a_ready_node(monkeypatch):
    saw_node = history.NodeHistory.saw_node

    def overlooking_ready(self, node, now, *, from_watch):
        before = self._node
        saw_node(self, node, now, from_watch=from_watch)
        is_tainted = node.ready and SHUTDOWN_TAINT in node.taints
        if is_tainted and before and SHUTDOWN_TAINT not in before.taints:
            self._add(Evidence.SHUTDOWN_SEEN, now)

    monkeypatch.setattr(history.NodeHistory, "saw_node", overlooking_ready)
    monkeypatch.setattr(history, "_SHUTDOWN", frozenset())


def ignore_the_order_of_the_taints(monkeypatch):
    def is_tainted(taints):
        return any(taint["key"] == SHUTDOWN_TAINT for taint in taints)

    monkeypatch.setattr(parse, "_is_tainted_while_unreachable", is_tainted)


def never_trust_a_taint_that_came_unseen(monkeypatch):
    monkeypatch.setattr(parse, "_is_tainted_while_unreachable", lambda taints: False)


SABOTAGES = [
    Sabotage(believe_the_cloud_without_a_fence, BLOCK, 3, "harm", "a machine that"),
    Sabotage(
        believe_karpenter_of_a_live_kubelet, EXCLUSIVE, 2, "harm", "from a machine that exists"
    ),
    Sabotage(believe_a_taint_on_a_ready_node, EXCLUSIVE, 3, "harm", "the shutdown taint arrives"),
    Sabotage(ignore_the_order_of_the_taints, EXCLUSIVE, 4, "harm", "the machine starts"),
    Sabotage(never_trust_a_taint_that_came_unseen, EXCLUSIVE, 2, "no repair", "the guard"),
]
