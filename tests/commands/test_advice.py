"""Every printed next step, pasted in its own situation, ends the trouble."""

import asyncio
import json
import re

import pytest

from testbed import situations as s
from testbed.bed import CHART_RULES
from testbed.cluster.truth import CLOUD_DIRECTOR, EBS, NFS, RBD, SCALEWAY, UNLISTED
from testbed.hub.process import SPAWNER
from testbed.processes import until
from testbed.simulated.node import DEVICE_NOT_FOUND


def in_the_log(line):
    return json.loads(line.rpartition(" run=")[2])


@pytest.fixture
def advice(admin):
    async def explain(target, hub, reason, *flags):
        async def says_it():
            told = (await admin("explain", target, "-n", hub.namespace, *flags)).stdout
            if f": {reason}: " in told or f" ({reason}): " in told:
                return told
            await asyncio.sleep(2)  # each run takes a second of a core

        told = await until(says_it, f"explain to say {reason}")
        (step,) = re.findall("^  ((?:va-guard|kubectl) .*)", told, re.M)
        return step

    return explain


async def until_free(*students):
    await until(lambda: not any(x.a.name in x.attachments for x in students), "the volume to leave")


async def test_steps_for_a_node_that_is_ready(bed, hub, arrange, advice, paste):
    async def unmounted_by_hand(situation, reason, driver=EBS):
        (student,) = await arrange((situation, driver))
        s.let_the_first_release_count(student)
        step = await advice(student.name, hub, reason)
        student.a.machine.mounts.clear()
        await paste(step)
        assert not student.attachments

    async def without_its_plugin(student):
        await s.stuck_unmount(student)
        await student.a.remove_driver(EBS)

    async def room_is_made_instead():
        (student,) = await arrange((s.stuck_unmount_on_full_node,))
        await advice(student.name, hub, "still-mounted")
        await student.a.empty()
        # The guard would pin it; this hub is plain.
        assert (await student.spawn(extra_pod_config={"nodeName": student.a.name})).succeeded

    async def driver_is_mended():
        (student,) = await arrange((s.detach_failing,))
        step = await advice(student.name, hub, "detach-failing")
        assert "the array is offline" in (await paste(step)).stdout
        student.disk.detach_error = None
        await until_free(student)

    async def attach_is_mended():
        (student,) = await arrange((s.clean_stop,))
        student.disk.attach_error = "rpc error: code = Internal desc = over quota"
        await student.open_viewer(student.b, wait=False)
        step = await advice(student.name, hub, "attach-failing")
        assert "over quota" in (await paste(step)).stdout
        student.disk.attach_error = None
        await until(lambda: student.b.has_mounted(student.disk), "the disk to be mounted")

    async def mount_is_mended():
        (student,) = await arrange((s.clean_stop,))
        student.b.mount_error = DEVICE_NOT_FOUND
        spawn = await student.begin_spawn()
        step = await advice(student.name, hub, "mount-failing")
        assert "device not found" in (await paste(step)).stdout
        student.b.mount_error = None
        assert (await spawn).succeeded

    async def name_is_no_hash_of_the_handle():
        (student,) = await arrange((s.clean_stop,))
        await student.attach_behind_the_controller(student.a, name="csi-made-by-hand")
        await paste(await advice(student.name, hub, "unproven"))
        assert not student.attachments

    await asyncio.gather(
        attach_is_mended(),
        mount_is_mended(),
        name_is_no_hash_of_the_handle(),
        unmounted_by_hand(s.stuck_unmount, "still-mounted"),
        unmounted_by_hand(s.stuck_unmount_on_cordoned_node, "draining"),
        unmounted_by_hand(without_its_plugin, "plugin-missing"),
        room_is_made_instead(),
        driver_is_mended(),
    )


