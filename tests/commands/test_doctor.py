import asyncio
import json
import re

import pytest

from jupyterhub_va_guard import __version__
from jupyterhub_va_guard.cli.manifests import MOST_VOLUMES_FOR_POLICIES
from testbed import situations as s
from testbed.cluster.truth import EBS, NFS, NO_ATTACH, RBD, UNLISTED
from testbed.hub.process import SPAWNER
from testbed.processes import until


def problems(result):
    return [item for item in result.items if item["level"] == "problem"]


@pytest.fixture
def doctor(admin):
    async def examine(hub, *flags, code=None, until_it_says=""):
        async def says_it():
            result = await admin("doctor", "-n", hub.namespace, "-o", "json", *flags, code=None)
            if until_it_says in result.stdout:
                return result
            await asyncio.sleep(2)  # each run takes a second of a core

        result = await until(says_it, f"doctor to say {until_it_says!r}")
        assert code in (None, result.returncode), result.stdout
        return result

    return examine


@pytest.mark.smoke
async def test_doctor_leads_from_a_hub_with_no_guard_to_one_that_repairs(
    bed, own_hub, admin, doctor, paste
):
    hub = await own_hub(SPAWNER + "\nc.JupyterHub.spawner_class = 'kubespawner.KubeSpawner'", None)

    absent, no_rights = problems(await doctor(hub, code=1))
    assert "No guard runs" in absent["text"] and "replaced spawner_class" in absent["fix"]
    assert "--mode observe" in no_rights["fix"]  # it asks for no more than it knows is needed
    await paste(no_rights["fix"])
    hub.configure(SPAWNER + "\nc.VAGuard.force_after = '5m'")
    await hub.restart()
    sick = problems(await doctor(hub, code=1, until_it_says=f"{__version__} in mode repair"))
    assert [item["check"] for item in sick] == ["rights"] + ["policies"] * 4
    assert "delete volumeattachments" in sick[0]["text"]
    await paste(sick[0]["fix"])

    well = await doctor(hub, code=0)
    assert {item["level"] for item in well.items} == {"ok"} and "force_after=300" in well.stdout
    assert "differs" in (await doctor(hub, "--user-namespace-prefix=other-", code=1)).stdout
    as_the_hub = (await admin("doctor", "--kubeconfig", hub.kubeconfig)).stdout
    assert re.search("ok +rights", as_the_hub) and re.search("skipped +policies", as_the_hub)
    assert (
        f"did you mean {hub.namespace}"
        in (await admin("doctor", "-n", f"{hub.namespace}x", code=1)).stdout
    )
    assert hub.namespace in {
        x["namespace"] for x in (await admin("doctor", "-A", "-o", "json", code=None)).items
    }

    async def add_volume(number):
        spec = {"capacity": {"storage": "1"}, "accessModes": ["ReadWriteOnce"]}
        spec["csi"] = {"driver": EBS.name, "volumeHandle": f"spare-{number}"}
        volume = {"metadata": {"name": f"spare-{number}"}, "spec": spec}
        await bed.client.create("persistentvolumes", volume)

    for first in range(0, MOST_VOLUMES_FOR_POLICIES + 1, 20):
        await asyncio.gather(*map(add_volume, range(first, first + 20)))
    assert "Let the sweep release volumes" in (await doctor(hub, code=0)).stdout


async def test_doctor_compares_the_hub_with_the_sweep(bed, own_hub, doctor, paste, start_sweep):
    plane = bed.control_plane
    hub = await own_hub(SPAWNER + "\nc.VAGuard.mode = 'pin'")
    alone = await doctor(hub, code=0, until_it_says="in mode pin the hub releases no volume")
    (excess,) = (item for item in alone.items if "does not need" in item["text"])
    await paste(excess["fix"])
    assert "does not need" not in (await doctor(hub)).stdout

    absent, no_rights, *_ = problems(await doctor(hub, "--sweep-account=sweeper", code=1))
    assert "No sweep runs" in absent["text"]
    await paste(no_rights["fix"])
    token = await plane.token(hub.namespace, "sweeper")
    kubeconfig = plane.write_kubeconfig("sweeper", token, namespace=hub.namespace)
    words = ("--apply", "--every=1h")
    sweep = await start_sweep(hub, *words, f"--force-drivers={RBD.name}", kubeconfig=kubeconfig)
    differing = await doctor(hub, code=1, until_it_says="sweeper has the rights of the sweep")
    assert [item["text"] for item in problems(differing)] == [
        f"force_drivers is empty in the hub, and {RBD.name} in the sweep."
    ]

    sweep.kill()
    await start_sweep(hub, *words, kubeconfig=kubeconfig)

    async def is_well():
        return {item["level"] for item in (await doctor(hub)).items} == {"ok"}

    await until(is_well, "the hub and the sweep to agree")
    await bed.grant(hub.namespace, "pin", verb="delete", sweep_account="sweeper")


