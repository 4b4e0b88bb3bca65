"""The rows of "Now": troubles with their advice. A lost node is one row, with all its users."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..kube.cache import Scope
from ..rules import for_admins, for_teachers
from ..rules.decision import Reason
from ..rules.for_admins import Step, printable
from ..rules.for_teachers import Advice, Needs
from .present import State, Trouble

_STATES = {state: rank for rank, state in enumerate(State)}
_NEEDS = {needs: rank for rank, needs in enumerate(Needs)}
_NAMES_IN_A_MESSAGE = 20


@dataclass(frozen=True, slots=True)
class Row:
    key: str
    troubles: Sequence[Trouble]
    """The most urgent comes first."""
    reason: str
    node: str | None
    is_lost_node: bool
    since: datetime | None
    advice: Advice
    quote: str | None
    step: Step | None

    @property
    def message(self) -> str | None:
        """To copy for whoever runs the cluster."""
        if self.step is None:
            return None
        names = list(dict.fromkeys(printable(t.user or t.claim or "") for t in self.troubles))
        who = ", ".join(names[:_NAMES_IN_A_MESSAGE])
        if more := names[_NAMES_IN_A_MESSAGE:]:
            who += f" and {len(more)} more"
        lines = (
            f"JupyterHub has trouble with the files of {who}.",
            f"Since: {self.since:%Y-%m-%d %H:%M} UTC" if self.since else None,
            self.node and f"Node: {self.node}",
            f"Cause ({self.reason}): {self.advice.why}",
            self.quote and f"Error: {self.quote}",
            *(self.step.lines if self.step.first else ["To see more, run:"]),
            f"  {shlex.join(self.step.command)}",
        )
        return "\n".join(filter(None, lines))

    def as_json(self) -> dict[str, Any]:
        return {
            "users": [
                {"name": t.user, "server": t.server, "claim": t.claim, "state": t.state}
                for t in self.troubles
            ],
            "node": self.node,
            "node_is_lost": self.is_lost_node,
            "since": self.since and self.since.isoformat(),
            "reason": self.reason,
            "why": self.advice.why,
            "quote": self.quote,
            "needs": self.advice.needs,
            "what_to_do": self.advice.what_to_do,
            "first": (self.step and self.step.first) or None,
            "then": self.step and self.step.then,
            "run": self.step and shlex.join(self.step.command),
        }


def rows(troubles: Iterable[Trouble], scope: Scope) -> list[Row]:
    """Lost nodes come first, and then the most urgent."""
    groups: dict[str, list[Trouble]] = {}
    for each in troubles:
        own = f"user/{each.user}/{each.server}/{each.claim}"
        groups.setdefault(f"node/{each.node}" if each.lost_host else own, []).append(each)
    return sorted(
        (_row(key, group, scope) for key, group in groups.items()),
        key=lambda row: (not row.is_lost_node, _STATES[row.troubles[0].state], row.key),
    )


def _row(key: str, group: list[Trouble], scope: Scope) -> Row:
    group.sort(key=lambda each: (_STATES[each.state], each.user or "", each.server))
    # A node's volumes can fare differently, and the row speaks for the one that fares worst.
    advice, worst = min(
        ((_advice(each), each) for each in group),
        key=lambda pair: (pair[1].case is None, _NEEDS[pair[0].needs]),
    )
    quote = worst.quote
    if worst.case and worst.decision:
        quote = for_admins.driver_error(worst.case, worst.decision)
    since = min(filter(None, (each.since for each in group)), default=None)
    step = _step(worst, advice, scope)
    return Row(
        key, group, worst.reason, worst.node, bool(worst.lost_host), since, advice, quote, step
    )


def _advice(trouble: Trouble) -> Advice:
    if trouble.case and trouble.decision:
        return for_teachers.about_a_volume(
            trouble.case, trouble.decision, trouble.user, may_pin=trouble.may_pin
        )
    if trouble.lost_host:
        return for_teachers.about_a_server_on(trouble.lost_host)
    return for_teachers.about_a_start(trouble.reason, has_failed=trouble.state is State.FAILED)


def _step(trouble: Trouble, advice: Advice, scope: Scope) -> Step | None:
    if trouble.lost_host and trouble.reason in (Reason.MAY_BE_WRITING, Reason.NOT_PERMITTED):
        prefix = scope.user_namespace_prefix
        return for_admins.step_for_node(trouble.lost_host, scope.namespace, prefix)
    case, decision = trouble.case, trouble.decision
    if case and decision and (step := for_admins.next_step(case, decision)):
        return step
    if advice.needs is Needs.CLUSTER_ADMIN and trouble.claim:
        return Step(
            "", for_admins.command("explain", trouble.namespace, None, f"pvc/{trouble.claim}")
        )
    return None
