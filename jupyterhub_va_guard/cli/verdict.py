"""One attachment's verdict, as the commands show it."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import IntEnum

from ..kube.api import Json
from ..kube.cache import Scope
from ..rules import for_admins
from ..rules.decide import decide, if_nothing_changes
from ..rules.decision import NEEDS_AN_ADMIN, Action, Decision, Policy, Reason
from ..rules.facts import Case
from ..rules.for_admins import Step, quotable
from ..rules.incidents import Incident
from .hubs import Hub
from .terminal import GREEN, RED, YELLOW


class State(IntEnum):
    """Problems first."""

    STUCK = 0
    REPAIRABLE = 1
    BUSY = 2
    OK = 3


@dataclass(frozen=True)
class Verdict:
    case: Case
    decision: Decision
    hub: Hub
    incident: Incident | None = None
    """What the running guard has on its record about this attachment, if that has not ended."""
    node_lost_at: datetime | None = None
    """When the node stopped being Ready, if the command has looked that up."""

    @classmethod
    def of(cls, case: Case, hub: Hub, incident: Incident | None = None) -> "Verdict":
        objection = _objection_of_the_guard(case, hub, incident) if incident else None
        return cls(case, objection or decide(if_nothing_changes(case), hub.policy), hub, incident)

    @property
    def state(self) -> State:
        if self.decision.needs_an_admin:
            return State.STUCK
        if self.decision.write:
            return State.REPAIRABLE
        return State.OK if self.decision.is_fine else State.BUSY

    @property
    def is_problem(self) -> bool:
        return self.state <= State.REPAIRABLE

    @property
    def is_automatic(self) -> bool:
        """Whether a running guard will repair it."""
        return self.is_problem and not self.why_it_is_not_automatic

    @property
    def why_it_is_not_automatic(self) -> str | None:
        """A sentence, if there is a safe repair or could be one, and no guard will make it."""
        hub, guard, claim = self.hub, self.hub.repairer, self.case.volume.claim
        if guard is None or not guard.sees_the_cluster:
            return hub.who_repairs
        who = guard.title.capitalize()
        is_covered = claim.namespace in Scope(guard.namespace, guard.user_namespace_prefix)
        if guard.place == "sweep" and not is_covered:
            return f"{who} does not cover the namespace {claim.namespace}."
        if not self._is_repairable_under(guard.policy):
            return f"{who} will not repair this, because its options differ from your flags."
        if self.incident and _objection_of_the_guard(self.case, hub, self.incident):
            return f"{who} knows of a risk, and will not repair this."
        if self.incident and self.incident.unused_remedy:
            return f"{who} lacks a right that this repair needs. `va-guard doctor` shows which."
        return None

    @property
    def stuck_since(self) -> datetime | None:
        """None if it is not stuck, or if nothing shows when that began."""
        if not self.is_problem:
            return None
        if self.incident:
            return self.incident.began
        has_never_attached = self.decision.reason is Reason.ATTACH_FAILING
        return self.case.attachment.created if has_never_attached else self.node_lost_at

    @property
    def colour(self) -> str | None:
        return {State.STUCK: RED, State.REPAIRABLE: YELLOW, State.OK: GREEN}.get(self.state)

    @property
    def summary(self) -> str:
        reason = "in-use" if self.decision.in_use else self.decision.reason
        return f"{self.state.name.lower()}: {reason}"

    @property
    def next_step(self) -> Step | None:
        if self.decision.write is None:
            return for_admins.next_step(self.case, self.decision)
        if self.is_automatic:
            return None
        policy, driver = self.hub.policy, self.case.attachment.driver
        first, words = "", ["--apply", for_admins.target(self.case)]
        # The options may come from a Lease, so the admin confirms the one that allows the repair.
        if self.decision.reason is Reason.FORCED:
            first = "confirm that nothing writes to the disk"
            words += ["--force-drivers", driver, "--force-after", f"{policy.force_after:g}"]
        elif not self._is_repairable_under(Policy()) and driver in policy.share_drivers:
            first = f"confirm that {driver} serves a network filesystem"
            words += ["--share-drivers", driver]
        elif not self._is_repairable_under(Policy()):
            first = f"confirm that a detach by {driver} unplugs the disk from the machine"
            words += ["--exclusive-drivers", driver]
        namespace = self.case.volume.claim.namespace
        return Step(first, for_admins.command("sweep", namespace, None, *words))

    def _is_repairable_under(self, policy: Policy) -> bool:
        case = if_nothing_changes(self.case)
        # Under this policy the holders may not count as dead, so only the volume is judged.
        if case.holders_are_dead:
            case = replace(case, holders=(), holders_are_dead=False)
        decision = decide(case, policy)
        return bool(decision.write) or decision.reason is Reason.OUT_OF_SERVICE

    @property
    def claim_cell(self) -> str:
        claim, session = self.case.volume.claim, self.hub.session
        is_everywhere = getattr(session.args, "all_namespaces", False)
        is_at_home = claim.namespace == session.namespace and not is_everywhere
        return claim.name if is_at_home else f"{claim.namespace}/{claim.name}"

    @property
    def user_cell(self) -> str:
        claim = self.case.volume.claim
        return "/".join(filter(None, (claim.user, claim.user and claim.server))) or "<none>"

    def as_json(self) -> Json:
        case, claim, decision = self.case, self.case.volume.claim, self.decision
        step = self.next_step
        return {
            "namespace": claim.namespace,
            "claim": claim.name,
            "user": claim.user,
            "server": claim.server,
            "pv": case.volume.name,
            "driver": case.attachment.driver,
            "attachment": case.attachment.name,
            "stuck_since": self.stuck_since.isoformat() if self.stuck_since else None,
            "created": case.attachment.created.isoformat(),
            "node": case.attachment.node,
            "holders": [holder.name for holder in case.holders],
            "state": self.state.name.lower(),
            "rule": decision.rule,
            "action": decision.action,
            "reason": decision.reason,
            "proof": decision.proof,
            "driver_error": for_admins.driver_error(case, decision),
            "automatic": self.is_automatic,
            "first": (step and step.first) or None,
            "then": step and step.then,
            "run": step and self.hub.session.to_paste(step.command),
        }


def _objection_of_the_guard(case: Case, hub: Hub, incident: Incident) -> Decision | None:
    """The running guard's decision, if it refuses a repair that looks safe from here.

    A command takes one look at the cluster. The guard has watched the node and read its Lease,
    so it can know, for example, that a machine has booted since the cloud said that it was off.
    """
    if not hub.in_charge or incident.actions or incident.cause not in NEEDS_AN_ADMIN:
        return None
    from_here = decide(if_nothing_changes(case), hub.in_charge.policy)
    if not from_here.write or from_here.reason is Reason.FORCED:
        return None
    return Decision(Action.WAIT, None, Reason(incident.cause), quotable(incident.proof or ""))
