"""`va-guard status`: every attached claim, with problems first and by node."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from ..kube.api import NODES, together
from ..rules import for_admins
from .evidence import node_state
from .hubs import Hub, hubs_to_show
from .session import Session
from .survey import survey
from .terminal import Exit, count, note, print_table
from .verdict import State, Verdict

_HEADER = ("CLAIM", "USER", "NODE", "HOLDER", "STUCK FOR")
_WIDE = ("NODE STATE", "PV", "DRIVER", "ATTACHMENT", "ATTACHED FOR")


async def status(session: Session) -> Exit:
    seen = await survey(await hubs_to_show(session), with_record=True)
    await seen.check_namespace()
    rows = [(verdict, entry.claim_exists) for entry in seen.entries for verdict in entry.verdicts]
    lost_at = await _when_nodes_were_lost([verdict for verdict, _ in rows], session)
    rows = [
        (replace(v, node_lost_at=lost_at[name]) if (name := v.case.host.name) in lost_at else v, e)
        for v, e in rows
    ]
    trouble = _trouble_by_node([verdict for verdict, _ in rows])
    places = {id(v): place for place, v in enumerate(v for each in trouble for v in each)}
    rows.sort(key=lambda r: (places.get(id(r[0]), len(places)), r[0].state, r[0].claim_cell))
    if session.wants_data:
        items = [{**verdict.as_json(), "claim_exists": exists} for verdict, exists in rows]
        guards = [guard.as_json() for hub in seen.hubs for guard in hub.guards or ()]
        session.print_data({"items": items, "guards": guards})
        return Exit.OK
    if rows:
        is_wide = session.args.output == "wide"
        print_table(
            (*_HEADER, *_WIDE * is_wide, "VERDICT"),
            ((_cells(verdict, exists, is_wide), verdict.colour) for verdict, exists in rows),
        )
    elif seen.entries:
        note(f"None of the {count(len(seen.entries), 'claim')} in {seen.where} is attached.")
    else:
        note(f"There are no claims in {seen.where}. If the hub has users, check --namespace.")
    note("\n".join(["", *map(_summary, trouble), *(hub.who_repairs for hub in seen.hubs)]))
    return Exit.OK


async def _when_nodes_were_lost(
    verdicts: Sequence[Verdict], session: Session
) -> dict[str, datetime]:
    """Only for the problems that no running guard has timed."""
    names = {
        v.case.host.name
        for v in verdicts
        if v.is_problem and not v.incident and v.case.node and not v.case.node.ready
    }
    return {
        node["metadata"]["name"]: datetime.fromisoformat(condition["lastTransitionTime"])
        for node in filter(None, await together(session.api.get(NODES, name) for name in names))
        for condition in node.get("status", {}).get("conditions") or ()
        if condition["type"] == "Ready" and condition.get("lastTransitionTime")
    }


def _trouble_by_node(verdicts: Sequence[Verdict]) -> list[list[Verdict]]:
    """The node with the most stuck volumes comes first."""
    groups: dict[tuple[str, Hub], list[Verdict]] = {}
    problems = (verdict for verdict in verdicts if verdict.is_problem)
    for verdict in sorted(problems, key=lambda v: (v.case.host.name, v.state, v.claim_cell)):
        groups.setdefault((verdict.case.host.name, verdict.hub), []).append(verdict)
    return sorted(groups.values(), key=lambda each: -sum(v.state is State.STUCK for v in each))


def _summary(verdicts: Sequence[Verdict]) -> str:
    host, hub = verdicts[0].case.host, verdicts[0].hub
    states = Counter(verdict.state.name.lower() for verdict in verdicts)
    counts = ", ".join(f"{number} {state}" for state, number in states.items())
    prefix = hub.session.args.user_namespace_prefix
    explain = for_admins.command("explain", hub.scope.namespace, prefix, f"node/{host.name}")
    return f"{host.name} ({node_state(host)}): {counts}. See: {hub.session.to_paste(explain)}"


def _cells(verdict: Verdict, claim_exists: bool, is_wide: bool) -> tuple[str, ...]:
    case, attachment = verdict.case, verdict.case.attachment
    holder = case.holders[0].name if case.holders else "<none>"
    session, stuck_for = verdict.hub.session, "<unknown>" if verdict.is_problem else "-"
    wide = (node_state(case.host), case.volume.name, attachment.driver, attachment.name)
    return (
        verdict.claim_cell + ("" if claim_exists else " (deleted)"),
        verdict.user_cell,
        attachment.node,
        holder + (f" +{len(case.holders) - 1}" if len(case.holders) > 1 else ""),
        session.age(verdict.stuck_since) if verdict.stuck_since else stuck_for,
        *((*wide, session.age(attachment.created)) if is_wide else ()),
        verdict.summary,
    )
