"""`va-guard release TARGET`: free a volume when an admin confirms what the guard cannot prove."""

import asyncio
import signal
import sys
from collections.abc import Iterator, Sequence

from ..controller.assembly import Assembly
from ..controller.status import Status
from ..kube.tasks import now
from ..kube.write import rights_for
from ..rules import for_admins, timings
from ..rules.decision import Mode, Policy, Reason
from ..rules.drivers import Storage, classify, detaches_named_node_only, is_ceph_rbd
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

_DETACH_RETRIES = 10.0
"""The attacher gets this many seconds to retry a failing detach, before the command gives up."""
_RISKS = {
    Storage.EXCLUSIVE: (
        "The disk will be unplugged. If the machine still has it mounted, writes are lost and the "
        "filesystem may need repair."
    ),
    Storage.NETWORK_FILESYSTEM: (
        "If the old server is still running, it and the next server can write to the same files."
    ),
    Storage.BLOCK: (
        "This driver cannot cut the machine off from the disk. If the machine still has the disk "
        "mounted, the next server mounts it a second time, which corrupts it."
    ),
}
_RISK_OF_DROPPING = (
    "Dropping a finalizer detaches nothing. Kubernetes only forgets the attachment, so a disk that "
    "is still attached can end up on two machines."
)
_BETTER_ON_CEPH = (
    "On Ceph the out-of-service taint is safer than a release, because only with the taint can "
    "ceph-csi block the old machine. Remove the taint only after the machine has been switched off "
    "and on again. To use it, answer no, switch the machine off, and run:"
)
_BETTER_ON_A_CLOUD = (
    "It is safer to stop or terminate the instance first. A detach from a running machine that "
    "does not answer can hang."
)


async def release(session: Session) -> Exit:
    args = session.args
    hubs = [await hub_to_write_to(session)]
    seen = await survey(hubs, Mode.REPAIR, with_record=True, target=args.target)
    target = await find(seen, args.target)
    if target.shared and not target.entries:
        line = (
            f"{target.user} has only shared claims, which other users may need. "
            f"To release one, name it: pvc/{target.shared[0].claim.name}"
        )
        raise Failure(Exit.NOT_DONE, line)
    note(evidence(target, seen))
    in_the_way = [v for v in target.verdicts if v.state is not State.OK or v.decision.in_use]
    refusals = [(verdict, _refusal(verdict.case, session)) for verdict in in_the_way]
    chosen = [verdict for verdict, refusal in refusals if not refusal]
    # If some volumes can be freed, it is no failure that others are in ordinary use.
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
    """Why the volume cannot be freed, even if the admin confirms."""
    if _is_on_a_live_node(case):
        pod = case.holders[0]
        where = f"on {pod.node}, which is Ready" if pod.node else "and is about to be scheduled"
        line = f"pod {pod.name} uses the volume {where}"
        if pod.node and not case.attachment.attached:
            line = f"the volume is still being attached to {pod.node}, for the pod {pod.name}"
        return Failure(Exit.NOT_DONE, f"{line}. To free the volume, stop that pod")
    if others := [pod.name for pod in case.holders if pod.server is None]:
        words = ["kubectl", "delete", "pod", "--force", "--namespace", case.volume.claim.namespace]
        return Failure(
            Exit.NOT_DONE,
            f"pod {others[0]} uses the volume, and is not a user's server. Make sure that "
            f"{case.host.name} is off, delete the pod with this command, and release again: "
            f"{session.to_paste([*words, *others])}",
        )
    is_failing = case.attachment.deleting and case.attachment.detach_error
    return _detach_fails(case) if is_failing and not session.args.drop_finalizer else None


def _detach_fails(case: Case) -> Failure:
    return Failure(
        Exit.NOT_DONE,
        f'the driver cannot detach the volume: "{quotable(case.attachment.detach_error or "")}". '
        "Fix that error. If you cannot, detach the disk in the storage system, "
        "and run this again with --drop-finalizer",
    )


