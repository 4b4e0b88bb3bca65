"""Tells the controller what is safe, by the rules or by an admin's confirmation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from . import machines
from .decide import NOT_IN_THE_WAY, decide, if_permitted, next_write
from .decision import Action, Decision, Policy, Reason, Write
from .facts import Case, Host, Pod, Volume

_CONFIRMED = "an admin confirmed it"
_REMOVE_SERVER = Decision(
    Action.REMOVE_SERVER, None, Reason.MANUAL, _CONFIRMED, Write.REMOVE_SERVER
)


class Judge:
    """Goes by the rules."""

    def decide(self, case: Case, policy: Policy) -> Decision:
        return decide(case, policy)

    def dead_server(
        self, pod: Pod, volumes: Sequence[Volume | None], host: Host, policy: Policy
    ) -> Decision | None:
        return machines.dead_server(pod, volumes, host, policy)


class ManualOverride(Judge):
    """For `va-guard release`. The confirmation covers only the state that the admin was shown."""

    def __init__(self, shown: Iterable[Case], *, drop_finalizer: bool) -> None:
        self._shown = {case.attachment.uid: case for case in shown}
        self._drop_finalizer = drop_finalizer
        self._servers = {
            pod.uid
            for case in self._shown.values()
            for pod in case.holders
            if pod.server is not None and not case.host.ready
        }

    def decide(self, case: Case, policy: Policy) -> Decision:
        shown = self._shown.get(case.attachment.uid)
        return if_permitted(self._decide(case, shown), policy) if shown else NOT_IN_THE_WAY

    def dead_server(
        self, pod: Pod, volumes: Sequence[Volume | None], host: Host, policy: Policy
    ) -> Decision | None:
        return _REMOVE_SERVER if pod.uid in self._servers and not host.ready else None

    def _decide(self, case: Case, shown: Case) -> Decision:
        attachment, changed = case.attachment, Decision(Action.WAIT, None, Reason.CHANGED, "")
        if attachment.deleting:
            is_stuck = shown.attachment.deleting or attachment.detach_error
            may_drop = self._drop_finalizer and attachment.attacher_finalizers
            if may_drop and is_stuck and not case.holders:
                drop = Write.DROP_FINALIZER
                return Decision(Action.DROP_FINALIZER, None, Reason.MANUAL, _CONFIRMED, drop)
            return Decision(
                Action.WAIT, None, Reason.DETACHING, "the driver is detaching the volume"
            )
        if case.host.shows_life_since(shown.host):
            return replace(changed, proof="the node has come back")
        if case.holders_are_dead:
            return _REMOVE_SERVER
        if case.holders:
            return replace(changed, proof=f"pod {case.holders[0].name} now uses the volume")
        if case.in_use_entry and not shown.in_use_entry:
            return replace(changed, proof="the node now lists the volume as in use")
        if case.attached_elsewhere and not shown.attached_elsewhere:
            return replace(changed, proof="another node now has the volume too")
        return next_write(case, None, Reason.MANUAL, _CONFIRMED)
