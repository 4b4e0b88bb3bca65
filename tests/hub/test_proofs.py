"""A volume leaves a lost node only on evidence about the machine."""

import asyncio

from testbed import situations as s
from testbed.cluster.truth import EBS, LONGHORN, NFS, NO_ATTACH, RBD, SCALEWAY
from testbed.hub.process import PLAIN, SPAWNER
from testbed.processes import until
from testbed.simulated.kubelet import OUT_OF_SERVICE_TAINT, SHUTDOWN_TAINT

# Past the settle time, so that a release which must not happen has had its chance.
GIVE_UP = 24


def until_free(*students):
    return until(lambda: not any(student.attachments for student in students), "the release")


async def until_the_guard_has_acted_elsewhere(bed, hub):
    """What has a proof is released at once, so by then it has passed over all that has none."""
    witness = await bed.student(hub)
    await witness.a.destroy()
    await until_free(witness)


async def test_machine_that_is_gone_or_powered_off_frees_its_volumes_with_no_settling(bed, hub):
    async def by_karpenter(node):
        await node.add_karpenter_finalizer()
        await node.remove_from_cluster()
        await node.until_not_ready()
        await node.destroy(event=False)

    async def while_a_finalizer_holds_the_node(node):
        await bed.client.patch("nodes", node.name, {"metadata": {"finalizers": ["a.b/other"]}})
        await node.destroy()

    async def play(driver, fate, provider="aws"):
        student = await bed.student(hub, driver, nodes={"provider": provider})
        await fate(student.a)
        assert (await student.spawn_in_place_of_dead_server(timeout=10)).succeeded
        assert student.node() is student.b and student.log("va-guard: release")
        assert not student.log("reason=settling")
        await bed.client.patch("nodes", student.a.name, {"metadata": {"finalizers": []}})

    await asyncio.gather(
        play(EBS, lambda node: node.destroy()),
        play(EBS, by_karpenter),
        play(EBS, while_a_finalizer_holds_the_node),
        play(RBD, lambda node: node.shut_down(), "openstack"),
        play(LONGHORN, lambda node: node.shut_down()),
    )


async def test_without_evidence_about_the_machine_nothing_is_released(bed, hub):
    async def cloud_cannot_see_it(node):
        node.cut_off()
        await node.until_not_ready()
        await node.post_deletion_event()
        await node.remove_from_cluster()

    async def karpenters_finalizer_is_stripped(node):
        await node.add_karpenter_finalizer()
        await node.remove_from_cluster(cut_off=False)
        await bed.client.patch("nodes", node.name, {"metadata": {"finalizers": []}})

    async def cut_off_under_a_taint_that_was_left(node):
        await node.taint(SHUTDOWN_TAINT)
        node.cut_off()
        await node.until_not_ready()

    async def karpenter_is_still_at_it(node):
        await node.add_karpenter_finalizer()
        await node.remove_from_cluster()
        await node.until_not_ready()

    async def play(driver, fate, provider="aws"):
        student = await bed.student(hub, driver, nodes={"provider": provider})
        student.a.stick_unmounts()
        await fate(student.a)
        return student

    students = await asyncio.gather(
        play(RBD, cloud_cannot_see_it),
        play(EBS, karpenters_finalizer_is_stripped),
        play(EBS, cut_off_under_a_taint_that_was_left),
        play(RBD, lambda node: node.shut_down()),  # it may be hibernating
        play(EBS, karpenter_is_still_at_it),
    )
    await until_the_guard_has_acted_elsewhere(bed, hub)

    for student in students:
        assert student.a.machine in student.disk.plugged_into
        assert not student.log("va-guard: release") + student.log("va-guard: remove-server")


async def test_order_of_the_taints_tells_what_happened_while_the_hub_was_down(bed, own_hub):
    hub = await own_hub()
    off, booted = await asyncio.gather(bed.student(hub), bed.student(hub))

    def has_taint(node, key):
        taints = bed.cluster.node_objects[node.name]["spec"].get("taints", ())
        return {"key": f"node.kubernetes.io/{key}", "effect": "NoSchedule"} in (
            {"key": taint["key"], "effect": taint["effect"]} for taint in taints
        )

    async def stop(node):
        node.power_off()
        await until(lambda: has_taint(node, "unreachable"), "Kubernetes' own taint")
        await node.taint(SHUTDOWN_TAINT)

    async def while_down():
        await asyncio.gather(stop(off.a), stop(booted.a))
        booted.a.boot()
        await until(lambda: booted.a.has_mounted(booted.disk), "the mount")
        await until(lambda: not has_taint(booted.a, "unreachable"), "Kubernetes to hear of it")
        booted.a.cut_off()
        await until(lambda: has_taint(booted.a, "unreachable"), "the node to go silent")

    await hub.restart(while_down)
    await until_free(off)
    await until_the_guard_has_acted_elsewhere(bed, hub)

    assert booted.pod() and booted.disk.plugged_into == {booted.a.machine}