def _not_permitted(status: Status) -> Failure:
    advice = "Run this again with the kubeconfig of a cluster admin"
    if status.refused:
        return Failure(Exit.NO_ACCESS, f"the cluster refused the release: {status.error}. {advice}")
    needed = {str(right) for write in status.lacks_right_to for right in rights_for(write)}
    line = f"this release needs the right to {' and to '.join(sorted(needed))}. {advice}"
    return Failure(Exit.NO_ACCESS, line)


def _show_the_risks(chosen: Sequence[Verdict]) -> None:
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for verdict in chosen:
        key = (verdict.case.host.name, tuple(_risks(verdict)))
        groups.setdefault(key, []).append(verdict.claim_cell)
    for (node, risks), claims in groups.items():
        note(f"\nThe risk for {', '.join(claims)} on {node}:")
        for risk in risks:
            note(f"- {printable(risk)}")
    for name in dict.fromkeys(pod.name for verdict in chosen for pod in verdict.case.holders):
        note(f"The pod {name} will be deleted by force first.")


def _risks(verdict: Verdict) -> Iterator[str]:
    """It never says that there is none, since one look at the cluster cannot show that."""
    case, decision, args = verdict.case, verdict.decision, verdict.hub.session.args
    if case.attachment.deleting:
        only_waits = "The detach is already under way, and this command only waits for it."
        yield _RISK_OF_DROPPING if args.drop_finalizer else only_waits
        return
    storage = classify(case.volume, verdict.hub.policy)
    yield _RISKS[storage]
    if decision.needs_an_admin:
        yield f"The guard does not consider this release safe: {decision.proof}."
    elif decision.write and decision.reason is not Reason.FORCED:
        yield f"From what can be seen now, the release is safe: {decision.proof}."
    if case.attached_elsewhere and not detaches_named_node_only(case.volume):
        yield "Another node has the volume too, and this driver may take it from that node instead."
    if decision.reason is Reason.MAY_BE_WRITING and case.node and not case.node.ready:
        if is_ceph_rbd(case.volume):
            taint = for_admins.step_for_node(case.host, case.volume.claim.namespace).command
            yield f"{_BETTER_ON_CEPH} {verdict.hub.session.to_paste(taint)}"
        elif storage is Storage.EXCLUSIVE and case.node.provider:
            yield _BETTER_ON_A_CLOUD
    if args.drop_finalizer:
        yield f"If the detach fails, its finalizer is dropped. {_RISK_OF_DROPPING}"


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise Failure(Exit.NOT_DONE, "nothing was released. To confirm with no terminal, add --yes")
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
        line = f"the volume is not free of {shown.host.name} after {seconds:g} s"
        line += ". The detach may still finish. `va-guard status` shows its state"
        return Failure(Exit.NOT_DONE, line)
    except Failure as failure:
        return failure
    return None


async def _free(shown: Case, parts: Assembly) -> None:
    """Returns when the attachment is gone, and the node no longer lists the volume as attached."""
    cache, attachment, failing_since = parts.cache, shown.attachment, None
    await parts.controller.has_synced.wait()
    while (current := cache.attachments.get(attachment.name)) and current.uid == attachment.uid:
        progress(f"Waiting for {printable(attachment.driver)} to detach the volume")
        case = parts.controller.case_of(shown.volume, current)
        status = parts.controller.status_of(current)
        decision = (
            status.decision if status else parts.controller.cases.judge.decide(case, Policy())
        )
        if decision.reason is Reason.CHANGED:
            raise Failure(Exit.NOT_DONE, f"the release was stopped, because {decision.proof}")
        if status and decision.reason is Reason.NOT_PERMITTED:
            raise _not_permitted(status)
        if current.detach_error and not decision.write:
            failing_since = failing_since or now()
            if now() - failing_since > _DETACH_RETRIES:
                raise _detach_fails(case)
        await asyncio.sleep(timings.FAST_POLL_INTERVAL)
    while (node := cache.nodes.get(attachment.node)) and attachment.entry_in(node.volumes_attached):
        if cache.attachments.get(attachment.name):
            raise Failure(Exit.NOT_DONE, f"the volume was attached to {node.name} again")
        progress("Waiting for Kubernetes to notice, which can take a minute")
        await asyncio.sleep(timings.FAST_POLL_INTERVAL)
