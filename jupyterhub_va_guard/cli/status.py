"""`va-guard status`: every attached claim, problems first."""

from .session import Session
from .terminal import Exit, age, count, note, print_json, print_table
from .verdict import State, Verdict, claim_cell, user_cell


async def status(session: Session) -> Exit:
    entries = await session.survey()
    rows = sorted(
        (
            (Verdict.of(case, session), entry.claim_exists)
            for entry in entries
            for case in entry.cases
        ),
        key=lambda row: (row[0].state, claim_cell(row[0].case, session)),
    )
    if session.wants_json:
        print_json({"items": [{**v.as_json(), "claim_exists": exists} for v, exists in rows]})
    elif not rows:
        claims = count(len(entries), "claim")
        note(f"No volume is attached in namespace {session.scope.namespace}, which has {claims}.")
    else:
        print_table(
            ("CLAIM", "USER", "NODE", "HOLDER", "AGE", "VERDICT"),
            ((_cells(verdict, exists), verdict.colour) for verdict, exists in rows),
        )
        if problems := sum(verdict.state <= State.REPAIRABLE for verdict, _ in rows):
            note(f"\n{count(problems, 'problem')}. `va-guard explain USER` gives the next step.")
    return Exit.OK


def _cells(verdict: Verdict, claim_exists: bool) -> tuple[str, ...]:
    case = verdict.case
    holder = case.holders[0].name if case.holders else "<none>"
    return (
        claim_cell(case, verdict.session) + ("" if claim_exists else " (deleted)"),
        user_cell(case),
        case.attachment.node,
        holder + (f" +{len(case.holders) - 1}" if len(case.holders) > 1 else ""),
        age(case.attachment.created),
        verdict.summary,
    )
