"""`va-guard sweep`: repair all that the rules prove safe."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from time import monotonic

from ..decide import SETTLE_SECONDS, decide, decide_if_nothing_changes
from ..decision import Reason
from ..facts import Case
from ..inquiry import Inquiry
from ..kube.api import ApiError, Json
from ..kube.survey import Entry
from ..messages import log_line
from .session import Session
from .terminal import GREEN, RED, Exit, count, note, print_json, print_table, progress
from .verdict import Verdict, claim_cell, user_cell

_SURVEY_PAUSE_SECONDS = 3.0
_BATCH_SECONDS = 15.0
"""Of repairs between two surveys, so that the others' settle time runs on unbroken."""
_PATIENCE_SECONDS = 120.0


@dataclass
class Candidate:
    verdict: Verdict
    deadline: float
    written: bool = False
    error: str | None = None
    result: str = "would-repair"

    @property
    def failed(self) -> bool:
        return self.result in ("failed", "still-attached")

    def as_json(self) -> Json:
        return {**self.verdict.as_json(), "result": self.result, "error": self.error}


async def sweep(session: Session) -> Exit:
    entries = await session.survey()  # outside the loop, so that a wrong set-up ends the command
    if session.args.every is None:
        done = [candidate async for candidate in _Round(session).run(entries)]
        _print_all(done, session)
        return Exit.NOT_DONE if any(candidate.failed for candidate in done) else Exit.OK
    mode = "" if session.args.apply else ", as a dry run"
    note(f"Sweeping namespace {session.scope.namespace} every {session.args.every:g} s{mode}.")
    while True:
        try:
            async for candidate in _Round(session).run(entries or await session.survey()):
                if candidate.written or candidate.result not in ("gone-already", "changed"):
                    _print_one(candidate, session)  # and not every ordinary stop
        except ApiError as error:
            note(log_line("error", error=error))
            if error.status == 401:
                await session.renew_credentials()
        entries = []
        await asyncio.sleep(session.args.every)


class _Round:
    """Surveys settle all candidates together. Each write then gets fresh reads of its own."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._candidates: dict[str, Candidate] = {}
        self._inquiries: dict[str, Inquiry] = {}
        self._last_repair = 0.0

    async def run(self, entries: list[Entry]) -> AsyncIterator[Candidate]:
        """Yields each candidate once its result is known."""
        session = self._session
        self._admit(entries)
        if not session.args.apply:
            for candidate in self._candidates.values():
                yield candidate
            return
        if self._candidates and session.args.every is None:
            found = count(len(self._candidates), "attachment")
            note(f"{found} to repair. Most must first stay unchanged for {SETTLE_SECONDS:g} s.")
        while self._candidates:
            cases = self._note(entries)
            batch_ends = monotonic() + _BATCH_SECONDS
            for uid, candidate in list(self._candidates.items()):
                if result := await self._advance(candidate, cases.get(uid), batch_ends):
                    candidate.result = result
                    yield self._candidates.pop(uid)
            if self._candidates:
                progress(f"Waiting for {count(len(self._candidates), 'attachment')}")
                await asyncio.sleep(_SURVEY_PAUSE_SECONDS)
                entries = await session.survey()
                if session.args.every is not None:
                    self._admit(entries)

    def _admit(self, entries: list[Entry]) -> None:
        policy = self._session.actor.policy
        for case in (case for entry in entries for case in entry.cases):
            verdict, uid = Verdict.of(case, self._session), case.attachment.uid
            if verdict.decision.write and uid not in self._candidates:
                wait = policy.force_after if verdict.decision.reason is Reason.FORCED else 0
                self._candidates[uid] = Candidate(verdict, monotonic() + wait + _PATIENCE_SECONDS)

    def _note(self, entries: list[Entry]) -> dict[str, Case]:
        """The candidates' cases as they are now, with their times, by the attachment's UID."""
        known, self._inquiries = self._inquiries, {}
        cases: dict[str, Case] = {}
        for entry in entries:
            if entry.volume and any(c.attachment.uid in self._candidates for c in entry.cases):
                inquiry = known.get(entry.volume.name) or Inquiry(self._session.actor, entry.volume)
                self._inquiries[entry.volume.name] = inquiry
                cases |= {case.attachment.uid: case for case in inquiry.note(entry.cases)}
        return cases

    async def _advance(
        self, candidate: Candidate, case: Case | None, batch_ends: float
    ) -> str | None:
        """Returns the result, once there is one."""
        if case is None:
            return "repaired" if candidate.written else "gone-already"
        inquiry = self._inquiries[case.volume.name]
        eventual = decide_if_nothing_changes(case, inquiry.policy)
        if eventual.reason is Reason.NOT_PERMITTED:
            candidate.error = candidate.error or eventual.proof
            return "failed"
        is_under_way = candidate.written and case.attachment.deleting
        if eventual.write is None and not is_under_way:
            return "changed"
        if decide(case, inquiry.policy).write and monotonic() > batch_ends:
            candidate.deadline = monotonic() + _PATIENCE_SECONDS  # its turn has not come yet
        elif decide(case, inquiry.policy).write:
            await asyncio.sleep(self._last_repair + 1 / self._session.args.rate - monotonic())
            try:
                if await inquiry.repair(case):
                    candidate.written, candidate.error = True, None
                    candidate.deadline = monotonic() + _PATIENCE_SECONDS
            except ApiError as error:
                candidate.error = str(error)
            self._last_repair = monotonic()
        if monotonic() > candidate.deadline:
            candidate.error = candidate.error or case.attachment.detach_error
            return "still-attached" if candidate.written else "failed"
        return None


def _print_all(done: list[Candidate], session: Session) -> None:
    if session.wants_json:
        print_json({"applied": session.args.apply, "items": [c.as_json() for c in done]})
        return
    if not done:
        note(f"Nothing to repair in namespace {session.scope.namespace}.")
        return
    print_table(
        ("CLAIM", "USER", "NODE", "RULE", "REASON", "RESULT"),
        (
            (
                (
                    claim_cell(c.verdict.case, session),
                    user_cell(c.verdict.case),
                    c.verdict.case.attachment.node,
                    str(c.verdict.decision.rule),
                    c.verdict.decision.reason,
                    f"{c.result}: {c.error}" if c.failed and c.error else c.result,
                ),
                RED if c.failed else GREEN if c.written else None,
            )
            for c in done
        ),
    )
    if not session.args.apply:
        note("\nThis was a dry run. Add --apply to repair those that stay as they are.")


def _print_one(candidate: Candidate, session: Session) -> None:
    fields = candidate.as_json()
    if session.wants_json:
        print_json(fields, one_line=True)
        return
    shown = ("user", "namespace", "claim", "node", "rule", "reason", "error")
    progress()
    print(log_line(candidate.result, **{key: fields[key] for key in shown}), flush=True)
