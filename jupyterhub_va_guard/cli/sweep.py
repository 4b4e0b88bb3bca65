"""`va-guard sweep`: the guard's controller, for one pass or until it is stopped."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from ..kube import rights
from ..kube.api import ApiError
from ..kube.tasks import now
from ..rules import timings
from ..rules.decide import NOT_IN_THE_WAY
from ..rules.decision import Decision, Mode, Policy
from ..rules.facts import Case, Host, Pod, Volume
from ..rules.for_admins import log_line
from ..rules.judges import Judge
from .hubs import hub_to_write_to
from .results import Result, Results
from .running import running
from .session import Session, unless_forbidden
from .survey import Survey, survey
from .target import Target, find
from .terminal import GREEN, RED, Exit, Failure, count, note, print_table, progress
from .verdict import Verdict


async def sweep(session: Session) -> Exit:
    args = session.args
    if args.metrics_port is not None and args.every is None:
        raise Failure(Exit.USAGE, "--metrics-port needs --every")
    if args.target is not None and args.every is not None:
        raise Failure(Exit.USAGE, "--every covers the whole hub, so it takes no target")
    mode = Mode.REPAIR if args.apply else Mode.OBSERVE
    seen = await survey([await hub_to_write_to(session)], mode, args.rate)
    if args.every is not None:
        await _run_until_stopped(seen, session)
    if args.target is None:
        await seen.check_namespace()
        target = Target(seen.entries)
    else:
        target = await find(seen, args.target)
        seen.parts.controller.cases.judge = _OnlyTheTarget(
            [verdict.case for verdict in target.verdicts]
        )
    found = [verdict for verdict in target.verdicts if verdict.decision.write]
    done = await _repair(found, seen, session) if found and args.apply else [*map(Result, found)]
    _print_all(done, seen, session)
    return Exit.NOT_DONE if any(result.failed for result in done) else Exit.OK


class _OnlyTheTarget(Judge):
    """Applies the rules only to some attachments, and to the servers that hold them."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._uids = {case.attachment.uid for case in cases}
        self._uids |= {pod.uid for case in cases for pod in case.holders}

    def decide(self, case: Case, policy: Policy) -> Decision:
        return super().decide(case, policy) if case.attachment.uid in self._uids else NOT_IN_THE_WAY

    def dead_server(
        self, pod: Pod, volumes: Sequence[Volume | None], host: Host, policy: Policy
    ) -> Decision | None:
        return super().dead_server(pod, volumes, host, policy) if pod.uid in self._uids else None


async def _repair(found: Sequence[Verdict], seen: Survey, session: Session) -> list[Result]:
    note(f"{count(len(found), 'attachment')} to repair in {seen.where} of {session.cluster}.")
    note(f"Some are repaired only after their state has lasted for {timings.SETTLE:g} s.")
    results, done = Results(seen.parts, seen.hubs[0]), []
    for verdict in found:
        results.expect(verdict)
    async with running(seen.parts):
        await seen.parts.controller.has_synced.wait()
        while results:
            progress(f"Waiting for {count(len(results), 'attachment')}")
            await asyncio.sleep(timings.FAST_POLL_INTERVAL)
            done += results.take_ended()
    return done


async def _run_until_stopped(seen: Survey, session: Session) -> None:
    args, parts, is_unauthorized = session.args, seen.parts, asyncio.Event()
    results = Results(parts, seen.hubs[0])

    def on_failure(stage: str, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else None
        if stage == "startup" and status == 403:
            note("This account may not write the sweep's Lease, so the hub cannot see the sweep.")
        elif stage == "record" and status == 403:
            note("This account may not write the sweep's record, so `history` will lack its part.")
        else:
            parts.reports.fault(stage, error)
        if status == 401:
            is_unauthorized.set()

    def is_healthy() -> bool:
        return parts.controller.has_synced.is_set() and parts.feed.is_healthy

    parts.on_failure = on_failure
    async with AsyncExitStack() as stack:
        if args.metrics_port is not None:
            from .probes import serving  # aiohttp's server is slow to import

            await stack.enter_async_context(
                serving(args.metrics_address, args.metrics_port, seen.registry, is_healthy)
            )
        await stack.enter_async_context(
            running(parts, max(args.every, timings.POLL_INTERVAL), until_stopped=True)
        )
        if args.apply:  # a dry run must not take the Lease of a sweep that repairs
            user_name = await unless_forbidden(rights.own_user_name(session.api))
            renewing = parts.renew_lease(rights.SWEEP_LEASE, user_name=user_name)
            stack.callback(asyncio.create_task(renewing).cancel)
        mode = "" if args.apply else ", as a dry run"
        note(f"Sweeping {seen.where} of {session.cluster} from now on{mode}.")
        renewed = -timings.LONGEST_RETRY
        while True:
            await asyncio.sleep(timings.POLL_INTERVAL)
            for result in results.take_ended():
                _print_one(result, session)
            if is_unauthorized.is_set() and now() - renewed >= timings.LONGEST_RETRY:
                renewed = now()
                await session.renew_credentials()
                if parts.feed.is_healthy:
                    is_unauthorized.clear()


def _print_all(done: Sequence[Result], seen: Survey, session: Session) -> None:
    if session.wants_data:
        session.print_data({"applied": session.args.apply, "items": [r.as_json() for r in done]})
    elif not done:
        claims = count(len(seen.entries), "claim")
        what = f" for {session.args.target!r}" if session.args.target else ""
        note(f"Nothing to repair{what} in {seen.where}, which has {claims}.")
    else:
        is_wide = session.args.output == "wide"
        print_table(
            ("CLAIM", "USER", "NODE", *("PV", "ATTACHMENT") * is_wide, "REASON", "RESULT"),
            ((_cells(r, is_wide), RED if r.failed else GREEN if r.written else None) for r in done),
        )
        if not session.args.apply:
            note("\nThis was a dry run. To make these repairs, add --apply.")


def _cells(result: Result, is_wide: bool) -> tuple[str, ...]:
    verdict, case = result.verdict, result.verdict.case
    return (
        verdict.claim_cell,
        verdict.user_cell,
        case.attachment.node,
        *(case.volume.name, case.attachment.name) * is_wide,
        verdict.decision.reason,
        f"{result.outcome}: {result.error}" if result.error else result.outcome,
    )


def _print_one(result: Result, session: Session) -> None:
    fields = result.as_json()
    if session.wants_data:
        session.print_data(fields, one_of_many=True)
        return
    shown = ("user", "namespace", "claim", "node", "reason", "error")
    progress()
    print(log_line(result.outcome, **{key: fields[key] for key in shown}), flush=True)
