"""How is each driver classed, and is it set up as its volumes need?"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta

from ...kube.rights import Grant
from ...rules.drivers import Storage, classify, never_fences, serves_block_devices
from ...rules.facts import Attachment
from ..hubs import Hub
from ..survey import Entry, survey
from ..terminal import count
from . import Finding

_ANSWER_TIME = timedelta(seconds=30)
_MEANING = {
    Storage.EXCLUSIVE: "released from machines that are off or gone",
    Storage.NETWORK_FILESYSTEM: "released from machines that are off, gone, or Ready with no pod",
    Storage.BLOCK: "released once it is unmounted, or its machine is certain not to be running",
}
_RECREATE = (
    "attachRequired cannot be edited, so a chart upgrade that changes it stops half-way: "
    "delete the CSIDriver object and upgrade the driver's chart again"
)


async def check(hub: Hub, grant: Grant) -> AsyncIterator[Finding]:
    policy = hub.policy
    groups: dict[tuple[str, Storage, bool], list[Entry]] = defaultdict(list)
    for entry in (await survey([hub])).entries:
        if (volume := entry.volume) and volume.driver:
            storage = classify(volume, policy)
            groups[volume.driver, storage, volume.attach_required].append(entry)
    if not groups:
        yield Finding("ok", "drivers", f"no claim in {grant.namespace} uses a CSI driver yet")
    for (driver, storage, attach_required), entries in sorted(groups.items()):
        look_at = _driver_that_attaches if attach_required else _driver_that_does_not_attach
        for finding in look_at(driver, storage, entries):
            yield finding
    in_use = {driver for driver, _, _ in groups}
    named = policy.exclusive_drivers | policy.share_drivers | policy.force_drivers
    for driver in sorted(named - in_use):
        text = f"{driver} is in the options, but no claim uses it"
        yield Finding("note", "drivers", text, "compare the name with `kubectl get csidrivers`")


def _driver_that_attaches(driver: str, storage: Storage, entries: list[Entry]) -> Iterator[Finding]:
    text = f"{driver} ({count(len(entries), 'volume')}) is classed {storage}: {_MEANING[storage]}"
    if storage is Storage.BLOCK and not never_fences(driver):
        fix = "add it to exclusive_drivers only if a detach unplugs the disk from the machine"
        if not serves_block_devices(driver):
            fix += ", or to share_drivers if it is a network filesystem"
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
            f"{driver} requires attachments, but no attacher answers {len(unanswered)} of them",
            "start the driver's csi-attacher, or set attachRequired to false if it has none. "
            + _RECREATE,
        )


def _driver_that_does_not_attach(
    driver: str, storage: Storage, entries: list[Entry]
) -> Iterator[Finding]:
    volumes = count(len(entries), "volume")
    text = f"{driver} ({volumes}) is classed {storage}, and needs no attach: nothing to guard"
    yield Finding("ok", "drivers", text)
    if left := sorted(attachment.name for attachment in _attachments(entries)):
        yield Finding(
            "problem",
            "drivers",
            f"{driver} needs no attach, but has {count(len(left), 'attachment')} left. They block "
            "nothing now, and would if attachRequired came back",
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
            f"{count(len(unprotected), 'block volume')}, unless they are local to one node",
            f"set attachRequired to true, or use ReadWriteOncePod claims. {_RECREATE}",
        )


def _attachments(entries: list[Entry]) -> Iterator[Attachment]:
    return (verdict.case.attachment for entry in entries for verdict in entry.verdicts)
