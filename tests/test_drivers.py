"""What the guard believes of each driver, with no cluster."""

import runpy
from pathlib import Path

import pytest

from jupyterhub_va_guard.rules import drivers
from jupyterhub_va_guard.rules.decision import Policy
from jupyterhub_va_guard.rules.facts import Claim, Volume

SHARE, BLOCK, EXCLUSIVE = "network-filesystem", "block", "exclusive"
EBS, AZURE, LONGHORN = "ebs.csi.aws.com", "disk.csi.azure.com", "driver.longhorn.io"
TRIDENT, POWERSTORE = "csi.trident.netapp.io", "csi-powerstore.dellemc.com"


def volume(driver, handle="vol-1", fs_type="", raw_block=False, **attributes):
    claim = Claim("jhub", "claim-ada", "claim-uid", "pv-1")
    more = {"fs_type": fs_type, "raw_block": raw_block, "attributes": attributes}
    return Volume("pv-1", claim, driver, handle, **more)


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (volume(EBS), EXCLUSIVE),
        (volume(EBS, fs_type="nfs"), EXCLUSIVE),
        (volume(EBS, "local-ebs://dev/xvdb"), BLOCK),
        (volume(f"not.{EBS}"), BLOCK),
        (volume("csi.vsphere.vmware.com"), EXCLUSIVE),
        (volume("csi.vsphere.vmware.com", "file:123"), SHARE),
        (volume("rook-ceph.cephfs.csi.ceph.com", fs_type="ext4"), SHARE),
        (volume("rook-ceph.rbd.csi.ceph.com"), BLOCK),
        (volume("notcephfs.csi.ceph.com"), BLOCK),
        (volume(LONGHORN), EXCLUSIVE),
        (volume(LONGHORN, share="true", fs_type="ext4"), SHARE),
        (volume("csi.scaleway.com"), EXCLUSIVE),
        (volume("blockvolume.csi.oraclecloud.com"), BLOCK),
        (volume("csi.kubevirt.io"), BLOCK),
        (volume(TRIDENT, protocol="file"), SHARE),
        (volume(TRIDENT, protocol="block"), BLOCK),
        (volume("csi.hpe.com", accessProtocol="iscsi"), EXCLUSIVE),
        (volume("csi.hpe.com", accessProtocol="iscsi", nfsResources="true"), BLOCK),
        (volume(POWERSTORE, "id/PS1/scsi"), EXCLUSIVE),
        (volume(POWERSTORE, "id/PS1/scsi:id/PS2"), BLOCK),
        (volume(POWERSTORE, "id/PS1/nfs"), SHARE),
        (volume("org.democratic-csi.any", node_attach_driver="nfs"), SHARE),
        (volume("any", node_attach_driver="iscsi", fs_type="nfs"), BLOCK),
        (volume("file.csi.azure.com"), SHARE),
        (volume("file.csi.azure.com", FSTYPE="ext4"), BLOCK),
        (volume("file.csi.azure.com", diskName="home.vhd"), BLOCK),
        (volume("file.csi.azure.com", "group#account#share#disk.vhd"), BLOCK),
        (volume("unknown", fs_type="nfs4"), SHARE),
        (volume("unknown", fs_type="nfs", raw_block=True), BLOCK),
        (volume(None, None), BLOCK),
    ],
    ids=lambda value: getattr(value, "driver", value),
)
def test_how_a_volume_is_classed(subject, expected):
    assert drivers.classify(subject, Policy()) == expected


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (volume("unknown"), EXCLUSIVE),
        (volume(TRIDENT, protocol="block"), EXCLUSIVE),
        (volume(TRIDENT, protocol="file"), SHARE),
        (volume("rbd.csi.ceph.com"), BLOCK),
        (volume("my-truenas", node_attach_driver="iscsi"), BLOCK),
        (volume(EBS, "local-ebs://dev/xvdb"), BLOCK),
    ],
)
def test_exclusive_drivers_settles_a_doubt_and_overrules_no_knowledge(subject, expected):
    assert drivers.classify(subject, Policy(frozenset([subject.driver]))) == expected


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (volume("unknown", fs_type="ext4"), SHARE),
        (volume("unknown", raw_block=True), BLOCK),
        (volume("my-truenas", node_attach_driver="iscsi"), BLOCK),
        (volume("file.csi.azure.com", diskName="home.vhd"), BLOCK),
    ],
)
def test_share_drivers_settles_a_doubt_and_overrules_no_knowledge(subject, expected):
    assert drivers.classify(subject, Policy(share_drivers=frozenset([subject.driver]))) == expected


@pytest.mark.parametrize(
    ("subject", "once", "named_node_only"),
    [
        (volume(EBS), True, True),
        (volume(EBS, "local-ebs://dev/xvdb"), False, True),
        (volume(AZURE, maxShares="1"), True, True),
        (volume(AZURE, maxshares="10"), False, True),
        (volume(AZURE, None), False, True),
        (volume("cinder.csi.openstack.org"), False, True),
        (volume(LONGHORN), False, True),
        (volume("rook-ceph.rbd.csi.ceph.com"), False, True),
        (volume("unknown", fs_type="nfs"), False, True),
        (volume("csi.exoscale.com"), False, False),
        (volume("io.openebs.csi-mayastor"), False, False),
        (volume("unknown"), False, False),
    ],
)
def test_what_a_second_attachment_proves_and_risks(subject, once, named_node_only):
    assert drivers.attaches_only_once(subject) == once
    assert drivers.detaches_named_node_only(subject) == named_node_only


def test_only_drivers_that_are_known_not_to_fence_are_said_not_to():
    known = ["rbd.csi.ceph.com", "rook-ceph.rbd.csi.ceph.com", "iscsi.csi.k8s.io"]
    others = [EBS, LONGHORN, TRIDENT, "unknown", "notrbd.csi.ceph.com"]
    assert list(filter(drivers.never_fences, known + others)) == known


@pytest.mark.parametrize(
    ("driver", "clause"),
    [
        (EBS, "unplugs on detach"),
        (LONGHORN, "stops every replica that it can reach on detach"),
        (TRIDENT, "is in exclusive_drivers"),
        ("unknown", "is in exclusive_drivers"),
    ],
)
def test_proof_says_what_this_driver_does(driver, clause):
    assert drivers.fence_text(volume(driver)) == f"{driver} {clause}"


def test_no_row_is_hidden_by_an_earlier_one():
    for position, row in enumerate(drivers.DRIVERS):
        earlier = drivers.DRIVERS[:position]
        assert not [other for other in earlier if other.goes_by(row.name) and not other.when], row


def test_table_in_the_docs_is_the_one_in_the_code():
    maker = runpy.run_path(Path(__file__).parent.parent / "docs/make_drivers.py")
    assert maker["page"]() == maker["PAGE"].read_text()
