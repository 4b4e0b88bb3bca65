"""Every sentence on the hub's page, for a reader with JupyterHub's admin page and no kubectl."""

import math
from enum import StrEnum
from typing import NamedTuple

from . import incidents
from .decision import Action, Decision, Mode, Reason
from .facts import Case, Host
from .incidents import Incident
from .timings import FORCED_DETACH


class Needs(StrEnum):
    """Who has to act for a trouble to end. The most serious comes first."""

    CLUSTER_ADMIN = "cluster-admin"
    TEACHER = "teacher"
    NOBODY = "nobody"


class Advice(NamedTuple):
    why: str
    needs: Needs
    what_to_do: str


MODES = {
    Mode.REPAIR: "It starts servers where their files are, and frees files when that is safe.",
    Mode.PIN: "It starts servers where their files are. Only the sweep frees files.",
    Mode.OBSERVE: "It changes nothing, and records what it would have done.",
}

_WHY: dict[str, str] = {
    Reason.DEAD_ATTACHMENT: "The storage system kept a record of a machine that is gone.",
    Reason.DETACHING: "The storage system is slow to take the files off their last machine.",
    Reason.DETACH_FAILING: "The storage system cannot take the files off their last machine.",
    Reason.OUT_OF_SERVICE: "The machine with the files was declared out of service.",
    Reason.NODE_OFF: "The machine with the files was switched off.",
    Reason.NODE_DELETED: "The machine with the files was removed.",
    Reason.NODE_REPLACED: "The machine with the files was replaced by another.",
    Reason.MAY_BE_WRITING: "The machine with the files is lost, and may still be writing to them.",
    Reason.DEAD_HOLDER: "The files are reserved for another program on a machine that is off.",
    Reason.PLUGIN_MISSING: "The storage software is not running on the machine with the files.",
    Reason.ATTACHING: "The storage system is slow to attach the files to a machine.",
    Reason.ATTACH_FAILING: "The storage system cannot attach the files to a machine.",
    Reason.SINGLE_POD: "The files are in use, and can be open in only one place at a time.",
    Reason.STILL_ATTACHED: "The files stayed attached to their last machine.",
    Reason.HOLDER: "The files are in use on another machine.",
    Reason.UNMOUNTED: "The files stayed attached to a machine that had closed them.",
    Reason.NETWORK_FILESYSTEM: "The files stayed attached to their last machine.",
    Reason.STILL_MOUNTED: "The files stayed open on their last machine after the server stopped.",
    Reason.DRAINING: "The files stayed open on a machine that is being taken out of use.",
    Reason.UNPROVEN: "The files may still be open on their last machine.",
    Reason.ATTACHED_ELSEWHERE: "The files are recorded as attached to two machines.",
    Reason.SETTLING: "The files have not yet left their last machine.",
    Reason.RELEASING: "The files have not yet left their last machine.",
    Reason.NOT_PERMITTED: "The files could be freed safely, but the guard is not allowed to.",
    Reason.FORCED: "The files stayed attached to their last machine.",
    Reason.MANUAL: "The files stayed attached to their last machine.",
    Reason.STOPPING: "The previous server is slow to stop.",
    Reason.CLAIM_DELETED: "The storage for the files is being deleted.",
    Reason.UNSCHEDULABLE: "No machine that suits the chosen options can reach the files.",
    Reason.MOUNTING: "The server's machine is slow to open the files.",
    Reason.MOUNT_FAILING: "The server's machine cannot open the files.",
    Reason.SANDBOX_FAILING: "The machine with the files could not start a server.",
    Reason.PULL_FAILING: "The machine with the files could not fetch the server's image.",
    Reason.CONTAINER_FAILING: "The server's machine cannot open a folder of the files.",
    Reason.PROVISIONING_FAILING: "The storage system cannot create the space for the files.",
    Reason.OTHER_PROFILE: "The files are open on a machine that cannot run the chosen profile.",
    Reason.HOME_FULL: "The storage for the files is full, so the server stops as it starts.",
    Reason.HOME_READ_ONLY: "The files are read-only, so the server stops as it starts.",
}
ABOUT_THE_PROFILE = (Reason.UNSCHEDULABLE, Reason.OTHER_PROFILE)
_EARLIER_PROFILE = "Have the student pick the profile that they used last time"
_SEND_IT_ON = "Send the text below to whoever runs the cluster."
_WAIT: dict[str, str] = {
    Reason.ATTACHING: "Wait. This can take several minutes.",
    Reason.MOUNTING: "Wait. With many files this can take several minutes.",
    Reason.STOPPING: "Wait about a minute.",
    **dict.fromkeys(
        (Reason.DETACHING, Reason.SETTLING, Reason.RELEASING, Reason.OUT_OF_SERVICE),
        "Wait a minute or two.",
    ),
}


def why(reason: str) -> str:
    """The record can hold a reason that this version has no words for."""
    return _WHY.get(reason) or f"The server had trouble with its files ({reason})."


