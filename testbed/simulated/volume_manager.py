"""A simulated kubelet's mounts, with the node plugin's answers."""

from collections import defaultdict
from time import monotonic

from testbed.cluster.csi import DEADLINE_EXCEEDED

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.5, 122


class MountFailed(Exception):
    """With the message of the FailedMount Event."""


class VolumeManager:
    def __init__(self, cluster, node):
        self._cluster, self._node, self._mounts = cluster, node, node.machine.mounts
        self.forget_everything()

    def forget_everything(self):
        self.reported = set()
        """The entries of volumesInUse that the kubelet last sent."""
        self._wanted = {}
        self._published = defaultdict(set)
        self._staging_since, self._unstaging_since, self._retries = {}, {}, {}
        self._attached = set()

    def in_use(self):
        disks = self._needed() | self._mounts.keys() | self._staging_since.keys()
        return {disk.entry for disk in disks if disk.driver.attach_required}

    def read_node_status(self):
        self._attached = {item["name"] for item in self._node.status.get("volumesAttached", [])}

    def want(self, uid, disks):
        self._wanted[uid] = disks

    def mount(self, uid, is_pinned):
        """Whether the pod has all of its volumes now. Raises MountFailed for each failed call."""
        for disk in self._wanted[uid]:
            if disk not in self._published[uid] and self._is_there(disk) and self._stage(disk):
                self._cluster.truth.mount(self._node.machine, disk, uid, is_pinned)
                self._published[uid].add(disk)
        return self._published[uid].issuperset(self._wanted[uid])

    def unpublish(self, uid):
        """The pod's containers have ended. Whether its own mounts are gone."""
        self._wanted.pop(uid, None)
        for disk in self._published.pop(uid, ()):
            self._mounts.get(disk, set()).discard(uid)
            if self._node.unpublish_fails or self._plugin_error(disk):
                self._published[uid].add(disk)
        return uid not in self._published

    def unstage_unused(self):
        node, needed = self._node, self._needed()
        for disk in self._retries.keys() - needed:
            del self._retries[disk]
        for disk in self._staging_since.keys() - needed:
            if monotonic() - self._staging_since[disk] >= disk.mount_seconds:
                del self._staging_since[disk]
        for disk in self._mounts.keys() - needed:
            if not (node.unstage_fails or self._plugin_error(disk)):
                self._unstaging_since.setdefault(disk, monotonic())
        while self._unstaging_since and not node.unstage_hangs:
            self._mounts.pop(self._unstaging_since.popitem()[0], None)

    def _needed(self):
        return set().union(*self._wanted.values(), *self._published.values())

    def _is_there(self, disk):
        if not disk.driver.attach_required:
            return True
        if disk not in self._mounts and disk.entry not in self.reported & self._attached:
            return False
        # A kubelet reads the attachment before each pod's mount, even of a disk that is staged.
        attachment = self._cluster.attachments.get(disk.attachment_name(self._node.name))
        return (
            attachment
            and attachment["status"]["attached"]
            and "deletionTimestamp" not in attachment["metadata"]
            and (self._node.machine in disk.plugged_into or not disk.driver.unplugs)
        )

    def _stage(self, disk):
        now, node = monotonic(), self._node
        if disk in self._retries and now < self._retries[disk][0]:
            return False
        if error := self._plugin_error(disk) or node.mount_error:
            self._fail(disk, error)
        if disk in self._unstaging_since:
            return self._wait_for_call(disk, self._unstaging_since[disk], _aborted(disk))
        if disk not in self._mounts:
            if disk.mount_error:
                self._fail(disk, disk.mount_error)
            began = self._staging_since.setdefault(disk, now)
            if now - began < disk.mount_seconds:
                error = _aborted(disk) if disk in self._retries else DEADLINE_EXCEEDED
                return self._wait_for_call(disk, began, error)
            del self._staging_since[disk]
        self._retries.pop(disk, None)
        return True

    def _wait_for_call(self, disk, began, error):
        """Nothing is said until the call times out."""
        if monotonic() - began >= self._node.mount_timeout:
            self._fail(disk, error)
        return False

    def _fail(self, disk, error):
        pause = self._retries[disk][1] * 2 if disk in self._retries else _FIRST_RETRY_SECONDS
        pause = min(pause, _LONGEST_RETRY_SECONDS)
        self._retries[disk] = monotonic() + pause, pause
        raise MountFailed(f'MountVolume.MountDevice failed for volume "{disk.volume}" : {error}')

    def _plugin_error(self, disk):
        name = disk.driver.name
        if disk.driver not in self._node.drivers:
            return (
                "kubernetes.io/csi: attacher.MountDevice failed to create newCsiDriverClient: "
                f"driver name {name} not found in the list of registered CSI drivers"
            )
        if self._node.plugin_is_dead:
            return (
                'rpc error: code = Unavailable desc = connection error: desc = "transport: '
                f"Error while dialing: dial unix /var/lib/kubelet/plugins/{name}/csi.sock: "
                'connect: connection refused"'
            )
        return None


def _aborted(disk):
    return (
        "rpc error: code = Aborted desc = "
        f'An operation with the given volume="{disk.handle}" is already in progress'
    )
