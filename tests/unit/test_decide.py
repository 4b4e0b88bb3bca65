"""The rule table, row by row."""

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
    SCALEWAY,
    SERVER,
    VIEWER,
    attachment,
    case,
    volume,
)

from jupyterhub_va_guard.rules.decide import decide, node_to_pin
from jupyterhub_va_guard.rules.decision import Policy, Write
from jupyterhub_va_guard.rules.facts import (
    OUT_OF_SERVICE_TAINT,
    SHUTDOWN_TAINT,
    CloudDeletion,
    Evidence,
    Kubelet,
)
from jupyterhub_va_guard.rules.judges import ManualOverride
from jupyterhub_va_guard.rules.machines import could_be_mounted_twice, dead_server

EDIT, DELETE, DROP = Write.REMOVE_IN_USE_ENTRY, Write.DELETE_ATTACHMENT, Write.DROP_FINALIZER
DELETING = {"deleting": True}
LOST = {"deleting": True, "detach_error": NOT_FOUND}
DEAD = {"gone": True, "of_attachment": LOST, "not_found_for": 5}
OFF = {"ready": False, "taints": [SHUTDOWN_TAINT]}
OUT = {"ready": False, "taints": [OUT_OF_SERVICE_TAINT]}
DESTROYED = {"gone": True, "ready": False, "events": [CLOUD_EVENT]}
OPENSTACK = {"of_node": {"provider": "openstack"}}
KARPENTER = {"gone": True, "ready": False, "evidence": [Evidence.KARPENTER]}
HELD_BY_A_FINALIZER = {"ready": False, "events": [CLOUD_EVENT], "of_node": {"deleting": True}}
INFERRED = {"evidence": [Evidence.SHUTDOWN_INFERRED]}
NEWER_NODE = {"of_node": {"created": AFTER}}
ON_B = {"siblings": (attachment(node="b", created=AFTER),)}
HELD = {"holders": (VIEWER,)}
AZURE = "disk.csi.azure.com"

