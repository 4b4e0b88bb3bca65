"""What keeps a pod from running, from its status, its Events and its own attachments.

Errors count and slowness does not, since an attach or a mount can take ten minutes.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from .decision import Reason
from .facts import Attachment, Node

PAST_THE_MOUNT_EVENTS = ("Pulling", "Pulled")
"""A kubelet turns to the images once the volumes are mounted and the sandbox is up."""
PROVISIONING_EVENT = "ProvisioningFailed"
HARMLESS_WARNINGS = (
    "DNSConfigForming",
    "FailedAttachVolume",  # the attachments themselves tell more
    "FailedScheduling",
    "FailedToRetrieveImagePullSecret",
    "InvalidEnvironmentVariableNames",
    "MissingClusterDNS",
    "Unhealthy",
    "VolumePermissionChangeInProgress",
)
"""Every other warning about a pod that has not started is an error, whatever its wording."""
HOME_ERRORS = {
    Reason.HOME_FULL: "No space left on device|Disk quota exceeded|database or disk is full",
    Reason.HOME_READ_ONLY: "Read-only file system",
}
"""The C library's and SQLite's words, in the last output of a container that has crashed."""

_MOUNT_EVENTS = ("FailedMount", "FailedMapVolume")
_SANDBOX_EVENTS = ("FailedCreatePodSandBox", "NetworkNotReady")
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff")
# A call that timed out goes on in the driver, which answers Aborted to the next one meanwhile.
_SLOWNESS = re.compile(
    r"code = (DeadlineExceeded|Aborted)\b|context deadline exceeded"
    r"|timed out waiting for|MountVolume\.WaitForAttach"
)
_ABOUT_A_VOLUME = re.compile(r"volume|free storage", re.IGNORECASE)
_ATTACHED_ELSEWHERE = re.compile(r"already (attached|being used)|in ?use|is attached to", re.I)


@dataclass(frozen=True, slots=True)
class Event:
    """An Event about a pod or a claim. `first` and `last` are both on its writer's clock."""

    name: str
    subject_uid: str
    reason: str
    message: str
    """Empty unless it is a warning."""
    first: datetime
    last: datetime


@dataclass(frozen=True, slots=True)
class PodStatus:
    """A pod's status, as far as it tells how its start is going."""

    uid: str
    node: str | None
    pending: bool = True
    lost: bool = False
    """It was rejected, evicted or deleted."""
    deleted: bool = False
    unschedulable: str | None = None
    """The scheduler's words."""
    preempting: bool = False
    has_sandbox: bool = False
    container_error: tuple[str, str] | None = None
    """The reason and the message of a container that the kubelet could not start."""
    last_output: str = ""
    """The last output of containers that have crashed."""
    claim_mounts: tuple[str, ...] = ()

    @property
    def turned_down(self) -> bool:
        """Whether the scheduler has judged the nodes and found none.

        Its earlier messages count no nodes.
        """
        return not self.preempting and bool(re.search(r"available: \d", self.unschedulable or ""))

    def can_never_fit(self, node: Node) -> bool:
        """Whether the one node that it is pinned to is of the wrong kind, and not merely full."""
        words = (self.unschedulable or "").partition("preemption:")[0]
        lacking = set(re.findall(r"Insufficient ([\w.-]+/[\w.-]*\w)", words)) - node.devices
        is_dedicated = any("kubernetes.io/" not in taint for taint in node.taints)
        return (
            bool(lacking)
            or " 1 node(s) didn't match Pod's node affinity/selector" in words
            or (is_dedicated and "untolerated taint" in words)
        )


@dataclass(frozen=True, slots=True)
class Obstacle:
    reason: Reason
    quote: str | None = None
    """A driver's, kubelet's or scheduler's words: data, and never proof."""
    first: datetime | None = None
    last: datetime | None = None
    """The first and the latest time that it was reported, if those are known."""

    @property
    def failing_for(self) -> float:
        """From the first failure to the latest, so that one which has ended stops counting."""
        return (self.last - self.first).total_seconds() if self.first and self.last else 0.0

    @property
    def is_error(self) -> bool:
        return self.reason not in (Reason.ATTACHING, Reason.MOUNTING, Reason.UNSCHEDULABLE)

    @property
    def is_about_a_volume(self) -> bool:
        if self.reason is Reason.CONTAINER_FAILING:
            return "subPath" in (self.quote or "")
        return self.reason not in (Reason.SANDBOX_FAILING, Reason.PULL_FAILING)

    @property
    def says_attached_elsewhere(self) -> bool:
        is_attach = self.reason is Reason.ATTACH_FAILING
        return is_attach and bool(_ATTACHED_ELSEWHERE.search(self.quote or ""))

    def is_like(self, other: "Obstacle") -> bool:
        """Whether it is the same error, apart from request ids and the like."""
        quotes = {without_ids(each.quote or "") for each in (self, other)}
        return self.reason is other.reason and len(quotes) == 1


