"""The steps that `explain` ends with. Each deals with a cause, and none with its consequences."""

from collections.abc import Iterable, Mapping, Sequence

from ..rules import for_admins
from ..rules.decision import Reason
from ..rules.facts import Pod
from ..rules.for_admins import Step
from ..rules.starts import Obstacle
from .target import Target
from .verdict import State, Verdict

_POD_PROBLEMS = (
    Reason.MOUNT_FAILING,
    Reason.SANDBOX_FAILING,
    Reason.PULL_FAILING,
    Reason.CONTAINER_FAILING,
    Reason.PROVISIONING_FAILING,
    Reason.HOME_FULL,
    Reason.HOME_READ_ONLY,
)
"""Reasons that are about the pod, for which no attachment's verdict has a next step."""
_WAITS_FOR_ITS_VOLUME = (Reason.UNSCHEDULABLE, Reason.STILL_ATTACHED)


def root_causes(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Leaves out a failing attach while the same volume is stuck on another node."""

    def is_a_consequence(verdict: Verdict) -> bool:
        return verdict.decision.reason is Reason.ATTACH_FAILING and any(
            other.is_problem
            and other.decision.reason is not Reason.ATTACH_FAILING
            and other.case.volume == verdict.case.volume
            for other in verdicts
        )

    return [verdict for verdict in verdicts if not is_a_consequence(verdict)]


def steps_for_claims(target: Target, obstacles: Mapping[Pod, Obstacle]) -> list[Step]:
    steps = [step for verdict in root_causes(target.verdicts) if (step := verdict.next_step)]
    for entry in target.entries:
        if entry.claim.deleting and entry.volume:
            steps.append(for_admins.step_for_deleted_claim(entry.volume))
    for pod, obstacle in obstacles.items():
        steps += _steps_for_pod(pod, obstacle, target.verdicts)
    return _merged(steps)


def _steps_for_pod(pod: Pod, obstacle: Obstacle, verdicts: Sequence[Verdict]) -> list[Step]:
    if obstacle.reason in _WAITS_FOR_ITS_VOLUME:
        own = [verdict for verdict in verdicts if verdict.case.volume.claim.name in pod.claims]
        for_holders = [
            for_admins.step_for_holder(verdict.case, holder)
            for verdict in own
            for holder in verdict.case.holders
            if verdict.decision.in_use
            and holder.node not in (None, pod.node)
            and not holder.deleting
        ]
        is_explained = for_holders or any(verdict.is_problem for verdict in own)
        if is_explained or obstacle.reason is Reason.STILL_ATTACHED:
            return for_holders
    elif obstacle.reason not in _POD_PROBLEMS:
        return []
    return [for_admins.step_for_obstacle(obstacle.reason, pod.namespace, pod.name)]


def steps_for_node(target: Target) -> list[Step]:
    """One command for all of a hub's volumes there, in place of one for each."""
    stuck = [verdict for verdict in target.verdicts if verdict.state is State.STUCK]
    steps: list[Step] = []
    for verdict in stuck or target.verdicts:
        step, scope = verdict.next_step, verdict.hub.scope
        if step and step.command[0] == "va-guard":
            verb, own = step.command[1], for_admins.target(verdict.case)
            words = [f"node/{target.node}" if word == own else word for word in step.command[4:]]
            command = for_admins.command(verb, scope.namespace, scope.user_namespace_prefix, *words)
            first = step.first and f"for each volume above, {step.first}"
            step = Step(first, command, step.then)
        steps += filter(None, [step])
    return _merged(steps)


def _merged(steps: Sequence[Step]) -> list[Step]:
    by_command: dict[tuple[str, ...], list[Step]] = {}
    for step in steps:
        by_command.setdefault(tuple(step.command), []).append(step)

    def joined(texts: Iterable[str]) -> str:
        return "; ".join(filter(None, dict.fromkeys(texts)))

    return [
        Step(joined(s.first for s in each), list(command), joined(s.then for s in each))
        for command, each in by_command.items()
    ]
