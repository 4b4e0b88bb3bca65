"""A simulated CSI driver: the provisioner, and an attacher that behaves as external-attacher."""

import asyncio
import re
import uuid
from datetime import UTC, datetime
from time import monotonic

from testbed.control_plane.client import Refused

from .error_texts import VOLUME_IN_USE, fill_in
from .events import Recorder, reference
from .truth import DRIVERS, Disk

STORAGE_CLASS = "testbed"
DEADLINE_EXCEEDED = "rpc error: code = DeadlineExceeded desc = context deadline exceeded"
_NODE_ID = "csi.alpha.kubernetes.io/node-id"
_FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 300
"""Of external-attacher and external-provisioner, whose pause doubles after each error."""


async def fail_to_provision(cluster, claim, error):
    """For as long as the function `error` has one. Only Events on the claim tell."""
    metadata, pause = claim["metadata"], _FIRST_RETRY_SECONDS
    recorder = Recorder(cluster.client, "testbed-provisioner")
    while (text := error()) and (metadata["namespace"], metadata["name"]) in cluster.claims:
        cause = fill_in(text, volume=f"pvc-{metadata['uid']}")
        message = f'failed to provision volume with StorageClass "{STORAGE_CLASS}": {cause}'
        about = reference("PersistentVolumeClaim", metadata)
        await recorder.record(about, "Warning", "ProvisioningFailed", message)
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_RETRY_SECONDS)


async def provision(cluster, claim, driver, zone):
    metadata = claim["metadata"]
    disk = Disk(driver, handle=f"vol-{uuid.uuid4().hex[:17]}", volume=f"pvc-{metadata['uid']}")
    vars(disk).update(cluster.new_disks.get(metadata["name"], {}))
    cluster.truth.disks[disk.volume] = disk
    in_zone = {"key": "testbed/zone", "operator": "In", "values": [zone]}
    spec = {
        "capacity": claim["spec"]["resources"]["requests"],
        "accessModes": claim["spec"]["accessModes"],
        "storageClassName": STORAGE_CLASS,
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
        "csi": {
            "driver": driver.name,
            "volumeHandle": disk.handle,
            "fsType": "ext4",
            "volumeAttributes": dict(driver.attributes),
        },
    }
    await cluster.client.create(
        "persistentvolumes", {"metadata": {"name": disk.volume}, "spec": spec}
    )


