"""The promises, over arbitrary facts. Each is stated here without the decision function's help."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from cases import (
    AFTER,
    BEFORE,
    CINDER,
    CLOUD_EVENT,
    EBS,
    NFS,
    NOT_FOUND,
    RBD,
    VIEWER,
    attachment,
    case,
)

from jupyterhub_va_guard.rules.decide import decide, node_to_pin
from jupyterhub_va_guard.rules.decision import Action, Policy, Write
from jupyterhub_va_guard.rules.facts import OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT, Evidence, Kubelet

SEEN, INFERRED = Evidence.SHUTDOWN_SEEN, Evidence.SHUTDOWN_INFERRED
UNKNOWN = "unknown.example.com"
FORCING = Policy(force_drivers={EBS, CINDER, RBD, NFS, UNKNOWN}, force_after=0)


def arbitrary_arguments(rng):
    def chance(probability):
        return rng.random() < probability

    return {
        "driver": rng.choice([EBS, EBS, CINDER, RBD, NFS, UNKNOWN]),
        "gone": chance(0.25),
        "ready": chance(0.6),
        "taints": [taint for taint in (SHUTDOWN_TAINT, OUT_OF_SERVICE_TAINT) if chance(0.3)],
        "in_use": chance(0.5),
        "known_to_controller": chance(0.7),
        "of": {
            "handle": rng.choice(["vol-1", "vol-1", "vol-1", "wrong", None]),
            "multi_node": chance(0.05),
            "attach_required": chance(0.95),
            "single_pod": chance(0.2),
        },
        "of_attachment": {
            "attached": chance(0.85),
            "deleting": chance(0.25),
            "node_id": rng.choice(["vm-1", "vm-1", "vm-1", None]),
            "detach_error": rng.choice([None, NOT_FOUND, "rpc error: code = Internal desc = x"]),
            "attach_error": rng.choice([None, "no"]),
        },
        "node_id": rng.choice(["vm-1", "vm-1", "vm-2", None]),
        "kubelet": rng.choice([Kubelet.LIVE, Kubelet.LIVE, Kubelet.SILENT, Kubelet.UNKNOWN]),
        "seen": chance(0.7),
        "events": [CLOUD_EVENT] * chance(0.4),
        "evidence": [each for each in (SEEN, INFERRED, Evidence.KARPENTER) if chance(0.2)],
        "of_node": {
            "provider": rng.choice(["aws", "openstack", None]),
            "created": rng.choice([BEFORE] * 9 + [AFTER]),
            "deleting": chance(0.3),
        },
        "holders": rng.choice([(), (), (), (VIEWER,), (replace(VIEWER, node=None),)]),
        "siblings": (attachment(node="b", created=AFTER),) * chance(0.3),
        "entry_removed": chance(0.15),
        "unchanged_for": rng.choice([0, 14.9, 15, 15, 400, 1e9]),
        "not_found_for": rng.choice([0, 4.9, 5, 400]),
    }


@pytest.fixture(scope="module")
def worlds():
    rng = random.Random(1)
    return [(given, case(**given)) for given in (arbitrary_arguments(rng) for _ in range(20000))]


def documented_proofs(given):
    driver, subject, node = given["driver"], given["of_attachment"], given["of_node"]
    gone, in_use = given["gone"], given["in_use"] and not given["gone"]
    ready, settled = given["ready"] and not gone, given["unchanged_for"] >= 15
    fenceable = driver in (EBS, CINDER, NFS)
    if subject["deleting"]:
        not_found = subject["detach_error"] == NOT_FOUND and given["not_found_for"] >= 5
        return {1: gone and settled and driver == EBS and (not_found or given["siblings"])}
    if given["siblings"] and driver == UNKNOWN:
        return {}
    same_machine = subject["node_id"] in (None, given["node_id"])
    other_machine = not same_machine and given["node_id"] is not None
    is_that_node = node["created"] == BEFORE
    out_of_service = not given["ready"] and OUT_OF_SERVICE_TAINT in given["taints"]
    silent, evidence = given["kubelet"] is Kubelet.SILENT, set(given["evidence"])
    is_powered_off = SEEN in evidence and node["provider"] == "openstack"
    is_off = is_powered_off or (fenceable and evidence & {SEEN, INFERRED})
    off = not given["ready"] and silent and is_off
    said_to_be_gone = silent and fenceable and (given["events"] or Evidence.KARPENTER in evidence)
    if not gone:
        is_held = node["deleting"] and not ready
        machine_is_gone = is_held and said_to_be_gone and is_that_node and not other_machine
    elif given["seen"]:
        ended = out_of_service or off or said_to_be_gone
        machine_is_gone = ended and is_that_node and not other_machine
    else:
        machine_is_gone = given["events"] and fenceable
    handle = given["of"]["handle"]
    recognisable = handle == "vol-1" or (handle is None and given["known_to_controller"])
    live = ready and same_machine and settled and given["kubelet"] is Kubelet.LIVE
    replaced = not gone and other_machine and not in_use and settled and driver == EBS
    return {
        3: not gone and out_of_service and is_that_node and not given["known_to_controller"],
        4: not gone and off and is_that_node and not other_machine,
        5: machine_is_gone or replaced,
        10: live
        and not in_use
        and recognisable
        and not given["entry_removed"]
        and (fenceable or is_that_node),
        11: live and driver == NFS,
    }


def test_every_write_has_its_documented_proof(worlds):
    rules = Counter()
    for given, facts in worlds:
        decision = decide(facts, Policy())
        if decision.write:
            assert documented_proofs(given).get(decision.rule), (given, decision)
            assert (decision.write is Write.DROP_FINALIZER) == (decision.rule == 1)
            assert facts.volume.can_block_a_spawn
            rules[decision.rule] += 1
    assert rules.keys() == {1, 3, 4, 5, 10, 11} and min(rules.values()) > 20


def test_volume_with_a_holder_is_never_released_even_by_force(worlds):
    for given, facts in worlds:
        if given["holders"]:
            assert decide(facts, FORCING).write is None, given


def test_pin_goes_only_to_a_ready_node_that_has_the_volume_and_keeps_it(worlds):
    pins = [(g, f) for g, f in worlds if decide(f, FORCING, may_pin=True).action is Action.PIN]
    for given, facts in pins:
        assert given["ready"] and not given["gone"], given
        assert given["of_attachment"]["attached"] and not given["of_attachment"]["deleting"], given
        assert decide(facts, FORCING).action is not Action.PIN
        assert node_to_pin([facts], Policy()) == "a"
    assert len(pins) == sum(bool(node_to_pin([f], Policy())) for _, f in worlds) > 1000


def test_no_write_without_the_mode_and_right_for_it(worlds):
    for _, facts in worlds:
        assert decide(facts, replace(FORCING, writes=frozenset())).write is None


FORGETTING = {
    "the driver": lambda given: {"driver": UNKNOWN},
    "the lease": lambda given: {"kubelet": Kubelet.UNKNOWN},
    "the taints": lambda given: {"taints": [t for t in given["taints"] if t != SHUTDOWN_TAINT]},
    "the handle": lambda given: {"of": given["of"] | {"handle": given["of"]["handle"] and "wrong"}},
    "how long": lambda given: {"unchanged_for": 0, "not_found_for": 0},
    "the cloud's Event": lambda given: {"events": []},
    "the taint's coming": lambda given: {
        "evidence": [INFERRED if each is SEEN else each for each in given["evidence"]]
    },
    "every word": lambda given: {"evidence": []},
    "the provider": lambda given: {"of_node": given["of_node"] | {"provider": None}},
    "the driver's error": lambda given: {
        "of_attachment": given["of_attachment"] | {"detach_error": None}
    },
}


@pytest.mark.parametrize("forget", FORGETTING.values(), ids=FORGETTING)
def test_less_knowledge_never_makes_it_bolder(worlds, forget):
    for given, facts in worlds[:8000]:
        less = case(**given | forget(given))
        if decide(less, Policy()).write:
            assert decide(facts, Policy()).write, given
