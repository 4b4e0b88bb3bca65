"""The rules against every sequence of events in a model of one machine."""

from dataclasses import replace

import pytest

from jupyterhub_va_guard.kube import parse
from jupyterhub_va_guard.rules import history, machines
from jupyterhub_va_guard.rules.facts import SHUTDOWN_TAINT, Evidence, Kubelet
from testbed.hub.process import ROOT
from testbed.runs.search import guard
from testbed.runs.search.explore import BLOCK, EXCLUSIVE, SUBJECTS, Search
from testbed.runs.search.world import ASSUMPTIONS


@pytest.mark.timeout(900)
@pytest.mark.parametrize(("driver", "provider"), SUBJECTS)
def test_no_sequence_ends_in_harm_or_without_a_promised_repair(driver, provider):
    result = Search(driver, provider).run()

    assert not result.findings, str(result)
    assert result.repairs_promised or (driver, provider) == (BLOCK, "aws")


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


@pytest.mark.parametrize(
    ("weaken", "driver", "fault", "event"),
    [
        (believe_the_cloud_without_a_fence, BLOCK, "harm", "a machine that"),
        (believe_karpenter_of_a_live_kubelet, EXCLUSIVE, "harm", "from a machine that exists"),
        (believe_a_taint_on_a_ready_node, EXCLUSIVE, "harm", "the shutdown taint arrives"),
        (ignore_the_order_of_the_taints, EXCLUSIVE, "harm", "the machine starts"),
        (never_trust_a_taint_that_came_unseen, EXCLUSIVE, "no repair", "the guard"),
    ],
)
def test_search_finds_a_rule_that_is_weakened(monkeypatch, weaken, driver, fault, event):
    weaken(monkeypatch)
    monkeypatch.setattr(guard, "_parse", guard.cache(guard._parse.__wrapped__))

    result = Search(driver, "aws").run(first_only=True)

    ((found, sequence),) = result.findings.items()
    assert found.startswith(fault) and any(event in text for text in sequence), str(result)


def test_limits_are_the_assumptions_of_the_model():
    limits = " ".join((ROOT / "docs/rules.md").read_text().partition("## Limits")[2].split())
    assert [text for text in ASSUMPTIONS.values() if text not in limits] == []