TABLE = {
    "several nodes": (case(of={"multi_node": True}), None, "not-in-the-way", None),
    "no attach": (case(of={"attach_required": False}), None, "not-in-the-way", None),
    "keeps answering NotFound": (case(**DEAD), 1, "dead-attachment", DROP),
    "attached elsewhere": (
        case(gone=True, of_attachment=DELETING, **ON_B),
        1,
        "dead-attachment",
        DROP,
    ),
    "NotFound once": (case(gone=True, of_attachment=LOST), 1, "settling", None),
    "dead, unsettled": (case(**DEAD, unchanged_for=14), 1, "settling", None),
    "dead on Cinder": (case(CINDER, **DEAD), 2, "detach-failing", None),
    "dead on RBD": (case(RBD, **DEAD), 2, "detach-failing", None),
    "dead on NFS": (case(NFS, **DEAD), 2, "detach-failing", None),
    "dead, held": (case(**DEAD, **HELD), 2, "detach-failing", None),
    "dead on Azure": (case(AZURE, **DEAD), 2, "detach-failing", None),
    "dead on an Azure shared disk": (
        case(AZURE, **DEAD, of={"attributes": {"maxShares": "2"}}),
        2,
        "detach-failing",
        None,
    ),
    "NotFound, but the node exists": (
        case(of_attachment=LOST, not_found_for=99),
        2,
        "detach-failing",
        None,
    ),
    "NotFound inside another error": (
        case(**DEAD | {"of_attachment": {**LOST, "detach_error": f"timed out after {NOT_FOUND}"}}),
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
    "off, held": (case(**OFF, **HELD), 4, "dead-holder", None),
    "shutdown taint, but Ready": (case(taints=[SHUTDOWN_TAINT]), 12, "still-mounted", None),
    "off, and Kubernetes is about to detach": (
        case(**OFF, in_use=False, unchanged_for=1),
        4,
        "releasing",
        None,
    ),
    "off, forgotten": (
        case(**OFF, in_use=False, known_to_controller=False, unchanged_for=0),
        4,
        "node-off",
        DELETE,
    ),
    "off, with its dead server": (
        case(**OFF, holders=(SERVER,), holders_are_dead=True),
        4,
        "node-off",
        Write.REMOVE_SERVER,
    ),
    "off, booting": (case(**OFF, kubelet=Kubelet.LIVE), 6, "may-be-writing", None),
    "off, not known to be silent": (
        case(**OFF, kubelet=Kubelet.UNKNOWN),
        6,
        "may-be-writing",
        None,
    ),
    "off, booted and cut off": (case(**OFF, evidence=[]), 6, "may-be-writing", None),
    "off, but a later node": (case(**OFF, **NEWER_NODE), 6, "may-be-writing", None),
    "off, but another machine": (case(**OFF, node_id="vm-2"), 6, "may-be-writing", None),
    "powered off, RBD": (case(RBD, **OFF, **OPENSTACK, unchanged_for=0), 4, "node-off", EDIT),
    "powered off unseen, RBD": (
        case(RBD, **OFF, **OPENSTACK, **INFERRED),
        6,
        "may-be-writing",
        None,
    ),
    "off unseen": (case(**OFF, **INFERRED), 4, "node-off", EDIT),
    "out of service, forgotten": (
        case(RBD, **OUT, in_use=False, known_to_controller=False),
        3,
        "out-of-service",
        DELETE,
    ),
    "deleted by hand": (case(gone=True, unchanged_for=1e9), 6, "may-be-writing", None),
    "deleted just now": (case(gone=True, unchanged_for=1), 6, "settling", None),
    "deleted by the cloud": (case(**DESTROYED, unchanged_for=0), 5, "node-deleted", DELETE),
    "deleted by the cloud, RBD": (case(RBD, **DESTROYED), 6, "may-be-writing", None),
    "deleted by the cloud, with a live kubelet": (
        case(**DESTROYED, kubelet=Kubelet.LIVE),
        6,
        "may-be-writing",
        None,
    ),
    "deleted by the cloud, not known to be silent": (
        case(**DESTROYED, kubelet=Kubelet.UNKNOWN),
        6,
        "may-be-writing",
        None,
    ),
    "deleted by the cloud, held by a finalizer": (
        case(**HELD_BY_A_FINALIZER),
        5,
        "node-deleted",
        EDIT,
    ),
    "held by a finalizer, RBD": (case(RBD, **HELD_BY_A_FINALIZER), 6, "may-be-writing", None),
    "an Event, and no deletion": (
        case(ready=False, events=[CLOUD_EVENT]),
        6,
        "may-be-writing",
        None,
    ),
    "bare metal that the cloud cannot find, RBD": (
        case(RBD, **DESTROYED, of_node={"provider": None}),
        6,
        "may-be-writing",
        None,
    ),
    "deleted by the cloud, unseen": (case(**DESTROYED, seen=False), 5, "node-deleted", DELETE),
    "deleted by the cloud, unseen, RBD": (
        case(RBD, **DESTROYED, seen=False),
        6,
        "may-be-writing",
        None,
    ),
    "Event about an earlier Node": (
        case(gone=True, events=[CloudDeletion("a", "earlier", AFTER)]),
        6,
        "may-be-writing",
        None,
    ),
    "Event before the attachment": (
        case(gone=True, seen=False, events=[CloudDeletion("a", "earlier", BEFORE)]),
        6,
        "may-be-writing",
        None,
    ),
    "Event about a later Node": (case(**DESTROYED, **NEWER_NODE), 6, "may-be-writing", None),
    "Karpenter": (case(**KARPENTER), 5, "node-deleted", DELETE),
    "Karpenter, RBD": (case(RBD, **KARPENTER), 6, "may-be-writing", None),
    "Karpenter, with a live kubelet": (
        case(**KARPENTER, kubelet=Kubelet.LIVE),
        6,
        "may-be-writing",
        None,
    ),
    "deleted while off": (case(gone=True, **OFF), 5, "node-deleted", DELETE),
    "deleted while off, RBD": (case(RBD, gone=True, **OFF), 6, "may-be-writing", None),
    "deleted while out of service, RBD": (case(RBD, gone=True, **OUT), 5, "node-deleted", DELETE),
    "deleted, held": (case(**DESTROYED, **HELD), 5, "dead-holder", None),
    "in use elsewhere, detaches from anyone": (
        case(SCALEWAY, in_use=False, **ON_B),
        10,
        "attached-elsewhere",
        None,
    ),
    "in use elsewhere, unknown driver": (
        case("x.example", in_use=False, **ON_B),
        10,
        "attached-elsewhere",
        None,
    ),
    "in use elsewhere": (case(in_use=False, **ON_B), 10, "unmounted", DELETE),
    "replaced, can attach twice": (
        case(CINDER, node_id="vm-2", in_use=False),
        6,
        "may-be-writing",
        None,
    ),
    "rebuilt with the same id, RBD": (
        case(RBD, in_use=False, **NEWER_NODE),
        6,
        "may-be-writing",
        None,
    ),
    "being drained": (case(of_node={"cordoned": True}), 12, "draining", None),
    "not heard from yet": (case(NFS, kubelet=Kubelet.UNKNOWN), 11, "settling", None),
    "replaced": (case(node_id="vm-2", in_use=False), 5, "node-replaced", DELETE),
    "replaced, in use": (case(node_id="vm-2"), 6, "may-be-writing", None),
    "replaced, RBD": (case(RBD, node_id="vm-2", in_use=False), 6, "may-be-writing", None),
    "driver not registered": (case(RBD, node_id=None, in_use=False), 6, "plugin-missing", None),
    "silent": (case(ready=False, in_use=False), 6, "may-be-writing", None),
    "attaching": (case(of_attachment={"attached": False}), 7, "attaching", None),
    "attach fails": (
        case(of_attachment={"attached": False, "attach_error": "no"}),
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
    "silent, but still Ready": (case(in_use=False, kubelet=Kubelet.SILENT), 12, "unproven", None),
    "wrong handle": (case(in_use=False, of={"handle": "vol-2"}), 12, "unproven", None),
    "we removed the entry": (case(in_use=False, entry_removed=True), 12, "unproven", None),
    "NFS": (case(NFS), 11, "network-filesystem", EDIT),
    "NFS, dead but still Ready": (case(NFS, kubelet=Kubelet.SILENT), 12, "unproven", None),
    "NFS whose detach ends the export": (
        case("csi.trident.netapp.io", of={"attributes": {"protocol": "file"}}),
        12,
        "still-mounted",
        None,
    ),
    "NFS, unsettled": (case(NFS, unchanged_for=0), 11, "settling", None),
    "mounted": (case(unchanged_for=1e9), 12, "still-mounted", None),
    "mounted, unsettled": (case(unchanged_for=0), 12, "settling", None),
}


@pytest.mark.parametrize(("facts", "rule", "reason", "write"), TABLE.values(), ids=TABLE)
def test_first_matching_row_wins(facts, rule, reason, write):
    decision = decide(facts, Policy())
    assert (decision.rule, decision.reason, decision.write) == (rule, reason, write)
    is_pinned = rule and rule > 8 and facts.host.kubelet is not Kubelet.SILENT
    assert decide(facts, Policy(), may_pin=True).rule == (8 if is_pinned else rule)


@pytest.mark.parametrize(
    ("facts", "write"),
    [
        (case(RBD, unchanged_for=60), EDIT),
        (case(RBD, unchanged_for=60, ready=False), EDIT),
        (case(RBD, unchanged_for=60, gone=True), DELETE),
        (case(RBD, unchanged_for=59), None),
        (case(RBD, unchanged_for=60, ready=False, **HELD), None),
        (case(RBD, unchanged_for=60, of_attachment=LOST), None),
        (case(EBS, unchanged_for=60), None),
    ],
)
def test_force_applies_to_rows_6_and_12_of_listed_drivers(facts, write):
    assert decide(facts, Policy(force_drivers={RBD}, force_after=60)).write == write


def test_driver_that_an_admin_lists_is_fenced_but_keeps_its_finalizer():
    policy = Policy(exclusive_drivers={"x.example"})
    assert decide(case("x.example", **OFF), policy).write == EDIT
    assert decide(case("x.example", **DEAD), policy).write is None


@pytest.mark.parametrize(
    ("cases", "node"),
    [
        ([case()], "a"),
        ([case(), case(node="b")], None),
        ([case(), case(node="b", ready=False)], None),
        ([case(), case(node="b", of_attachment=DELETING)], "a"),
        ([case(), case(of_attachment=DELETING)], None),
        ([], None),
    ],
)
def test_pin_needs_one_node_that_suits_every_volume(cases, node):
    assert node_to_pin(cases, Policy()) == node


@pytest.mark.parametrize(
    ("facts", "others", "is_dead"),
    [
        (case(**OFF), [], True),
        (case(**DESTROYED), [], True),
        (case(**DESTROYED), [volume(RBD)], False),
        (case(RBD, **OUT), [volume(RBD)], True),
        (case(**OFF), [volume(NFS)], True),
        (case(**OFF), [volume(RBD, attach_required=False)], False),
        (case(**OFF), [None], False),
        (case(gone=True), [], False),
        (case(ready=False), [], False),
        (case(RBD, **OFF), [], False),
    ],
)
def test_server_is_dead_only_with_a_proof_for_every_volume(facts, others, is_dead):
    volumes, policy = [facts.volume, *others], Policy(force_drivers={RBD})
    assert bool(dead_server(SERVER, volumes, facts.host, policy)) is is_dead
    assert dead_server(VIEWER, volumes, facts.host, policy) is None


@pytest.mark.parametrize(
    ("subject", "is_at_risk"),
    [
        (volume(RBD), True),
        (volume("x.example", attach_required=False), True),
        (volume(RBD, multi_node=True, raw_block=True), True),
        (volume(EBS), False),
        (volume(NFS), False),
        (volume("x.example", multi_node=True), False),
        (volume(None, node_local=True), False),
        (volume("forced.example"), False),
    ],
)
def test_which_volumes_need_their_old_pod_to_stay(subject, is_at_risk):
    assert could_be_mounted_twice(subject, Policy(force_drivers={"forced.example"})) is is_at_risk


@pytest.mark.parametrize(
    ("shown", "now", "drop", "write"),
    [
        (case(RBD), case(RBD), False, EDIT),
        (case(), case(**HELD), True, None),
        (case(ready=False), case(), False, None),
        (case(in_use=False), case(), False, None),
        (case(**OFF), case(**OFF, evidence=[]), False, None),
        (case(), case(**ON_B), False, None),
        (case(), case(node="b"), False, None),
        (case(), case(of_attachment=DELETING), True, None),
        (case(), case(of_attachment=LOST), False, None),
        (case(), case(of_attachment=LOST), True, DROP),
        (case(of_attachment=DELETING), case(of_attachment=DELETING), True, DROP),
    ],
)
def test_admins_word_covers_only_what_they_were_shown(shown, now, drop, write):
    assert ManualOverride([shown], drop_finalizer=drop).decide(now, Policy()).write == write
