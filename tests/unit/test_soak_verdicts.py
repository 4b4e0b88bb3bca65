"""Which harm the soak blames on the guard."""

from datetime import UTC, datetime

import pytest

from testbed.cluster.truth import MOUNTED_TWICE, RBD, Disk, Harm, Machine
from testbed.runs.soak.verdicts import guards_part_in

DISK = Disk(RBD, "handle", "pvc-1")


@pytest.mark.parametrize(
    ("listed", "kept", "is_blamed"),
    [
        ({"7": [DISK.entry, "other"]}, ["other"], True),
        ({"7": [DISK.entry, "other"]}, [DISK.entry], False),
        ({"7": ["other"]}, [], False),
        ({}, [], True),
    ],
    ids=["removed", "kept", "never listed on the rebuilt node", "version not seen"],
)
def test_edit_of_a_node_is_blamed_for_the_entries_that_it_removed(listed, kept, is_blamed):
    attached = datetime.now(UTC)
    harm = Harm(MOUNTED_TWICE, DISK, Machine("a", "i-1"), since=attached)
    write = {
        "verb": "patch",
        "objectRef": {"resource": "nodes", "name": "a"},
        "requestReceivedTimestamp": attached.isoformat(),
        "requestObject": {"metadata": {"resourceVersion": "7"}, "status": {"volumesInUse": kept}},
        "responseStatus": {"code": 200},
    }

    assert bool(guards_part_in(harm, [write], listed)) == is_blamed
