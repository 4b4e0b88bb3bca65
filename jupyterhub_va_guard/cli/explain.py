"""`va-guard explain TARGET`: how things stand, what happened before, and the next step."""

from collections.abc import Iterator, Sequence

from ..kube.api import Json, together
from ..rules import for_admins
from ..rules.decision import Mode, Reason
from ..rules.for_admins import Step, printable
from ..rules.incidents import Incident
from .evidence import evidence
from .history import print_incidents, read_past
from .hubs import hubs_to_show
from .session import Session, unless_forbidden
from .story import Story, story_of
from .survey import Entry, Survey, survey
from .target import Target, find
from .terminal import RED, Exit, note, print_table
from .verdict import State, Verdict

_LATEST_EVENTS = 12
_LATEST_INCIDENTS = 5
_THE_PODS_OWN = (
    Reason.UNSCHEDULABLE,
    Reason.MOUNT_FAILING,
    Reason.SANDBOX_FAILING,
    Reason.PULL_FAILING,
)
"""No attachment's verdict has a step for these."""


async def explain(session: Session) -> Exit:
    seen = await survey(await hubs_to_show(session))
    target = await find(seen, session.args.target)
    stories: Sequence[Story | None] = [None] * len(target.entries)
    if not target.node:  # three requests for each of a hundred users would tell little
        stories = await together(story_of(entry, seen.parts.cache) for entry in target.entries)
    told = list(filter(None, stories))
    steps = _steps_for_node(target) if target.node else _steps(target.verdicts, told)
    past = await _past_of(target, seen)
    if session.wants_data:
        items = [_as_json(*pair) for pair in zip(target.entries, stories, strict=True)]
        to_do = [{"first": s.first or None, "run": session.to_paste(s.command)} for s in steps]
        history = None if past is None else [each.as_json() for each in past]
        session.print_data({"items": items, "next": to_do, "history": history})
        return Exit.OK
    print(evidence(target, seen))
    if told:
        _print_stories(told, session)
    if past:
        _print_past(past, session)
    is_waiting = any(story.obstacles for story in told)
    _print_outlook(target.verdicts, steps, session, is_waiting=is_waiting)
    return Exit.OK


async def _past_of(target: Target, seen: Survey) -> list[Incident] | None:
    """Newest first. None if the record may not be read."""
    claims = {entry.claim.uid: entry.claim for entry in seen.entries}
    if (past := await unless_forbidden(read_past(seen.hubs, claims))) is None:
        return None
    for error in past.errors:
        note(f"va-guard: {printable(error)}")
    if target.node:
        return [each for each in past.incidents if each.node == target.node]
    own = {entry.claim.uid for entry in target.entries}
    return [each for each in past.incidents if each.claim_uid in own]


def _print_past(past: Sequence[Incident], session: Session) -> None:
    latest = past if session.args.output == "wide" else past[:_LATEST_INCIDENTS]
    print("\nOn the record:")
    print_incidents(latest, session)
    if earlier := len(past) - len(latest):
        print(f"-o wide and `va-guard history` show {earlier} more.")


def _steps(verdicts: Sequence[Verdict], stories: Sequence[Story] = ()) -> list[Step]:
    steps = [verdict.next_step for verdict in verdicts]
    for story in stories:
        pods = (pod for pod, why in story.obstacles.items() if why.reason in _THE_PODS_OWN)
        steps += (for_admins.step_for_pod(pod.namespace, pod.name) for pod in pods)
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
            step = Step(step.first and f"for each volume above, {step.first}", command)
        steps += filter(None, [step])
    return _merged(steps)


def _merged(steps: Sequence[Step]) -> list[Step]:
    firsts: dict[tuple[str, ...], dict[str, None]] = {}
    for step in steps:
        firsts.setdefault(tuple(step.command), {})[step.first] = None
    return [Step("; ".join(filter(None, each)), list(command)) for command, each in firsts.items()]


def _print_stories(stories: Sequence[Story], session: Session) -> None:
    for pod, why in {p: why for story in stories for p, why in story.obstacles.items()}.items():
        quote = f": {why.quote}" if why.quote else ""
        print(f"\nThe pod {pod.name} has not started ({why.reason}){quote}")
    happenings = sorted({each for story in stories for each in story.happenings or ()})
    if any(story.happenings is None for story in stories):
        print("\nYou may not list Events, so what happened before is unknown.")
    elif not happenings:
        print("\nNo Event tells of trouble. Kubernetes keeps them for an hour, by default.")
    else:
        latest = happenings if session.args.output == "wide" else happenings[-_LATEST_EVENTS:]
        print()
        print_table(
            ("AGO", "OBJECT", "EVENT", "MESSAGE"),
            (
                ((session.age(h.time), h.about, h.reason, h.message), RED if h.is_warning else None)
                for h in latest
            ),
        )
        if earlier := len(happenings) - len(latest):
            print(f"-o wide shows {earlier} more.")


def _print_outlook(
    verdicts: Sequence[Verdict], steps: Sequence[Step], session: Session, *, is_waiting: bool
) -> None:
    problems = [verdict for verdict in verdicts if verdict.is_problem]
    if sentences := dict.fromkeys(text for each in problems for text in _if_nobody_acts(each)):
        print("", *sentences, sep="\n")
    for step in steps:
        print(f"\nFirst {printable(step.first)}. Then run" if step.first else "\nNext, run")
        print(f"  {session.to_paste(step.command)}")
    if not (steps or problems):
        is_busy = is_waiting or any(verdict.state is State.BUSY for verdict in verdicts)
        print("\nNothing to do but wait." if is_busy else "\nNothing to do.")


def _if_nobody_acts(verdict: Verdict) -> Iterator[str]:
    hub, case, decision = verdict.hub, verdict.case, verdict.decision
    if hub.repairer and verdict.is_automatic:
        doctor = hub.session.to_paste(for_admins.command("doctor", hub.scope.namespace, None))
        yield (
            f"{hub.repairer.title.capitalize()} will repair {decision.reason} by itself. "
            f"If it does not, this checks its rights: {doctor}"
        )
    elif verdict.state is State.REPAIRABLE and hub.repairer:
        yield f"Under its own options, {hub.repairer.title} will not repair {decision.reason}."
    elif verdict.state is State.REPAIRABLE:
        yield hub.who_repairs
    else:
        yield f"No guard will repair {decision.reason} by itself."
        in_hub = hub.running("hub")
        if in_hub and in_hub.mode is not Mode.OBSERVE and decision.reason is Reason.STILL_MOUNTED:
            yield "The user's next server starts on that node, if it has room."
        if kubernetes := for_admins.what_kubernetes_does(case, decision):
            yield f"{kubernetes}."


def _as_json(entry: Entry, story: Story | None) -> Json:
    claim, obstacles = entry.claim, story.obstacles if story else {}
    happenings = story.happenings if story else None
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
        "events": None if happenings is None else [each.as_json() for each in happenings],
    }