async def test_evidence_that_came_late_or_while_the_hub_was_down(bed, own_hub):
    hub = await own_hub()
    drivers = {"fenced": EBS, "unfenced": RBD, "expired": EBS, "late": EBS, "namesake": EBS}
    of = {name: await bed.student(hub, driver) for name, driver in drivers.items()}
    off = await bed.student(hub, RBD, nodes={"provider": "openstack"})
    await asyncio.gather(*map(s.stuck_unmount, (*of.values(), off)))

    async def lose_the_nodes():
        await asyncio.gather(of["fenced"].a.destroy(), of["unfenced"].a.destroy())
        await asyncio.gather(*(of[name].a.destroy(event=False) for name in ("expired", "late")))
        await off.a.shut_down()

    await hub.restart(while_down=lose_the_nodes)
    await until_free(of["fenced"])
    # The Event is about an earlier Node of that name, and the present one's machine runs on.
    earlier = of["namesake"].a
    await hub.until_watching()
    earlier.uid = "0" * 8
    await earlier.post_deletion_event()
    await earlier.remove_from_cluster()
    assert of["late"].attachments
    await of["late"].a.post_deletion_event()
    await until_free(of["late"])

    for student in (of["unfenced"], of["expired"], of["namesake"], off):
        assert student.attachments and not student.log("va-guard: release")


async def test_node_with_a_fast_clock_is_not_taken_for_live_once_it_is_cut_off(bed, hub):
    """Someone keeps it Ready, as a long grace period would."""
    student = await bed.student(hub, NFS)
    student.a.clock_skew = 30
    await s.stuck_unmount_on_full_node(student)
    student.a.cut_off()

    with bed.control_plane.controller_manager.paused():
        await student.begin_spawn()
        await student.until_logged("reason=unproven", "stopped renewing its Lease")

    assert not student.log("va-guard: release")


async def test_node_with_a_slow_clock_is_live(bed, hub):
    student = await bed.student(hub, NFS)
    student.a.clock_skew = -300

    await s.stuck_unmount(student)

    await until_free(student)


async def test_running_server_keeps_a_disk_that_a_detach_would_take_from_anyone(bed, own_hub):
    hub = await own_hub(PLAIN)
    student = await bed.student(hub, SCALEWAY)
    await s.forgotten_attachment(student)
    student.disk.plugged_into.clear()
    assert (await student.spawn()).succeeded and student.node() is student.b
    va_guard = ["va-guard", "-o", "json", "--kubeconfig", hub.kubeconfig]

    swept = await bed.control_plane.run(va_guard[0], "sweep", "--apply", *va_guard[1:])

    assert '"items": []' in swept.stdout and student.b.has_mounted(student.disk)
    status = await bed.control_plane.run(va_guard[0], "status", *va_guard[1:])
    assert '"reason": "attached-elsewhere"' in status.stdout


async def test_old_pod_stays_where_nothing_else_keeps_two_nodes_apart(bed, own_hub):
    forcing = await own_hub(SPAWNER + f"c.VAGuard.force_drivers = {RBD.name!r}")
    hub = await own_hub(SPAWNER + "c.KubeSpawner.delete_grace_period = 0")

    async def play(hub, driver, still_ready=False):
        student = await bed.student(hub, driver)
        old = student.pod()["metadata"]["uid"]
        student.a.cut_off()
        if not still_ready:
            await student.a.until_not_ready()
        await student.stop(timeout=30)
        spawn = await student.spawn(start_timeout=8)
        assert "is not responding" in spawn.failure
        is_kept = bool(student.pod()) and student.pod()["metadata"]["uid"] == old
        assert ("in about 6 minutes" in spawn.failure) is not is_kept
        return is_kept

    kept = await asyncio.gather(
        play(hub, RBD),
        play(hub, RBD, still_ready=True),
        play(hub, NO_ATTACH),
        play(hub, EBS),
        play(forcing, RBD),
    )

    assert kept == [True, True, True, False, False]


async def test_bare_metal_recovers_unattended_once_a_fencing_operator_sets_the_taint(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub, RBD, nodes={"provider": None})
    student.a.cut_off()
    await student.a.until_not_ready()
    await student.stop(timeout=20)
    await hub.restart()
    assert await hub.server(student.name) is None
    spawn = await student.begin_spawn(start_timeout=100)
    await spawn.until_it_says("known to be off")

    student.a.power_off()
    await student.a.taint(OUT_OF_SERVICE_TAINT, "NoExecute")

    assert (await spawn).succeeded and student.node() is student.b


async def test_spawn_that_waits_for_its_old_pod_goes_on_when_the_node_returns(bed, hub):
    student = await bed.student(hub, RBD)
    student.a.cut_off()
    await student.a.until_not_ready()
    await student.stop()
    spawn = await student.begin_spawn()
    await spawn.until_it_says("is not responding")

    student.a.come_back()

    assert (await spawn).succeeded


async def test_machine_that_booted_and_was_cut_off_keeps_its_disk_under_the_taint(bed, hub):
    student = await bed.student(hub)
    await student.open_viewer(student.a)  # or the disk would leave while the machine is off
    await student.stop()
    await student.a.shut_down()
    student.a.boot()
    await until(lambda: student.a.has_mounted(student.disk), "the mount")
    student.a.cut_off()
    await until(lambda: student.a.ready_condition["status"] == "Unknown", "the node to go silent")

    await student.close_viewer(gracePeriodSeconds=0)
    await until_the_guard_has_acted_elsewhere(bed, hub)

    assert student.disk.plugged_into == {student.a.machine} and not student.log("release")
    await student.a.taint(SHUTDOWN_TAINT, on=False)


async def test_ready_node_without_the_plugin_has_a_reason_of_its_own(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    await student.a.remove_driver(EBS)

    spawn = await student.begin_spawn()
    await spawn.until_it_says("whose storage software is not running")
    assert "make room" not in await student.until_logged("reason=plugin-missing")
    await student.a.remove_driver(EBS, on=False)

    assert (await spawn).succeeded and student.node() is student.a
