"""The simulated faults show in the API as upstream's do. No guard runs here."""

import asyncio
import json
from datetime import UTC, datetime
from time import monotonic

import aiohttp
import pytest

from testbed import situations as s
from testbed.cluster import error_texts
from testbed.cluster.cluster import HIGH_PRIORITY
from testbed.cluster.csi import LONGEST_RETRY_SECONDS
from testbed.cluster.node import GPU, KARPENTER_FINALIZER
from testbed.cluster.truth import EBS, LONGHORN, LOST_WRITES, PULLED, SCALEWAY
from testbed.control_plane.late_watch import LateWatch
from testbed.hub.process import PLAIN
from testbed.hub.student import WITH_SUBPATH
from testbed.processes import until
from testbed.simulated.kubelet import CPUS, REAL_PACE
from testbed.simulated.node import DEVICE_NOT_FOUND


@pytest.fixture
async def hub(shared_hub):
    return await shared_hub(PLAIN + "c.Spawner.consecutive_failure_limit = 0")


@pytest.fixture
async def student(bed, hub):
    """With a stopped server and a free disk. The next pod goes to node B."""
    student = await bed.student(hub)
    await s.clean_stop(student)
    return student


async def until_event(student, reason, words, count=1):
    async def find():
        events = await student.pod_events(reason) if student.pod() else []
        return [e for e in events if words in e["message"] and e["count"] >= count]

    return await until(find, f"{reason}: {words}")


def attach_error(student):
    return student.attachments.get(student.b.name, {}).get("status", {}).get("attachError")


async def until_attach_error(student):
    return (await until(lambda: attach_error(student), "an attach error"))["message"]


async def until_container(student, state):
    """Returns the status of the server's container, once it is in that state."""

    def find():
        statuses = student.pod()["status"].get("containerStatuses", ()) if student.pod() else ()
        return next((status for status in statuses if state in str(status["state"])), None)

    return await until(find, f"the container to be {state}")


async def test_failing_mount_repeats_one_event(student):
    student.b.mount_error = DEVICE_NOT_FOUND
    spawn = await student.begin_spawn()

    (event,) = await until_event(student, "FailedMount", "device not found", count=3)

    assert event["source"] == {"component": "kubelet", "host": student.b.name}
    assert student.disk.entry in student.b.volumes_in_use
    student.b.mount_error = None
    assert (await spawn).succeeded


async def test_slow_mount_times_out_on_the_way_and_succeeds(student):
    student.disk.mount_seconds, student.b.mount_timeout = 4, 1

    assert (await student.spawn()).succeeded

    first, second = await student.pod_events("FailedMount")
    assert "DeadlineExceeded" in first["message"] and "Aborted" in second["message"]


async def test_hanging_unstage_holds_up_a_mount_until_it_ends(bed, hub):
    student = await bed.student(hub)
    student.a.mount_timeout = 2
    await student.b.cordon()
    await s.unstage_hanging(student)
    spawn = await student.begin_spawn()

    await until_event(student, "FailedMount", "Aborted")

    student.a.hang_unstages(False)
    assert (await spawn).succeeded


