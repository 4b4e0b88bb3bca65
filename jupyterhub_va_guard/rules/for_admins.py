"""Every sentence that an admin reads in the log and in Events."""

import json
import re
import shlex
from textwrap import shorten
from typing import NamedTuple

from .decision import Decision, Reason
from .facts import OUT_OF_SERVICE_TAINT, Case, Host


class Step(NamedTuple):
    first: str
    """What to make sure of, and what else the command does."""
    command: list[str]

    @property
    def fields(self) -> dict[str, str]:
        return {"first": self.first, "run": shlex.join(self.command)}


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
        taint = f"{OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute"
        return Step(
            f"confirm in your cloud's or hypervisor's console that {host.name} is off. The taint "
            "evicts every pod there, of any namespace. Remove it only after the machine has been "
            "switched off and on again, by the same command with a - at the taint's end",
            ["kubectl", "taint", "node", host.name, taint],
        )
    return Step(
        f"confirm that the machine that was {host.name} is off; this frees all of the hub's "
        "volumes there",
        command("release", namespace, user_namespace_prefix, f"node/{host.name}"),
    )


def step_for_pod(namespace: str, name: str) -> Step:
    describe = ["kubectl", "describe", "pod", "--namespace", namespace, name]
    return Step("mend what the pod's Events report; this only shows them", describe)


def step_for_obstacle(reason: Reason, namespace: str, pod: str) -> Step:
    advice = {
        Reason.HOME_FULL: "make the user's volume or quota larger, or delete some of their files",
        Reason.HOME_READ_ONLY: "look for I/O errors in the node's log, and check the filesystem",
        Reason.OTHER_PROFILE: "ask the user to choose the profile that they used last time, since "
        "the volume is stuck on a node that cannot run this one",
    }.get(reason)
    if reason is Reason.PROVISIONING_FAILING:
        selector = "--field-selector=reason=ProvisioningFailed"
        events = ["kubectl", "get", "events", "--namespace", namespace, selector]
        return Step("fix the driver's error. Kubernetes retries by itself", events)
    step = step_for_pod(namespace, pod)
    return step._replace(first=advice) if advice else step


def command(verb: str, namespace: str, user_namespace_prefix: str | None, *words: str) -> list[str]:
    prefix = ["--user-namespace-prefix", user_namespace_prefix] if user_namespace_prefix else []
    return ["va-guard", verb, "--namespace", namespace, *prefix, *words]


def target(case: Case) -> str:
    """A name for this attachment and no other, since a confirmation is about one machine."""
    return f"va/{case.attachment.name}" if case.siblings else f"pvc/{case.volume.claim.name}"


def next_step(case: Case, decision: Decision) -> Step | None:
    claim, node = case.volume.claim, case.attachment.node
    release = command("release", claim.namespace, None, target(case))
    unmounted = f"confirm on {node} that the disk is unmounted"
    match decision.reason:
        case Reason.MAY_BE_WRITING if case.node and not case.node.ready:
            return step_for_node(case.host, claim.namespace)
        case Reason.MAY_BE_WRITING:
            machine = printable(case.attachment.node_id or node)
            return Step(f"confirm that the machine {machine} is off", release)
        case Reason.DEAD_HOLDER:
            pods = [pod.name for pod in case.holders if pod.server is None]
            force = ["kubectl", "delete", "pod", "--force", "--namespace", claim.namespace, *pods]
            return Step(f"confirm that {node} will stay off", force)
        case Reason.PLUGIN_MISSING:
            mend = f"start {printable(case.attachment.driver)}'s plugin on {node}"
            return Step(f"{unmounted} (if it is mounted, {mend} and run nothing)", release)
        case Reason.STILL_MOUNTED:
            mend = f"make room on {node} for the user's next server"
            return Step(f"{unmounted} (if it is mounted, {mend} and run nothing)", release)
        case Reason.DRAINING | Reason.UNPROVEN:
            return Step(unmounted, release)
        case Reason.ATTACHED_ELSEWHERE:
            return Step("stop every server that uses the claim", release)
        case Reason.DETACH_FAILING | Reason.ATTACH_FAILING:
            describe = ["kubectl", "describe", "volumeattachment", case.attachment.name]
            first = "mend what the driver reports, and it tries again; this only shows how it goes"
            return Step(first, describe)
        case Reason.NOT_PERMITTED:
            first = "switch to an account that may release volumes; this shows the risk, and asks"
            return Step(first, [*release, *["--drop-finalizer"] * case.attachment.deleting])
    return None


def what_kubernetes_does(case: Case, decision: Decision) -> str | None:
    if decision.reason is not Reason.MAY_BE_WRITING or case.host.ready:
        return None
    if case.holders:
        return (
            "Kubernetes forces the detach 6 minutes after the pod there is deleted by force, "
            "even if the machine is still writing"
        )
    return "Kubernetes forces the detach 6 minutes after the last pod there went, if it is set to"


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
        text += f" First {step.first}, then run `{shlex.join(step.command)}`."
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