async def test_steps_deal_with_the_cause_and_not_with_its_consequences(
    bed, hub, admin, arrange, advice, paste
):
    async def told_about(student):
        return (await admin("explain", student.name, "-n", hub.namespace)).stdout

    async def another_pod_has_the_volume():
        (student,) = await arrange((s.open_in_viewer,))
        spawn = await student.begin_spawn()
        step = await advice(student.name, hub, "still-attached")
        assert f"Stop the pod viewer-{student.zone}" in await told_about(student)
        assert student.claim in (await paste(step)).stdout
        await student.close_viewer()
        assert (await spawn).succeeded

    async def attach_fails_because_the_detach_does():
        (student,) = await arrange((s.detach_failing,))
        await student.begin_spawn()

        async def has_failed_twice():
            return student.pod() and len(await student.pod_events("FailedAttachVolume")) > 2

        await until(has_failed_twice, "the attach to fail with several request ids")
        step = await advice(student.name, hub, "attach-failing")
        assert step.endswith(student.disk.attachment_name(student.a.name))
        assert (await told_about(student)).count("AttachVolume.Attach failed") == 1

    async def claim_is_being_deleted():
        (student,) = await arrange((None,))
        goes_with_its_claim = {"spec": {"persistentVolumeReclaimPolicy": "Delete"}}
        await bed.client.patch("persistentvolumes", student.disk.volume, goes_with_its_claim)
        await bed.client.delete("persistentvolumeclaims", student.claim, hub.namespace)
        await paste((await told_about(student)).splitlines()[-1])
        volume = await bed.client.get("persistentvolumes", student.disk.volume)
        assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"

    await asyncio.gather(
        another_pod_has_the_volume(),
        attach_fails_because_the_detach_does(),
        claim_is_being_deleted(),
    )


async def test_steps_for_a_node_that_is_lost(bed, hub, admin, arrange, roommates, advice, paste):
    async def taint():
        students = await roommates(RBD, EBS)
        node = students[0].a
        node.power_off()
        await node.until_not_ready()
        step = await advice(f"node/{node.name}", hub, "may-be-writing")
        await paste(step)
        await until_free(*students)
        node.come_back()
        await paste(f"{step}-")
        assert "out-of-service" not in str(await bed.client.get("nodes", node.name))

    async def whole_deleted_node():
        students = await roommates(RBD, EBS, NFS)
        node = students[0].a
        await asyncio.gather(*map(s.stuck_unmount, students[:2]))  # the third still has its pod
        await node.remove_from_cluster()
        summary = (await admin("status", "-n", hub.namespace)).stderr
        told = await paste(re.search(rf"{node.name} \(deleted\): 3 stuck. See: (.*)", summary)[1])
        assert all(f"user {student.name}," in told.stdout for student in students)
        assert told.stdout.count("No guard will repair") == 1
        node.power_off()
        done = await paste(told.stdout.splitlines()[-1])
        assert done.stdout.count("is free of") == 3
        await until_free(*students)

    async def sweep_for_one_user():
        asked_about, other = await arrange(*[(s.node_powered_off, UNLISTED)] * 2)
        flag = f"--exclusive-drivers={UNLISTED.name}"
        await paste(await advice(asked_about.name, hub, "node-off", flag))
        await until_free(asked_about)
        assert other.attachments and other.a.volumes_in_use

    async def pod_that_is_no_server():
        (student,) = await arrange((s.open_in_viewer,))
        await student.a.shut_down()
        await paste(await advice(student.name, hub, "dead-holder"))
        await paste(await advice(student.name, hub, "node-off"))
        await until_free(student)

    async def forced():
        (student,) = await arrange((s.stuck_unmount, RBD))
        await student.a.destroy(event=False)
        flags = (f"--force-drivers={RBD.name}", "--force-after=6s")
        await paste(await advice(student.name, hub, "forced", *flags))
        await until_free(student)

    await asyncio.gather(
        taint(), whole_deleted_node(), sweep_for_one_user(), pod_that_is_no_server(), forced()
    )


