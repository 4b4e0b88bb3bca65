"""How is each driver classed, and is it set up as its volumes need?"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta

from ...rules.drivers import Storage, classify, never_fences, serves_block_devices
from ...rules.facts import Attachment
from ..hubs import Hub
from ..survey import Entry, survey
from ..terminal import count
from . import Finding

_ANSWER_TIME = timedelta(seconds=30)
_MEANING = {
    Storage.EXCLUSIVE: "The guard releases its volumes from machines that are off or gone.",
    Storage.NETWORK_FILESYSTEM: (
        "The guard releases its volumes from machines that are off or gone. If a detach cannot "
        "break the mount, it also releases them from a Ready node where no pod uses them."
    ),
    Storage.BLOCK: (
        "The guard releases its volumes only once they are unmounted, or their machine is off."
    ),
}
_RECREATE = (
    "To change attachRequired, delete the CSIDriver object and upgrade the driver's chart again, "
    "because Kubernetes does not let that field be edited."
)


async def check(hub: Hub) -> AsyncIterator[Finding]:
    policy = hub.policy
    groups: dict[tuple[str, Storage, bool], list[Entry]] = defaultdict(list)
    for entry in (await survey([hub])).entries:
        if (volume := entry.volume) and volume.driver:
            storage = classify(volume, policy)
            groups[volume.driver, storage, volume.attach_required].append(entry)
    if not groups:
        yield Finding("ok", "drivers", f"No claim in {hub.scope.namespace} uses a CSI driver yet.")
    for (driver, storage, attach_required), entries in sorted(groups.items()):
        look_at = _driver_that_attaches if attach_required else _driver_that_does_not_attach
        for finding in look_at(driver, storage, entries):
            yield finding
    in_use = {driver for driver, _, _ in groups}
    named = policy.exclusive_drivers | policy.share_drivers | policy.force_drivers
    for driver in sorted(named - in_use):
        text = f"{driver} is in the guard's options, but no claim uses it."
        yield Finding("note", "drivers", text, "Compare the name with `kubectl get csidrivers`.")


def _driver_that_attaches(driver: str, storage: Storage, entries: list[Entry]) -> Iterator[Finding]:
    text = f"{driver} ({count(len(entries), 'volume')}) is classed {storage}. {_MEANING[storage]}"
    if storage is Storage.BLOCK and not never_fences(driver):
        fix = "If its detach cuts a running machine off from the disk, add it to exclusive_drivers."
        if not serves_block_devices(driver):
            fix += " If it serves a network filesystem, add it to share_drivers."
        yield Finding("note", "drivers", text, fix)
    else:
        yield Finding("ok", "drivers", text)
    unanswered = [
        attachment
        for attachment in _attachments(entries)
        if not (attachment.attached or attachment.attach_error or attachment.finalizers)
        and entries[0].hub.session.began - attachment.created > _ANSWER_TIME
    ]
    if unanswered:
        yield Finding(
            "problem",
            "drivers",
            f"{driver} requires attachments, but no attacher answers {len(unanswered)} of them.",
            "Start the driver's csi-attacher. If it has none, set attachRequired to false. "
            + _RECREATE,
        )


def _driver_that_does_not_attach(
    driver: str, storage: Storage, entries: list[Entry]
) -> Iterator[Finding]:
    volumes = count(len(entries), "volume")
    text = f"{driver} ({volumes}) is classed {storage}, and needs no attach."
    yield Finding("ok", "drivers", text)
    if left := sorted(attachment.name for attachment in _attachments(entries)):
        yield Finding(
            "problem",
            "drivers",
            f"{driver} needs no attach, but has {count(len(left), 'attachment')} left. They block "
            "nothing now, but would if attachRequired became true again.",
            entries[0].hub.session.to_paste(
                ["kubectl", "delete", "volumeattachment", "--wait=false", *left]
            ),
        )
    unprotected = [
        e for e in entries if e.volume and not e.volume.multi_node and not e.claim.single_pod
    ]
    if unprotected and storage is not Storage.NETWORK_FILESYSTEM:
        yield Finding(
            "problem",
            "drivers",
            f"{driver} needs no attach, so nothing keeps two nodes from writing to its "
            f"{count(len(unprotected), 'block volume')}, unless they are local to one node.",
            f"Set attachRequired to true, or use ReadWriteOncePod claims. {_RECREATE}",
        )


def _attachments(entries: list[Entry]) -> Iterator[Attachment]:
    return (verdict.case.attachment for entry in entries for verdict in entry.verdicts)
