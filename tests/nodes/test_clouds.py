"""A real cloud controller and the simulated one leave the same marks, with the same outcomes."""

import asyncio

import pytest

from testbed.control_plane.client import Mirror
from testbed.control_plane.clouds import aws_cloud, simulated_cloud
from testbed.processes import until
from testbed.simulated.kubelet import SHUTDOWN_TAINT

UNREACHABLE = "node.kubernetes.io/unreachable"


@pytest.fixture(params=[aws_cloud, simulated_cloud], ids=["real", "simulated"])
async def cloud(request, bed):
    async with request.param(bed) as cloud:
        yield cloud


def taints(bed, node):
    found = bed.cluster.node_objects[node.name]["spec"].get("taints", [])
    return [taint["key"] for taint in found if taint["effect"] == "NoSchedule"]


async def deletion_events(bed, node):
    selector = f"reason=DeletingNode,involvedObject.name={node.name}"
    return await bed.client.list("events", "default", fieldSelector=selector)


async def moves_to_the_other_node(student, reason):
    assert (await student.spawn_in_place_of_dead_server()).succeeded
    assert student.node() is student.b
    assert student.disk.plugged_into == {student.b.machine}
    assert student.log(f"reason={reason}")


async def test_machines_that_the_cloud_stops_starts_and_terminates(bed, cloud, own_hub):
    hub, restarting_hub = await own_hub(), await own_hub()

    async def stopped():
        student = await cloud.student(bed, hub)
        await cloud.stop(student.a)
        await moves_to_the_other_node(student, "node-off")
        assert sorted(taints(bed, student.a)) == sorted([UNREACHABLE, SHUTDOWN_TAINT])
        assert not await deletion_events(bed, student.a)

    async def stopped_and_started_again():
        student = await cloud.student(bed, hub)
        await cloud.stop(student.a)
        await until(lambda: not student.attachments, "the release")
        await cloud.start(student.a)
        await until(lambda: not taints(bed, student.a), "the node to take pods")
        await student.b.cordon()
        repairs = len(student.log("reason=node-off"))

        assert (await student.spawn_in_place_of_dead_server()).succeeded

        assert student.node() is student.a and student.a.has_mounted(student.disk)
        assert len(student.log("reason=node-off")) == repairs > 0

    async def terminated():
        student = await cloud.student(bed, hub)
        seen = {}
        nodes = Mirror(
            bed.client, "nodes", lambda node: seen.update({node["metadata"]["uid"]: node})
        )
        watch = bed.cluster.run_in_background(nodes.follow())
        await until(lambda: student.a.name in nodes, "the watch")
        await cloud.terminate(student.a)
        await until(lambda: student.a.name not in nodes, "the Node to go")
        watch.cancel()
        when_deleted = seen[student.a.uid]["status"]["conditions"]
        assert [c["status"] for c in when_deleted if c["type"] == "Ready"] == ["Unknown"]
        await moves_to_the_other_node(student, "node-deleted")
        event, *_ = await deletion_events(bed, student.a)
        assert event["involvedObject"]["uid"] == student.a.uid
        assert event["source"]["component"] == "cloud-node-lifecycle-controller"
        assert event["message"].endswith("because it does not exist in the cloud provider")

    async def terminated_while_the_hub_is_down():
        student = await cloud.student(bed, restarting_hub)
        await restarting_hub.restart(while_down=lambda: cloud.terminate(student.a))
        await moves_to_the_other_node(student, "node-deleted")

    async def only_cut_off():
        """Its instance runs on. Another test's node, which is no instance, is silent too."""
        student, stranger = await asyncio.gather(cloud.student(bed, hub), bed.student(hub))
        student.a.cut_off()
        stranger.a.power_off()
        await asyncio.gather(student.a.until_not_ready(), stranger.a.until_not_ready())
        # Once the controller has tainted another node, it has passed over these two.
        await cloud.stop(student.b)
        return student, stranger

    left_alone, *_ = await asyncio.gather(
        only_cut_off(),
        stopped(),
        stopped_and_started_again(),
        terminated(),
        terminated_while_the_hub_is_down(),
    )

    for student in left_alone:
        assert taints(bed, student.a) == [UNREACHABLE]
        assert student.a.name in student.attachments and not student.log("va-guard: release")
