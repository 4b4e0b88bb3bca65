"""The world changes, or the API misleads, between the guard's reads and its write."""

import asyncio

import pytest
from aiohttp import web

from testbed import situations as s
from testbed.cluster.truth import CLOUD_DIRECTOR, EBS, NFS, SCALEWAY
from testbed.control_plane.api_proxy import failure, is_from_guard
from testbed.hub.process import SPAWNER
from testbed.processes import until
from testbed.simulated.kubelet import SHUTDOWN_TAINT

# Past the settle time, so that a release which must not happen has had its chance.
GIVE_UP = 27


def on_first(hub, method, path_part, action, body_part):
    """Run `action` once, while the guard's first such request is on its way."""

    async def interfere(request):
        is_it = request.method == method and path_part in request.path
        if is_from_guard(request) and is_it and body_part in await request.read():
            hub.proxy.interfere = None
            await action()

    hub.proxy.interfere = interfere


def just_before(hub, method, path_part, action, body_part=b""):
    """The guard gives a request 20 s, so `action` must not wait for anything that backs off."""
    done = asyncio.Event()

    async def act():
        await action()
        done.set()

    on_first(hub, method, path_part, act, body_part)
    return until(done.is_set, f"the guard to {method} {path_part}")


def until_rounds(hub, node, count):
    """Each round of repairs reads the node afresh."""

    def rounds():
        subjects = [read["objectRef"] for read in hub.requests(guard_only=True)]
        return sum((x["resource"], x.get("name")) == ("csinodes", node.name) for x in subjects)

    return until(lambda: rounds() >= count, f"{count} rounds of repairs")


def volume_writes(hub):
    return [write for write in hub.guard_writes() if write[1] in ("nodes", "volumeattachments")]


