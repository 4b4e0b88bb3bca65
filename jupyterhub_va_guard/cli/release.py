"""`va-guard release TARGET`: the manual way out, on an admin's word in place of a proof."""

import asyncio
import signal
import sys
from collections.abc import Sequence

from ..controller.assembly import Assembly
from ..controller.queue import now
from ..rules import for_admins, timings
from ..rules.decision import Mode, Policy, Reason
from ..rules.drivers import Storage, classify, detaches_named_node_only
from ..rules.facts import Case
from ..rules.for_admins import printable, quotable
from ..rules.judges import ManualOverride
from .evidence import evidence
from .hubs import hub_to_write_to
from .running import running
from .session import Session
from .survey import survey
from .target import find
from .terminal import Exit, Failure, count, note, progress
from .verdict import State, Verdict

_CEPH_RBD = "rbd.csi.ceph.com"


async def release(session: Session) -> Exit:
    args = session.args
    seen = await survey([await hub_to_write_to(session)], Mode.REPAIR)
    target = await find(seen, args.target)
    note(evidence(target, seen))
    in_the_way = [v for v in target.verdicts if v.state is not State.OK or v.decision.in_use]
    refusals = [(verdict, _refusal(verdict.case, session)) for verdict in in_the_way]
    chosen = [verdict for verdict, refusal in refusals if not refusal]
    # Beside one that can be freed, an attachment in ordinary use is no failure.
    ends = [(v, why) for v, why in refusals if why and not (chosen and _is_on_a_live_node(v.case))]
    if chosen:
        _show_the_risks(chosen)
        where = f"in {seen.where} of {session.cluster}"
        if args.yes:
            note(f"\nReleasing {count(len(chosen), 'volume')} {where}.")
        else:
            _confirm(f"\nRelease {count(len(chosen), 'volume')} {where}?")
        cases = [verdict.case for verdict in chosen]
        seen.parts.controller.cases.judge = ManualOverride(
            cases, drop_finalizer=args.drop_finalizer
        )
        async with running(seen.parts):
            tries = (_try_to_free(case, seen.parts, args.timeout) for case in cases)
            return _report(
                [*zip(chosen, await asyncio.gather(*tries), strict=True), *ends], session
            )
    return _report(ends, session)


def _report(ends: Sequence[tuple[Verdict, Failure | None]], session: Session) -> Exit:
    progress()
    if session.wants_data:
        items = [
            {**v.as_json(), "result": "failed" if why else "released", "error": why and str(why)}
            for v, why in ends
        ]
        session.print_data({"items": items})
    elif not ends:
        print("Nothing to release.")
    for verdict, failure in ends:
        case = verdict.case
        if failure:
            which = f"{verdict.claim_cell}: " if len(ends) > 1 else ""
            note(f"va-guard: {which}{printable(str(failure))}")
        elif not session.wants_data:
            lag = "" if case.node else " Kubernetes can take a minute to notice."
            print(f"{verdict.claim_cell} is free of {case.attachment.node}.{lag}")
    return max((failure.code for _, failure in ends if failure), default=Exit.OK)


def _is_on_a_live_node(case: Case) -> bool:
    return bool(case.holders) and case.host.ready


def _refusal(case: Case, session: Session) -> Failure | None:
    """Why no word of an admin's can free it."""
    if _is_on_a_live_node(case):
        pod = case.holders[0]
        where = f"on {pod.node}, which is Ready" if pod.node else "and is about to be scheduled"
        return Failure(Exit.NOT_DONE, f"pod {pod.name} uses the volume {where}; stop it first")
    if others := [pod.name for pod in case.holders if pod.server is None]:
        words = ["kubectl", "delete", "pod", "--force", "--namespace", case.volume.claim.namespace]
        return Failure(
            Exit.NOT_DONE,
            f"pod {others[0]} holds the volume and is no user's server; once {case.host.name} is "
            f"off, run this and then release again: {session.to_paste([*words, *others])}",
        )
    is_failing = case.attachment.deleting and case.attachment.detach_error
    return _detach_fails(case) if is_failing and not session.args.drop_finalizer else None


def _detach_fails(case: Case) -> Failure:
    return Failure(
        Exit.NOT_DONE,
        f'the driver cannot detach the volume: "{quotable(case.attachment.detach_error or "")}". '
        "Mend that, or detach it in the storage system yourself and add --drop-finalizer",
    )


