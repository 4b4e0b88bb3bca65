"""A situation's cluster as a model in virtual time, with the timers of the real programs."""

from dataclasses import dataclass, field
from math import inf

from testbed.cluster import error_texts

from .situation import GPU_NODE, KUBELET_REPORT, NODES, OLD_NODE, Kind, LastStop, Room

TICK = 0.5
VOLUME = "pv-1"
_RESYNC = 12
_LOST = (LastStop.CUT_OFF, LastStop.POWERED_OFF, LastStop.DELETED)
_UNMOUNTED = (LastStop.FORGOTTEN_ATTACHMENT, LastStop.DETACH_FAILING)
_NOT_ATTACHED = (LastStop.NEVER_RAN, LastStop.CLEAN, LastStop.DETACH_NOT_MADE)
_MOUNT_ERRORS = {
    Kind.PLUGIN_DEAD: "rpc error: code = Unavailable desc = connection refused",
    Kind.MOUNT_ERROR: "rpc error: code = Internal desc = device not found",
    Kind.CORRUPT: error_texts.CORRUPT_FILESYSTEM,
}
_ATTACH_ERRORS = {
    Kind.ATTACH_ERROR: error_texts.ATTACHMENT_LIMIT,
    Kind.ABORTED: error_texts.NOT_READY_FOR_WORKLOADS,
}
_CONTAINER_ERRORS = {
    Kind.PULL_ERROR: ("ImagePullBackOff", "Back-off pulling image"),
    Kind.SUBPATH: ("CreateContainerConfigError", "failed to prepare subPath for volumeMount"),
}
_WRITE_ERRORS = {
    Kind.HOME_FULL: error_texts.HOME_FULL,
    Kind.HOME_OVER_QUOTA: error_texts.HOME_OVER_QUOTA,
    Kind.HOME_READ_ONLY: error_texts.HOME_READ_ONLY,
}


@dataclass
class Retry:
    """An operation that takes time, and backs off when it fails."""

    pause: float
    due: float = inf

    def has_ended(self, now, seconds):
        if self.due == inf:
            self.due = now + seconds
        return now >= self.due

    def back_off(self, now, seconds=0):
        self.due, self.pause = now + self.pause + seconds, min(2 * self.pause, 122)


@dataclass
class Attachment:
    uid: str
    attached: bool = False
    deleting: bool = False
    is_forgotten: bool = False
    error: str | None = None
    error_at: float | None = None
    work: Retry = field(default_factory=lambda: Retry(1))


@dataclass
class Pod:
    uid: str
    created_at: float
    pin: str | None
    avoid: frozenset
    node: str | None = None
    unschedulable: str | None = None
    is_mounted: bool = False
    has_sandbox: bool = False
    container_error: tuple | None = None
    running_at: float | None = None
    last_output: str = ""
    answers: bool = False
    next_sync: float = 0
    mount: Retry = field(default_factory=lambda: Retry(0.5))
    events: list = field(default_factory=list)
    """(reason, message, time)"""