async def test_only_the_one_entry_leaves_the_nodes_list(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    newcomer = "kubernetes.io/csi/other.example.com^newcomer"

    async def list_grows():
        status = {"volumesInUse": [*student.a.volumes_in_use, newcomer]}
        await bed.client.patch("nodes", f"{student.a.name}/status", {"status": status})

    overtaken = just_before(hub, "PATCH", "/nodes/", list_grows)
    await s.node_powered_off(student)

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


async def test_pod_that_the_watch_has_missed_stops_the_write(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await s.forgotten_attachment(student)

    async def viewer_arrives_unseen():
        hub.proxy.watches_are_frozen = True
        await student.open_viewer(student.a, wait=False)

    await just_before(hub, "POST", "accessreviews", viewer_arrives_unseen)

    await until_rounds(hub, student.a, 3)
    assert volume_writes(hub) == []


async def test_pod_that_is_not_scheduled_yet_counts_as_a_holder(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub, NFS)
    await student.open_viewer(None)
    await s.stuck_unmount_on_full_node(student)

    spawn = await student.spawn(start_timeout=GIVE_UP)

    assert "in use by the program" in spawn.failure
    assert volume_writes(hub) == []


@pytest.mark.parametrize(
    ("situation", "driver"),
    [(s.stuck_unmount, NFS), (s.forgotten_attachment, EBS)],
    ids=["network-filesystem", "unmounted"],
)
async def test_pod_keeps_off_a_node_from_which_a_sweep_may_be_releasing_its_volume(
    bed, own_hub, situation, driver
):
    """A hub that has just started cannot know for how long the sweep has been timing it."""
    hub = await own_hub()
    student = await bed.student(hub, driver)
    await student.a.taint("testbed/second-choice", on=False)
    await student.b.taint("testbed/second-choice", "PreferNoSchedule")
    await situation(student)
    await hub.restart()
    await hub.until_watching()

    spawn = await student.spawn()

    assert spawn.succeeded and student.node() is student.b
    assert not student.log("va-guard: pin")


async def test_repairs_happen_when_every_request_takes_half_a_second(bed, own_hub):
    hub = await own_hub(proxied=True)
    off, deleted, forgotten, shared = [await bed.student(hub, d) for d in (EBS, EBS, EBS, NFS)]

    async def slow(request):
        await asyncio.sleep(0.5)

    hub.proxy.interfere = slow
    await asyncio.gather(
        off.a.shut_down(),
        deleted.a.destroy(),
        s.forgotten_attachment(forgotten),
        s.stuck_unmount(shared),
    )

    students = off, deleted, forgotten, shared
    await until(lambda: not any(student.attachments for student in students), "the repairs")


async def test_failed_read_is_not_taken_for_an_answer(bed, own_hub):
    async def play(path_part, answer):
        hub = await own_hub(proxied=True)
        student, misled = await bed.student(hub), []

        async def mislead(request):
            if (
                is_from_guard(request)
                and path_part in request.path
                and "watch" not in request.query
            ):
                misled.append(request)
                return answer()

        hub.proxy.interfere = mislead
        await s.node_deleted(student)
        await until(lambda: len(misled) >= 4, "a few rounds")
        assert hub.guard_lines("va-guard: error stage=repair") and volume_writes(hub) == []
        hub.proxy.interfere = None
        await until(lambda: not student.attachments, "the repair, once the reads work")

    await asyncio.gather(
        play("/pods", lambda: failure(403)),
        play("/nodes/", lambda: web.Response(status=404, text="a gateway's own page")),
    )


async def test_stale_watch_justifies_no_write(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)

    async def machine_boots_unseen():
        hub.proxy.watches_are_frozen = True
        student.a.boot()
        await until(lambda: student.a.has_mounted(student.disk), "the mount")

    overtaken = just_before(hub, "POST", "accessreviews", machine_boots_unseen)
    await student.a.shut_down()
    await overtaken

    await until_rounds(hub, student.a, 1)
    student.a.come_back()
    await until(lambda: student.a.is_ready, "the node to be Ready")
    assert hub.guard_writes() == []


async def test_attachment_that_the_watch_has_missed_stops_a_detach_from_anyone(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub, SCALEWAY)
    await s.forgotten_attachment(student)

    async def disk_moves_unseen():
        hub.proxy.watches_are_frozen = True
        student.disk.plugged_into.clear()
        await student.open_viewer(student.b)

    await just_before(hub, "POST", "accessreviews", disk_moves_unseen)

    await until_rounds(hub, student.a, 3)
    assert volume_writes(hub) == [] and student.b.has_mounted(student.disk)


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
        hub.proxy.watches_are_frozen = True  # or the new one would be judged in its turn
        await bed.client.patch("volumeattachments", name, {"metadata": {"finalizers": []}})
        new = {"metadata": {"name": name, "finalizers": finalizers}, "spec": old["spec"]}
        await bed.client.create("volumeattachments", new)

    overtaken = just_before(hub, "PATCH", "/volumeattachments/", replace_it, b"finalizers")
    await s.node_deleted(student)
    await bed.client.delete("volumeattachments", name)
    await overtaken

    await until(lambda: ("patch", "volumeattachments") in hub.guard_writes(), "it to arrive")
    assert (await bed.client.get("volumeattachments", name))["metadata"]["finalizers"] == finalizers


async def test_write_with_no_answer_is_unconfirmed_until_the_watch_shows_it(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    pod, attachment = (
        student.pod()["metadata"]["name"],
        student.disk.attachment_name(student.a.name),
    )

    async def lose_the_answer(request):
        if is_from_guard(request) and request.method == "DELETE":
            return failure(504)

    hub.proxy.interfere = lose_the_answer
    await student.a.destroy()
    await student.until_logged("va-guard: unconfirmed", "how=remove-server")
    assert not student.log("va-guard: remove-server")
    await bed.client.delete("pods", pod, student.namespace, gracePeriodSeconds=0)
    await student.until_logged("va-guard: remove-server", "confirmed=by-watch")

    await student.until_logged("va-guard: unconfirmed", "how=delete-attachment")
    assert await hub.metric("decisions_total", action="release") == 0
    await bed.client.delete("volumeattachments", attachment)

    await student.until_logged("va-guard: release", "confirmed=by-watch")
    assert await hub.metric("decisions_total", action="release") == 1


async def test_label_stays_only_for_its_write_and_one_left_by_a_crash_is_removed(bed, own_hub):
    hub = await own_hub()
    running, off = [await bed.student(hub) for _ in range(2)]
    label = {"metadata": {"labels": {f"va-guard/{hub.namespace}": "writing"}}}
    subjects = [
        ("nodes", running.a.name),
        ("volumeattachments", running.disk.attachment_name(running.a.name)),
    ]

    async def as_if_in_mid_write():
        for subject in subjects:
            await bed.client.patch(*subject, label)

    await hub.restart(while_down=as_if_in_mid_write)
    await off.a.shut_down()
    await off.until_logged("va-guard: release")

    for subject in (*subjects, ("nodes", off.a.name)):
        labels = (await bed.client.get(*subject))["metadata"].get("labels", {})
        assert not any(key.startswith("va-guard/") for key in labels)
    # Kubernetes answers a release with a write for each volume, which the label would slow.
    patches = [
        r["requestObject"]
        for r in hub.requests()
        if r["responseStatus"]["code"] == 200 and r["verb"] == "patch"
    ]
    (release,) = (patch for patch in patches if "status" in patch)
    assert release["metadata"]["labels"] == {f"va-guard/{hub.namespace}": None}


async def test_label_that_its_own_writer_removes_first_is_no_error(bed, own_hub):
    hub = await own_hub(proxied=True)
    node = await bed.cluster.add_node("labelled")

    def label(value):
        labels = {f"va-guard/{hub.namespace}": value}
        return bed.client.patch("nodes", node.name, {"metadata": {"labels": labels}})

    def answers():
        return [r["responseStatus"]["code"] for r in hub.requests() if r["verb"] == "patch"]

    is_overtaken = just_before(hub, "PATCH", "/nodes/labelled", lambda: label(None))
    await label("writing")
    await is_overtaken

    assert await until(answers, "the API server to answer") == [409]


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

    spawn = await intruder.spawn(pvc_name="borrowed", start_timeout=8)

    assert "no machine that can use your files" in spawn.failure
    assert not intruder.log(owner.disk.volume) and volume_writes(hub) == []
