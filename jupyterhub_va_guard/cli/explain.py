"""`va-guard explain TARGET`: how things stand, what happened before, and the next step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..kube.api import Json, together
from ..rules import for_admins
from ..rules.decision import Mode, Reason
from ..rules.for_admins import Step, printable
from ..rules.incidents import Incident
from .diagnosis import Diagnosis, diagnose, latest_of_each_kind, obstacles_of
from .evidence import evidence
from .history import print_incidents
from .hubs import hubs_to_show
from .next_steps import root_causes, steps_for_claims, steps_for_node
from .session import Session
from .survey import Entry, Survey, survey
from .target import Target, find
from .terminal import RED, Exit, note, print_table
from .verdict import State, Verdict

_LATEST_EVENTS = 12
_LATEST_INCIDENTS = 5


async def explain(session: Session) -> Exit:
    hubs, typed = await hubs_to_show(session), session.args.target
    seen = await survey(hubs, with_record=True, target=typed)
    target = _with_shared_claims_that_matter(await find(seen, typed))
    diagnoses: Sequence[Diagnosis | None] = [None] * len(target.entries)
    # A node's volumes get no diagnosis, which would take three requests for each user.
    if not target.node:
        diagnoses = await together(diagnose(entry, seen.parts.cache) for entry in target.entries)
    known = list(filter(None, diagnoses))
    steps = steps_for_node(target) if target.node else steps_for_claims(target, obstacles_of(known))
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


def _print_diagnoses(diagnoses: Sequence[Diagnosis], session: Session) -> None:
    for pod, why in obstacles_of(diagnoses).items():
        quote = f": {why.quote}" if why.quote else ""
        print(f"\nThe pod {pod.name} has not started ({why.reason}){quote}")
    events = sorted({each for diagnosis in diagnoses for each in diagnosis.events or ()})
    if any(diagnosis.events is None for diagnosis in diagnoses):
        print("\nYou may not list Events, so earlier errors are not shown.")
    elif not events:
        print("\nThere are no warning Events. By default, Kubernetes keeps Events for an hour.")
    else:
        is_wide = session.args.output == "wide"
        latest = events if is_wide else latest_of_each_kind(events)[-_LATEST_EVENTS:]
        print()
        print_table(
            ("AGO", "OBJECT", "EVENT", "MESSAGE"),
            (
                ((session.age(h.time), h.about, h.reason, h.message), RED if h.is_warning else None)
                for h in latest
            ),
        )
        if earlier := len(events) - len(latest):
            print(f"-o wide shows {earlier} more, which are older or repeat these.")


def _print_next_steps(
    verdicts: Sequence[Verdict], steps: Sequence[Step], session: Session, *, is_waiting: bool
) -> None:
    problems = [verdict for verdict in root_causes(verdicts) if verdict.is_problem]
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
            yield f"The guard starts the user's server on {case.host.name} if it fits there."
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
