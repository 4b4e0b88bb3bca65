"""A spawn that has nothing in its way is as with plain KubeSpawner, and costs no request."""

import re

import pytest

from jupyterhub_va_guard.kube import rights
from testbed import situations as s
from testbed.bed import CHART_RULES
from testbed.cluster.truth import NFS, NO_ATTACH
from testbed.hub.process import PLAIN
from testbed.processes import until


async def wait_for_start_up(bed, hub):
    """The guard's first lists and its check of its rights belong to no spawn."""
    await hub.until_watching()

    def has_checked_its_last_right():
        reviews = sum("review" in r["objectRef"]["resource"] for r in hub.requests())
        return reviews >= len(rights.FROM_KUBESPAWNER) + len(rights.FOR_MODE["repair"])

    await until(has_checked_its_last_right, "the check of the rights")


@pytest.mark.smoke
async def test_healthy_spawn_is_the_same_as_kubespawners(bed, own_hub, entry_point):
    hub = await own_hub(PLAIN)
    student = await bed.student(hub)

    async def stop():
        await student.stop_and_detach()
        await hub.until_idle()

    async def start_and_observe():
        position, log_position = bed.control_plane.audit_position(), len(hub.log)
        spawn = await student.spawn()
        pod = student.pod()
        for container in pod["spec"]["containers"]:
            del container["terminationMessagePolicy"]
            container["env"] = [
                e for e in container["env"] if not re.search("TOKEN|COURSE", e["name"])
            ]
        manifest = pod["spec"], pod["metadata"]["labels"], pod["metadata"]["annotations"]
        requests = [r for r in hub.requests(position) if r["verb"] not in ("list", "watch")]
        assert spawn.succeeded and not spawn.guard_messages
        assert not re.search("va-guard|modify_pod_hook", hub.log[log_position:])
        await stop()
        # KubeSpawner repeats a request that takes 3 s, so its own count once each.
        asked = []
        for request in requests:
            what = (request["verb"], request["objectRef"]["resource"])
            if what not in asked or request["userAgent"] == "va-guard":
                asked.append(what)
        return manifest, asked

    await stop()
    plain_manifest, plain_requests = await start_and_observe()
    hub.configure(entry_point)
    await hub.restart()
    await bed.student(hub)
    await wait_for_start_up(bed, hub)

    manifest, requests = await start_and_observe()
    assert manifest == plain_manifest
    assert requests == plain_requests


async def test_new_user_costs_no_request(bed, own_hub):
    hub = await own_hub()
    await bed.student(hub)
    await wait_for_start_up(bed, hub)
    student = await bed.new_student(hub)
    position = bed.control_plane.audit_position()

    spawn = await student.begin_spawn()
    await spawn.until_it_says("nodes are available")
    await until(lambda: student.disk, "the volume")

    assert hub.requests(position, guard_only=True) == []
    await bed.cluster.add_node("late", student.zone)
    assert (await spawn).succeeded and not student.log()


@pytest.mark.parametrize("lacking", ["list", "watch"])
async def test_hub_that_may_not_watch_claims_spawns_plainly_and_warns_once(bed, own_hub, lacking):
    namespace = await bed.new_namespace()
    [core, events] = CHART_RULES
    claims = "persistentvolumeclaims"
    rules = [
        events,
        core | {"resources": [name for name in core["resources"] if name != claims]},
        core | {"resources": [claims], "verbs": [v for v in core["verbs"] if v != lacking]},
    ]
    await bed.client.patch("roles", "hub", {"rules": rules}, namespace)
    hub = await own_hub(namespace=namespace)
    student = await bed.student(hub)
    await s.just_stopped(student)

    assert (await student.spawn()).succeeded
    assert student.node() is student.b and not await hub.metric("up")

    def refusals():
        return sum(r["responseStatus"]["code"] == 403 for r in hub.requests(guard_only=True))

    await until(lambda: refusals() >= 3, "the guard to try again")
    [warning] = [line for line in hub.guard_lines() if line.startswith("[W ")]
    assert f'missing-rights rights="{lacking} {claims}"' in warning


async def test_claim_in_a_profiles_own_namespace_is_guarded(bed, own_hub):
    hub = await own_hub()
    await bed.student(hub)
    elsewhere = await bed.new_namespace()
    subjects = [{"kind": "ServiceAccount", "name": "hub", "namespace": hub.namespace}]
    await bed.client.patch("rolebindings", "hub", {"subjects": subjects}, elsewhere)
    student = await bed.new_student(hub)
    student.namespace = elsewhere
    await student.settle_in(namespace=elsewhere)
    await student.open_viewer(student.a)
    await student.stop()

    assert (await student.spawn(namespace=elsewhere)).succeeded
    assert student.node() is student.a


async def test_claim_that_got_another_volume_since_the_last_stop_is_guarded(bed, hub):
    student = await bed.student(hub)
    await student.stop_and_detach()
    await hub.until_idle()
    await bed.client.delete("persistentvolumeclaims", student.claim, hub.namespace)
    await until(lambda: not student.disk, "the claim to go")
    await student.create_claim(student.claim)
    await until(lambda: student.disk, "the new volume")
    await student.open_viewer(student.a)

    assert (await student.spawn()).succeeded
    assert student.node() is student.a
    assert not student.log("va-guard: withdraw")  # pinned from the first


async def test_volume_for_many_nodes_costs_no_request_and_no_pin(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub, NFS, storage_access_modes=["ReadWriteMany"])
    await wait_for_start_up(bed, hub)
    position = bed.control_plane.audit_position()

    spawn = await student.spawn("second")

    assert spawn.succeeded and not spawn.guard_messages
    assert student.node("second") is student.b
    assert hub.requests(position, guard_only=True) == []


async def test_attachment_left_for_a_driver_that_needs_none_is_ignored(bed, hub):
    student = await bed.student(hub, NO_ATTACH)
    await student.stop()
    await student.attach_behind_the_controller(student.a, wait=False)

    spawn = await student.spawn()

    assert spawn.succeeded and not spawn.guard_messages and not student.log()


async def test_spawn_without_any_claim_is_left_alone(bed, hub):
    student = await bed.student(hub, volumes=[], volume_mounts=[], storage_pvc_ensure=False)
    await student.stop()

    assert not student.log()
