"""What the guard believes of each driver, with no cluster."""

import runpy
from pathlib import Path

import pytest

from jupyterhub_va_guard.kube import parse
from jupyterhub_va_guard.rules import drivers
from jupyterhub_va_guard.rules.decision import Policy
from jupyterhub_va_guard.rules.facts import Claim, Volume

SHARE, BLOCK, EXCLUSIVE = "network-filesystem", "block", "exclusive"
EBS, AZURE, LONGHORN = "ebs.csi.aws.com", "disk.csi.azure.com", "driver.longhorn.io"
GCE = "pd.csi.storage.gke.io"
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
        (volume(LONGHORN, share="true", migratable="true"), BLOCK),
        (volume(LONGHORN, share="true", migratable="false"), SHARE),
        (volume(LONGHORN, migratable="false"), EXCLUSIVE),
        (volume(AZURE), EXCLUSIVE),
        (volume(GCE, **{"force-attach": "true"}), EXCLUSIVE),
        (volume("csi.juicefs.com", fs_type="ext4"), SHARE),
        (volume("gcsfuse.csi.storage.gke.io"), SHARE),
        (volume("csi-isilon.dellemc.com", raw_block=True), BLOCK),
        (volume("unknown", fs_type="lustre"), SHARE),
        (volume("csi.scaleway.com"), EXCLUSIVE),
        (volume("blockvolume.csi.oraclecloud.com"), BLOCK),
        (volume("csi.kubevirt.io"), BLOCK),
        (volume(TRIDENT, protocol="file"), SHARE),
        (volume(TRIDENT, protocol="block"), BLOCK),
        (volume("csi.hpe.com", accessProtocol="iscsi"), BLOCK),
        (volume("csi.hpe.com", accessProtocol="nfs"), SHARE),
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
    ("plugin", "expected"),
    [
        *((plugin, SHARE) for plugin in ("nfs", "azureFile", "cephfs", "glusterfs", "quobyte")),
        *((plugin, BLOCK) for plugin in ("rbd", "iscsi", "fc", "portworxVolume", "flexVolume")),
        *((plugin, EXCLUSIVE) for plugin in ("awsElasticBlockStore", "azureDisk", "cinder")),
    ],
)
def test_how_an_in_tree_volume_is_classed(plugin, expected):
    claim = {"namespace": "jhub", "name": "claim-ada"}
    spec = {"accessModes": ["ReadWriteOnce"], "claimRef": claim, plugin: {}}
    subject = parse.volume({"metadata": {"name": "pv-1"}, "spec": spec})
    assert drivers.classify(subject, Policy()) == expected


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (volume(TRIDENT, protocol="file"), True),
        (volume(POWERSTORE, "id/PS1/nfs"), True),
        (volume("csi-isilon.dellemc.com"), True),
        (volume("nfs.csi.k8s.io"), False),
        (volume("csi.vsphere.vmware.com", "file:123"), False),
    ],
)
def test_which_shares_a_detach_can_take_from_a_live_node(subject, expected):
    assert drivers.detach_can_break_the_mount(subject) == expected
    assert drivers.classify(subject, Policy()) == SHARE


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (volume("unknown"), EXCLUSIVE),
        (volume(TRIDENT, protocol="block"), EXCLUSIVE),
        (volume("csi.hpe.com", accessProtocol="iscsi"), EXCLUSIVE),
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
        (volume(AZURE), False, True),
        (volume(GCE), True, True),
        (volume(GCE, **{"force-attach": "true"}), False, True),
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


def test_only_drivers_that_are_known_to_serve_block_devices_are_said_to():
    known = [EBS, TRIDENT, "csi.hpe.com", "rook-ceph.rbd.csi.ceph.com"]
    others = ["unknown", "csi.juicefs.com", "csi-isilon.dellemc.com"]
    assert list(filter(drivers.serves_block_devices, known + others)) == known


@pytest.mark.parametrize(
    ("driver", "clause"),
    [
        (EBS, "unplugs the disk on detach"),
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
        assert not [other for other in earlier if other.is_named(row.name) and not other.when], row


def test_table_in_the_docs_is_the_one_in_the_code():
    maker = runpy.run_path(Path(__file__).parents[2] / "docs/make_drivers.py")
    assert maker["page"]() == maker["PAGE"].read_text()
