"""Every sentence that a user reads on the spawn page."""

import math
import re
from typing import NamedTuple

from .decision import Decision, Reason
from .facts import Case, Host, Pod
from .for_admins import driver_error, printable, quotable
from .starts import Obstacle
from .timings import FORCED_DETACH


class Notice(NamedTuple):
    """Plain text with no Kubernetes words outside a quotation, and no name of another user."""

    cause: str
    meanwhile: str = ""
    afterwards: str = ""

    @property
    def while_waiting(self) -> str:
        return f"{self.cause} {self.meanwhile}".strip()

    @property
    def if_it_fails(self) -> str:
        return f"Your server could not start in time. {self.cause} {self.afterwards}".strip()

    def quoting(self, words: str | None) -> "Notice":
        return self._replace(cause=f'{self.cause} It says: "{quotable(words)}"') if words else self


_OLD_MACHINE = "the machine you used last time"
_ASK = ("If this goes on, please tell your administrator.", "Please tell your administrator.")
_RETRY = "Please try again in a minute."

MOVING = Notice(
    f"Your files are being moved from {_OLD_MACHINE}.", "This can take a minute or two.", _RETRY
)
UNHINDERED = Notice("Nothing is in the way of your files any more, and your server is starting.")
ELSEWHERE = Notice(
    "Your server could not start on the machine that it was given, so it is trying another.",
    "This can take a minute or two.",
    _RETRY,
)
NEW_MACHINE_LOST = Notice(
    "The machine that your server was given has stopped working. It may have opened your files, "
    "so your server waits until it returns or is known to be off.",
    *_ASK,
)
FOLLOWING_THE_DISK = Notice(
    "The storage system has your files on another machine, so your server is starting there."
)
MAKING_ROOM = Notice(
    f"Your files are still attached to {_OLD_MACHINE}, where room is being made for your server.",
    "This takes under a minute.",
    _RETRY,
)
STOPPING = Notice(
    "Your previous server has not stopped yet, and may still be writing to your files.",
    "This one starts when it has, which normally takes a few seconds.",
    _RETRY,
)
CLAIM_DELETED = Notice(
    "Your server cannot start, because the storage for your files is being deleted. "
    "If you did not expect that, please tell your administrator now."
)

_STILL_OPEN = Notice(
    f"Your files are still open on {_OLD_MACHINE}, which cannot run your server now. "
    "Moving them could damage them, so they stay there.",
    "Your server starts when that machine has room or lets go of them. " + _ASK[0],
    _ASK[1],
)
_ABOUT_THE_OLD_MACHINE = {
    Reason.STILL_ATTACHED: Notice(
        f"Your files are still attached to {_OLD_MACHINE}, so your server is starting there."
    ),
    Reason.SETTLING: Notice(
        f"Your files are still attached to {_OLD_MACHINE}.",
        "Checking whether they can be moved safely, which takes about 20 seconds.",
        _RETRY,
    ),
    Reason.DETACH_FAILING: Notice(
        f"The storage system cannot free your files from {_OLD_MACHINE}.", *_ASK
    ),
    Reason.DEAD_HOLDER: Notice(
        f"Your files are attached to {_OLD_MACHINE}, which is off, and are reserved for another "
        "program there.",
        *_ASK,
    ),
    Reason.PLUGIN_MISSING: Notice(
        f"Your files are attached to {_OLD_MACHINE}, whose storage software is not running.",
        "Your server starts when that is back. " + _ASK[0],
        _ASK[1],
    ),
    Reason.ATTACHING: Notice(
        "Your files are being attached to another machine.", "That has to end first.", _RETRY
    ),
    Reason.ATTACH_FAILING: Notice(
        "The storage system is stuck attaching your files to another machine.", *_ASK
    ),
    Reason.STILL_MOUNTED: _STILL_OPEN,
    Reason.UNPROVEN: _STILL_OPEN,
    Reason.DRAINING: Notice(
        f"Your files are still open on {_OLD_MACHINE}, which is being taken out of use. "
        "Moving them could damage them, so they stay there.",
        "Your server starts when that machine lets go of them. " + _ASK[0],
        _ASK[1],
    ),
    Reason.ATTACHED_ELSEWHERE: Notice(
        "Your files are recorded as attached to two machines, and freeing one could damage them.",
        *_ASK,
    ),
    Reason.NOT_PERMITTED: Notice(
        f"Your files are still attached to {_OLD_MACHINE}, and this hub is not allowed to "
        "move them.",
        *_ASK,
    ),
}
_ABOUT_THE_NEW_MACHINE = {
    Reason.UNSCHEDULABLE: Notice(
        "The cluster has no machine that can use your files yet.",
        "Your server starts when it has one. " + _ASK[0],
        _ASK[1],
    ),
    Reason.ATTACHING: Notice(
        "The storage system has not finished attaching your files to your server's machine.",
        "This can take several minutes.",
        "Please try again, and tell your administrator if it happens again.",
    ),
    Reason.ATTACH_FAILING: Notice(
        "The storage system cannot attach your files to your server's machine.",
        "It keeps trying. " + _ASK[0],
        _ASK[1],
    ),
    Reason.MOUNTING: Notice(
        "Your server's machine has not finished opening your files.",
        "With many files this can take several minutes.",
        "Please try again, and tell your administrator if it happens again.",
    ),
    Reason.PROVISIONING_FAILING: Notice(
        "The storage system cannot create the space for your files.",
        "It keeps trying. " + _ASK[0],
        _ASK[1],
    ),
    Reason.OTHER_PROFILE: Notice(
        f"Your files are still open on {_OLD_MACHINE}, which cannot run this kind of server. "
        "Moving them could damage them, so they stay there.",
        "Choose the profile that you used last time, and your server can start there.",
        "Choose the profile that you used last time, and your server can start there.",
    ),
    Reason.CONTAINER_FAILING: Notice(
        "Your server's machine cannot open a folder of your files.",
        "It keeps trying. " + _ASK[0],
        _ASK[1],
    ),
    Reason.HOME_FULL: Notice(
        "The storage for your files is full or over its quota, so your server stops as it starts.",
        "Please tell your administrator, who can make room.",
        "Please tell your administrator, who can make room.",
    ),
    Reason.HOME_READ_ONLY: Notice(
        "The storage for your files is read-only, so your server stops as it starts.",
        _ASK[1],
        _ASK[1],
    ),
    Reason.MOUNT_FAILING: Notice(
        "Your server's machine cannot open your files.", "It keeps trying. " + _ASK[0], _ASK[1]
    ),
}


