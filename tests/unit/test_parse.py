"""From API objects to facts."""

import sys

import pytest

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


def test_texts_of_objects_that_came_and_went_are_not_kept():
    def churn(numbers):
        for number in numbers:
            metadata = METADATA | {"name": f"node-{number}", "resourceVersion": "1"}
            parse.node({"metadata": metadata, "status": {"volumesInUse": [f"entry-{number}"]}})
        return sys.getallocatedblocks()

    before = churn(range(5000))

    assert churn(range(5000, 15000)) - before < 1000
