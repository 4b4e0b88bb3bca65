"""The world changes, or the API misleads, between the guard's reads and its write."""

import asyncio

from aiohttp import web

from testbed import situations as s
from testbed.api_proxy import failure, is_from_guard
from testbed.hub import SPAWNER
from testbed.kubelet import SHUTDOWN_TAINT
from testbed.processes import until
from testbed.truth import CLOUD_DIRECTOR, NFS

# Past the settle time, so that a release which must not happen has had its chance.
GIVE_UP = 27


def on_first(hub, method, path_part, action):
    """Run `action` once, while the guard's first such request is on its way."""

    async def interfere(request):
        if is_from_guard(request) and request.method == method and path_part in request.path:
            hub.proxy.interfere = None
            await action()

    hub.proxy.interfere = interfere


def just_before(hub, method, path_part, action):
    """The guard gives a request 10 s, so `action` must not wait for anything that backs off."""
    done = asyncio.Event()

    async def act():
        await action()
        done.set()

    on_first(hub, method, path_part, act)
    return until(done.is_set, f"the guard to {method} {path_part}")


def volume_writes(hub):
    return [write for write in hub.guard_writes() if write[1] in ("nodes", "volumeattachments")]


async def test_only_the_one_entry_leaves_the_nodes_list(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await s.node_powered_off(student)
    newcomer = "kubernetes.io/csi/other.example.com^newcomer"

    async def list_grows():
        status = {"volumesInUse": [*student.a.volumes_in_use, newcomer]}
        await bed.client.patch("nodes", f"{student.a.name}/status", {"status": status})

    overtaken = just_before(hub, "PATCH", "/nodes/", list_grows)

    assert (await student.spawn()).succeeded

    await overtaken
    assert student.a.volumes_in_use == [newcomer]


async def test_attachment_that_was_replaced_under_its_name_is_not_deleted(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await s.forgotten_attachment_on_full_node(student)
    await student.b.cordon()

    async def replace_it_with_one_in_use():
        await bed.client.delete("volumeattachments", student.disk.attachment_name(student.a.name))
        await until(lambda: not student.attachments, "the old attachment to go")
        await student.open_viewer(student.a, wait=False)
        await until(lambda: student.attachments, "the new attachment")

    overtaken = just_before(hub, "DELETE", "/volumeattachments/", replace_it_with_one_in_use)
    spawn = await student.begin_spawn()
    await overtaken

    await spawn.until_it_says("in use by the program")
    assert "deletionTimestamp" not in student.attachments[student.a.name]["metadata"]
    assert not student.log("va-guard: release")


async def test_pod_that_arrives_after_the_decision_stops_the_write(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await s.forgotten_attachment_on_full_node(student)
    spawn = await student.begin_spawn()
    await spawn.until_it_says("Checking whether")

    await just_before(
        hub, "POST", "accessreviews", lambda: student.open_viewer(student.a, wait=False)
    )

    await spawn.until_it_says("in use by the program")
    assert volume_writes(hub) == []


async def test_pod_that_is_not_scheduled_yet_counts_as_a_holder(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub, NFS)
    await student.open_viewer(None)
    await s.stuck_unmount_on_full_node(student)

    spawn = await student.spawn(start_timeout=GIVE_UP)

    assert "in use by the program" in spawn.failure
    assert volume_writes(hub) == []


async def test_evidence_that_took_too_long_to_gather_is_void(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)

    async def slow_pod_lists(request):
        if is_from_guard(request) and request.path.endswith("/pods"):
            await asyncio.sleep(2)

    hub.proxy.interfere = slow_pod_lists
    await s.node_powered_off(student)
    spawn = await student.begin_spawn()

    await hub.until_it_logs("the reads took over 3 s; not written")
    assert volume_writes(hub) == []
    hub.proxy.interfere = None
    assert (await spawn).succeeded


async def test_failed_read_is_not_taken_for_an_answer(bed, own_hub):
    async def play(path_part, answer):
        hub = await own_hub(proxied=True)
        student = await bed.student(hub, NFS)
        await s.open_in_viewer_on_full_node(student)

        async def mislead(request):
            return answer() if is_from_guard(request) and path_part in request.path else None

        hub.proxy.interfere = mislead
        assert (await student.spawn(start_timeout=GIVE_UP)).failure
        assert student.log("va-guard: error") and not student.log("rule=5")
        assert volume_writes(hub) == []

    await asyncio.gather(
        play("/pods", lambda: failure(403)),
        play("/nodes/", lambda: web.Response(status=404, text="a gateway's own page")),
    )


async def test_stale_watch_justifies_no_write(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    hub.proxy.watches_are_frozen = True  # it goes on showing the volume on A
    await student.stop_and_detach()
    await student.a.destroy()
    student.b.starts_pods = False
    position = bed.control_plane.audit_position()

    spawn = await student.begin_spawn()

    def looks():
        reads = hub.requests(position, guard_only=True)
        return sum(read["objectRef"]["resource"] == "volumeattachments" for read in reads)

    await until(lambda: looks() >= 18, "looks to outlast the settle time")
    student.b.starts_pods = True
    assert (await spawn).succeeded and not spawn.guard_messages
    assert hub.guard_writes() == []


async def test_watch_recovers_from_an_expired_version(bed, own_hub):
    hub = await own_hub(proxied=True)
    first = await bed.student(hub)
    hub.proxy.watches_are_frozen = True
    student = await bed.student(hub)
    await s.stuck_unmount(student)

    await hub.proxy.break_watches(expired=True)
    hub.proxy.watches_are_frozen = False

    assert (await student.spawn()).succeeded
    assert student.node() is student.a and not first.log()


async def test_finalizer_is_not_dropped_until_the_attachment_is_on_record(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub, CLOUD_DIRECTOR)
    refused = []

    async def refuse_events(request):
        if is_from_guard(request) and b"FinalizerDropped" in await request.read():
            refused.append(request)
            return failure(500)

    hub.proxy.interfere = refuse_events
    await s.node_deleted(student)
    name = student.disk.attachment_name(student.a.name)
    await until(lambda: student.log("va-guard: release"), "the release")

    await until(lambda: len(refused) >= 2, "two tries")
    assert bed.cluster.attachments[name]["metadata"]["finalizers"]
    hub.proxy.interfere = None

    await until(lambda: not student.attachments, "the dead attachment to go")
    (event,) = [e for e in await student.events() if e["reason"] == "FinalizerDropped"]
    assert name in event["message"] and student.disk.handle in event["message"]


async def test_attachment_that_was_replaced_under_its_name_keeps_its_finalizer(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub, CLOUD_DIRECTOR)
    old = student.attachments[student.a.name]
    name, finalizers = old["metadata"]["name"], old["metadata"]["finalizers"]

    async def replace_it():
        await bed.client.patch("volumeattachments", name, {"metadata": {"finalizers": []}})
        new = {"metadata": {"name": name, "finalizers": finalizers}, "spec": old["spec"]}
        await bed.client.create("volumeattachments", new)

    overtaken = just_before(hub, "PATCH", "/volumeattachments/", replace_it)
    await s.node_deleted(student)
    await bed.client.delete("volumeattachments", name)
    await overtaken

    await until(lambda: ("patch", "volumeattachments") in hub.guard_writes(), "it to arrive")
    assert (await bed.client.get("volumeattachments", name))["metadata"]["finalizers"] == finalizers


async def test_dead_server_is_not_removed_on_evidence_that_took_too_long(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    reviews = []

    async def slow_pod_lists(request):
        if is_from_guard(request) and request.path.endswith("/pods"):
            await asyncio.sleep(2)
        elif not student.a.is_ready and request.path.endswith("accessreviews"):
            reviews.append(request)  # the last step before the write

    hub.proxy.interfere = slow_pod_lists
    await student.a.shut_down()
    stopping = asyncio.create_task(student.stop())

    await until(lambda: len(reviews) >= 2, "two looks")
    assert hub.guard_writes() == []
    hub.proxy.interfere = None
    await stopping
    assert student.log("va-guard: remove-server")


async def test_removal_of_a_dead_server_is_logged_though_no_answer_comes(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    name = student.pod()["metadata"]["name"]

    async def delete_it_and_say_nothing():
        await bed.client.delete("pods", name, student.namespace, gracePeriodSeconds=0)
        await asyncio.Future()

    on_first(hub, "DELETE", "/pods/", delete_it_and_say_nothing)
    await student.a.shut_down()

    await student.stop()

    assert student.log("va-guard: remove-server")


async def test_release_is_logged_though_no_answer_comes(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await s.forgotten_attachment_on_full_node(student)
    name = student.disk.attachment_name(student.a.name)

    async def delete_it_and_say_nothing():
        await bed.client.delete("volumeattachments", name)
        await asyncio.Future()

    on_first(hub, "DELETE", "/volumeattachments/", delete_it_and_say_nothing)

    assert (await student.spawn()).succeeded

    assert student.log("va-guard: release")


async def test_entry_that_the_guard_removed_is_no_proof_of_an_unmount(bed, own_hub):
    """A suspended machine resumes with the disk mounted, before the controller has detached it."""
    hub = await own_hub()
    student = await bed.student(hub)
    await student.a.cordon()
    student.a.stick_unmounts()
    await s.node_cut_off(student)
    spawn = await student.begin_spawn()
    await until(lambda: student.pod() and student.node(), "the pod to be bound")
    with bed.control_plane.controller_manager.paused():
        await student.a.taint(SHUTDOWN_TAINT)
        await student.until_logged("va-guard: release")
        student.a.reports_volumes = False
        student.a.come_back()

        await student.until_logged("reason=unproven")

        assert volume_writes(hub) == [("patch", "nodes")]
        student.a.reports_volumes = True
        await until(lambda: student.a.volumes_in_use, "the kubelet to list the volume again")
        await student.stop()
        student.a.power_off()
    await spawn


async def test_pod_that_replaced_a_dead_server_under_its_name_is_not_deleted(bed, own_hub):
    hub = await own_hub(SPAWNER + "c.Spawner.poll_interval = 1", proxied=True)
    student = await bed.student(hub)
    name = student.pod()["metadata"]["name"]

    async def replace_it():
        await bed.client.delete("pods", name, hub.namespace, gracePeriodSeconds=0)
        spec = {"containers": [{"name": "main", "image": "none"}]}
        await bed.client.create("pods", {"metadata": {"name": name}, "spec": spec}, hub.namespace)

    overtaken = just_before(hub, "DELETE", "/pods/", replace_it)
    await student.a.shut_down()
    await overtaken

    await until(lambda: ("delete", "pods") in hub.guard_writes(), "the request to arrive")
    assert await bed.client.get("pods", name, hub.namespace)


async def test_claim_that_only_names_anothers_volume_gives_no_power_over_it(bed, own_hub):
    hub = await own_hub()
    owner, intruder = await bed.student(hub, NFS), await bed.new_student(hub)
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
        "volumeName": owner.disk.volume,
    }
    claim = {"metadata": {"name": "borrowed"}, "spec": spec}
    await bed.client.create("persistentvolumeclaims", claim, hub.namespace)

    spawn = await intruder.spawn(pvc_name="borrowed", start_timeout=GIVE_UP)

    assert spawn.failure and not spawn.guard_messages
    assert volume_writes(hub) == []
