"""Every sentence that an admin reads in the log and in Events."""

import json
import re
import shlex
from textwrap import shorten
from typing import NamedTuple

from .decision import Decision, Reason
from .facts import OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT, Case, Host, Pod, Volume

_SLOW = "wait, since this step can take minutes and has reported no error"
_FIRST_FOR_A_POD = {
    Reason.UNSCHEDULABLE: "add a node in the volume's zone that fits the pod, or make room on one",
    Reason.ATTACH_FAILING: "fix the driver's error. Kubernetes retries the attach by itself",
    Reason.MOUNT_FAILING: "fix the cause of the mount error. If only one node has it, cordon it",
    Reason.SANDBOX_FAILING: "check the node's network plugin, and that it has pod addresses left",
    Reason.PULL_FAILING: "check the image's name, and the node's disk space and access to it",
    Reason.CONTAINER_FAILING: "look for the cause in the kubelet's log on the pod's node",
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
    """The sentence that introduces the command."""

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
        first = f"bring {host.name} back, or switch it off in your cloud's or hypervisor's console"
        if SHUTDOWN_TAINT in host.node.taints:
            first = (
                f"check in your cloud's console that {host.name} is powered off, "
                "and not suspended or starting again"
            )
        return Step(
            first,
            [
                "kubectl",
                "taint",
                "node",
                host.name,
                f"{OUT_OF_SERVICE_TAINT}=nodeshutdown:NoExecute",
            ],
            "only if the machine is off, set the out-of-service taint. This evicts every pod on "
            "the node, in all namespaces. Keep the taint until you have started the machine again. "
            "To remove it then, repeat this command with a - at the end",
        )
    return Step(
        f"check that the machine of the deleted node {host.name} is off",
        command("release", namespace, user_namespace_prefix, f"node/{host.name}"),
        "only if it is off, free all of this hub's volumes there",
    )


def step_for_pod(namespace: str, name: str) -> Step:
    describe = ["kubectl", "describe", "pod", "--namespace", namespace, name]
    first = "check that the kubelet and the CSI plugin on the pod's node are working"
    return Step(first, describe, "to see the pod's node and its Events, run")


def step_for_holder(case: Case, holder: Pod) -> Step:
    """For a server that waits, because another pod is using its volume on a healthy node."""
    first = f"stop the pod {holder.name}, which is using the volume on {holder.node}"
    if not case.volume.claim.single_pod:
        first += ". Or make room on that node, because two pods on one node can share the volume"
    describe = ["kubectl", "describe", "pod", "--namespace", holder.namespace, holder.name]
    return Step(first, describe, "to see what that pod is, run")


def step_for_deleted_claim(volume: Volume) -> Step:
    retain = '{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}'
    return Step(
        f"decide whether the files in {volume.claim.name} are still needed. The claim is being "
        "deleted, and its disk normally goes too when the last pod that uses it stops",
        ["kubectl", "patch", "pv", volume.name, "--patch", retain],
        "if they are needed, keep the disk now",
    )


def step_for_obstacle(reason: Reason, namespace: str, pod: str) -> Step:
    if reason is Reason.PROVISIONING_FAILING:
        selector = "--field-selector=reason=ProvisioningFailed"
        events = ["kubectl", "get", "events", "--namespace", namespace, selector]
        return _watch_the_driver("creating the volume", events)
    step = step_for_pod(namespace, pod)
    return step._replace(first=_FIRST_FOR_A_POD.get(reason, step.first))


def _watch_the_driver(operation: str, words: list[str]) -> Step:
    first = f"fix the error that the driver reports for {operation}. Kubernetes retries by itself"
    return Step(first, words, "to see the latest error, run")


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
            machine = f"the machine that had the volume as node {node}"
            if case.attachment.node_id not in (None, node):
                machine += f" ({printable(case.attachment.node_id or '')})"
            first = f"check that {machine} is off"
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
            operation = "the detach from" if case.attachment.deleting else "the attach to"
            describe = ["kubectl", "describe", "volumeattachment", case.attachment.name]
            return _watch_the_driver(f"{operation} {node}", describe)
        case Reason.NOT_PERMITTED:
            return Step(
                "use the kubeconfig of a cluster admin, since the guard may not do this itself",
                [*release, *["--drop-finalizer"] * case.attachment.deleting],
                "then run this. It shows the risk, and asks before it changes anything",
            )
    return None


def what_kubernetes_does(case: Case, decision: Decision) -> str | None:
    if decision.reason is not Reason.MAY_BE_WRITING or case.host.ready:
        return None
    if case.holders:
        return (
            "Do not delete the pod on that node by force. Kubernetes would then detach the volume "
            "after 6 minutes, even if the machine is still writing"
        )
    return (
        "Kubernetes forces the detach 6 minutes after the last pod there was deleted, unless "
        "your cluster has turned that off"
    )


def line_about(
    verb: str, case: Case, decision: Decision, user: str | None = None, **more: object
) -> str:
    """One line that can be searched. It has the objects, the decision and the next step."""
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
