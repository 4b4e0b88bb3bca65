"""What a spawn sees, what it remembers, and what it can do. Times are seconds since it began."""

from dataclasses import dataclass, replace
from enum import StrEnum
from math import inf

from ..decision import Decision, Policy, Reason
from ..facts import Attachment, Case, Host, Volume
from ..for_users import Notice
from ..placement import Placement
from ..starts import Obstacle, PodStatus

MOST_PODS = 4
"""The last one is as plain KubeSpawner would make it, and is never withdrawn."""
_FAULTS_OF_A_NODE = (Reason.ATTACH_FAILING, Reason.MOUNT_FAILING, Reason.CONTAINER_FAILING)


@dataclass(frozen=True, slots=True)
class HeldVolume:
    """An attachment of one of the pod's volumes."""

    case: Case
    """The holders in this case leave out the spawn's own pod."""
    decision: Decision
    """What happens to it if the pod does not come to its node."""
    is_about_to_be_released: bool = False
    had_failed_pin: bool = False
    """An earlier spawn's pod failed on this attachment's node."""

    @property
    def attachment(self) -> Attachment:
        return self.case.attachment

    @property
    def is_stuck(self) -> bool:
        """False if the volume is about to leave the node by itself."""
        is_kept = self.decision.in_use and not all(pod.deleting for pod in self.case.holders)
        return is_kept or self.decision.needs_an_admin


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a spawn is waiting for a volume."""

    reason: Reason
    notice: Notice
    is_blocked: bool = False
    """Another node or pod has the volume. False if a step is only slow."""
    obstacle: Obstacle | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    age: float
    time_left: float
    pod: PodStatus | None = None
    """None until KubeSpawner's watch shows the present pod."""
    obstacle: Obstacle | None = None
    has_old_pod: bool = False
    old_pod_stays: Cause | None = None
    timeout: float | None = None
    """The value of `VAGuard.timeout`."""

    cache_is_current: bool = True
    """If this is False, the fields below are empty."""
    events_are_current: bool = True
    policy: Policy = Policy()  # noqa: RUF009 (it is frozen)
    claim_is_being_deleted: bool = False
    volumes: tuple[Volume, ...] = ()
    held: tuple[HeldVolume, ...] = ()
    """The attachments of the pod's volumes on any node, including the pod's own node."""
    host: Host | None = None
    """The node that the pod has, or had."""
    was_just_freed: bool = False
    """An attachment went so recently that Kubernetes may not have noticed."""
    named_node: str | None = None
    """The Ready node that an attach error names."""
    last_node: str | None = None
    """The Ready node that had the volume before this spawn."""
    sick_nodes: frozenset[str] = frozenset()
    could_preempt_on: frozenset[str] = frozenset()

    def held_on(self, node: str | None) -> list[HeldVolume]:
        return [each for each in self.held if each.attachment.node == node]


class Phase(StrEnum):
    CLEARING = "clearing"
    SCHEDULING = "scheduling"
    STARTING = "starting"
    ANSWERING = "answering"


@dataclass(frozen=True, slots=True)
class FailedPlacement:
    """A node that one of this spawn's pods was withdrawn from."""

    node: str
    at: float
    obstacle: Obstacle
    pointed_elsewhere: bool = False

    @property
    def only_lacked_room(self) -> bool:
        return self.obstacle.reason is Reason.UNSCHEDULABLE


@dataclass(frozen=True, slots=True)
class Attempt:
    """The present pod."""

    placement: Placement = Placement()  # noqa: RUF009 (it is frozen)
    began: float = 0.0
    pin_notice: Notice | None = None
    attachments_before: frozenset[str] = frozenset()
    node: str | None = None
    bound_at: float = inf
    attach_seconds: float = 0.0
    """For how long the driver has been attaching its volumes."""
    obstacle: Obstacle | None = None
    obstacle_since: float = 0.0
    recurred_at: float = 0.0
    volumes_arrived: int = 0
    node_down_since: float = inf
    unwatched_since: float = inf
    """Since when the guard could not have seen a mount fail."""
    seen_at: float = 0.0


@dataclass(frozen=True, slots=True)
class State:
    user: str
    may_place: bool = True
    """False if the admin has chosen the node, or an admission webhook has refused an affinity."""
    only_observes: bool = False
    phase: Phase = Phase.CLEARING
    pods: int = 0
    attempt: Attempt = Attempt()
    clearing_since: float = 0.0
    cleared_at: float = -inf
    """When an old pod was last in the way."""

    failed_placements: tuple[FailedPlacement, ...] = ()
    may_avoid: bool = True
    next_pin: str | None = None
    leftover_attachments: frozenset[str] = frozenset()
    """The UIDs of the attachments that were made for pods which it has withdrawn."""
    has_replaced_a_deleted_pod: bool = False

    last_error: Cause | None = None
    waited_for: frozenset[str] = frozenset()
    """Volumes that another node had."""
    has_shown_a_notice: bool = False

    @property
    def may_withdraw(self) -> bool:
        return not self.only_observes and self.pods < MOST_PODS

    @property
    def may_place_the_next_pod(self) -> bool:
        return self.may_place and self.pods + 1 < MOST_PODS

    @property
    def awaits_the_scheduler(self) -> bool:
        return self.phase is Phase.SCHEDULING and bool(self.attempt.placement)

    @property
    def nodes_at_fault(self) -> set[str]:
        """The nodes to blame if the server starts elsewhere.

        A disk that another machine had is no node's fault.
        """
        return {
            each.node
            for each in self.failed_placements
            if each.obstacle.reason in _FAULTS_OF_A_NODE
            and each.obstacle.is_about_a_volume
            and not each.pointed_elsewhere
        }

    def without_placement(self, *, for_good: bool) -> "State":
        """The present pod was created as KubeSpawner made it, after all."""
        attempt = replace(self.attempt, placement=Placement(), pin_notice=None)
        return replace(self, attempt=attempt, may_place=self.may_place and not for_good)

    def out_of_pods(self) -> "State":
        return replace(self, pods=MOST_PODS)


@dataclass(frozen=True, slots=True)
class Create:
    placement: Placement
    pinned_to: tuple[Case, ...] = ()
    """The attachments on the pin's node. In mode observe, no pin is made."""
    decision: Decision | None = None


@dataclass(frozen=True, slots=True)
class Withdraw:
    rule: int
    reason: Reason
    why: str
    notice: Notice | None = None
    is_a_move: bool = False
    """The pod leaves a node on which plain KubeSpawner would have kept it."""
    failed_with: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class Wait:
    notice: Notice | None = None
    """What the spawn page should show now."""
    cause: Cause | None = None
    """None unless the spawn is waiting for a volume."""
    in_the_way: tuple[HeldVolume, ...] = ()


@dataclass(frozen=True, slots=True)
class Fail:
    rule: int
    cause: Cause
    text: str
    is_early: bool
    """The failure comes before the hub's own timeout."""


Action = Create | Withdraw | Wait | Fail