async def test_steps_for_a_volume_that_a_second_node_is_asking_for(
    bed, hub, arrange, advice, paste
):
    async def waits_on_b(driver):
        (student,) = await arrange((s.forgotten_attachment, driver))
        await student.open_viewer(student.b, wait=False)
        await until(lambda: student.b.name in student.attachments, "the second attachment")
        return student, f"va/{student.disk.attachment_name(student.a.name)}"

    async def only_the_old_one_is_released():
        student, _ = await waits_on_b(EBS)
        await paste(f"va-guard release --namespace {hub.namespace} {student.name}")
        await until(lambda: student.b.has_mounted(student.disk), "the disk to move")

    async def driver_detaches_from_anyone():
        student, old = await waits_on_b(SCALEWAY)
        step = await advice(old, hub, "attached-elsewhere")
        assert step.endswith(old)
        # Kubernetes overlooks a node's report that comes before the first attach there has failed.
        failed = f"involvedObject.name=viewer-{student.zone},reason=FailedAttachVolume"
        await until(
            lambda: bed.client.list("events", hub.namespace, fieldSelector=failed),
            "the first attach to fail",
        )
        await student.close_viewer(gracePeriodSeconds=0)
        await until(lambda: student.b.name not in student.attachments, "the other node to let go")
        await paste(step)
        assert not student.attachments

    await asyncio.gather(only_the_old_one_is_released(), driver_detaches_from_anyone())


async def test_steps_in_the_log(bed, own_hub, paste):
    hub = await own_hub(SPAWNER + "\nc.VAGuard.mode = 'pin'", rights="pin")

    async def follow(situation, driver, reason):
        student = await bed.student(hub, driver)
        await situation(student)
        spawn = await student.begin_spawn()
        line = await student.until_logged(f"reason={reason} ", " run=")
        student.a.power_off()
        await paste(in_the_log(line))
        assert (await spawn).succeeded and student.node() is student.b

    async def deleted_by_hand(student):
        await s.stuck_unmount(student)
        await student.a.remove_from_cluster()

    async def detach_finds_no_machine(student):
        await s.node_deleted(student)
        await bed.client.delete("volumeattachments", student.disk.attachment_name(student.a.name))

    async def whole_node():
        student = await bed.student(hub, RBD)
        await deleted_by_hand(student)
        await student.begin_spawn()
        line = await hub.until_it_logs("node-lost", f"node={student.a.name} ", " run=")
        student.a.power_off()
        await paste(in_the_log(line))
        await until_free(student)

    await asyncio.gather(
        follow(s.node_cut_off, RBD, "may-be-writing"),
        follow(deleted_by_hand, RBD, "may-be-writing"),
        follow(s.node_deleted, EBS, "not-permitted"),
        follow(detach_finds_no_machine, CLOUD_DIRECTOR, "not-permitted"),
        whole_node(),
    )


async def test_step_for_a_node_reaches_users_in_their_own_namespaces(bed, own_hub, advice, paste):
    namespace = await bed.new_namespace()
    prefix, named = f"{namespace}-user-", {"metadata": {"name": f"kubespawner-{namespace}"}}
    rules = [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]}, *CHART_RULES]
    binding = {
        "roleRef": {"kind": "ClusterRole", **named["metadata"]},
        "subjects": [{"kind": "ServiceAccount", "name": "hub", "namespace": namespace}],
    }
    await bed.client.create("clusterroles", {**named, "rules": rules})
    await bed.client.create("clusterrolebindings", named | binding)
    config = f"""
c.VAGuard.mode = "pin"
c.KubeSpawner.enable_user_namespaces = True
c.KubeSpawner.user_namespace_template = "{prefix}{{username}}"
"""
    hub = await own_hub(SPAWNER + config, rights="pin", namespace=namespace)
    student = await bed.student(hub, RBD)
    student.namespace = prefix + student.name
    await s.stuck_unmount(student)
    await student.a.remove_from_cluster()
    await student.begin_spawn()

    step = in_the_log(await hub.until_it_logs("node-lost", " run="))
    assert await advice(f"node/{student.a.name}", hub, "may-be-writing") == step
    student.a.power_off()
    await paste(step)

    await until_free(student)
