"""The rule table, row by row."""

import pytest
from cases import CINDER, EBS, NFS, NOT_FOUND, RBD, VIEWER, case, volume

from jupyterhub_va_guard.decide import decide, decide_by_hand, node_to_pin, server_is_dead
from jupyterhub_va_guard.decision import Policy, Write
from jupyterhub_va_guard.facts import OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT
from jupyterhub_va_guard.history import History

EDIT, DELETE, DROP = Write.REMOVE_IN_USE_ENTRY, Write.DELETE_ATTACHMENT, Write.DROP_FINALIZER
DELETING = {"deleting": True}
LOST = {"deleting": True, "detach_error": NOT_FOUND}
DEAD = {"gone": True, "attachment": LOST, "not_found_for": 5}
OFF = {"ready": False, "taints": [SHUTDOWN_TAINT]}
OUT = {"ready": False, "taints": [OUT_OF_SERVICE_TAINT]}
HELD = {"holders": (VIEWER,)}
AZURE = "disk.csi.azure.com"

TABLE = {
    "several nodes": (case(of={"multi_node": True}), None, "not-in-the-way", None),
    "no attach": (case(of={"attach_required": False}), None, "not-in-the-way", None),
    "own node": (case(wanted_here=True), None, "not-in-the-way", None),
    "own node, detaching": (case(wanted_here=True, attachment=DELETING), 2, "detaching", None),
    "keeps answering NotFound": (case(**DEAD), 1, "dead-attachment", DROP),
    "attached elsewhere": (
        case(gone=True, attachment=DELETING, attached_elsewhere_since=True),
        1,
        "dead-attachment",
        DROP,
    ),
    "NotFound once": (case(gone=True, attachment=LOST), 1, "settling", None),
    "dead, unsettled": (case(**DEAD, unchanged_for=14), 1, "settling", None),
    "dead on Cinder": (case(CINDER, **DEAD), 2, "detach-failing", None),
    "dead on RBD": (case(RBD, **DEAD), 2, "detach-failing", None),
    "dead on NFS": (case(NFS, **DEAD), 2, "detach-failing", None),
    "dead, held": (case(**DEAD, **HELD), 2, "detach-failing", None),
    "dead on Azure": (case(AZURE, **DEAD), 1, "dead-attachment", DROP),
    "dead on an Azure shared disk": (
        case(AZURE, **DEAD, of={"attributes": {"maxShares": "2"}}),
        2,
        "detach-failing",
        None,
    ),
    "NotFound, but the node exists": (
        case(attachment=LOST, not_found_for=99),
        2,
        "detach-failing",
        None,
    ),
    "NotFound inside another error": (
        case(**DEAD | {"attachment": {**LOST, "detach_error": f"timed out after {NOT_FOUND}"}}),
        2,
        "detach-failing",
        None,
    ),
    "out of service": (case(RBD, **OUT), 3, "out-of-service", None),
    "out of service, but Ready": (case(taints=[OUT_OF_SERVICE_TAINT]), 12, "still-mounted", None),
    "off": (case(**OFF, unchanged_for=0), 4, "node-off", EDIT),
    "off, NFS": (case(NFS, **OFF), 4, "node-off", EDIT),
    "off, not in use": (case(**OFF, in_use=False), 4, "node-off", DELETE),
    "off, just released": (
        case(**OFF, in_use=False, entry_removed=True, unchanged_for=1),
        4,
        "releasing",
        None,
    ),
    "off, released to no effect": (
        case(**OFF, in_use=False, entry_removed=True),
        4,
        "node-off",
        DELETE,
    ),
    "off, RBD": (case(RBD, **OFF), 6, "may-be-writing", None),
    "off, held": (case(**OFF, **HELD), 6, "may-be-writing", None),
    "shutdown taint, but Ready": (case(taints=[SHUTDOWN_TAINT]), 12, "still-mounted", None),
    "deleted": (case(gone=True), 5, "node-deleted", DELETE),
    "deleted, unsettled": (case(gone=True, unchanged_for=14.9), 5, "settling", None),
    "deleted, RBD": (case(RBD, gone=True), 6, "may-be-writing", None),
    "deleted, held": (case(gone=True, **HELD), 6, "may-be-writing", None),
    "replaced": (case(node_id="vm-2", in_use=False), 5, "node-replaced", DELETE),
    "replaced, in use": (case(node_id="vm-2"), 6, "may-be-writing", None),
    "replaced, RBD": (case(RBD, node_id="vm-2", in_use=False), 6, "may-be-writing", None),
    "driver not registered": (case(RBD, node_id=None, in_use=False), 6, "may-be-writing", None),
    "silent": (case(ready=False, in_use=False), 6, "may-be-writing", None),
    "attaching": (case(attachment={"attached": False}), 7, "attaching", None),
    "attach fails": (
        case(attachment={"attached": False, "attach_error": "no"}),
        7,
        "attach-failing",
        None,
    ),
    "one pod only": (case(of={"single_pod": True}, **HELD), 7, "single-pod", None),
    "holder": (case(NFS, **HELD), 9, "holder", None),
    "unmounted": (case(RBD, in_use=False), 10, "unmounted", DELETE),
    "unmounted, unsettled": (case(in_use=False, unchanged_for=0), 10, "settling", None),
    "unmounted, in-tree": (case(in_use=False, of={"handle": None}), 10, "unmounted", DELETE),
    "in-tree, in use": (case(of={"handle": None}), 12, "still-mounted", None),
    "in-tree, nothing to match": (
        case(in_use=False, known_to_controller=False, of={"handle": None}),
        12,
        "unproven",
        None,
    ),
    "stale lease": (case(in_use=False, lease_fresh=False), 12, "unproven", None),
    "wrong handle": (case(in_use=False, of={"handle": "vol-2"}), 12, "unproven", None),
    "we removed the entry": (case(in_use=False, entry_removed=True), 12, "unproven", None),
    "NFS": (case(NFS), 11, "network-filesystem", EDIT),
    "NFS, dead but still Ready": (case(NFS, lease_fresh=False), 12, "unproven", None),
    "NFS, unsettled": (case(NFS, unchanged_for=0), 11, "settling", None),
    "mounted": (case(unchanged_for=1e9), 12, "still-mounted", None),
    "mounted, unsettled": (case(unchanged_for=0), 12, "settling", None),
}