def about_a_start(reason: str, *, has_failed: bool) -> Advice:
    """For a spawn with no attachment in its way."""
    if reason in ABOUT_THE_PROFILE:
        return Advice(why(reason), Needs.TEACHER, f"{_EARLIER_PROFILE}.")
    if wait := _WAIT.get(reason):
        if has_failed:
            return Advice(why(reason), Needs.TEACHER, "Have the student try again.")
        return Advice(why(reason), Needs.NOBODY, wait)
    return Advice(why(reason), Needs.CLUSTER_ADMIN, _SEND_IT_ON)


def about_a_volume(case: Case, decision: Decision, user: str | None, *, may_pin: bool) -> Advice:
    """`may_pin` if a spawn tries the node that has the volume."""
    if decision.in_use and case.holders:
        return _in_use(case, decision, user, was_pin_tried=may_pin)
    cause = why(decision.reason) if case.host.ready else about_a_lost_node(case.host)
    if decision.write:
        return Advice(cause, Needs.NOBODY, "The guard is freeing the files. Wait a minute or two.")
    if not decision.needs_an_admin:
        return Advice(cause, Needs.NOBODY, _WAIT.get(decision.reason, "Wait a minute or two."))
    if may_pin:
        where = "or a smaller one, so that the server fits on that machine"
        return Advice(
            cause,
            Needs.TEACHER,
            f"{_EARLIER_PROFILE}, {where}. If it still does not start, send the text below to "
            "whoever runs the cluster.",
        )
    if case.host.ready:
        return Advice(cause, Needs.CLUSTER_ADMIN, _SEND_IT_ON)
    if decision.reason is not Reason.MAY_BE_WRITING:
        return Advice(f"{cause} {why(decision.reason)}", Needs.CLUSTER_ADMIN, _SEND_IT_ON)
    cause += " It may still be writing to the files, so the guard does not move them."
    forced_in = FORCED_DETACH - case.unchanged_for
    if case.holders or forced_in < -30:  # a cluster can turn the forced detach off
        return Advice(
            cause, Needs.CLUSTER_ADMIN, f"Unless the machine returns, {_SEND_IT_ON.lower()}"
        )
    minutes = incidents.count(max(1, math.ceil(forced_in / 60)), "minute")
    return Advice(
        cause,
        Needs.NOBODY,
        f"Wait about {minutes}. The cluster then normally moves the files, and unsaved work is "
        "lost. Whoever runs the cluster can end it sooner, with the text below.",
    )


def about_a_server_on(host: Host) -> Advice:
    """For one whose files any machine can open."""
    return Advice(
        about_a_lost_node(host),
        Needs.CLUSTER_ADMIN,
        f"Unless the machine returns, {_SEND_IT_ON.lower()}",
    )


def about_a_lost_node(host: Host) -> str:
    state = "has left the cluster"
    if host.node:
        state = "is not responding" if host.node.unreachable else "is not working properly"
    return f"The machine {host.name} {state}."


def _in_use(case: Case, decision: Decision, user: str | None, was_pin_tried: bool) -> Advice:
    holder = case.holders[0]
    limit = "on another machine"
    if was_pin_tried:
        limit = "on a machine with no room for a second server"
    if decision.reason is Reason.SINGLE_POD:
        limit = "and can be open in only one place at a time"
    if holder.server is None:
        cause = f"The files are in use by a program outside JupyterHub, {limit}."
        return Advice(
            cause, Needs.CLUSTER_ADMIN, f"Unless that program ends, {_SEND_IT_ON.lower()}"
        )
    if holder.user != user:  # the reader's role may not cover that user
        who = "another user's server"
    else:
        who = f'the student\'s server "{holder.server}"' if holder.server else "the default server"
    cause = f"The files are in use by {who}, {limit}."
    return Advice(cause, Needs.TEACHER, "Stop that other server, on the Admin page.")


def what_happened(incident: Incident) -> str:
    """How a past incident ended, and the guard's part in that."""
    if incident.saved_by:
        return {
            incidents.PIN: "Saved: started on the machine that had the files",
            incidents.RELEASE: "Saved: started after the files were freed",
            incidents.MOVE: "Saved: started on another machine",
        }.get(incident.saved_by, "Saved")
    if incident.was_freed:
        return "Freed by the guard"
    ending = {
        incidents.STARTED: "Started after a wait",
        incidents.FAILED: "Failed to start",
        incidents.CANCELLED: "Start cancelled",
        incidents.OPEN: "Still stuck",
        incidents.DETACHED: "Freed without the guard",
        incidents.IN_USE: "In use again",
        incidents.UNKNOWN: "Ended while the guard was not running",
    }.get(incident.outcome, incident.outcome)
    if incident.unused_remedy == incidents.PIN:
        return f"{ending}. The guard would have tried the machine that had the files"
    if incident.unused_remedy:
        return f"{ending}. The guard would have freed the files"
    if Action.REMOVE_SERVER in incident.actions:
        return f"{ending}. The guard removed the dead server"
    return ending
