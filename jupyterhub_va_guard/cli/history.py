"""`va-guard history`: what the record has on stuck volumes and troubled spawns."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime, timedelta

from ..rules import incidents
from ..rules.for_admins import printable
from ..rules.incidents import Incident, Summary
from ..rules.record import KEPT_FOR
from .hubs import Hub, hubs_to_show, wrong_namespace
from .names import split_kind, suggestion
from .past import Past, read_past
from .session import Session
from .terminal import GREEN, RED, Exit, Failure, age, note, print_table

_HEADER = ("AGO", "USER", "KIND", "NODE", "CAUSE", "ACTIONS", "TOOK")
_WIDE = ("BEGAN", "CLAIM", "PV", "PROOF", "QUOTE")
_FIELDS: dict[str, Callable[[Incident], str | None]] = {
    "user": lambda each: each.user,
    "node": lambda each: each.node,
    "claim": lambda each: each.claim,
    "pv": lambda each: each.pv,
}


async def history(session: Session) -> Exit:
    args, hubs = session.args, await hubs_to_show(session)
    past = await read_past(hubs)
    if not past.exists and len(hubs) == 1 and (line := await wrong_namespace(hubs[0])):
        raise Failure(Exit.NOT_FOUND, line)
    since = _moment(args.since, session.began)
    chosen = _about(past.incidents, args.target) if args.target else past.incidents
    shown = incidents.since(chosen, since)
    summary = Summary.of(shown)
    if session.wants_data:
        session.print_data(
            {
                "since": since.isoformat(),
                "summary": summary.as_json(),
                "dropped": past.dropped.as_json(),
                "items": [each.as_json() for each in shown],
            }
        )
    elif past.exists:
        print(f"Since {since:%Y-%m-%d %H:%M} UTC:", *summary.sentences(), sep="\n  ")
        if shown:
            print()
            print_incidents(shown, session)
    for line in _cautions(past, hubs, since):
        note(line)
    if args.target and not chosen:
        known = (
            value for each in past.incidents for field in _FIELDS.values() if (value := field(each))
        )
        hint = suggestion(args.target.rpartition("/")[2], set(known))
        note(f"The record has nothing on {args.target!r}{hint or '.'}")
    return Exit.NOT_DONE if past.errors else Exit.OK


def print_incidents(shown: Sequence[Incident], session: Session) -> None:
    is_wide = session.args.output == "wide"
    is_everywhere = session.args.all_namespaces

    def cells(each: Incident) -> Iterable[str]:
        yield from [each.namespace or "<unknown>"] * is_everywhere
        yield age(session.began - each.began)
        yield each.owner or ("<deleted>" if each.user_deleted else "<none>")
        yield from (each.kind, each.node or "<none>", each.cause)
        yield ",".join(each.actions) or (
            f"would-{each.unused_remedy}" if each.unused_remedy else "-"
        )
        yield "-" if each.seconds is None else age(timedelta(seconds=each.seconds))
        if is_wide:
            yield f"{each.began:%Y-%m-%dT%H:%M:%SZ}"
            yield from (text or "-" for text in (each.claim, each.pv, each.proof, each.quote))
        yield f"saved by {each.saved_by}" if each.saved_by else each.outcome

    print_table(
        (*["NAMESPACE"] * is_everywhere, *_HEADER, *_WIDE * is_wide, "OUTCOME"),
        ((list(cells(each)), _colour(each)) for each in shown),
    )


def _colour(incident: Incident) -> str | None:
    if incident.outcome in (incidents.FAILED, incidents.OPEN):
        return RED
    return GREEN if incident.saved_by or incident.was_freed else None


def _moment(since: float | datetime, now: datetime) -> datetime:
    if isinstance(since, datetime):
        return since.astimezone(UTC)
    return now - timedelta(seconds=min(since, 100 * KEPT_FOR.total_seconds()))


def _about(everything: Sequence[Incident], typed: str) -> list[Incident]:
    """A deleted node or claim is still in the record, so the cluster is not asked."""
    kind, name = split_kind(typed)
    if kind and kind not in _FIELDS:
        line = f"the record has no {kind} names; give USER, USER/SERVER, pvc/, pv/ or node/NAME"
        raise Failure(Exit.USAGE, line)
    if kind:
        return [each for each in everything if _FIELDS[kind](each) == name.rpartition("/")[2]]
    user, slash, server = name.partition("/")
    # The hub lowers the case of names unless its authenticator says otherwise.
    for spelling in (user, user.lower()):
        own = [each for each in everything if each.user == spelling]
        if own:
            return [each for each in own if not server or each.server == server]
    return [e for e in everything if not slash and any(f(e) == name for f in _FIELDS.values())]


def _cautions(past: Past, hubs: Sequence[Hub], since: datetime) -> Iterable[str]:
    """Warnings that the record may be incomplete, so that a short list misleads nobody."""
    yield from (f"va-guard: {printable(error)}" for error in past.errors)
    if warning := past.dropped.warning(since):
        yield warning
    if not past.exists:
        yield (
            "There is no record yet. A guard begins one at its first incident, if it has the "
            "right to; `va-guard doctor` checks that."
        )
    for hub in hubs:
        if hub.guards is not None and not hub.running("hub"):
            yield f"No guard runs in the hub in {hub.scope.namespace}, so no spawn is recorded now."
