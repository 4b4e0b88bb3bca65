"""What the hub's account can and cannot do, on the real API server."""

import asyncio
import json

import pytest
import yaml

from jupyterhub_va_guard import rbac
from testbed import situations as s
from testbed.bed import CHART_RULES
from testbed.client import Client, Refused, path
from testbed.hub import SPAWNER
from testbed.processes import until
from testbed.truth import CLOUD_DIRECTOR, NFS

FINALIZERS = ["external-attacher/one", "example.com/two"]


class Tenant:
    """A hub's account, and a volume of its own on a shared node. Every request is a dry run."""

    def __init__(self, bed, namespace, token):
        self.namespace, self.client = namespace, Client(bed.control_plane.url, token)
        self.entry = f"kubernetes.io/csi/policy.example^{namespace}"

    async def may(self, method, resource, name, body=None):
        try:
            await self.client.request(method, path(resource, name), body, dryRun="All")
        except Refused as refusal:
            assert refusal.status == 403, refusal
            return False
        return True


async def add_volume(bed, name, claim_namespace):
    csi = {"driver": "policy.example", "volumeHandle": name}
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "csi": csi}
    if claim_namespace:
        spec["claimRef"] = {"namespace": claim_namespace, "name": "claim"}
    await bed.client.create("persistentvolumes", {"metadata": {"name": name}, "spec": spec})
    await add_attachment(bed, name, {"persistentVolumeName": name})


async def add_attachment(bed, name, source):
    spec = {"attacher": "policy.example", "nodeName": "shared", "source": source}
    metadata = {"name": name, "finalizers": FINALIZERS}
    await bed.client.create("volumeattachments", {"metadata": metadata, "spec": spec})


@pytest.fixture
async def two_hubs(bed):
    """The first has the defaults; the second has user namespaces and confined node edits."""
    tenants = []
    for _ in range(2):
        namespace = await bed.new_namespace()
        await add_volume(bed, namespace, namespace)
        tenants.append(Tenant(bed, namespace, await bed.control_plane.token(namespace, "hub")))
    first, second = tenants
    status = {"volumesInUse": [first.entry, second.entry]}
    await bed.client.create("nodes", {"metadata": {"name": "shared"}, "status": status})
    extra = ["--confine-node-edits", "--user-namespace-prefix", f"{second.namespace}-user-"]
    for tenant, arguments in ((first, []), (second, extra)):
        printed = await bed.control_plane.run(
            "va-guard", "rbac", "-n", tenant.namespace, *arguments
        )
        await bed.control_plane.run("kubectl", "apply", "-f", "-", stdin=printed.stdout)

    async def are_in_force():
        labels = {"metadata": {"labels": {"a": "b"}}}
        return [
            await tenant.may("DELETE", "volumeattachments", name)
            for tenant in tenants
            for name in (first.namespace, second.namespace)
        ] == [True, False, False, True] and not any(
            [await tenant.may("PATCH", "nodes", "shared/status", labels) for tenant in tenants]
        )

    await until(are_in_force, "each hub to be confined to its own attachments")
    yield tenants
    for tenant in tenants:
        await tenant.client.session.close()
        await bed.grant(tenant.namespace, verb="delete")


@pytest.mark.smoke
async def test_hub_may_only_release_its_own_attachments(bed, two_hubs):
    hub, other = two_hubs
    own, prefix = hub.namespace, other.namespace
    await add_volume(bed, f"{prefix}-ada", f"{prefix}-user-ada")
    await add_volume(bed, f"{prefix}-staging", f"{prefix}-staging")
    await add_volume(bed, f"{prefix}-unclaimed", None)
    inline = {"accessModes": ["ReadWriteOnce"], "csi": {"driver": "d.example", "volumeHandle": "h"}}
    await add_attachment(bed, "inline", {"inlineVolumeSpec": inline})

    async def may_edit(name, **metadata):
        return await hub.may("PATCH", "volumeattachments", name, {"metadata": metadata})

    async def is_refused_the_unclaimed_one():
        return not await hub.may("DELETE", "volumeattachments", f"{prefix}-unclaimed")

    await until(is_refused_the_unclaimed_one, "the API server to see the new volumes")
    assert await may_edit(own, finalizers=FINALIZERS[1:])
    assert await may_edit(own, finalizers=[])
    assert not await may_edit(other.namespace, finalizers=[])
    assert not await may_edit(own, finalizers=[*FINALIZERS, "example.com/three"])
    assert not await may_edit(own, labels={"a": "b"})
    assert not await may_edit(own, annotations={"csi.alpha.kubernetes.io/node-id": "another"})
    attached = {"status": {"attached": True}}
    assert not await hub.may("PATCH", "volumeattachments", f"{own}/status", attached)
    assert not await hub.may("DELETE", "volumeattachments", None)
    assert not await hub.may("DELETE", "volumeattachments", "inline")
    assert not await hub.may("DELETE", "volumeattachments", f"{prefix}-ada")
    assert await other.may("DELETE", "volumeattachments", f"{prefix}-ada")
    assert not await other.may("DELETE", "volumeattachments", f"{prefix}-staging")


