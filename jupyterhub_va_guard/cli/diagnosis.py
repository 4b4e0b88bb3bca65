"""Why a server does not start, or did not: its pod's status, and the Events that are left."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from ..kube import parse
from ..kube.api import EVENTS, PODS, Json, together
from ..kube.cache import Cache
from ..kube.watch import read_item
from ..rules import starts
from ..rules.decision import Reason
from ..rules.facts import Pod
from ..rules.for_admins import printable, quotable
from ..rules.starts import Obstacle
from .guards import last_written
from .session import Session, unless_forbidden
from .survey import Entry
from .target import usual_pod_name

_COMBINED = "(combined from similar events): "


@dataclass(frozen=True, order=True)
class Event:
    time: datetime
    about: str
    reason: str
    is_warning: bool
    message: str

    def as_json(self) -> Json:
        return {
            "time": self.time.isoformat(),
            "object": self.about,
            "type": "Warning" if self.is_warning else "Normal",
            "reason": self.reason,
            "message": self.message,
        }


@dataclass(frozen=True)
class Diagnosis:
    obstacles: dict[Pod, Obstacle]
    """What holds up each pod that is waiting now."""
    events: list[Event] | None
    """Oldest first. None if the Events may not be read."""


async def diagnose(entry: Entry, cache: Cache) -> Diagnosis:
    session, claim = entry.hub.session, entry.claim
    subjects = {("Pod", pod.name) for pod in entry.pods}
    subjects |= {("Pod", usual_pod_name(claim)), ("PersistentVolumeClaim", claim.name)}
    reads = (_events_about(session, claim.namespace, *subject) for subject in subjects)
    lists = await unless_forbidden(together(reads))
    events = None if lists is None else [event for each in lists for event in each]
    waiting = [pod for pod in entry.pods if not pod.running]
    found = await together(_obstacle(pod, entry, cache, events) for pod in waiting)
    return Diagnosis(
        {pod: obstacle for pod, obstacle in zip(waiting, found, strict=True) if obstacle},
        None if events is None else sorted(map(_event, filter(_is_notable, events))),
    )


def obstacles_of(diagnoses: Sequence[Diagnosis]) -> dict[Pod, Obstacle]:
    """A pod has a diagnosis for each of its claims. One that names an error is the most useful."""
    found = (pair for diagnosis in diagnoses for pair in diagnosis.obstacles.items())
    return dict(sorted(found, key=lambda pair: pair[1].is_error))


def latest_of_each_kind(events: Sequence[Event]) -> list[Event]:
    """Kubernetes makes a new Event for each retry whose request id or count of nodes differs."""
    latest = {
        (e.about, e.reason, starts.without_ids(e.message.removeprefix(_COMBINED))): e
        for e in sorted(events)
    }
    return sorted(latest.values())


async def _events_about(session: Session, namespace: str, kind: str, name: str) -> list[Json]:
    # The names come from the API, so they hold none of a selector's own characters.
    selector = f"involvedObject.kind={kind},involvedObject.name={name}"
    return [event async for event in session.api.items(EVENTS, namespace, fieldSelector=selector)]


def _is_notable(event: Json) -> bool:
    is_ours = event.get("source", {}).get("component") == "va-guard"
    # Every user's first pod is told this, while the volume is being made.
    is_routine = "unbound immediate PersistentVolumeClaims" in event.get("message", "")
    return is_ours or (event.get("type") == "Warning" and not is_routine)


def _event(event: Json) -> Event:
    subject = event["involvedObject"]
    return Event(
        last_written(event),
        f"{'pod' if subject['kind'] == 'Pod' else 'pvc'}/{subject['name']}",
        event.get("reason", ""),
        event.get("type") == "Warning",
        printable(event.get("message", "")[:1000]),
    )


async def _obstacle(
    pod: Pod, entry: Entry, cache: Cache, events: Sequence[Json] | None
) -> Obstacle | None:
    if entry.claim.deleting:
        return Obstacle(Reason.CLAIM_DELETED, f"the claim {entry.claim.name} is being deleted")
    item = await entry.hub.session.api.get(PODS, pod.name, pod.namespace)
    if item is None:
        return None
    start, volumes = read_item(item, parse.pod_status), list(filter(None, cache.volumes_of(pod)))
    parsed = None if events is None else [read_item(event, parse.pod_event) for event in events]
    if start.node is None:
        failures = [
            event
            for event in parsed or ()
            if event.reason == starts.PROVISIONING_EVENT and event.subject_uid == entry.claim.uid
        ]
        if failures and not entry.claim.volume:
            return _quotable(starts.obstacle(start, (), (), parsed, failures))
        words = start.unschedulable
        return Obstacle(Reason.UNSCHEDULABLE, quotable(words)) if words else None
    attachments = [a for volume in volumes for a in cache.attachments_of[volume.name]]
    here = [attachment for attachment in attachments if attachment.node == start.node]
    for volume in (volume for volume in volumes if volume.can_block_a_spawn):
        nodes = [attachment.node for attachment in cache.attachments_of[volume.name]]
        if nodes and start.node not in nodes:
            return Obstacle(Reason.STILL_ATTACHED, f"its volume is still attached to {nodes[0]}")
    return _quotable(starts.obstacle(start, here, [volume.name for volume in volumes], parsed))


def _quotable(found: Obstacle | None) -> Obstacle | None:
    return found and Obstacle(found.reason, found.quote and quotable(found.quote))
