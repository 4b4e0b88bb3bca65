"""One attachment's verdict, as the commands show it."""

from dataclasses import dataclass, replace
from enum import IntEnum

from ..kube.api import Json
from ..rules import for_admins
from ..rules.decide import decide, if_nothing_changes
from ..rules.decision import Decision, Policy, Reason
from ..rules.facts import Case
from ..rules.for_admins import Step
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

    @classmethod
    def of(cls, case: Case, hub: Hub) -> "Verdict":
        return cls(case, decide(if_nothing_changes(case), hub.policy), hub)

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
        """Whether a running guard will repair it, by its own options and not by the flags."""
        guard = self.is_problem and self.hub.repairer
        return bool(guard and self._is_repairable_under(guard.policy))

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
        # The options may be a Lease's, so the admin is asked to stand for the one that counts.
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
        if case.holders_are_dead:  # they may not be under this policy, so ask about the volume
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
            "run": step and self.hub.session.to_paste(step.command),
        }
