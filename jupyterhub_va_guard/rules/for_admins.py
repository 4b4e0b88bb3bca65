"""Every sentence that an admin reads in the log and in Events."""

import json
import re
import shlex
from textwrap import shorten
from typing import NamedTuple

from .decision import Decision, Reason
from .facts import OUT_OF_SERVICE_TAINT, Case, Host

_SLOW = "wait, since this step can take minutes and has reported no error"
_FIRST_FOR_A_POD = {
    Reason.ATTACHING: _SLOW,
    Reason.MOUNTING: _SLOW,
    Reason.HOME_FULL: "make the user's volume or quota larger, or delete some of their files",
    Reason.HOME_READ_ONLY: "look for I/O errors in the node's log, and check the filesystem",
    Reason.OTHER_PROFILE: (
        "ask the user to choose the profile that they used last time. The volume is stuck on a "
        "node that cannot run this profile"
    ),
}


class Step(NamedTuple):
    """The safe step comes first, and a command that can do harm only under its own condition."""

    first: str
    command: list[str]
    then: str = "then run"
    """What leads up to the command."""

    @property
    def fields(self) -> dict[str, str]:
        return {"first": self.first, "then": self.then, "run": shlex.join(self.command)}

    @property
    def lines(self) -> list[str]:
        """All but the command, as a numbered list."""
        first, then = (printable(text[:1].upper() + text[1:]) for text in (self.first, self.then))
        return [f"1. {first}.", f"2. {then}:"] if first else ["Next, run:"]


def driver_error(case: Case, decision: Decision) -> str | None:
    error = {
        Reason.DEAD_ATTACHMENT: case.attachment.detach_error,
        Reason.DETACH_FAILING: case.attachment.detach_error,
        Reason.ATTACH_FAILING: case.attachment.attach_error,
    }.get(decision.reason)
    return error and quotable(error)


