"""`va-guard explain TARGET`: how things stand, what happened before, and the next step."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..kube.api import Json, together
from ..rules import for_admins
from ..rules.decision import Mode, Reason
from ..rules.facts import Pod
from ..rules.for_admins import Step, printable
from ..rules.incidents import Incident
from ..rules.starts import Obstacle
from .diagnosis import Diagnosis, diagnose
from .evidence import evidence
from .history import print_incidents
from .hubs import hubs_to_show
from .session import Session
from .survey import Entry, Survey, survey
from .target import Target, find
from .terminal import RED, Exit, note, print_table
from .verdict import State, Verdict

_LATEST_EVENTS = 12
_LATEST_INCIDENTS = 5
_POD_PROBLEMS = (
    Reason.UNSCHEDULABLE,
    Reason.MOUNT_FAILING,
    Reason.SANDBOX_FAILING,
    Reason.PULL_FAILING,
    Reason.CONTAINER_FAILING,
    Reason.PROVISIONING_FAILING,
    Reason.HOME_FULL,
    Reason.HOME_READ_ONLY,
)
"""Reasons that are about the pod, for which no attachment's verdict has a next step."""


async def explain(session: Session) -> Exit:
    hubs, typed = await hubs_to_show(session), session.args.target
    seen = await survey(hubs, with_record=True, target=typed)
    target = _with_shared_claims_that_matter(await find(seen, typed))
    diagnoses: Sequence[Diagnosis | None] = [None] * len(target.entries)
    # A node's volumes get no diagnosis, which would take three requests for each user.
    if not target.node:
        diagnoses = await together(diagnose(entry, seen.parts.cache) for entry in target.entries)
    known = list(filter(None, diagnoses))
    steps = _steps_for_node(target) if target.node else _steps(target.verdicts, known)
    past, shared = _past_of(target, seen), [entry.claim.name for entry in target.shared]
    if session.wants_data:
        items = [_as_json(*pair) for pair in zip(target.entries, diagnoses, strict=True)]
        to_do = [
            {"first": s.first or None, "then": s.then, "run": session.to_paste(s.command)}
            for s in steps
        ]
        history = None if past is None else [each.as_json() for each in past]
        data = {"items": items, "next": to_do, "history": history, "shared_claims": shared}
        session.print_data(data)
        return Exit.OK
    print(evidence(target, seen))
    if shared:
        print(f"\nShared claims that the server also mounts, with no problem: {', '.join(shared)}")
    if known:
        _print_diagnoses(known, session)
    if past:
        _print_past(past, session)
    is_waiting = any(diagnosis.obstacles for diagnosis in known)
    _print_next_steps(target.verdicts, steps, session, is_waiting=is_waiting)
    return Exit.OK


def _with_shared_claims_that_matter(target: Target) -> Target:
    """A shared claim is shown if it can keep the user out, or if the user has no other."""

    def matters(entry: Entry) -> bool:
        is_unusable = entry.volume is None or entry.claim.deleting
        return not target.entries or is_unusable or any(v.is_problem for v in entry.verdicts)

    return replace(
        target,
        entries=[*target.entries, *filter(matters, target.shared)],
        shared=[entry for entry in target.shared if not matters(entry)],
    )


def _past_of(target: Target, seen: Survey) -> list[Incident] | None:
    """Newest first. None if the record may not be read."""
    if seen.past is None:
        return None
    for error in seen.past.errors:
        note(f"va-guard: {printable(error)}")
    if target.node:
        return [each for each in seen.past.incidents if each.node == target.node]
    claims = {entry.claim.uid for entry in target.entries}
    return [
        each
        for each in seen.past.incidents
        if each.claim_uid in claims and (target.user is None or each.user in (None, target.user))
    ]


def _print_past(past: Sequence[Incident], session: Session) -> None:
    latest = past if session.args.output == "wide" else past[:_LATEST_INCIDENTS]
    print("\nOn the record:")
    print_incidents(latest, session)
    if earlier := len(past) - len(latest):
        print(f"-o wide and `va-guard history` show {earlier} more.")


