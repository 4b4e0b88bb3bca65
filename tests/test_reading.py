"""From API objects and options to facts, with no cluster."""

import sys

import pytest
from traitlets import TraitError
from traitlets.config import Config

from jupyterhub_va_guard import VAGuard
from jupyterhub_va_guard.kube import parse

METADATA = {
    "namespace": "jhub",
    "name": "p",
    "uid": "u",
    "creationTimestamp": "2026-01-01T00:00:00Z",
}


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
    found = parse.volume({"metadata": METADATA, "spec": spec | {"claimRef": METADATA}})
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
    metadata = METADATA | ({"deletionTimestamp": "now"} if deleting else {})
    volumes = [{"name": "a", "persistentVolumeClaim": {"claimName": "c"}}]
    volumes += [{"name": "scratch", "ephemeral": {}}, {"name": "b", "emptyDir": {}}]

    pod = parse.pod({"metadata": metadata, "spec": {"volumes": volumes}, "status": status})

    assert (pod.claims, pod.holds_its_volumes) == (("c", "p-scratch"), counts)


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("mode", "Observe", "observe"),
        ("timeout", None, None),
        ("timeout", 0, 0),
        ("timeout", "90", 90),
        ("force_after", "45s", 45),
        ("force_after", "2m", 120),
        ("force_after", "1h30m", 5400),
        ("timeout", " 5 minutes", 300),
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
        ("timeout", "5 parsecs"),
        ("timeout", True),
        ("force_after", float("nan")),
        ("force_after", None),
        ("force_drivers", "*"),
        ("force_drivers", True),
        ("exclusive_drivers", [1]),
        ("share_drivers", "rook-ceph.rbd.csi.ceph.com"),
        ("share_drivers", "ebs.csi.aws.com"),
        ("exclusiveDrivers", []),
    ],
)
def test_bad_option_is_named(name, typed):
    with pytest.raises(TraitError, match=name):
        VAGuard(config=Config({"VAGuard": {name: typed}}))


@pytest.mark.parametrize(
    "driver", ["rbd.csi.ceph.com", "rook-ceph.rbd.csi.ceph.com", "iscsi.csi.k8s.io"]
)
def test_driver_that_is_known_not_to_fence_cannot_be_listed_as_exclusive(driver):
    with pytest.raises(TraitError, match=f"{driver}.*force_drivers"):
        VAGuard(config=Config({"VAGuard": {"exclusive_drivers": [driver]}}))


@pytest.mark.parametrize("section", ["VaGuard", "VAGaurd", "VA-Guard", "VAGuardSpawner", "Guard"])
def test_misspelt_section_is_named(section):
    with pytest.raises(TraitError, match=f"{section}.mode.*VAGuard.mode"):
        VAGuard(config=Config({section: {"mode": "observe"}}))


def test_other_sections_are_left_alone():
    config = {
        "VAGuardSpawner": {"start_timeout": 5},
        "Proxy": {"timeout": 1},
        "CourseGuard": {"timeout": 1},
    }
    assert VAGuard(config=Config(config)).mode == "repair"


def test_texts_of_objects_that_came_and_went_are_not_kept():
    def churn(numbers):
        for number in numbers:
            metadata = METADATA | {"name": f"node-{number}", "resourceVersion": "1"}
            parse.node({"metadata": metadata, "status": {"volumesInUse": [f"entry-{number}"]}})
        return sys.getallocatedblocks()

    before = churn(range(5000))

    assert churn(range(5000, 15000)) - before < 1000
