"""From API objects and options to facts, with no cluster."""

import pytest
from cases import volume
from traitlets import TraitError
from traitlets.config import Config

from jupyterhub_va_guard import VAGuard
from jupyterhub_va_guard.drivers import classify
from jupyterhub_va_guard.kube import parse

SHARE, BLOCK, EXCLUSIVE = "network-filesystem", "block", "exclusive"


@pytest.mark.parametrize(
    ("driver", "changes", "expected"),
    [
        ("ebs.csi.aws.com", {}, EXCLUSIVE),
        ("ebs.csi.aws.com", {"fs_type": "nfs"}, EXCLUSIVE),
        ("ebs.csi.aws.com", {"handle": "local-ebs://dev/xvdb"}, BLOCK),
        ("csi.vsphere.vmware.com", {}, EXCLUSIVE),
        ("csi.vsphere.vmware.com", {"handle": "file:123"}, SHARE),
        ("rook-ceph.cephfs.csi.ceph.com", {"fs_type": "ext4"}, SHARE),
        ("rook-ceph.rbd.csi.ceph.com", {}, BLOCK),
        ("notefs.csi.aws.com", {}, BLOCK),
        ("driver.longhorn.io", {}, BLOCK),
        ("org.democratic-csi.any", {"attributes": {"node_attach_driver": "nfs"}}, SHARE),
        ("any", {"attributes": {"node_attach_driver": "iscsi"}, "fs_type": "nfs"}, BLOCK),
        ("file.csi.azure.com", {}, SHARE),
        ("file.csi.azure.com", {"attributes": {"fsType": "ext4"}}, BLOCK),
        ("file.csi.azure.com", {"handle": "group#account#share#disk.vhd"}, BLOCK),
        ("unknown", {"fs_type": "nfs4"}, SHARE),
        ("unknown", {"fs_type": "nfs", "raw_block": True}, BLOCK),
    ],
)
def test_how_a_volume_is_classed(driver, changes, expected):
    assert classify(volume(driver, **changes)) == expected


@pytest.mark.parametrize(
    ("spec", "driver", "multi_node"),
    [
        ({"accessModes": ["ReadWriteOnce"], "cinder": {}}, "cinder.csi.openstack.org", False),
        ({"accessModes": ["ReadWriteOnce", "ReadOnlyMany"], "csi": {"driver": "d"}}, "d", True),
        ({"accessModes": ["ReadWriteOncePod"], "hostPath": {}}, None, False),
        ({}, None, True),
    ],
)
def test_pv_gives_its_driver_and_whether_several_nodes_may_attach(spec, driver, multi_node):
    found = parse.volume({"metadata": {"name": "pv"}, "spec": spec}, volume().claim)
    assert (found.driver, found.multi_node) == (driver, multi_node)


@pytest.mark.parametrize(
    ("deleting", "status", "counts"),
    [
        (False, {"phase": "Pending"}, True),
        (False, {"phase": "Succeeded"}, False),
        (False, {"phase": "Failed"}, False),
        (True, {"phase": "Pending"}, False),
        (True, {"containerStatuses": [{"state": {"terminated": {}}}]}, False),
        (True, {"containerStatuses": [{"state": {"running": {}}}]}, True),
        (True, {"containerStatuses": [{"state": {}}]}, True),
        (True, {"initContainerStatuses": [{"state": {"running": {}}}]}, True),
    ],
)
def test_holder_is_a_pod_that_the_controller_counts(deleting, status, counts):
    metadata = {"name": "p", "uid": "u"} | ({"deletionTimestamp": "now"} if deleting else {})
    volumes = [{"name": "a", "persistentVolumeClaim": {"claimName": "c"}}]
    volumes += [{"name": "scratch", "ephemeral": {}}, {"name": "b", "emptyDir": {}}]

    holder = parse.holder({"metadata": metadata, "spec": {"volumes": volumes}, "status": status})

    assert (holder and holder.claims) == ({"c", "p-scratch"} if counts else None)


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("mode", "Observe", "observe"),
        ("timeout", None, None),
        ("timeout", 0, 0),
        ("timeout", "90", 90),
        ("force_after", "45s", 45),
        ("force_drivers", None, set()),
        ("force_drivers", "a.io", {"a.io"}),
        ("exclusive_drivers", "a.io, b.io", {"a.io", "b.io"}),
        ("exclusive_drivers", [" a.io", "b.io"], {"a.io", "b.io"}),
    ],
)
def test_option_as_people_type_it(name, typed, value):
    assert getattr(VAGuard(config=Config({"VAGuard": {name: typed}})), name) == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("mode", "fix"),
        ("timeout", -1),
        ("timeout", "5m"),
        ("timeout", True),
        ("force_after", float("nan")),
        ("force_after", None),
        ("force_drivers", "*"),
        ("force_drivers", True),
        ("exclusive_drivers", [1]),
        ("exclusiveDrivers", []),
    ],
)
def test_bad_option_is_named(name, typed):
    with pytest.raises(TraitError, match=name):
        VAGuard(config=Config({"VAGuard": {name: typed}}))