class VirtualCluster:
    def __init__(self, situation):
        self.situation, self.now, self.pod = situation, 0.0, None
        self.neighbour_ended_at, self.claim_events = None, []
        last_stop = situation.last_stop
        self.is_bound = last_stop is not LastStop.NEVER_RAN
        self.attachments, self.mounted, self.listed = {}, set(), set()
        self.plugged_into = {OLD_NODE} if last_stop is LastStop.DETACH_NOT_MADE else set()
        if last_stop not in _NOT_ATTACHED:
            is_forgotten = last_stop is LastStop.FORGOTTEN_ATTACHMENT
            is_deleting = last_stop is LastStop.DETACH_FAILING
            self.attachments[OLD_NODE] = Attachment("old", True, is_deleting, is_forgotten)
            self.plugged_into = set() if last_stop is LastStop.DELETED else {OLD_NODE}
            self.listed = set() if last_stop in _UNMOUNTED else {OLD_NODE}
            self.mounted = set() if last_stop is LastStop.JUST_STOPPED else set(self.listed)
        self._next_report = dict.fromkeys(NODES, situation.first_report)
        if last_stop is LastStop.JUST_STOPPED:
            self._next_report[OLD_NODE] = KUBELET_REPORT
        self._one_error_is_left, self._provisioning, self._serial = True, Retry(1), 0

    def has(self, kind, node=None):
        return any(
            fault.kind is kind and fault.is_on_at(self.now) and node in (fault.nodes or [node])
            for fault in self.situation.faults
        )

    def is_lost(self, node):
        return node == OLD_NODE and self.is_still(*_LOST)

    def is_ready(self, node):
        return not (self.is_lost(node) or self.has(Kind.NOT_READY, node))

    def is_cordoned(self, node):
        return node == OLD_NODE and self.situation.room in (Room.CORDONED, Room.DRAINING)

    def is_still(self, *last_stops):
        return self.situation.last_stop in last_stops and not self.situation.is_mended_at(self.now)

    @property
    def has_a_neighbour(self):
        return self.situation.room is Room.FULL and self.neighbour_ended_at is None

    def create_pod(self, pin=None, avoid=frozenset()):
        self._serial += 1
        self.pod = Pod(f"pod-{self._serial}", self.now, pin, avoid)
        return self.pod

    def release(self, node):
        self.listed.discard(node)
        self.attachments[node].is_forgotten = False

    def tick(self):
        self.now += TICK
        self._provision()
        if self.pod and not self.pod.node:
            self._schedule(self.pod)
        for node in NODES:
            self._report(node)
        self._attach_and_detach()
        if (pod := self.pod) and pod.node and not self.is_lost(pod.node):
            self._run(pod) if pod.is_mounted else self._mount(pod)

    def _first_of(self, faults, node):
        return next((value for kind, value in faults.items() if self.has(kind, node)), None)

    def _provision(self):
        if not self.is_bound and self._provisioning.has_ended(self.now, 0):
            self.is_bound = not self.has(Kind.VOLUME_QUOTA)
            if not self.is_bound:
                text = error_texts.fill_in(error_texts.VOLUME_QUOTA)
                self.claim_events.append(("ProvisioningFailed", text, self.now))
                self._provisioning.back_off(self.now)

    def _schedule(self, pod):
        situation = self.situation
        if not self.is_bound:
            pod.unschedulable = "0/3 nodes are available: pod has unbound PersistentVolumeClaims"
            return
        if situation.ephemeral_volume and self.now - pod.created_at < 3:
            pod.unschedulable = "0/3 nodes are available: waiting for ephemeral volume controller"
            return
        allowed = [n for n in situation.preference if pod.pin in (None, n) and n not in pod.avoid]
        objections = {node: self._objection(node) for node in allowed}
        pod.node = next((node for node in allowed if not objections[node]), None)
        may_preempt = situation.high_priority and objections.get(OLD_NODE) == "Insufficient memory"
        if not pod.node and may_preempt:
            pod.node, self.neighbour_ended_at = OLD_NODE, self.now
        words = ", ".join(f"1 {each}" for each in objections.values()) or "3 node(s) didn't match"
        pod.unschedulable = None if pod.node else f"0/3 nodes are available: {words}."

    def _objection(self, node):
        if not self.is_ready(node) or self.is_cordoned(node):
            return "node(s) were unschedulable"
        if self.situation.needs_gpu and node != GPU_NODE:
            return "Insufficient nvidia.com/gpu"
        if self.has(Kind.NO_ROOM, node):
            return "Insufficient cpu"
        return "Insufficient memory" if node == OLD_NODE and self.has_a_neighbour else None

    def _is_wanted_on(self, node):
        has_viewer = node == OLD_NODE and self.is_still(LastStop.VIEWER)
        return has_viewer or bool(self.pod and self.pod.node == node)

    def _report(self, node):
        if self.is_lost(node):
            return
        is_stuck = node == OLD_NODE and self.is_still(LastStop.STUCK_UNMOUNT)
        if not (self._is_wanted_on(node) or is_stuck or self.has(Kind.PLUGIN_DEAD, node)):
            self.mounted.discard(node)
        if self.now >= self._next_report[node]:
            self._next_report[node] = self.now + KUBELET_REPORT
            is_in_use = self._is_wanted_on(node) or node in self.mounted
            (self.listed.add if is_in_use else self.listed.discard)(node)

    def _attach_and_detach(self):
        for node, item in list(self.attachments.items()):
            item.is_forgotten &= not self._is_wanted_on(node)
            is_kept = self._is_wanted_on(node) or node in self.listed or item.is_forgotten
            if not (is_kept or item.deleting):
                item.deleting, item.error, item.work = True, None, Retry(1)
            if item.deleting:
                self._detach(node, item)
            elif not item.attached:
                self._attach(node, item)
        node = self.pod and self.pod.node
        known = [each for each in self.attachments.values() if not each.is_forgotten]
        if node and not known:
            self.attachments[node] = Attachment(f"{node}-{self.now}")

    def _detach(self, node, item):
        seconds = self.situation.storage.detach_seconds
        if self.is_still(LastStop.DETACH_FAILING):
            item.error = "rpc error: code = Internal desc = the array is offline"
        elif item.work.has_ended(self.now, seconds):
            del self.attachments[node]
            self.plugged_into -= {node} if item.attached else set()

    def _attach(self, node, item):
        storage = self.situation.storage
        is_the_one_error = self._one_error_is_left and self.has(Kind.ONE_ATTACH_ERROR)
        if not (is_the_one_error or item.work.has_ended(self.now, storage.attach_seconds)):
            return
        error = self._first_of(_ATTACH_ERRORS, node)
        if is_the_one_error:
            error, self._one_error_is_left = error_texts.ATTACHMENT_LIMIT, False
        is_exclusive = storage.driver.startswith(("ebs", "disk"))
        if is_exclusive and self.plugged_into - {node}:
            error = error_texts.VOLUME_IN_USE
        if error:
            item.error, item.error_at = error_texts.fill_in(error, machine="i-0"), self.now
            item.work.back_off(self.now, storage.attach_seconds)
        else:
            item.attached, item.error = True, None
            self.plugged_into.add(node)

    def _mount(self, pod):
        node, item = pod.node, self.attachments.get(pod.node)
        if not (item and item.attached and not item.deleting and node in self.listed):
            return
        seconds = 0 if node in self.mounted else self.situation.storage.mount_seconds
        error = self._first_of(_MOUNT_ERRORS, node)
        if not pod.mount.has_ended(self.now, 0 if error else seconds):
            return
        if error:
            message = f'MountVolume.MountDevice failed for volume "{VOLUME}" : {error}'
            pod.events.append(("FailedMount", message, self.now))
            pod.mount.back_off(self.now)
        else:
            pod.is_mounted = True
            self.mounted.add(node)

    def _run(self, pod):
        if self.now < pod.next_sync or not self.is_ready(pod.node):
            return
        pod.next_sync = self.now + _RESYNC
        pod.has_sandbox |= not self.has(Kind.NO_SANDBOX, pod.node)
        if not pod.has_sandbox:
            pod.events.append(("FailedCreatePodSandBox", "no IP addresses available", self.now))
        elif pod.running_at is None and (error := self._first_of(_CONTAINER_ERRORS, pod.node)):
            pod.container_error = error
            pod.events.append(("Failed", error[1], self.now))
        else:
            pod.container_error, pod.running_at = None, pod.running_at or self.now
            if number := self._first_of(_WRITE_ERRORS, pod.node):
                pod.last_output = error_texts.last_output_of_server(number)
            pod.answers = not number