class Attacher:
    def __init__(self, cluster):
        self._cluster, self._client = cluster, cluster.client
        self._working_on, self._pauses = set(), {}

    def notice(self, attachment):
        name = attachment["metadata"]["name"]
        if attachment["spec"]["attacher"] in DRIVERS and name not in self._working_on:
            self._working_on.add(name)
            self._cluster.run_in_background(self._work_on(name))

    async def _work_on(self, name):
        try:
            while (seen := self._cluster.attachments.get(name)) and self._has_work(seen):
                attachment = await self._client.get("volumeattachments", name)
                try:
                    if attachment and self._has_work(attachment):
                        await self._step(attachment)
                except Refused as refusal:
                    if refusal.status not in (409, 422):
                        raise
                await asyncio.sleep(0.02)
        finally:
            self._working_on.discard(name)
            self._pauses.pop(name, None)

    def _disk(self, attachment):
        return self._cluster.truth.disks.get(
            attachment["spec"]["source"].get("persistentVolumeName")
        )

    def _has_work(self, attachment):
        disk = self._disk(attachment)
        if disk is None or not disk.driver.attach_required:
            return False
        if _is_being_deleted(attachment):
            return _finalizer(attachment) in attachment["metadata"].get("finalizers", [])
        return not attachment["status"]["attached"]

    async def _step(self, attachment):
        metadata, disk = attachment["metadata"], self._disk(attachment)
        if "deletionTimestamp" in metadata:
            return await self._detach(attachment, disk)
        node = self._cluster.nodes.get(attachment["spec"]["nodeName"])
        if node is None or not node.machine.in_cluster:
            error = f'csinode.storage.k8s.io "{attachment["spec"]["nodeName"]}" not found'
            return await self._fail(attachment, "attachError", error)
        if disk.driver not in node.drivers:
            error = f"CSINode {node.name} does not contain driver {disk.driver.name}"
            return await self._fail(attachment, "attachError", error)
        if metadata.get("annotations", {}).get(_NODE_ID) != node.machine.id:
            ours = {
                "resourceVersion": metadata["resourceVersion"],
                "finalizers": [_finalizer(attachment)],
                "annotations": {_NODE_ID: node.machine.id},
            }
            await self._client.patch("volumeattachments", metadata["name"], {"metadata": ours})
        error, disk.next_attach_error = disk.next_attach_error, None
        if not error:
            await self._take_time_to_attach(attachment, disk)
            error = disk.attach_error or node.attach_error
        if disk.driver.unplugs and (holders := disk.plugged_into - {node.machine}):
            error = _refusal(disk, node.machine, holders.pop())
        if error:
            error = fill_in(error, disk.handle, disk.volume, node.machine.id)
            return await self._fail(attachment, "attachError", error)
        if node.machine.exists:
            self._cluster.truth.plug(node.machine, disk)
        await self._set_status(attachment, {"attached": True, "attachError": None})

    async def _take_time_to_attach(self, attachment, disk):
        """Calls that time out are recorded as errors, while the back end goes on."""
        done_at = monotonic() + disk.attach_seconds
        while done_at - monotonic() > disk.attach_timeout:
            await asyncio.sleep(disk.attach_timeout)
            await self._fail(attachment, "attachError", DEADLINE_EXCEEDED)
        await asyncio.sleep(done_at - monotonic())

    async def _detach(self, attachment, disk):
        metadata = attachment["metadata"]
        machine = self._cluster.truth.machines[metadata["annotations"][_NODE_ID]]
        # external-attacher asks the CSINode first, which may be another machine's by now.
        node = self._cluster.nodes.get(attachment["spec"]["nodeName"])
        if node and node.machine.in_cluster and disk.driver in node.drivers:
            machine = node.machine
        error = disk.detach_error
        # Cloud Director looks a VM up by its name, so it finds one that was rebuilt.
        namesakes = (m for m in self._cluster.truth.machines.values() if m.name == machine.name)
        if disk.driver.fails_without_vm and not any(vm.exists for vm in namesakes):
            error = (
                f"rpc error: code = NotFound desc = Could not find VM with nodeID [{machine.id}]"
            )
        if error:
            return await self._fail(attachment, "detachError", error)
        await asyncio.sleep(disk.detach_seconds)
        losers = list(disk.plugged_into) if disk.driver.detaches_from_anyone else [machine]
        for loser in () if disk.skips_next_detach else losers:
            self._cluster.truth.unplug(loser, disk, named=machine.name)
        disk.skips_next_detach = False
        others = [name for name in metadata["finalizers"] if name != _finalizer(attachment)]
        patch = {"metadata": {"uid": metadata["uid"], "finalizers": others}}
        await self._client.patch("volumeattachments", metadata["name"], patch)

    async def _fail(self, attachment, key, message):
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        await self._set_status(attachment, {key: {"message": message, "time": now}})
        await self._back_off(attachment)

    async def _back_off(self, attachment):
        """The attachment's deletion is news, and ends the pause."""
        name, disk = attachment["metadata"]["name"], self._disk(attachment)
        pause = self._pauses.get(name, _FIRST_RETRY_SECONDS)
        self._pauses[name] = min(2 * pause, disk.longest_retry if disk else pause)
        for _ in range(round(pause / _FIRST_RETRY_SECONDS)):
            await asyncio.sleep(_FIRST_RETRY_SECONDS)
            seen = self._cluster.attachments.get(name)
            if not seen or _is_being_deleted(seen) != _is_being_deleted(attachment):
                return

    async def _set_status(self, attachment, status):
        metadata = attachment["metadata"]
        patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
        await self._client.patch("volumeattachments", f"{metadata['name']}/status", patch)


def _refusal(disk, machine, holder):
    if not (key := disk.names_machines_by):
        return VOLUME_IN_USE
    wanted, actual = getattr(machine, key), getattr(holder, key)
    why = f'cannot attach volume "{disk.handle}" to "{wanted}": already attached to "{actual}"'
    return f"rpc error: code = FailedPrecondition desc = {why}"


def _is_being_deleted(attachment):
    return "deletionTimestamp" in attachment["metadata"]


def _finalizer(attachment):
    return "external-attacher/" + re.sub(r"[^a-zA-Z0-9-]", "-", attachment["spec"]["attacher"])
