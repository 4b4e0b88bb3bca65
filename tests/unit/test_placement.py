from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyterhub_va_guard.kube import parse
from jupyterhub_va_guard.rules.placement import Placement

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NODES = [{"metadata.name": name, "zone": zone} for name in "abc" for zone in "xy"]


def requirements(key, values):
    one = st.fixed_dictionaries(
        {
            "key": st.just(key),
            "operator": st.sampled_from(["In", "NotIn"]),
            "values": st.sampled_from(values).map(list),
        }
    )
    return st.none() | st.lists(one, max_size=2)


terms = st.fixed_dictionaries(
    {},
    optional={
        "matchExpressions": requirements("zone", "xy"),
        "matchFields": requirements("metadata.name", "abc"),
    },
)
required = st.none() | st.fixed_dictionaries({"nodeSelectorTerms": st.lists(terms, max_size=3)})
node_affinities = st.none() | st.fixed_dictionaries(
    {}, optional={REQUIRED: required, "preferred": st.just(["kept"])}
)
affinities = st.none() | st.fixed_dictionaries(
    {}, optional={"nodeAffinity": node_affinities, "podAffinity": st.just({"kept": True})}
)


def allows(affinity, node):
    """As the scheduler reads it: terms are ORed, and an empty term matches nothing."""
    selector = ((affinity or {}).get("nodeAffinity") or {}).get(REQUIRED)
    if selector is None:
        return True
    lists = [
        (term.get("matchExpressions") or []) + (term.get("matchFields") or [])
        for term in selector["nodeSelectorTerms"]
    ]
    return any(
        needs and all((node[r["key"]] in r["values"]) == (r["operator"] == "In") for r in needs)
        for needs in lists
    )


@given(affinities)
def test_pin_narrows_the_choice_to_that_node_and_changes_nothing_else(affinity):
    before = deepcopy(affinity)

    pinned = Placement("a").affinity(affinity)

    for node in NODES:
        assert allows(pinned, node) == (allows(before, node) and node["metadata.name"] == "a")
    assert affinity == before
    assert pinned.get("podAffinity") == (before or {}).get("podAffinity")
    preferred = ((before or {}).get("nodeAffinity") or {}).get("preferred")
    assert pinned["nodeAffinity"].get("preferred") == preferred


@given(affinities)
def test_avoiding_nodes_rules_them_out(affinity):
    placed = Placement(None, frozenset("ab")).affinity(affinity)

    for node in NODES:
        assert allows(placed, node) == (allows(affinity, node) and node["metadata.name"] == "c")


def unschedulable(message="0/2 nodes are available: 1 Insufficient cpu.", reason="Unschedulable"):
    return {"conditions": [{"type": "PodScheduled", "reason": reason, "message": message}]}


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"phase": "Pending"}, False),
        ({"phase": "Failed"}, True),
        (unschedulable(), True),
        (unschedulable() | {"nominatedNodeName": "a"}, False),
        (unschedulable(reason="SchedulingGated"), False),
        (unschedulable("0/2 nodes are available: waiting for ephemeral volume controller"), False),
        (unschedulable("running PreBind plugin: timed out", "SchedulerError"), False),
        (
            unschedulable(
                "0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."
            ),
            False,
        ),
    ],
)
def test_verdict_on_a_pinned_pod(status, expected):
    start = parse.pod_status({"metadata": {"uid": "u"}, "spec": {}, "status": status})
    assert (start.lost or start.turned_down) is expected