@pytest.mark.smoke
async def test_hub_may_only_shrink_a_nodes_volumes_in_use(bed, two_hubs):
    hub, confined = two_hubs

    async def may_set(tenant, **patch):
        return await tenant.may("PATCH", "nodes", "shared/status", patch)

    assert await may_set(hub, status={"volumesInUse": [confined.entry]})
    assert await may_set(hub, status={"volumesInUse": None})  # the limit that docs/rights.md states
    assert await may_set(confined, status={"volumesInUse": [hub.entry]})
    assert not await may_set(confined, status={"volumesInUse": [confined.entry]})
    assert not await may_set(confined, status={"volumesInUse": None})
    for patch in (
        {"status": {"volumesInUse": [hub.entry, "kubernetes.io/csi/new^entry"]}},
        {"status": {"volumesAttached": [{"name": hub.entry, "devicePath": ""}]}},
        {"status": {"conditions": [{"type": "Ready", "status": "True"}]}},
        {"status": {"capacity": {"cpu": "1"}}},
        {"metadata": {"labels": {"pool": "mine"}}},
        {"metadata": {"annotations": {"a": "b"}}},
    ):
        assert not await may_set(hub, **patch), patch
    assert not await hub.may("PATCH", "nodes", "shared", {"spec": {"unschedulable": True}})
    assert not await hub.may("DELETE", "nodes", "shared")


async def test_rbac_prints_no_right_that_goes_unused(bed, own_hub):
    hub = await own_hub()

    async def play(situation, driver):
        student = await bed.student(hub, driver)
        await situation(student)
        await until(lambda: not student.attachments, "the repair")

    await asyncio.gather(play(s.node_deleted, CLOUD_DIRECTOR), play(s.stuck_unmount, NFS))
    await bed.control_plane.run("va-guard", "status", "--kubeconfig", hub.kubeconfig)
    printed = await bed.control_plane.run("va-guard", "rbac", "-n", hub.namespace, "-o", "json")

    def pairs(rules):
        return {(v, name) for rule in rules for v in rule["verbs"] for name in rule["resources"]}

    items = json.loads(printed.stdout)["items"]
    granted = pairs(rule for item in items for rule in item.get("rules", []))
    requests = [r for r in hub.requests(guard_only=True) if "review" not in r["requestURI"]]
    used = {
        (r["verb"], "/".join(filter(None, map(r["objectRef"].get, ("resource", "subresource")))))
        for r in requests
    }
    assert used - pairs(CHART_RULES) == granted
    assert not [r for r in requests if r["responseStatus"]["code"] == 403]


async def test_hub_with_user_namespaces_is_told_its_command_and_then_repairs(bed, own_hub):
    namespace = await bed.new_namespace()
    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]}, *CHART_RULES]
    named = {"metadata": {"name": f"kubespawner-{namespace}"}}
    await bed.client.create("clusterroles", {**named, "rules": rules})
    binding = {
        "roleRef": {"kind": "ClusterRole", **named["metadata"]},
        "subjects": [{"kind": "ServiceAccount", "name": "hub", "namespace": namespace}],
    }
    await bed.client.create("clusterrolebindings", named | binding)
    config = f"""
c.KubeSpawner.enable_user_namespaces = True
c.KubeSpawner.user_namespace_template = "{namespace}-user-{{username}}"
"""
    hub = await own_hub(SPAWNER + config, rights="observe", namespace=namespace)
    student = await bed.student(hub)
    student.namespace = f"{namespace}-user-{student.name}"
    command = (await hub.until_it_logs("missing-rights")).rpartition('run="')[2].rstrip('"')
    assert f"--namespace {namespace} " in command and f"prefix {namespace}-user- " in command
    await bed.control_plane.run("sh", "-c", command)
    await s.forgotten_attachment_on_full_node(student)
    prefix = f"--user-namespace-prefix={namespace}-user-"
    status = await bed.control_plane.run(
        "va-guard", "status", prefix, "--kubeconfig", hub.kubeconfig
    )
    assert f"{student.namespace}/{student.claim}" in status.stdout

    assert (await student.spawn()).succeeded

    assert [event["reason"] for event in await student.events()] == ["VolumeReleased"]


@pytest.mark.parametrize("mode", ["observe", "pin", "repair"])
async def test_chart_has_the_same_objects_as_the_command(bed, mode):
    for prefix, confine in ((None, False), ("hub-user-", True)):
        values = {"mode": mode, "serviceAccount": "my-hub", "confineNodeEdits": confine}
        values["userNamespacePrefix"] = prefix or ""
        helm = ["helm", "template", "x", "chart", "-n", "123", "--kube-version=1.30.0", "-f", "-"]
        rendered = await bed.control_plane.run(*helm, stdin=json.dumps(values))

        def by_name(objects):
            return {(item["kind"], *item["metadata"].values()): item for item in objects}

        printed = rbac.objects(rbac.Grant("123", "my-hub", mode, prefix, confine))
        assert by_name(yaml.safe_load_all(rendered.stdout)) == by_name(printed)
