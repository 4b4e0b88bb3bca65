"""What `explain` and `release` show: the chain from a user to the pods, or a node's volumes."""

from collections.abc import Sequence

from ..rules import for_admins
from ..rules.drivers import classify
from ..rules.facts import OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT, Host, Machine, Pod
from .survey import Entry, Survey
from .target import Target
from .terminal import Tree, count
from .verdict import Verdict


def evidence(target: Target, seen: Survey) -> str:
    if target.node:
        trees = [_node_tree(seen.parts.controller.hosts.get(target.node), target.verdicts)]
    else:
        users: dict[str | None, list[Tree]] = {}
        for entry in target.entries:
            users.setdefault(target.user or entry.claim.user, []).append(_claim_tree(entry))
        trees = [Tree(f"user {user or '<none>'}", claims) for user, claims in users.items()]
    return "\n".join(line for tree in trees for line in tree.lines())


def node_state(host: Host) -> str:
    if host.node is None:
        return "deleted"
    facts = {
        "Ready" if host.ready else "not Ready": True,
        "shut down": SHUTDOWN_TAINT in host.node.taints,
        "out of service": OUT_OF_SERVICE_TAINT in host.node.taints,
        "being drained": host.node.draining,
    }
    return ", ".join(text for text, holds in facts.items() if holds)


def _node_tree(host: Host, verdicts: Sequence[Verdict]) -> Tree:
    groups: dict[str, Tree] = {}
    for verdict in sorted(verdicts, key=lambda v: (v.state, v.claim_cell)):
        tree = _verdict_tree(verdict)
        affected = f"user {verdict.user_cell}, claim {verdict.claim_cell}"
        below = [*_error_trees(verdict), *map(_pod_tree, verdict.case.holders)]
        groups.setdefault(tree.label, tree).children.append(Tree(affected, below))
    label = f"node {host.name} ({node_state(host)}) has {count(len(verdicts), 'volume')}"
    return Tree(label, list(groups.values()))


def _claim_tree(entry: Entry) -> Tree:
    claim, volume = entry.claim, entry.volume
    label = f"claim {claim.namespace}/{claim.name}"
    if claim.server:
        label += f' (server "{claim.server}")'
    if claim.deleting or not entry.claim_exists:
        label += " (being deleted)" if entry.claim_exists else " (deleted)"
    if volume is None:
        return Tree(label, [Tree("not bound to a volume"), *map(_pod_tree, entry.pods)])
    storage = classify(volume, entry.hub.policy)
    shown = {holder for verdict in entry.verdicts for holder in verdict.case.holders}
    return Tree(
        label,
        [
            Tree(
                f"pv {volume.name} ({volume.driver or 'no CSI driver'}, {storage})",
                [*map(_attachment_tree, entry.verdicts)] or [Tree("not attached to any node")],
            ),
            *(_pod_tree(pod) for pod in entry.pods if pod not in shown),
        ],
    )


def _attachment_tree(verdict: Verdict) -> Tree:
    case, attachment = verdict.case, verdict.case.attachment
    state = "attached" if attachment.attached else "not attached yet"
    state = "being deleted" if attachment.deleting else state
    facts = [node_state(case.host)]
    if case.node:
        facts += ["now another machine"] * (case.machine is Machine.OTHER)
        facts.append(f"{'lists' if case.in_use_entry else 'does not list'} the volume as in use")
    node = Tree(f"node {attachment.node} ({', '.join(facts)})", [*map(_pod_tree, case.holders)])
    age = verdict.hub.session.age(attachment.created)
    return Tree(
        f"attachment {attachment.name} ({state}, {age} old)",
        [node, *_error_trees(verdict), _verdict_tree(verdict)],
    )


def _verdict_tree(verdict: Verdict) -> Tree:
    return Tree(f"{verdict.summary}: {verdict.decision.proof}", colour=verdict.colour)


def _error_trees(verdict: Verdict) -> list[Tree]:
    error = for_admins.driver_error(verdict.case, verdict.decision)
    return [Tree(f"driver error: {error}")] if error else []


def _pod_tree(pod: Pod) -> Tree:
    state = "running" if pod.running else "waiting"
    return Tree(f"pod {pod.name} ({f'{state} on {pod.node}' if pod.node else 'not scheduled'})")
