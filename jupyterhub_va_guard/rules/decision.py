"""The options that the rules take, and the decisions that they return."""

from dataclasses import dataclass
from enum import StrEnum


class Mode(StrEnum):
    REPAIR = "repair"
    PIN = "pin"
    OBSERVE = "observe"


class Action(StrEnum):
    PROCEED = "proceed"
    PIN = "pin"
    WAIT = "wait"
    RELEASE = "release"
    DROP_FINALIZER = "drop-finalizer"
    REMOVE_SERVER = "remove-server"


class Write(StrEnum):
    """Every change that the guard can make to free a volume."""

    REMOVE_IN_USE_ENTRY = "remove-in-use-entry"
    DELETE_ATTACHMENT = "delete-attachment"
    DROP_FINALIZER = "drop-finalizer"
    REMOVE_SERVER = "remove-server"


class Reason(StrEnum):
    """The `reason` of log lines and metrics. docs/runbook.md has an entry for each."""

    NOT_IN_THE_WAY = "not-in-the-way"
    DEAD_ATTACHMENT = "dead-attachment"
    DETACHING = "detaching"
    DETACH_FAILING = "detach-failing"
    OUT_OF_SERVICE = "out-of-service"
    NODE_OFF = "node-off"
    NODE_DELETED = "node-deleted"
    NODE_REPLACED = "node-replaced"
    MAY_BE_WRITING = "may-be-writing"
    DEAD_HOLDER = "dead-holder"
    PLUGIN_MISSING = "plugin-missing"
    ATTACHING = "attaching"
    ATTACH_FAILING = "attach-failing"
    SINGLE_POD = "single-pod"
    STILL_ATTACHED = "still-attached"
    HOLDER = "holder"
    UNMOUNTED = "unmounted"
    NETWORK_FILESYSTEM = "network-filesystem"
    STILL_MOUNTED = "still-mounted"
    DRAINING = "draining"
    UNPROVEN = "unproven"
    ATTACHED_ELSEWHERE = "attached-elsewhere"
    SETTLING = "settling"
    RELEASING = "releasing"
    NOT_PERMITTED = "not-permitted"
    FORCED = "forced"
    MANUAL = "manual"
    CHANGED = "changed"
    # The following reasons are about a starting pod, with no attachment in its way.
    STOPPING = "stopping"
    CLAIM_DELETED = "claim-deleted"
    UNSCHEDULABLE = "unschedulable"
    MOUNTING = "mounting"
    MOUNT_FAILING = "mount-failing"
    SANDBOX_FAILING = "sandbox-failing"
    PULL_FAILING = "pull-failing"
    CONTAINER_FAILING = "container-failing"
    PROVISIONING_FAILING = "provisioning-failing"
    OTHER_PROFILE = "other-profile"
    HOME_FULL = "home-full"
    HOME_READ_ONLY = "home-read-only"
    TURNED_DOWN = "turned-down"


NEEDS_AN_ADMIN = frozenset(
    {
        Reason.DETACH_FAILING,
        Reason.MAY_BE_WRITING,
        Reason.ATTACH_FAILING,
        Reason.DEAD_HOLDER,
        Reason.PLUGIN_MISSING,
        Reason.STILL_MOUNTED,
        Reason.DRAINING,
        Reason.ATTACHED_ELSEWHERE,
        Reason.UNPROVEN,
        Reason.NOT_PERMITTED,
    }
)
_MACHINE_IS_DEAD = (Reason.OUT_OF_SERVICE, Reason.NODE_OFF, Reason.NODE_DELETED)
OUTCOMES = {
    Action.PIN: (Reason.STILL_ATTACHED, Reason.ATTACH_FAILING),
    Action.WAIT: (
        *sorted(NEEDS_AN_ADMIN),
        *(Reason.DETACHING, Reason.OUT_OF_SERVICE, Reason.ATTACHING, Reason.SINGLE_POD),
        *(Reason.HOLDER, Reason.SETTLING, Reason.RELEASING, Reason.STOPPING),
        *(Reason.UNSCHEDULABLE, Reason.MOUNTING, Reason.MOUNT_FAILING),
        *(Reason.CONTAINER_FAILING, Reason.PROVISIONING_FAILING, Reason.OTHER_PROFILE),
        *(Reason.HOME_FULL, Reason.HOME_READ_ONLY),
    ),
    Action.RELEASE: (
        *_MACHINE_IS_DEAD,
        *(Reason.NODE_REPLACED, Reason.UNMOUNTED, Reason.NETWORK_FILESYSTEM, Reason.FORCED),
    ),
    Action.DROP_FINALIZER: (Reason.DEAD_ATTACHMENT,),
    Action.REMOVE_SERVER: _MACHINE_IS_DEAD,
}
"""The reasons that each action can have in a running guard."""


@dataclass(frozen=True, slots=True)
class Policy:
    exclusive_drivers: frozenset[str] = frozenset()
    force_drivers: frozenset[str] = frozenset()
    force_after: float = 120.0
    writes: frozenset[Write] = frozenset(Write)
    """What the mode and the account's rights allow."""
    share_drivers: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action
    rule: int | None
    """The row of docs/rules.md."""
    reason: Reason
    proof: str
    """Why a write is safe, or why there is none."""
    write: Write | None = None

    @property
    def needs_an_admin(self) -> bool:
        return self.reason in NEEDS_AN_ADMIN

    @property
    def in_use(self) -> bool:
        """Whether a pod uses the volume on a healthy node, which is the normal state."""
        return self.reason in (Reason.HOLDER, Reason.SINGLE_POD)

    @property
    def is_fine(self) -> bool:
        return self.in_use or self.reason is Reason.NOT_IN_THE_WAY