def about(case: Case, decision: Decision, user: str) -> Notice:
    """For an attachment that is in a spawn's way, or that draws its pod."""
    if case.holders and (decision.in_use or decision.reason is Reason.STILL_ATTACHED):
        return _in_use_by(case.holders[0], decision.reason, user)
    if decision.reason is Reason.MAY_BE_WRITING:
        # Kubernetes' timer runs only on a node that is lost, and only while no pod is there.
        is_timed = not case.holders and not case.host.ready
        return may_be_writing(case.host, FORCED_DETACH - case.unchanged_for if is_timed else None)
    notice = _ABOUT_THE_OLD_MACHINE.get(decision.reason, MOVING)
    return notice.quoting(driver_error(case, decision) if decision.needs_an_admin else None)


def about_obstacle(obstacle: Obstacle) -> Notice:
    quote = None if obstacle.reason is Reason.OTHER_PROFILE else obstacle.quote
    return _ABOUT_THE_NEW_MACHINE[obstacle.reason].quoting(quote)


def old_pod_stays(host: Host) -> Notice:
    """Kubernetes may yet detach the volume, but the guard starts no second server on it."""
    wait = "so your server waits until it returns or is known to be off"
    return Notice(f"{_on_a_lost_machine(host)}, {wait}.", *_ASK)


def _on_a_lost_machine(host: Host) -> str:
    state = "has left the cluster"
    if host.node and not host.node.ready:
        state = "is not responding" if host.node.unreachable else "is not working properly"
    return (
        f"Your files are attached to {_OLD_MACHINE}, which {state}. It may still be writing to them"
    )


def may_be_writing(host: Host, forced_in: float | None = None) -> Notice:
    cause = _on_a_lost_machine(host)
    if forced_in is None or forced_in < -30:  # a cluster can turn the forced detach off
        cause += ", so they stay there until it returns or is known to be off."
        return Notice(cause, *_ASK)
    minutes = max(1, math.ceil(forced_in / 60))
    when = f"in about {minutes} minutes" if minutes > 1 else "in about a minute"
    move = f"Unless it returns, the cluster moves them {when}, and unsaved work there is lost."
    return Notice(f"{cause}. {move}", "", "Please try again then.")


def _in_use_by(holder: Pod, reason: Reason, user: str) -> Notice:
    advice = ("Your server will start when that ends.", "Try again when that ends.")
    if holder.user not in (None, user):
        who = "someone else"
    elif holder.server is None:
        who = f'the program "{holder.name}"'
    else:
        who = f'your server "{holder.server}"' if holder.server else "your default server"
        advice = ("Stop that server and this one will start.", "Stop that server and try again.")
    opening = f"Your files are in use by {who}"
    if reason is Reason.STILL_ATTACHED:
        return Notice(f"{opening}, so this server is starting on the same machine.")
    if reason is Reason.SINGLE_POD:
        return Notice(f"{opening}, and can be open in only one place at a time.", *advice)
    return Notice(f"{opening}, on a machine with no room for this one.", *advice)


def with_contact(text: str, contact: str) -> str:
    """The admin's `contact`, in place of each mention of the administrator."""
    contact = printable(contact).rstrip(".")
    return re.sub(r"(?<=tell )your administrator", lambda _: contact, text) if contact else text