def _show_the_risks(chosen: Sequence[Verdict]) -> None:
    groups: dict[tuple[str, str], list[str]] = {}
    for verdict in chosen:
        groups.setdefault((verdict.case.host.name, _risk(verdict)), []).append(verdict.claim_cell)
    for (node, risk), claims in groups.items():
        note(f"\nRisk for {', '.join(claims)} on {node}: {printable(risk)}")
    for name in dict.fromkeys(pod.name for verdict in chosen for pod in verdict.case.holders):
        note(f"The pod {name} will be deleted by force first.")


def _risk(verdict: Verdict) -> str:
    case, session = verdict.case, verdict.hub.session
    dropping = (
        "dropping a finalizer detaches nothing. Kubernetes forgets the attachment, and a disk "
        "that is still attached can end up on two machines."
    )
    if case.attachment.deleting:
        return dropping if session.args.drop_finalizer else "none. This only waits for the driver."
    risk = {
        Storage.EXCLUSIVE: "the disk is unplugged. If the machine has it mounted, writes are lost "
        "and the filesystem may need repair.",
        Storage.NETWORK_FILESYSTEM: "if the old server still runs, it and the next one write to "
        "the same files.",
        Storage.BLOCK: "this driver cannot cut the machine off. If it still has the disk mounted, "
        "the next server mounts it a second time, which corrupts it.",
    }[classify(case.volume, verdict.hub.policy)]
    if verdict.decision.write and verdict.decision.reason is not Reason.FORCED:
        risk = f"none that the rules know of: {verdict.decision.proof}."
    elif case.node and not case.node.ready and case.attachment.driver.endswith(_CEPH_RBD):
        taint = for_admins.step_for_node(case.host, case.volume.claim.namespace).command
        risk += (
            " On Ceph the out-of-service taint is safer than a release, because only then can "
            f"ceph-csi block the old machine: {session.to_paste(taint)}. Switch the machine off "
            "and on again before you remove the taint."
        )
    if case.attached_elsewhere and not detaches_named_node_only(case.volume):
        risk += " Another node has the volume too, and this driver may take it from there instead."
    return f"{risk} If the detach fails: {dropping}" if session.args.drop_finalizer else risk


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise Failure(Exit.NOT_DONE, "nothing was released: there is no terminal to ask; add --yes")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    # asyncio's own handler would leave Ctrl-C unanswered until the line is read.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    answer = sys.stdin.readline()
    signal.signal(signal.SIGINT, handler)
    if answer.strip().lower() not in ("y", "yes"):
        raise Failure(Exit.NOT_DONE, "nothing was released")


async def _try_to_free(shown: Case, parts: Assembly, seconds: float) -> Failure | None:
    try:
        async with asyncio.timeout(seconds):
            await _free(shown, parts)
    except TimeoutError:
        line = f"the volume is not free of {shown.host.name} after {seconds:g} s; it may yet be"
        return Failure(Exit.NOT_DONE, line)
    except Failure as failure:
        return failure
    return None


async def _free(shown: Case, parts: Assembly) -> None:
    """Returns when the attachment is gone, and the node no longer lists the volume as attached."""
    cache, attachment, failing_since = parts.cache, shown.attachment, None
    await parts.controller.has_seen_all.wait()
    while (current := cache.attachments.get(attachment.name)) and current.uid == attachment.uid:
        progress(f"Waiting for {printable(attachment.driver)} to detach the volume")
        case = parts.controller.case_of(shown.volume, current)
        status = parts.controller.status_of(current)
        decision = (
            status.decision if status else parts.controller.cases.judge.decide(case, Policy())
        )
        if decision.reason in (Reason.NOT_PERMITTED, Reason.CHANGED):
            code = Exit.NO_ACCESS if decision.reason is Reason.NOT_PERMITTED else Exit.NOT_DONE
            raise Failure(code, f"stopped: {decision.proof}")
        if current.detach_error and not decision.write:
            failing_since = failing_since or now()
            if now() - failing_since > 2 * timings.REACTION:
                raise _detach_fails(case)
        await asyncio.sleep(timings.QUICK_GLANCE)
    while (node := cache.nodes.get(attachment.node)) and attachment.entry_in(node.volumes_attached):
        if cache.attachments.get(attachment.name):
            raise Failure(Exit.NOT_DONE, f"the volume was attached to {node.name} again")
        progress("Waiting for Kubernetes to notice, which can take a minute")
        await asyncio.sleep(timings.QUICK_GLANCE)