async def test_failing_pull_backs_off(student):
    student.b.pull_error = "no space left on device"
    await student.begin_spawn()

    await until_event(student, "BackOff", "Back-off pulling image")

    def waiting_reason():
        return student.pod()["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]

    await until(lambda: waiting_reason() == "ImagePullBackOff", "the pod's status")
    assert any("no space left" in e["message"] for e in await student.pod_events("Failed"))


async def test_slow_attach_times_out_on_the_way_and_succeeds(student):
    student.disk.attach_seconds, student.disk.attach_timeout = 4, 1
    spawn = await student.begin_spawn()

    assert "DeadlineExceeded" in await until_attach_error(student)
    assert (await spawn).succeeded


async def test_attach_fails_on_one_node_only(student):
    student.b.attach_error = "rpc error: code = Internal desc = no free slot"
    await student.begin_spawn()
    await until_event(student, "FailedAttachVolume", "no free slot")
    await student.stop()
    await student.b.cordon()

    assert (await student.spawn()).succeeded


async def test_attach_fails_where_the_csinode_lacks_the_driver(bed, student):
    await student.b.remove_driver(EBS)
    await student.begin_spawn()

    assert "does not contain driver" in await until_attach_error(student)
    csi_node = await bed.client.get("csinodes", student.b.name)
    assert EBS.name not in [driver["name"] for driver in csi_node["spec"]["drivers"]]


@pytest.mark.parametrize("named_by", ["id", "name"])
async def test_attach_error_names_a_holder_that_no_attachment_shows(student, named_by):
    student.a.hold_without_attachment(student.disk, named_by)
    await student.begin_spawn()

    error = await until_attach_error(student)

    assert (student.a.machine.id in error) == (named_by == "id")
    assert (student.a.name in error) == (named_by == "name")
    assert list(student.attachments) == [student.b.name]


async def test_detach_that_is_not_made_is_told_late_in_ever_new_and_rarer_errors(bed, hub):
    student = await bed.student(hub)
    student.disk.longest_retry = LONGEST_RETRY_SECONDS
    await s.detach_not_made(student)
    await student.begin_spawn()
    errors = {}

    def has_failed_four_times():
        if error := attach_error(student):
            errors[error["message"]] = datetime.fromisoformat(error["time"])
        return len(errors) >= 4

    await until(has_failed_four_times, "four attach errors")

    for text in errors:
        assert "code = Internal" in text and text.index("is already attached to an instance") > 300
        assert student.b.machine.id in text and student.a.machine.id not in text
    assert (max(errors.values()) - min(errors.values())).total_seconds() >= 1 + 2 + 4
    await student.stop()
    await student.b.cordon()
    assert (await student.spawn()).succeeded


async def test_one_attach_error_stands_unchanged_through_a_slow_retry(student):
    student.disk.next_attach_error, student.disk.attach_seconds = error_texts.ATTACHMENT_LIMIT, 4
    spawn = await student.begin_spawn()
    seen = []

    def is_attached():
        seen.append(attach_error(student))
        return student.disk.plugged_into

    await until(is_attached, "the retry to end")

    errors = list(filter(None, seen))
    assert len(errors) > 1 and all(error == errors[0] for error in errors)
    assert (await spawn).succeeded and not attach_error(student)


async def test_corrupt_filesystem_fails_the_mount(student):
    student.disk.mount_error = error_texts.CORRUPT_FILESYSTEM
    await student.begin_spawn()

    await until_event(student, "FailedMount", "RUN fsck MANUALLY", count=2)


async def test_subpath_fails_after_the_sandbox_is_up(student):
    student.b.subpath_fails = True
    await student.begin_spawn(**WITH_SUBPATH)

    container = await until_container(student, "CreateContainerConfigError")

    assert 'subPath for volumeMount "home"' in container["state"]["waiting"]["message"]
    assert student.pod()["status"]["podIP"] and student.b.has_mounted(student.disk)
    await until_event(student, "Failed", "Error: failed to prepare subPath")


async def test_server_crashes_and_restarts_while_it_cannot_write_to_its_home(bed, hub):
    async def crash(**traits):
        student = await bed.student(hub)
        await s.clean_stop(student)
        student.disk.write_error = error_texts.HOME_FULL
        spawn = await student.begin_spawn(**traits)
        container = await until_container(student, "CrashLoopBackOff")
        assert container["restartCount"] >= 1 and student.pod()["status"]["phase"] == "Running"
        return student, spawn, container["lastState"]["terminated"]

    async def for_good():
        _, spawn, ending = await crash(http_timeout=15)
        assert ending["exitCode"] == 1 and "message" not in ending
        assert "didn't respond in 15 seconds" in (await spawn).failure

    async def until_room_is_made():
        policy = {"terminationMessagePolicy": "FallbackToLogsOnError"}
        student, spawn, ending = await crash(http_timeout=100, extra_container_config=policy)
        assert "OSError: [Errno 28] No space left on device" in ending["message"]
        student.disk.write_error = None
        assert (await spawn).succeeded

    await asyncio.gather(for_good(), until_room_is_made())


async def test_only_events_on_the_claim_tell_of_the_clouds_quota(bed, hub):
    student = await bed.new_student(hub)
    await student.add_node("a")
    bed.cluster.provisioning_errors[student.name] = error_texts.VOLUME_QUOTA
    spawn = await student.begin_spawn()
    selector = f"involvedObject.name={student.claim},reason=ProvisioningFailed"

    await spawn.until_it_says("unbound immediate PersistentVolumeClaims")
    events = await until(lambda: bed.client.list("events", fieldSelector=selector), "an Event")

    assert "VolumeLimitExceeded" in events[0]["message"]
    assert "VolumeLimitExceeded" not in str([student.pod(), spawn.messages])
    del bed.cluster.provisioning_errors[student.name]
    assert (await spawn).succeeded


async def test_ephemeral_volume_comes_and_goes_with_its_pod(bed, student):
    assert (await student.spawn(**student.with_ephemeral_volume)).succeeded
    home, scratch = bed.cluster.disks_of(student.pod())
    assert student.b.has_mounted(home) and student.b.has_mounted(scratch)
    claim = student.namespace, f"{student.pod()['metadata']['name']}-scratch"

    await student.stop()

    await until(lambda: claim not in bed.cluster.claims, "the ephemeral claim to go")


async def test_user_of_high_priority_preempts_on_the_only_node_with_a_gpu(bed, student):
    await student.a.add_gpu()
    await student.a.fill()
    profile = {"extra_resource_limits": {GPU: "1"}, "cpu_guarantee": CPUS / 2}

    spawn = await student.spawn(priority_class_name=HIGH_PRIORITY, **profile)

    assert spawn.succeeded and student.node() is student.a
    assert ("default", f"filler-{student.a.name}") not in bed.cluster.pods


async def test_mount_outlasts_a_few_seconds_of_not_ready(student):
    student.disk.mount_seconds = 4
    spawn = await student.begin_spawn()
    await until(lambda: student.disk.plugged_into, "the attach")

    await student.b.be_not_ready_for(2)

    assert (await spawn).succeeded and student.node() is student.b


async def test_late_watch_holds_back_the_news_of_one_pod(bed, own_hub):
    hub = await own_hub(PLAIN, rights=None, proxied=True)
    hub.proxy.interfere = watch = LateWatch(hub.proxy)
    watch.delays["late"] = 3
    url = f"{hub.proxy.url}/api/v1/namespaces/{hub.namespace}/pods?watch=true&resourceVersion=0"
    headers = {"Authorization": f"Bearer {await bed.control_plane.token(hub.namespace, 'hub')}"}
    spec = {"containers": [{"name": "main", "image": "none"}], "schedulerName": "none"}

    async with aiohttp.request("GET", url, headers=headers) as response:
        began = monotonic()
        await bed.client.create("pods", {"metadata": {"name": "late"}, "spec": spec}, hub.namespace)
        news = json.loads(await response.content.readline())

    assert monotonic() - began >= 3 and news["object"]["metadata"]["name"] == "late"


async def test_scaleway_detaches_from_whoever_has_the_disk(bed, hub):
    student = await bed.student(hub, SCALEWAY)
    await student.attach_behind_the_controller(student.b, wait=False)
    await until_attach_error(student)

    await bed.client.delete("volumeattachments", student.disk.attachment_name(student.b.name))

    await until(lambda: not student.disk.plugged_into, "the detach")
    (harm,) = bed.cluster.truth.take_harms()
    assert (harm.kind, harm.machine) == (PULLED, student.a.machine)


async def test_longhorn_loses_a_cut_off_nodes_writes_and_never_shares_the_device(bed, hub):
    student = await bed.student(hub, LONGHORN)
    await s.node_cut_off(student)

    await bed.client.delete("volumeattachments", student.disk.attachment_name(student.a.name))

    assert (await student.spawn()).succeeded
    assert [harm.kind for harm in bed.cluster.truth.take_harms()] == [LOST_WRITES]


async def test_karpenter_holds_the_node_until_the_instance_is_gone(bed):
    node = await bed.cluster.add_node("held")
    await node.add_karpenter_finalizer()

    await node.remove_from_cluster(cut_off=False)
    metadata = (await bed.client.get("nodes", node.name))["metadata"]
    assert metadata["deletionTimestamp"] and metadata["finalizers"] == [KARPENTER_FINALIZER]

    await node.destroy(event=False)
    assert await bed.client.get("nodes", node.name) is None
    assert not await bed.client.list("events", "default", fieldSelector="reason=DeletingNode")


async def test_node_shows_its_provider_and_its_clock(bed):
    cloud = await bed.cluster.add_node("cloud", provider="openstack")
    await bed.cluster.add_node("metal", provider=None)
    cloud.clock_skew = 300

    async def is_ahead():
        lease = await bed.client.get("leases", cloud.name, "kube-node-lease")
        return datetime.fromisoformat(lease["spec"]["renewTime"]) > datetime.now(UTC)

    await until(is_ahead, "a renewal by the fast clock")
    assert bed.cluster.node_objects["cloud"]["spec"]["providerID"].startswith("openstack://")
    assert "providerID" not in bed.cluster.node_objects["metal"]["spec"]


async def test_a_hundred_pods_start_on_a_few_status_reports(bed, hub):
    node = await bed.cluster.add_node("large", pace=REAL_PACE)
    students = [await bed.new_student(hub) for _ in range(100)]
    for student in students:
        bed.cluster.homes[student.name] = (EBS, node.zone)
    await asyncio.gather(*(student.create_claim(student.claim) for student in students))
    await until(lambda: all(student.disk for student in students), "the volumes")
    await asyncio.gather(*(student.open_viewer(node, wait=False) for student in students))
    reports = set()

    def all_run():
        reports.add(len(node.volumes_in_use))
        phases = [pod["status"]["phase"] for pod in bed.cluster.pods_on[node.name].values()]
        return phases == ["Running"] * len(students)

    await until(all_run, "the pods to run")
    assert max(reports) == len(students) and len(reports) <= 4
