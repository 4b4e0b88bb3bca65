"""Makes the one entry of each stuck volume, from what the controller decides and does."""

import uuid
from collections.abc import Collection
from dataclasses import replace
from math import inf

from ..kube.cache import Cache
from ..kube.tasks import now
from ..rules import for_admins, incidents, timings
from ..rules.decision import Action, Decision, Mode, Reason
from ..rules.facts import Case, Claim, Pod
from ..rules.incidents import Incident
from ..rules.record import forgetting
from .ledger import Ledger, wall_clock
from .metrics import Metrics, needs_an_admin_now
from .status import Status

_TRANSIENT = (Reason.SETTLING, Reason.RELEASING, Reason.DETACHING, Reason.ATTACHING)
_WITHOUT_PROOF = (Reason.MANUAL, Reason.FORCED)


class VolumeIncidents:
    def __init__(self, ledger: Ledger, cache: Cache, metrics: Metrics) -> None:
        self._ledger, self._cache, self._metrics = ledger, cache, metrics
        self._open: dict[str, Incident] = {}
        """By the attachment's UID."""
        self._unmounting_since: dict[str, float] = {}
        self._failed_to_unmount: set[str] = set()
        self._stuck_at: dict[str, float] = {}
        """When each claim, by its UID, was last seen to be stuck. The oldest comes first."""

    def of(self, status: Status) -> Incident | None:
        return self._open.get(status.case.attachment.uid)

    def is_stuck(self, status: Status) -> bool:
        """Within a kubelet's report, an ordinary stop looks like a stuck mount, and is not one."""
        self._time_the_unmount(status.case)
        return (
            not status.began_with_a_stop
            or now() - status.since >= timings.KUBELET_REPORT
            or status.case.attachment.uid in self._failed_to_unmount
            or self.of(status) is not None
        )

    def was_lately_stuck(self, claim: Claim) -> bool:
        """Whether a guard, here or apart, may have released it in the last few minutes."""
        return now() - self._stuck_at.get(claim.uid, -inf) < timings.FORCED_DETACH

    def review(self, status: Status) -> None:
        case, intent, incident = status.case, status.intent, self.of(status)
        is_stuck = self.is_stuck(status) and not case.attachment.deleting
        if is_stuck or incident or intent.write or not case.host.ready:
            self._note_stuck(case.volume.claim)
        if not (incident or status.reported or intent.write or needs_an_admin_now(status)):
            return
        incident = incident or self._new(status)
        if status.user:
            incident = replace(incident, user=status.user)
        # The most exact cause is kept, and a later, vaguer state does not replace it.
        is_exact = intent.reason not in _TRANSIENT + _WITHOUT_PROOF and not intent.is_fine
        if is_exact and not incident.actions:
            incident = _with_cause(incident, status.case, intent)
        if intent.write and not incident.actions:
            is_allowed = self._metrics.mode != Mode.OBSERVE and status.decision.write
            incident = replace(incident, unused_remedy=None if is_allowed else incidents.RELEASE)
        self._keep(incident)

    def wrote(self, status: Status, decision: Decision) -> None:
        self._keep(_with_action(self.of(status) or self._new(status), decision))

    def removed_server(self, pod: Pod, decision: Decision) -> None:
        for volume in filter(None, self._cache.volumes_of(pod)):
            for attachment in self._cache.attachments_of[volume.name]:
                if attachment.node == pod.node and (incident := self._open.get(attachment.uid)):
                    self._keep(_with_action(incident, decision))

    def closed(self, status: Status, is_detached: bool) -> None:
        uid = status.case.attachment.uid
        self._unmounting_since.pop(uid, None)
        self._failed_to_unmount.discard(uid)
        if incident := self._open.pop(uid, None):
            outcome = incidents.DETACHED if is_detached else incidents.IN_USE
            self._ledger.put(ended := replace(incident, outcome=outcome, ended=wall_clock()))
            if ended.was_freed:
                self._metrics.freed_volumes.inc()

    def resume(self, still_there: Collection[str]) -> None:
        """Takes over the entries that an earlier process left open.

        `still_there` has the UIDs of the attachments that the controller follows now.
        """
        for left in self._ledger.own_entries():
            uid = left.attachment_uid or ""
            current = self._open.get(uid)
            if left.outcome != incidents.OPEN or (current and current.id == left.id):
                continue
            if current is None and uid in still_there:
                self._open[uid] = left
            # A reader joins this entry with the present process's, if there is one.
            else:
                self._ledger.put(replace(left, outcome=incidents.UNKNOWN, ended=wall_clock()))

    def close_as_unknown(self) -> None:
        """For a command that ends, and will not see how these go on."""
        while self._open:
            _, incident = self._open.popitem()
            self._ledger.put(replace(incident, outcome=incidents.UNKNOWN, ended=wall_clock()))

    def _new(self, status: Status) -> Incident:
        case, claim = status.case, status.case.volume.claim
        incident = Incident(
            id=uuid.uuid4().hex[:12],
            kind=incidents.VOLUME,
            began=wall_clock(status.since),
            outcome=incidents.OPEN,
            cause=status.intent.reason,
            mode=self._metrics.mode,
            node=case.attachment.node,
            claim_uid=claim.uid,
            attachment_uid=case.attachment.uid,
        )
        return _with_cause(incident.named_after(claim), case, status.intent)

    def _keep(self, incident: Incident) -> None:
        uid = incident.attachment_uid or ""
        if incident.user_deleted:
            incident = forgetting(incident)
        if self._open.get(uid) != incident:
            self._open[uid] = incident
            self._ledger.put(incident)

    def _note_stuck(self, claim: Claim) -> None:
        stuck_at = self._stuck_at
        stuck_at.pop(claim.uid, None)
        stuck_at[claim.uid] = now()
        while now() - stuck_at[oldest := next(iter(stuck_at))] >= timings.FORCED_DETACH:
            del stuck_at[oldest]

    def _time_the_unmount(self, case: Case) -> None:
        """A kubelet keeps the object of a pod that has ended for as long as an unmount fails."""
        uid, claim = case.attachment.uid, case.volume.claim
        if now() - self._unmounting_since.get(uid, now()) >= timings.GRACE:
            self._failed_to_unmount.add(uid)
        pods = self._cache.pods_using[claim.namespace, claim.name]
        if any(pod.node == case.host.name and pod.deleting and not pod.running for pod in pods):
            self._unmounting_since.setdefault(uid, now())
        else:
            self._unmounting_since.pop(uid, None)


def _with_cause(incident: Incident, case: Case, decision: Decision) -> Incident:
    # A driver's error can differ on each try, and each change of an entry is a write.
    earlier = incident.quote if incident.cause == decision.reason else None
    quote = earlier or for_admins.driver_error(case, decision)
    return replace(incident, cause=decision.reason, proof=decision.proof, quote=quote)


def _with_action(incident: Incident, decision: Decision) -> Incident:
    is_first_release = decision.action is Action.RELEASE and Action.RELEASE not in incident.actions
    return replace(
        incident,
        actions=tuple(dict.fromkeys((*incident.actions, decision.action))),
        cause=decision.reason
        if is_first_release and decision.reason not in _WITHOUT_PROOF
        else incident.cause,
        proof=decision.proof,
        unused_remedy=None,
    )