async def test_doctor_lists_a_new_hub_that_has_no_claims_and_no_guard(bed, admin):
    namespace = await bed.new_namespace()
    labels = {"app": "jupyterhub", "component": "hub"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "hub", "image": "i"}]}}
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    deployment = {"metadata": {"name": "hub", "labels": labels}, "spec": spec}
    await bed.client.create("deployments", deployment, namespace)

    found = (await admin("doctor", "-A", "-o", "json", code=1)).items

    texts = [item["text"] for item in found if item["namespace"] == namespace]
    assert f"No guard runs in the hub in {namespace}." in texts
    assert "wrong namespace" not in str(texts)
    await bed.client.delete("deployments", "hub", namespace)


async def test_only_the_api_servers_clock_says_whether_a_guard_is_alive(bed, admin):
    namespace = await bed.new_namespace()
    settings = {"version": "1\033[2J", "mode": "pin", "force_after": 120}
    settings |= {"exclusive_drivers": [], "force_drivers": []}

    async def say(name, renewed, **more):
        metadata = {
            "name": f"va-guard-{name}",
            "labels": {"app.kubernetes.io/name": "va-guard"},
            "annotations": {"va-guard/settings": json.dumps(settings | more)},
        }
        spec = {"holderIdentity": name, "renewTime": f"{renewed}-01-01T00:00:00.000000Z"}
        return await bed.client.create("leases", {"metadata": metadata, "spec": spec}, namespace)

    async def alive():
        result = await admin("doctor", "-n", namespace, "-o", "json", code=None)
        return {guard["place"]: guard["alive"] for guard in result.data["guards"]}

    await say("hub", 2001)
    await say("sweep", 2001, user_namespace_prefix="x'; id; '")
    assert await alive() == {"hub": True}
    assert "is not valid" in (await admin("doctor", "-n", namespace, code=1)).stderr

    await bed.client.delete("leases", "va-guard-sweep", namespace)
    lease = await say("sweep", 2999)
    (entry,) = lease["metadata"]["managedFields"]
    long_ago = {"managedFields": [entry | {"manager": "stopped", "time": "2001-01-01T00:00:00Z"}]}
    await bed.client.patch("leases", "va-guard-sweep", {"metadata": long_ago}, namespace)
    assert await alive() == {"hub": True, "sweep": False}


async def test_doctor_compares_each_driver_with_what_is_in_the_cluster(hub, doctor, arrange, paste):
    unanswered, unattached, *_ = await arrange(
        (s.clean_stop, EBS), (None, NO_ATTACH), (None, RBD), (None, NFS), (None, UNLISTED)
    )
    await asyncio.gather(
        unattached.attach_behind_the_controller(unattached.a, wait=False),
        unanswered.attach_behind_the_controller(unanswered.a, wait=False, attacher="gone.example"),
    )

    result = await doctor(hub, "--force-drivers=tpyo.io", code=1, until_it_says="no attacher")
    found = [item for item in result.items if item["check"] == "drivers"]

    for level, text in [
        ("ok", f"{EBS.name} (1 volume) is classed exclusive"),
        ("ok", f"{NFS.name} (1 volume) is classed network-filesystem"),
        ("ok", f"{RBD.name} (1 volume) is classed block"),
        ("note", f"{UNLISTED.name} (1 volume) is classed block"),
        ("note", "tpyo.io is in the guard's options"),
        ("problem", "needs no attach, but has 1 attachment left"),
        ("problem", "nothing keeps two nodes from writing"),
    ]:
        assert any(item["level"] == level and text in item["text"] for item in found), text
    assert all(item["fix"] for item in found if item["level"] != "ok")
    await paste(next(item["fix"] for item in found if "attachment left" in item["text"]))
    await until(lambda: not unattached.attachments, "the attachment to go")
