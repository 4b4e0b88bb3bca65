"""`va-guard release USER`: the manual way out, on an admin's word in place of a proof."""

import asyncio
import shlex
import signal
import sys
from dataclasses import replace
from time import monotonic

from ..decide import decide_by_hand
from ..decision import Decision, Policy, Reason
from ..drivers import Storage, classify
from ..facts import Case
from ..inquiry import Inquiry
from ..kube import read, write
from ..messages import printable
from .explain import evidence
from .session import Session
from .target import find
from .terminal import Exit, Failure, note, print_json, progress
from .verdict import State, Verdict

_FAILING_DETACH_SECONDS = 10.0


async def release(session: Session) -> Exit:
    args = session.args
    entries = find(await session.survey(), args.target, session.scope.namespace)
    note("\n".join(evidence(entries, session)))
    verdicts = [Verdict.of(case, session) for entry in entries for case in entry.cases]
    stuck = [verdict for verdict in verdicts if verdict.state is not State.OK]
    if not stuck and (in_use := [verdict for verdict in verdicts if verdict.decision.in_use]):
        raise _refusal(in_use[0].case, session)
    for verdict in stuck:
        _refuse_what_cannot_work(verdict.case, session)
        note(f"\nRisk on {verdict.case.attachment.node}: {_risk(verdict)}")
        for pod in verdict.case.holders:
            note(f"The pod {pod.name} will be deleted by force first.")
    if stuck and not args.yes:
        _confirm()
    for verdict in stuck:
        try:
            async with asyncio.timeout(args.timeout):
                await _free(verdict.case, session)
        except TimeoutError:
            node = verdict.case.attachment.node
            line = f"the volume is not free of {node} after {args.timeout:g} s; it may yet be"
            raise Failure(Exit.NOT_DONE, line) from None
    if session.wants_json:
        print_json({"items": [{**verdict.as_json(), "result": "released"} for verdict in stuck]})
    elif not stuck:
        print("Nothing to release.")
    else:
        progress()
        for case in (verdict.case for verdict in stuck):
            lag = "" if case.node else " Kubernetes can take a minute to notice."
            print(f"{case.volume.claim.name} is free of {case.attachment.node}.{lag}")
    return Exit.OK


def _refuse_what_cannot_work(case: Case, session: Session) -> None:
    node_is_ready = bool(case.node and case.node.ready)
    if any(node_is_ready or pod.node is None or pod.server is None for pod in case.holders):
        raise _refusal(case, session)
    if (
        case.attachment.deleting
        and case.attachment.detach_error
        and not session.args.drop_finalizer
    ):
        raise _detach_fails(case)


def _refusal(case: Case, session: Session) -> Failure:
    pod = next((pod for pod in case.holders if pod.server is None), case.holders[0])
    if pod.node is None or (case.node and case.node.ready):
        where = f"on {pod.node}, which is Ready" if pod.node else "and is about to be scheduled"
        return Failure(Exit.NOT_DONE, f"pod {pod.name} uses the volume {where}; stop it first")
    words = ["kubectl", "delete", "pod", "--force", "--namespace", case.volume.claim.namespace]
    command = shlex.join([*words, pod.name, *session.flags()])
    line = f"pod {pod.name} holds the volume and is no user's server; once {pod.node} is off, run: "
    return Failure(Exit.NOT_DONE, line + command)


def _detach_fails(case: Case) -> Failure:
    return Failure(
        Exit.NOT_DONE,
        f'the driver cannot detach the volume: "{case.attachment.detach_error}". Mend that, or '
        "detach it in the storage system yourself and add --drop-finalizer",
    )


def _risk(verdict: Verdict) -> str:
    case, session = verdict.case, verdict.session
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
    }[classify(case.volume, session.actor.policy.exclusive_drivers)]
    if verdict.decision.write and verdict.decision.reason is not Reason.FORCED:
        risk = f"none that the rules know of: {verdict.decision.proof}."
    return f"{risk} If the detach fails: {dropping}" if session.args.drop_finalizer else risk


def _confirm() -> None:
    if not sys.stdin.isatty():
        raise Failure(Exit.NOT_DONE, "nothing was released: there is no terminal to ask; add --yes")
    print("\nRelease? [y/N] ", end="", file=sys.stderr, flush=True)
    # asyncio's own handler would leave Ctrl-C unanswered until the line is read.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    answer = sys.stdin.readline()
    signal.signal(signal.SIGINT, handler)
    if answer.strip().lower() not in ("y", "yes"):
        raise Failure(Exit.NOT_DONE, "nothing was released")


async def _free(shown: Case, session: Session) -> None:
    """Returns when the attachment is gone, and the node no longer lists the volume as attached."""
    api, name, uid = session.actor.api, shown.attachment.name, shown.attachment.uid
    inquiry, failing_since = Inquiry(session.actor, shown.volume), None

    def judge(case: Case, policy: Policy) -> Decision:
        return decide_by_hand(case, shown, policy, drop_finalizer=session.args.drop_finalizer)

    while (cases := await inquiry.look([name])) and cases[0].attachment.uid == uid:
        (case,) = cases
        progress(f"Waiting for {printable(case.attachment.driver)} to detach the volume")
        decision = judge(replace(case, holders=()), inquiry.policy)
        if decision.reason in (Reason.NOT_PERMITTED, Reason.CHANGED):
            code = Exit.NO_ACCESS if decision.reason is Reason.NOT_PERMITTED else Exit.NOT_DONE
            raise Failure(code, f"stopped: {decision.proof}")
        if not {pod.uid for pod in case.holders} <= {pod.uid for pod in shown.holders}:
            raise Failure(Exit.NOT_DONE, f"stopped: pod {case.holders[0].name} now uses the volume")
        if case.holders and decision.write and await inquiry.is_allowed(decision.write):
            for pod in case.holders:
                await write.delete_pod(api, shown.volume.claim.namespace, pod.name, pod.uid, 0)
        elif not await inquiry.repair(case, judge) and case.attachment.detach_error:
            failing_since = failing_since or monotonic()
            if monotonic() - failing_since > _FAILING_DETACH_SECONDS:
                raise _detach_fails(case)
        await asyncio.sleep(1)
    while (node := await read.node(api, shown.attachment.node)) and shown.attachment.entry_in(
        node.volumes_attached
    ):
        if await read.attachment(api, name):
            raise Failure(Exit.NOT_DONE, f"the volume was attached to {node.name} again")
        progress("Waiting for Kubernetes to notice, which can take a minute")
        await asyncio.sleep(1)