def _steps(verdicts: Sequence[Verdict], diagnoses: Sequence[Diagnosis] = ()) -> list[Step]:
    steps = [verdict.next_step for verdict in verdicts]
    steps += (
        for_admins.step_for_obstacle(why.reason, pod.namespace, pod.name)
        for pod, why in _obstacles(diagnoses).items()
        if why.reason in _POD_PROBLEMS
    )
    return _merged(list(filter(None, steps)))


def _steps_for_node(target: Target) -> list[Step]:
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


def _obstacles(diagnoses: Sequence[Diagnosis]) -> dict[Pod, Obstacle]:
    """A pod has a diagnosis for each of its claims. One that names an error is the most useful."""
    found = (pair for diagnosis in diagnoses for pair in diagnosis.obstacles.items())
    return dict(sorted(found, key=lambda pair: pair[1].is_error))


def _print_diagnoses(diagnoses: Sequence[Diagnosis], session: Session) -> None:
    for pod, why in _obstacles(diagnoses).items():
        quote = f": {why.quote}" if why.quote else ""
        print(f"\nThe pod {pod.name} has not started ({why.reason}){quote}")
    events = sorted({each for diagnosis in diagnoses for each in diagnosis.events or ()})
    if any(diagnosis.events is None for diagnosis in diagnoses):
        print("\nYou may not list Events, so earlier errors are not shown.")
    elif not events:
        print("\nThere are no warning Events. By default, Kubernetes keeps Events for an hour.")
    else:
        latest = events if session.args.output == "wide" else events[-_LATEST_EVENTS:]
        print()
        print_table(
            ("AGO", "OBJECT", "EVENT", "MESSAGE"),
            (
                ((session.age(h.time), h.about, h.reason, h.message), RED if h.is_warning else None)
                for h in latest
            ),
        )
        if earlier := len(events) - len(latest):
            print(f"-o wide shows {earlier} more.")


def _print_next_steps(
    verdicts: Sequence[Verdict], steps: Sequence[Step], session: Session, *, is_waiting: bool
) -> None:
    problems = [verdict for verdict in verdicts if verdict.is_problem]
    if sentences := dict.fromkeys(text for each in problems for text in _if_nobody_acts(each)):
        print("", *sentences, sep="\n")
    for step in steps:
        print("", *step.lines, sep="\n")
        print(f"  {session.to_paste(step.command)}")
    if not (steps or problems):
        is_busy = is_waiting or any(verdict.state is State.BUSY for verdict in verdicts)
        print(
            "\nNothing to do. Kubernetes is still working on it." if is_busy else "\nNothing to do."
        )


def _if_nobody_acts(verdict: Verdict) -> Iterator[str]:
    hub, case, decision = verdict.hub, verdict.case, verdict.decision
    if hub.repairer and verdict.is_automatic:
        doctor = hub.session.to_paste(for_admins.command("doctor", hub.scope.namespace, None))
        yield (
            f"{hub.repairer.title.capitalize()} will repair this by itself ({decision.reason}). "
            f"If that does not happen within a minute or two, run: {doctor}"
        )
    elif verdict.state is State.REPAIRABLE:
        yield f"A repair is safe ({decision.reason}). {verdict.why_it_is_not_automatic}"
    else:
        yield f"No guard will repair this by itself ({decision.reason})."
        in_hub = hub.running("hub")
        if in_hub and in_hub.mode is not Mode.OBSERVE and decision.reason is Reason.STILL_MOUNTED:
            yield "The guard will try to start the user's next server on that node."
        if kubernetes := for_admins.what_kubernetes_does(case, decision):
            yield f"{kubernetes}."


def _as_json(entry: Entry, diagnosis: Diagnosis | None) -> Json:
    claim, obstacles = entry.claim, diagnosis.obstacles if diagnosis else {}
    events = diagnosis.events if diagnosis else None
    return {
        "namespace": claim.namespace,
        "claim": claim.name,
        "claim_exists": entry.claim_exists,
        "user": claim.user,
        "server": claim.server,
        "pv": entry.volume.name if entry.volume else None,
        "pods": [
            {
                "name": pod.name,
                "node": pod.node,
                "running": pod.running,
                "reason": obstacles[pod].reason if pod in obstacles else None,
                "message": obstacles[pod].quote if pod in obstacles else None,
            }
            for pod in entry.pods
        ],
        "attachments": [verdict.as_json() for verdict in entry.verdicts],
        "events": None if events is None else [each.as_json() for each in events],
    }