def printable(text: str) -> str:
    """Text from a driver or a user, on one line and unable to steer a terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def quotable(text: str) -> str:
    """A driver wraps its errors, so the cause of a long one is at its end."""
    text = printable(text if len(text) <= 4000 else f"{text[:2000]} {text[-2000:]}")
    return text if len(text) <= 600 else f"{text[:150]} [...] {text[-440:]}"


def step_for_node(host: Host, namespace: str, user_namespace_prefix: str | None = None) -> Step:
    """For a node that is lost, with all that is on it."""
    if host.node and not host.node.ready:
        return Step(
            f"bring {host.name} back, or switch it off in your cloud's or hypervisor's console",
            [
                "kubectl",
                "taint",
                "node",
                host.name,
                f"{OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute",
            ],
            "only if the machine is off, set the out-of-service taint. It evicts every pod there, "
            "in all namespaces. Remove it only after the machine has been off and on again, with "
            "the same command and a - at its end",
        )
    return Step(
        f"check that the machine which was the node {host.name} is off",
        command("release", namespace, user_namespace_prefix, f"node/{host.name}"),
        "only if it is off, free all of this hub's volumes there",
    )


def step_for_pod(namespace: str, name: str) -> Step:
    describe = ["kubectl", "describe", "pod", "--namespace", namespace, name]
    return Step("fix the error that the pod's Events report", describe, "to see the Events, run")


def step_for_obstacle(reason: Reason, namespace: str, pod: str) -> Step:
    if reason is Reason.PROVISIONING_FAILING:
        selector = "--field-selector=reason=ProvisioningFailed"
        return _watch_the_driver(["kubectl", "get", "events", "--namespace", namespace, selector])
    step = step_for_pod(namespace, pod)
    return step._replace(first=_FIRST_FOR_A_POD.get(reason, step.first))


def _watch_the_driver(words: list[str]) -> Step:
    return Step("fix the driver's error. Kubernetes retries by itself", words, "to watch it, run")


def command(verb: str, namespace: str, user_namespace_prefix: str | None, *words: str) -> list[str]:
    prefix = ["--user-namespace-prefix", user_namespace_prefix] if user_namespace_prefix else []
    return ["va-guard", verb, "--namespace", namespace, *prefix, *words]


def target(case: Case) -> str:
    """A name for this attachment and no other, since a confirmation is about one machine."""
    return f"va/{case.attachment.name}" if case.siblings else f"pvc/{case.volume.claim.name}"


def next_step(case: Case, decision: Decision) -> Step | None:
    claim, node = case.volume.claim, case.attachment.node
    release = command("release", claim.namespace, None, target(case))
    if_unmounted = f"only if you have seen on {node} that the disk is not mounted, release it"
    match decision.reason:
        case Reason.MAY_BE_WRITING if case.node and not case.node.ready:
            return step_for_node(case.host, claim.namespace)
        case Reason.MAY_BE_WRITING:
            first = f"check that the machine {printable(case.attachment.node_id or node)} is off"
            return Step(first, release, "only if it is off, release the volume")
        case Reason.DEAD_HOLDER:
            pods = [pod.name for pod in case.holders if pod.server is None]
            force = ["kubectl", "delete", "pod", "--force", "--namespace", claim.namespace, *pods]
            then = "then delete the pod that still has the claim there"
            return Step(f"make sure that {node} will stay off", force, then)
        case Reason.PLUGIN_MISSING:
            first = f"start the node plugin of {printable(case.attachment.driver)} on {node}"
            return Step(f"{first}. That is normally enough", release, if_unmounted)
        case Reason.STILL_MOUNTED:
            first = f"make room on {node}, so that the user's server can start there"
            return Step(first, release, if_unmounted)
        case Reason.DRAINING:
            first = f"uncordon {node}, or find out in its kubelet's log why the unmount is stuck"
            return Step(first, release, if_unmounted)
        case Reason.UNPROVEN:
            return Step(f"check that the kubelet on {node} is working", release, if_unmounted)
        case Reason.ATTACHED_ELSEWHERE:
            then = "if no guard then releases the old attachment, run"
            return Step("stop every server that uses the claim", release, then)
        case Reason.DETACH_FAILING | Reason.ATTACH_FAILING:
            return _watch_the_driver(
                ["kubectl", "describe", "volumeattachment", case.attachment.name]
            )
        case Reason.NOT_PERMITTED:
            return Step(
                "switch to an account that may release volumes",
                [*release, *["--drop-finalizer"] * case.attachment.deleting],
                "then run this. It shows the risk, and asks before it changes anything",
            )
    return None


def what_kubernetes_does(case: Case, decision: Decision) -> str | None:
    if decision.reason is not Reason.MAY_BE_WRITING or case.host.ready:
        return None
    if case.holders:
        return (
            "Kubernetes forces the detach 6 minutes after the pod there is deleted by force, "
            "even if the machine is still writing"
        )
    return (
        "Kubernetes forces the detach 6 minutes after the last pod there was deleted, unless "
        "your cluster has turned that off"
    )


def line_about(
    verb: str, case: Case, decision: Decision, user: str | None = None, **more: object
) -> str:
    """One line that can be searched: the objects, the decision, its proof, what to run."""
    step = next_step(case, decision)
    return log_line(
        verb,
        **subject(case, user),
        rule=decision.rule,
        reason=decision.reason,
        proof=decision.proof,
        how=decision.write,
        holders=",".join(pod.name for pod in case.holders) or None,
        driver_error=driver_error(case, decision),
        otherwise=what_kubernetes_does(case, decision),
        **more,
        **(step.fields if step else {}),
    )


def subject(case: Case, user: str | None = None) -> dict[str, object]:
    claim = case.volume.claim
    return {
        "user": user or claim.user,
        "claim": f"{claim.namespace}/{claim.name}",
        "pv": case.volume.name,
        "attachment": case.attachment.name,
        "node": case.attachment.node,
    }


def event_about(verb: str, case: Case, decision: Decision) -> str:
    attachment = case.attachment
    text = (
        f"{verb} volume {case.volume.name} on node {attachment.node} ({decision.reason}): "
        f"{decision.proof}."
    )
    if step := next_step(case, decision):
        text += f" {' '.join(step.lines)} `{shlex.join(step.command)}`."
    text += (
        f" VolumeAttachment {attachment.name}, uid {attachment.uid}, driver {attachment.driver}, "
        f"node id {attachment.node_id or 'none'}, handle {case.volume.handle or 'in-tree'}."
    )
    if error := driver_error(case, decision):
        text += f" The driver said: {error}"
    return shorten(text, 1000, placeholder=" ...")


def log_line(verb: str, /, **fields: object) -> str:
    """logfmt: a value that could pass for another field or line is quoted and escaped."""
    pairs = (f"{key}={_quoted(str(value))}" for key, value in fields.items() if value is not None)
    return " ".join([f"va-guard: {verb}", *pairs])


def _quoted(value: str) -> str:
    if re.fullmatch(r"[\w@.,:/+-]+", value):
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
