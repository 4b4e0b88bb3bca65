"""The promises, over arbitrary facts. Each is stated here without the decision function's help."""

import random
from collections import Counter
from dataclasses import replace

import pytest
from cases import CINDER, EBS, NFS, NOT_FOUND, RBD, VIEWER, case

from jupyterhub_va_guard.decide import decide, node_to_pin
from jupyterhub_va_guard.decision import Action, Policy, Write
from jupyterhub_va_guard.facts import OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT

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
        "attachment": {
            "attached": chance(0.85),
            "deleting": chance(0.25),
            "node_id": rng.choice(["vm-1", "vm-1", "vm-1", None]),
            "detach_error": rng.choice([None, NOT_FOUND, "rpc error: code = Internal desc = x"]),
            "attach_error": rng.choice([None, "no"]),
        },
        "node_id": rng.choice(["vm-1", "vm-1", "vm-2", None]),
        "lease_fresh": chance(0.8),
        "holders": rng.choice([(), (), (), (VIEWER,), (replace(VIEWER, node=None),)]),
        "wanted_here": chance(0.1),
        "attached_elsewhere_since": chance(0.3),
        "entry_removed": chance(0.15),
        "unchanged_for": rng.choice([0, 14.9, 15, 15, 400, 1e9]),
        "not_found_for": rng.choice([0, 4.9, 5, 400]),
    }


@pytest.fixture(scope="module")
def worlds():
    rng = random.Random(1)
    return [(given, case(**given)) for given in (arbitrary_arguments(rng) for _ in range(20000))]


def documented_proofs(given):
    driver, attachment = given["driver"], given["attachment"]
    gone, in_use = given["gone"], given["in_use"] and not given["gone"]
    ready, settled = given["ready"] and not gone, given["unchanged_for"] >= 15
    fenceable = driver in (EBS, CINDER, NFS)
    same_machine = attachment["node_id"] in (None, given["node_id"])
    if attachment["deleting"]:
        not_found = attachment["detach_error"] == NOT_FOUND and given["not_found_for"] >= 5
        answered = not_found or given["attached_elsewhere_since"]
        return {1: gone and settled and driver == EBS and answered}
    handle = given["of"]["handle"]
    recognisable = handle == "vol-1" or (handle is None and given["known_to_controller"])
    replaced = not same_machine and given["node_id"] is not None and not in_use
    live = ready and same_machine and settled and given["lease_fresh"]
    return {
        4: fenceable and not gone and not ready and SHUTDOWN_TAINT in given["taints"],
        5: fenceable and settled and (gone or replaced),
        10: live and not in_use and recognisable and not given["entry_removed"],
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
    assert rules.keys() == {1, 4, 5, 10, 11} and min(rules.values()) > 50


def test_volume_with_a_holder_or_the_new_pod_is_never_released_even_by_force(worlds):
    for given, facts in worlds:
        if given["holders"]:
            assert decide(facts, FORCING).write is None, given
        if given["wanted_here"]:
            assert decide(facts, FORCING).action is not Action.RELEASE, given


def test_pin_goes_only_to_a_ready_node_that_has_the_volume_and_keeps_it(worlds):
    pins = [(g, f) for g, f in worlds if decide(f, FORCING, may_pin=True).action is Action.PIN]
    for given, facts in pins:
        assert given["ready"] and not given["gone"], given
        assert given["attachment"]["attached"] and not given["attachment"]["deleting"], given
        assert decide(facts, FORCING).action is not Action.PIN
        assert node_to_pin([facts], Policy(), tried=[]) == "a"
    assert len(pins) == sum(bool(node_to_pin([f], Policy(), [])) for _, f in worlds) > 1000


def test_no_write_without_the_mode_and_right_for_it(worlds):
    for _, facts in worlds:
        assert decide(facts, replace(FORCING, writes=frozenset())).write is None


FORGETTING = {
    "the driver": lambda given: {"driver": UNKNOWN},
    "the lease": lambda given: {"lease_fresh": False},
    "the taints": lambda given: {"taints": [t for t in given["taints"] if t != SHUTDOWN_TAINT]},
    "the node's id": lambda given: {"node_id": None},
    "the handle": lambda given: {
        "of": given["of"] | {"handle": None},
        "known_to_controller": False,
    },
    "how long": lambda given: {"unchanged_for": 0, "not_found_for": 0},
    "other attachments": lambda given: {"attached_elsewhere_since": False},
    "the driver's error": lambda given: {
        "attachment": given["attachment"] | {"detach_error": None}
    },
}


@pytest.mark.parametrize("forget", FORGETTING.values(), ids=FORGETTING)
def test_less_knowledge_never_makes_it_bolder(worlds, forget):
    for given, facts in worlds[:8000]:
        less = case(**given | forget(given))
        if decide(less, Policy()).write:
            assert decide(facts, Policy()).write, given
        if decide(less, Policy(), may_pin=True).action is Action.PIN:
            assert decide(facts, Policy(), may_pin=True).action is Action.PIN, given