def without_ids(message: str) -> str:
    """Drops each word that has a digit, such as a request id, a machine's name or a count."""
    return re.sub(r"[\w-]*\d[\w-]*", "", message)


def obstacle(
    start: PodStatus,
    attachments: Sequence[Attachment],
    volumes: Collection[str],
    events: Iterable[Event] | None,
    unbound_claims_events: Sequence[Event] = (),
) -> Obstacle | None:
    """`attachments` are those on the pod's node. `events` is None if they cannot be read."""
    if start.node is None:
        if unbound_claims_events:
            return _recurring(Reason.PROVISIONING_FAILING, unbound_claims_events)
        words = start.unschedulable
        is_ours = words and _ABOUT_A_VOLUME.search(words)
        return Obstacle(Reason.UNSCHEDULABLE, words) if is_ours else None
    if (home_error := _trouble_with_the_home(start)) or not start.pending:
        return home_error
    own = [event for event in events or () if event.subject_uid == start.uid]
    is_mounted = start.has_sandbox or any(e.reason in PAST_THE_MOUNT_EVENTS for e in own)
    if is_mounted or start.container_error:
        return _trouble_with_a_container(start, own)
    if waiting := [item for item in attachments if not item.attached and not item.deleting]:
        return _trouble_with_an_attach(waiting)
    if warnings := [e for e in own if e.message and e.reason not in HARMLESS_WARNINGS]:
        return _latest_warning(warnings, volumes)
    return None if events is None or not volumes else Obstacle(Reason.MOUNTING)


def _trouble_with_an_attach(waiting: Sequence[Attachment]) -> Obstacle:
    found = [
        Obstacle(
            Reason.ATTACHING if _SLOWNESS.search(error) else Reason.ATTACH_FAILING, error, at, at
        )
        for error, at in ((item.attach_error, item.attach_error_at) for item in waiting)
        if error
    ]
    return max(found, key=lambda each: each.is_error, default=Obstacle(Reason.ATTACHING))


def _latest_warning(warnings: Sequence[Event], volumes: Collection[str]) -> Obstacle:
    def reason_for(event: Event) -> Reason:
        if event.reason in _SANDBOX_EVENTS:
            return Reason.SANDBOX_FAILING
        if event.reason in _MOUNT_EVENTS and _SLOWNESS.search(event.message):
            return Reason.MOUNTING
        # A Secret or ConfigMap that is missing is not the volume's business.
        is_ours = event.reason in _MOUNT_EVENTS and any(f'"{v}"' in event.message for v in volumes)
        return Reason.MOUNT_FAILING if is_ours else Reason.CONTAINER_FAILING

    reason = reason_for(max(warnings, key=lambda event: (event.last, event.first)))
    return _recurring(reason, [event for event in warnings if reason_for(event) is reason])


def _trouble_with_a_container(start: PodStatus, events: Sequence[Event]) -> Obstacle | None:
    if start.container_error is None:
        return None
    name, message = start.container_error
    reason = Reason.PULL_FAILING if name in _PULL_ERRORS else Reason.CONTAINER_FAILING
    others = (*HARMLESS_WARNINGS, *_MOUNT_EVENTS, *_SANDBOX_EVENTS)
    return _recurring(reason, [e for e in events if e.message and e.reason not in others], message)


def _trouble_with_the_home(start: PodStatus) -> Obstacle | None:
    folders = tuple(f"{mount.rstrip('/')}/" for mount in start.claim_mounts)
    for line in reversed(start.last_output.splitlines()):
        without_the_program = re.sub(r"^/\S+: (?=.*: )", "", line)
        paths = re.findall(r"(?<![\w.:/])/[^\s'\":]+", without_the_program)
        may_be_the_home = not paths or any(f"{path}/".startswith(folders) for path in paths)
        for reason, words in HOME_ERRORS.items():
            if may_be_the_home and re.search(words, line, re.IGNORECASE):
                return Obstacle(reason, line)
    return None


def _recurring(reason: Reason, events: Sequence[Event], quote: str | None = None) -> Obstacle:
    if not events:
        return Obstacle(reason, quote)
    latest = max(events, key=lambda event: event.last)
    return Obstacle(reason, quote or latest.message, min(e.first for e in events), latest.last)


def node_named_in(error: str, aliases: Mapping[str, str], own_node: str) -> str | None:
    """The one other node that a driver's error names. `aliases` maps names and ids to names."""
    words = {word.strip(".-") for word in re.findall(r"[\w.-]+", error)}
    named = {
        node
        for alias, node in aliases.items()
        if alias in words
        or (not re.fullmatch(r"[\w.-]+", alias) and _occurs_as_a_word(alias, error))
    }
    others = named - {own_node}
    return others.pop() if len(others) == 1 else None


def _occurs_as_a_word(alias: str, text: str) -> bool:
    return alias in text and bool(re.search(rf"(?<![\w-]){re.escape(alias)}(?![\w-])", text))
