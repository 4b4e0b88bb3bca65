"""Decides what to do about an attachment. It has the table of docs/rules.md, row by row."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

from .decision import Action, Decision, Policy, Reason, Write
from .drivers import (
    Storage,
    attaches_only_once,
    classify,
    detach_can_break_the_mount,
    detaches_named_node_only,
)
from .facts import SHUTDOWN_TAINT, Case, Kubelet, Machine
from .machines import why_it_cannot_write
from .timings import CLOUD_EVENT_DELAY, DETACH_NOT_FOUND, SETTLE

NOT_IN_THE_WAY = Decision(
    Action.PROCEED, None, Reason.NOT_IN_THE_WAY, "the attachment blocks nothing"
)
_UNUSED = "no pod uses the claim there"
_FORCEABLE = (
    Reason.MAY_BE_WRITING,
    Reason.PLUGIN_MISSING,
    Reason.STILL_MOUNTED,
    Reason.DRAINING,
    Reason.UNPROVEN,
)


def decide(case: Case, policy: Policy, *, may_pin: bool = False) -> Decision:
    """What to do about one attachment. Only a spawn may pin."""
    decision = _first_matching_rule(case, policy, may_pin)
    if (
        decision.reason in _FORCEABLE
        and case.attachment.driver in policy.force_drivers
        and case.unchanged_for >= policy.force_after
        and not case.holders
    ):
        consent = f"no proof: the driver is in force_drivers, and {policy.force_after:g} s passed"
        decision = _release(case, decision.rule, Reason.FORCED, consent)
    return if_permitted(decision, policy)


def _first_matching_rule(case: Case, policy: Policy, may_pin: bool) -> Decision:
    volume, attachment, node = case.volume, case.attachment, case.node
    storage = classify(volume, policy)
    settled, live = case.unchanged_for >= SETTLE, case.host.kubelet is Kubelet.LIVE
    silent = case.host.kubelet is Kubelet.SILENT

    def release_once_settled(rule: int, reason: Reason, proof: str, heard: bool) -> Decision:
        if settled and heard:
            return _release(case, rule, reason, f"{proof}; {_UNUSED}")
        return _wait(
            rule,
            Reason.SETTLING,
            f"{proof}; the guard releases the volume if that lasts for {SETTLE:g} s",
        )

    if not volume.can_block_a_spawn:
        return NOT_IN_THE_WAY

    if attachment.deleting:
        if why := _why_it_is_dead(case):
            if settled and (
                case.attached_elsewhere_since or case.not_found_for >= DETACH_NOT_FOUND
            ):
                drop = Write.DROP_FINALIZER
                return Decision(Action.DROP_FINALIZER, 1, Reason.DEAD_ATTACHMENT, why, drop)
            return _wait(1, Reason.SETTLING, f"{why}; the guard waits to see whether that lasts")
        if attachment.detach_error:
            return _wait(2, Reason.DETACH_FAILING, "the driver cannot detach the volume")
        return _wait(2, Reason.DETACHING, "the driver is detaching the volume")

    # Rows 3, 4 and 5: the machine is off or gone.
    proof = why_it_cannot_write(case.host, volume, attachment.created, policy)
    if proof and (proof.reason is Reason.OUT_OF_SERVICE or case.machine is not Machine.OTHER):
        if case.holders_are_dead:
            return Decision(Action.REMOVE_SERVER, *proof, Write.REMOVE_SERVER)
        is_forgotten = settled and not (case.known_to_controller or case.holders)
        if proof.reason is Reason.OUT_OF_SERVICE and (not is_forgotten or case.predates_node):
            return _wait(*proof)
        if not case.holders:
            return _release(case, proof.rule, proof.reason, f"{proof.text}; {_UNUSED}")
        if any(pod.server is None for pod in case.holders):
            why = f"{proof.text}; a pod that is not a user's server still has the claim there"
            return _wait(proof.rule, Reason.DEAD_HOLDER, why)

    is_replaced = node and case.machine is Machine.OTHER and not case.in_use_entry
    is_fenced = attaches_only_once(volume) and detaches_named_node_only(volume)
    if is_replaced and is_fenced and not case.holders:
        why = (
            f"the node is another machine now, and {attachment.driver} refuses a second "
            "attachment, so the disk moves only if the old machine has let it go"
        )
        return release_once_settled(5, Reason.NODE_REPLACED, why, heard=True)

    if doubt := _doubt_about_the_node(case, storage):
        if case.host.ready and case.holders:
            return _wait(9, Reason.HOLDER, "a pod uses the claim")
        return doubt

    if not attachment.attached:
        if attachment.attach_error:
            return _wait(7, Reason.ATTACH_FAILING, "the driver cannot attach the volume")
        return _wait(7, Reason.ATTACHING, "the driver is attaching the volume")
    if volume.claim.single_pod and case.holders:
        return _wait(7, Reason.SINGLE_POD, "the claim is ReadWriteOncePod, and a pod uses it")

    if may_pin and not silent:
        return Decision(
            Action.PIN, 8, Reason.STILL_ATTACHED, "the volume is attached to this Ready node"
        )

    if case.holders:
        return _wait(9, Reason.HOLDER, "a pod uses the claim")

    if not (silent or case.in_use_entry or case.entry_removed) and case.handle_confirmed:
        return release_once_settled(
            10,
            Reason.UNMOUNTED,
            "the node's kubelet is running, and has unmounted the volume",
            live,
        )

    is_harmless = storage is Storage.NETWORK_FILESYSTEM and not detach_can_break_the_mount(volume)
    if not silent and is_harmless:
        why = "the volume is a network filesystem, and the node's kubelet is running"
        return release_once_settled(11, Reason.NETWORK_FILESYSTEM, why, live)

    if not settled:
        return _wait(12, Reason.SETTLING, "the kubelet may be about to unmount the volume")
    if silent:
        return _wait(12, Reason.UNPROVEN, "the kubelet has stopped renewing its Lease")
    if not case.in_use_entry:
        return _wait(12, Reason.UNPROVEN, "nothing shows that the node has unmounted the volume")
    if node and node.draining:
        why = "the node is being drained, and lists this volume as in use"
        return _wait(12, Reason.DRAINING, why)
    why = "the node lists this volume as in use, but no pod uses it, so the unmount seems stuck"
    return _wait(12, Reason.STILL_MOUNTED, why)


def _why_it_is_dead(case: Case) -> str | None:
    if case.node or case.holders or not case.attachment.attacher_finalizers:
        return None
    if not attaches_only_once(case.volume):
        return None
    proof = f"the node is gone; {case.attachment.driver} never attaches a disk twice"
    if case.attached_elsewhere_since:
        return f"{proof}, and has since attached the volume elsewhere"
    if case.attachment.detach_not_found:
        return f"{proof}, and answers the detach with NotFound"
    return None


def _doubt_about_the_node(case: Case, storage: Storage) -> Decision | None:
    """Row 6: a reason to wait, if the node cannot be trusted to report its mounts."""
    node = case.node
    if node is None:
        if case.unchanged_for < CLOUD_EVENT_DELAY and not case.holders:
            return _wait(
                6, Reason.SETTLING, "the node is deleted, and the cloud may be about to say why"
            )
        doubt = "the node is deleted, but nothing shows that its machine is gone"
        if case.host.cloud_deletions:
            doubt = "the cloud deleted the node, but it also does so for machines it cannot see"
    elif not node.ready:
        doubt = "the node is not Ready"
        if SHUTDOWN_TAINT in node.taints and not case.host.evidence:
            doubt = "the node has the cloud's shutdown taint, but may have started since"
        elif SHUTDOWN_TAINT in node.taints:
            doubt = "the cloud says the node is off, but it may be only suspended"
    elif case.machine is Machine.UNCONFIRMED:
        why = f"the plugin of {case.attachment.driver} is missing on the node, so it cannot unmount"
        return _wait(6, Reason.PLUGIN_MISSING, why)
    elif case.machine is Machine.OTHER:
        doubt = "the machine that had the volume has left the cluster"
    elif storage is Storage.BLOCK and case.predates_node and not case.in_use_entry:
        # Ceph and iSCSI drivers know a node by its name, so a new machine has the old one's id.
        doubt = "the node is newer than the attachment, so another machine may have the volume"
    else:
        return None
    return _wait(6, Reason.MAY_BE_WRITING, f"{doubt}; the machine may still be writing")


def _release(case: Case, rule: int | None, reason: Reason, proof: str) -> Decision:
    if case.attached_elsewhere and not detaches_named_node_only(case.volume):
        why = "another node has the volume too, and this driver's detach may take it from there"
        return _wait(rule, Reason.ATTACHED_ELSEWHERE, why)
    return next_write(case, rule, reason, proof)


def next_write(case: Case, rule: int | None, reason: Reason, proof: str) -> Decision:
    """Let Kubernetes detach in order if it can; delete the attachment otherwise."""
    if case.in_use_entry and not case.entry_removed:
        return Decision(Action.RELEASE, rule, reason, proof, Write.REMOVE_IN_USE_ENTRY)
    # This also keeps a second guard from deleting what the first has just released.
    if (case.entry_removed or case.known_to_controller) and case.unchanged_for < SETTLE:
        return _wait(
            rule, Reason.RELEASING, "the volume is released, and Kubernetes will detach it"
        )
    return Decision(Action.RELEASE, rule, reason, proof, Write.DELETE_ATTACHMENT)


def if_permitted(decision: Decision, policy: Policy) -> Decision:
    if decision.write and decision.write not in policy.writes:
        limit = f"{decision.proof}; but the guard's mode or rights do not allow {decision.write}"
        return _wait(decision.rule, Reason.NOT_PERMITTED, limit)
    return decision


def _wait(rule: int | None, reason: Reason, why: str) -> Decision:
    return Decision(Action.WAIT, rule, reason, why)


def if_nothing_changes(case: Case) -> Case:
    """The case once every timer has run out. It is for display, and never grounds for a write."""
    host = case.host
    if host.ready and host.kubelet is Kubelet.UNKNOWN:
        host = replace(host, kubelet=Kubelet.LIVE)
    return replace(case, host=host, unchanged_for=inf, not_found_for=inf)


def depends_on_the_lease(case: Case, policy: Policy) -> bool:
    """Whether the kubelet's being live or silent could allow or forbid a write."""
    if not case.host.ready:
        proof = why_it_cannot_write(case.host, case.volume, case.attachment.created, policy)
        return bool(case.node and proof and proof.reason is not Reason.OUT_OF_SERVICE)
    hoped = replace(if_nothing_changes(case), host=replace(case.host, kubelet=Kubelet.LIVE))
    reason = _first_matching_rule(hoped, policy, may_pin=False).reason
    return reason in (Reason.UNMOUNTED, Reason.NETWORK_FILESYSTEM)


def node_to_pin(cases: Sequence[Case], policy: Policy) -> str | None:
    """The one node where all of a pod's volumes can be used, if there is one."""
    nodes = {case.attachment.node for case in cases if not case.attachment.deleting}
    if len(nodes) != 1:
        return None
    (node,) = nodes
    there = (case for case in cases if case.attachment.node == node)
    fits = all(decide(case, policy, may_pin=True).action is Action.PIN for case in there)
    return node if fits else None