@pytest.mark.parametrize(("facts", "rule", "reason", "write"), TABLE.values(), ids=TABLE)
def test_first_matching_row_wins(facts, rule, reason, write):
    decision = decide(facts, Policy())
    assert (decision.rule, decision.reason, decision.write) == (rule, reason, write)
    assert decide(facts, Policy(), may_pin=True).rule == (8 if rule and rule > 8 else rule)


@pytest.mark.parametrize(
    ("facts", "write"),
    [
        (case(RBD, unchanged_for=60), EDIT),
        (case(RBD, unchanged_for=60, ready=False), EDIT),
        (case(RBD, unchanged_for=60, gone=True), DELETE),
        (case(RBD, unchanged_for=59), None),
        (case(RBD, unchanged_for=60, ready=False, **HELD), None),
        (case(RBD, unchanged_for=60, attachment=LOST), None),
        (case(EBS, unchanged_for=60), None),
    ],
)
def test_force_applies_to_rows_6_and_12_of_listed_drivers(facts, write):
    assert decide(facts, Policy(force_drivers={RBD}, force_after=60)).write == write


def test_driver_that_an_admin_lists_is_fenced_but_keeps_its_finalizer():
    policy = Policy(exclusive_drivers={RBD})
    assert decide(case(RBD, gone=True), policy).write == DELETE
    assert decide(case(RBD, **DEAD), policy).write is None


@pytest.mark.parametrize(
    ("cases", "tried", "node"),
    [
        ([case()], [], "a"),
        ([case()], ["a"], None),
        ([case(), case(node="b")], [], None),
        ([case(), case(node="b", ready=False)], [], None),
        ([case(), case(node="b", attachment=DELETING)], [], "a"),
        ([case(), case(attachment=DELETING)], [], None),
        ([], [], None),
    ],
)
def test_pin_needs_one_node_that_suits_every_volume(cases, tried, node):
    assert node_to_pin(cases, Policy(), tried) == node


@pytest.mark.parametrize(
    ("facts", "other_volume", "is_dead"),
    [
        (case(**OFF), None, True),
        (case(gone=True), None, True),
        (case(RBD, **OUT), volume(RBD, name="pv-2"), True),
        (case(**OFF), volume(NFS, name="pv-2"), True),
        (case(**OFF), volume(RBD, name="pv-2", attach_required=False), False),
        (case(gone=True, unchanged_for=0), None, False),
        (case(ready=False), None, False),
        (case(**OFF, **HELD), None, False),
        (case(RBD, ready=False, unchanged_for=1e9), None, False),
    ],
)
def test_server_is_dead_only_with_a_proof_for_every_volume(facts, other_volume, is_dead):
    volumes = [facts.volume, *filter(None, [other_volume])]
    assert server_is_dead(volumes, [facts], Policy(force_drivers={RBD})) is is_dead


@pytest.mark.parametrize(
    ("shown", "now", "drop", "write"),
    [
        (case(RBD), case(RBD), False, EDIT),
        (case(), case(**HELD), True, None),
        (case(ready=False), case(), False, None),
        (case(in_use=False), case(), False, None),
        (case(), case(attachment=DELETING), True, None),
        (case(), case(attachment=LOST), False, None),
        (case(), case(attachment=LOST), True, DROP),
        (case(attachment=DELETING), case(attachment=DELETING), True, DROP),
    ],
)
def test_admins_word_covers_only_what_they_were_shown(shown, now, drop, write):
    assert decide_by_hand(now, shown, Policy(), drop_finalizer=drop).write == write


@pytest.mark.parametrize(
    ("looks", "unchanged_for"),
    [
        ([(0, case()), (10, case()), (16, case())], 16),
        ([(0, case()), (10, case(**HELD)), (16, case())], 0),
        ([(0, case()), (10, case(in_use=False)), (16, case(in_use=False))], 6),
        ([(0, case()), (16, case(attachment={"uid": "another"}))], 0),
        ([(0, case(ready=False)), (16, case(gone=True))], 0),
        ([(0, case(gone=True)), (16, case(gone=True, attachment=LOST))], 16),
        ([(0, case()), (46, case())], 0),
    ],
)
def test_settle_time_counts_only_an_unbroken_state(looks, unchanged_for):
    history = History()
    stamped = [history.stamp([facts], 1000 + time) for time, facts in looks]
    assert stamped[-1][0].unchanged_for == unchanged_for
