"""What the hub's and the sweep's accounts can and cannot do, on the real API server."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from testbed import situations as s
from testbed.bed import CHART_RULES
from testbed.cluster.truth import CLOUD_DIRECTOR, NFS
from testbed.control_plane.client import Client, Refused, path
from testbed.hub.process import SPAWNER
from testbed.processes import until

FINALIZERS = ["external-attacher/one", "example.com/two"]
CSI = "kubernetes.io/csi/"
AZURE_URI = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/{}"
# For a disk's name: an in-tree PV's source, and the entry that Kubernetes gives it.
IN_TREE = {
    "awsElasticBlockStore": ({"volumeID": "aws://zone-a/vol-{}"}, "ebs.csi.aws.com^vol-{}"),
    "gcePersistentDisk": (
        {"pdName": "{}"},
        "pd.csi.storage.gke.io^projects/UNSPECIFIED/zones/zone-a/disks/{}",
    ),
    "azureDisk": (
        {"diskName": "{}", "diskURI": AZURE_URI, "kind": "Managed"},
        f"disk.csi.azure.com^{AZURE_URI}",
    ),
    "cinder": ({"volumeID": "{}"}, "cinder.csi.openstack.org^{}"),
    "vsphereVolume": ({"volumePath": "[ds] v/{}.vmdk"}, "csi.vsphere.vmware.com^[ds] v/{}.vmdk"),
    "portworxVolume": ({"volumeID": "{}"}, "pxd.portworx.com^{}"),
}


class Account:
    """Its `may` and `refusal` are dry runs."""

    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace
        self.key = f"va-guard/{namespace}"
        self.on, self.off = ({"labels": {self.key: value}} for value in ("writing", None))
        self.entry = f"{CSI}policy.example^{namespace}"

    async def refusal(self, method, resource, name=None, body=None, namespace=None):
        body = {"dryRun": ["All"]} if method == "DELETE" else body
        try:
            await self.client.request(method, path(resource, name, namespace), body, dryRun="All")
        except Refused as refusal:
            assert refusal.status == 403, refusal
            return str(refusal)
        return None

    async def may(self, *request):
        return not await self.refusal(*request)

    async def may_edit(self, attachment, **metadata):
        body = {"metadata": self.on | metadata}
        return await self.may("PATCH", "volumeattachments", attachment, body)

    async def may_leave_in_use(self, entries):
        body = {"metadata": self.on, "status": {"volumesInUse": entries}}
        return await self.may("PATCH", "nodes", "shared/status", body)

    async def may_apply_lease(self, name):
        return await self.may_apply("coordination.k8s.io/v1", "Lease", name)

    async def may_apply_config_map(self, name):
        return await self.may_apply("v1", "ConfigMap", name)

    async def may_apply(self, version, kind, name):
        async with self.client.session.patch(
            path(f"{kind.lower()}s", name, self.namespace),
            data=json.dumps({"apiVersion": version, "kind": kind} | {"metadata": {"name": name}}),
            params={"fieldManager": "test"},
            headers={"Content-Type": "application/apply-patch+yaml"},
        ) as response:
            assert response.status in (200, 201, 403), await response.text()
            return response.ok


@asynccontextmanager
async def account(bed, namespace, name="hub"):
    client = Client(bed.control_plane.url, await bed.control_plane.token(namespace, name))
    async with client.session:
        yield Account(client, namespace)


@asynccontextmanager
async def granted(bed, mode, namespace, **more):
    await bed.grant(namespace, mode, **more)
    try:
        async with account(bed, namespace) as hub:
            yield hub
    finally:
        await bed.grant(namespace, mode, verb="delete", **more)


async def add_volume(bed, name, claim_namespace, source=None):
    source = source or {"csi": {"driver": "policy.example", "volumeHandle": name}}
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], **source}
    if claim_namespace:
        spec["claimRef"] = {"namespace": claim_namespace, "name": "claim"}
    await bed.client.create("persistentvolumes", {"metadata": {"name": name}, "spec": spec})
    await add_attachment(bed, name, {"persistentVolumeName": name})


async def add_attachment(bed, name, source):
    spec = {"attacher": "policy.example", "nodeName": "shared", "source": source}
    metadata = {"name": name, "finalizers": FINALIZERS}
    await bed.client.create("volumeattachments", {"metadata": metadata, "spec": spec})


async def add_shared_node(bed, *namespaces):
    """With a volume of each namespace, which is also the volume's and the attachment's name."""
    for namespace in namespaces:
        await add_volume(bed, namespace, namespace)
    status = {"volumesInUse": [f"{CSI}policy.example^{namespace}" for namespace in namespaces]}
    await bed.client.create("nodes", {"metadata": {"name": "shared"}, "status": status})


async def until_refused(attempt):
    async def is_refused():
        return not await attempt()

    await until(is_refused, "the API server to see the new policies and volumes")


@pytest.fixture
async def two_hubs(bed):
    """Both in mode repair. The second has user namespaces."""
    one, two = await bed.new_namespace(), await bed.new_namespace()
    await add_shared_node(bed, one, two)
    async with (
        granted(bed, "repair", one) as first,
        granted(bed, "repair", two, user_namespace_prefix=f"{two}-user-") as second,
    ):

        async def are_in_force():
            return [
                [await hub.may_edit(name, **labels) for name in (one, two)]
                for hub in (first, second)
                for labels in ({}, {"labels": {}})
            ] == [[True, False], [False, False], [False, True], [False, False]]

        await until(are_in_force, "each hub to be confined to its own attachments")
        yield first, second


@pytest.mark.smoke
async def test_write_needs_the_label_and_only_that_refusal_names_it(bed, two_hubs):
    hub, other = two_hubs
    own, shrink = hub.namespace, {"status": {"volumesInUse": [other.entry]}}
    for request in (
        ("DELETE", "volumeattachments", own),
        ("DELETE", "volumeattachments", other.namespace),
        ("PATCH", "volumeattachments", own, {"metadata": {"finalizers": []}}),
        ("PATCH", "nodes", "shared/status", shrink),
        ("PATCH", "nodes", "shared/status", {"metadata": other.on, **shrink}),
    ):
        assert hub.key in await hub.refusal(*request), request
    for request in (
        ("PATCH", "volumeattachments", other.namespace, {"metadata": hub.on}),
        ("PATCH", "volumeattachments", own, {"metadata": {"labels": {hub.key: "other"}}}),
    ):
        assert hub.key not in await hub.refusal(*request), request

    async def patch(resource, name, body):
        return (await hub.client.patch(resource, name, body))["metadata"]

    await patch("nodes", "shared/status", {"metadata": hub.on, **shrink})
    assert not await hub.may_leave_in_use([])
    assert not await hub.may(
        "PATCH", "nodes", "shared/status", {"metadata": hub.off, "status": {"volumesInUse": []}}
    )
    assert hub.key not in str(await patch("nodes", "shared/status", {"metadata": hub.off}))
    assert (await bed.client.get("nodes", "shared"))["status"]["volumesInUse"] == [other.entry]

    await patch("volumeattachments", own, {"metadata": hub.on})
    await hub.client.delete("volumeattachments", own)
    await patch("volumeattachments", own, {"metadata": hub.off})
    await patch("volumeattachments", own, {"metadata": hub.on | {"finalizers": FINALIZERS[1:]}})
    left = await patch("volumeattachments", own, {"metadata": hub.off})
    assert left["deletionTimestamp"] and "labels" not in left
    assert left["finalizers"] == FINALIZERS[1:]


@pytest.mark.smoke
async def test_hub_may_only_release_its_own_attachments(bed, two_hubs):
    hub, other = two_hubs
    own, prefix = hub.namespace, other.namespace
    await add_volume(bed, f"{prefix}-ada", f"{prefix}-user-ada")
    await add_volume(bed, f"{prefix}-staging", f"{prefix}-staging")
    await add_volume(bed, f"{prefix}-unclaimed", None)
    inline = {"accessModes": ["ReadWriteOnce"], "csi": {"driver": "d.example", "volumeHandle": "h"}}
    await add_attachment(bed, "inline", {"inlineVolumeSpec": inline})
    await until_refused(lambda: hub.may_edit(f"{prefix}-unclaimed"))

    assert await hub.may_edit(own, finalizers=[])
    assert not await hub.may_edit(other.namespace, finalizers=[])
    assert not await hub.may_edit(own, finalizers=[*FINALIZERS, "example.com/three"])
    assert not await hub.may_edit(own, labels=hub.on["labels"] | {"a": "b"})
    assert not await hub.may_edit(own, annotations={"csi.alpha.kubernetes.io/node-id": "another"})
    attached = {"metadata": hub.on, "status": {"attached": True}}
    assert not await hub.may("PATCH", "volumeattachments", f"{own}/status", attached)
    assert not await hub.may_edit("inline")
    assert not await hub.may("DELETE", "volumeattachments")
    assert not await hub.may_edit(f"{prefix}-ada")
    assert await other.may_edit(f"{prefix}-ada")
    assert not await other.may_edit(f"{prefix}-staging")
    # The label is no licence, whoever set it, and it stands in nobody else's way.
    await bed.client.patch("volumeattachments", other.namespace, {"metadata": hub.on})
    assert not await hub.may("DELETE", "volumeattachments", other.namespace)
    assert await other.may_edit(other.namespace, finalizers=[])


@pytest.mark.smoke
async def test_hub_may_only_take_its_own_volumes_off_a_node(bed, two_hubs):
    hub, other = two_hubs
    await bed.client.patch("nodes", "shared", {"metadata": {"labels": {"pool": "users"}}})

    assert await hub.may_leave_in_use([other.entry])
    assert await other.may_leave_in_use([hub.entry])
    for entries in ([hub.entry], None, [hub.entry, other.entry, f"{CSI}new^entry"]):
        assert not await hub.may_leave_in_use(entries), entries
    for metadata, status in (
        ({}, {"volumesAttached": [{"name": hub.entry, "devicePath": ""}]}),
        ({}, {"conditions": [{"type": "Ready", "status": "True"}]}),
        ({}, {"capacity": {"cpu": "1"}}),
        ({"labels": hub.on["labels"] | {"pool": "mine"}}, {}),
        ({"labels": hub.on["labels"] | {"pool": None}}, {}),
        ({"annotations": {"a": "b"}}, {}),
    ):
        patch = {"metadata": hub.on | metadata, "status": status}
        assert not await hub.may("PATCH", "nodes", "shared/status", patch), patch
    assert not await hub.may("PATCH", "nodes", "shared", {"metadata": hub.on})
    assert not await hub.may("DELETE", "nodes", "shared")


@pytest.mark.smoke
async def test_in_tree_volumes_on_a_node_are_confined_too(bed, two_hubs):
    hub, other = two_hubs
    ours, theirs = [], ["kubernetes.io/iscsi/10.0.0.1:iqn.2001-04.com.example:0"]
    for plugin, (source, entry) in IN_TREE.items():
        for owner, entries, disk in ((hub, ours, "0a"), (other, theirs, "0b")):
            name = f"{plugin.lower()}-{disk}"
            filled = {key: value.format(disk) for key, value in source.items()}
            await add_volume(bed, name, owner.namespace, {plugin: filled})
            entries.append(CSI + entry.format(disk))
    await bed.client.patch("nodes", "shared/status", {"status": {"volumesInUse": ours + theirs}})
    await until_refused(lambda: hub.may_edit(name))

    assert await hub.may_leave_in_use(theirs)
    for entry in theirs:
        assert not await hub.may_leave_in_use([e for e in theirs if e != entry]), entry


@pytest.mark.smoke
async def test_apart_only_the_sweep_writes_and_the_hub_cannot_borrow_its_account(bed):
    namespace = await bed.new_namespace()
    await add_shared_node(bed, namespace)
    shrink = {"status": {"volumesInUse": []}}
    repairs = [
        ("DELETE", "volumeattachments", namespace),
        ("PATCH", "volumeattachments", namespace, {"metadata": {"finalizers": []}}),
        ("PATCH", "nodes", "shared/status", shrink),
    ]

    def pod(**spec):
        containers = [{"name": "c", "image": "i"}]
        body = {"metadata": {"name": "p"}, "spec": {"containers": containers, **spec}}
        return "POST", "pods", None, body, namespace

    def secret(kind="Opaque", **metadata):
        body = {"metadata": {"name": "s", **metadata}, "type": kind}
        return "POST", "secrets", None, body, namespace

    async with (
        granted(bed, "pin", namespace, sweep_account="sweep") as hub,
        account(bed, namespace, "sweep") as sweep,
    ):
        await until(lambda: sweep.may_apply_lease("va-guard-sweep"), "the sweep's rights")
        await until_refused(lambda: hub.may(*pod(serviceAccountName="sweep")))

        assert [await sweep.may(*request) for request in repairs] == [True] * 3
        assert [await hub.may(*request) for request in repairs] == [False] * 3
        assert await hub.may_apply_lease("va-guard-hub")
        assert not await hub.may_apply_lease("va-guard-sweep")
        assert not await hub.may_apply_lease("another")
        assert not await sweep.may_apply_lease("va-guard-hub")
        for who, own, others in ((hub, "hub", "sweep"), (sweep, "sweep", "hub")):
            assert await who.may_apply_config_map(f"va-guard-history-{own}")
            assert not await who.may_apply_config_map(f"va-guard-history-{others}")
            assert not await who.may_apply_config_map("va-guard")  # the sweep's code
            code = {"metadata": {"name": "va-guard"}}
            assert not await who.may("POST", "configmaps", None, code, namespace)
        assert not await sweep.may(*pod()) and not await sweep.may(*secret())

        token = {"annotations": {"kubernetes.io/service-account.name": "sweep"}}
        assert not await hub.may(*secret("kubernetes.io/service-account-token", **token))
        assert not await hub.may(*pod(serviceAccount="sweep"))
        for request in (pod(), pod(serviceAccountName="users"), secret()):
            assert await hub.may(*request), request
        assert await Account(bed.client, namespace).may(*pod(serviceAccountName="sweep"))


@pytest.mark.smoke
async def test_with_a_sweep_the_hub_cannot_change_what_a_helm_rollback_would_apply(bed):
    namespace, record = await bed.new_namespace(), "sh.helm.release.v1.va-guard.v1"
    for name in (record, "jupyter-ada"):
        await bed.client.create("secrets", {"metadata": {"name": name}}, namespace)
    deployer = {"metadata": {"name": "deployer"}}
    rules = [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"]}]
    binding = {
        "roleRef": {"kind": "Role", "name": "deployer"},
        "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": namespace}],
    }
    await bed.client.create("serviceaccounts", deployer, namespace)
    await bed.client.create("roles", deployer | {"rules": rules}, namespace)
    await bed.client.create("rolebindings", deployer | binding, namespace)

    def create(**metadata):
        return "POST", "secrets", None, {"metadata": metadata}, namespace

    changes = [
        ("DELETE", "secrets", record, None, namespace),
        create(name="sh.helm.release.v1.va-guard.v2"),
        create(generateName="any-", labels={"owner": "helm"}),
    ]
    async with account(bed, namespace) as hub, account(bed, namespace, "deployer") as flux:
        await until(lambda: flux.may(*changes[0]), "the accounts' rights")
        assert [await hub.may(*request) for request in changes] == [True] * 3

        async with granted(bed, "pin", namespace, sweep_account="sweep"):
            await until_refused(lambda: hub.may(*changes[0]))

            for request in changes:
                assert "Helm's release records" in await hub.refusal(*request), request
                assert await flux.may(*request), request
            assert await hub.may("DELETE", "secrets", "jupyter-ada", None, namespace)
            assert await hub.may(*create(name="jupyter-bob"))


async def test_rbac_prints_no_right_that_goes_unused(bed, own_hub):
    hub = await own_hub()

    async def play(situation, driver):
        student = await bed.student(hub, driver)
        await situation(student)
        await until(lambda: not student.attachments, "the repair")

    await asyncio.gather(play(s.node_deleted, CLOUD_DIRECTOR), play(s.stuck_unmount, NFS))
    hub.configure(SPAWNER + 'c.VAGuard.mode = "pin"')  # which looks out for a sweep's Lease
    await hub.restart()

    def watches_leases():
        return any(r["verb"] == "watch" and "/leases" in r["requestURI"] for r in hub.requests())

    await until(watches_leases, "the hub to watch Leases")
    printed = await bed.control_plane.run("va-guard", "rbac", "-n", hub.namespace, "-o", "json")

    def pairs(rules):
        return {(v, name) for rule in rules for v in rule["verbs"] for name in rule["resources"]}

    items = json.loads(printed.stdout)["items"]
    given = pairs(rule for item in items for rule in item.get("rules", []))
    requests = [r for r in hub.requests(guard_only=True) if "review" not in r["requestURI"]]
    used = {
        (r["verb"], "/".join(filter(None, map(r["objectRef"].get, ("resource", "subresource")))))
        for r in requests
    }
    # `requests` leaves out the heartbeat, whose first apply needs both.
    assert await bed.client.get("leases", "va-guard-hub", hub.namespace)
    used |= {("create", "leases"), ("patch", "leases")}
    await until(lambda: "patch" in hub.record_requests(), "the record to be written")
    used |= {(verb, "configmaps") for verb in ("create", *hub.record_requests())}
    assert used - pairs(CHART_RULES) <= given
    # To get one object shows nothing that listing them all does not.
    assert given - used <= {("get", name) for verb, name in used if verb == "list"}
    refusals = [r["responseStatus"] for r in requests if r["responseStatus"]["code"] == 403]
    assert [r for r in refusals if f"va-guard/{hub.namespace}" not in r["message"]] == []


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

    assert "VolumeReleased" in [event["reason"] for event in await student.events()]
