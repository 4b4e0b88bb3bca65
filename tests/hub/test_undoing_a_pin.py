"""A pin that its node turns down, or does not survive, is undone."""

from spawn_helpers import required_terms

from testbed import situations as s


async def test_pin_to_a_full_node_is_withdrawn(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount_on_full_node(student)

    spawn = await student.begin_spawn()
    await student.until_logged("va-guard: withdraw")
    student.a.stick_unmounts(False)

    assert (await spawn).succeeded
    assert student.node() is student.b
    assert required_terms(student.pod()) == []
    assert len(student.log("va-guard: pin")) == 1


async def test_pin_is_withdrawn_when_the_kubelet_rejects_the_pod(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    student.a.rejects_pods = True

    spawn = await student.begin_spawn()
    await student.until_logged("va-guard: withdraw")
    student.a.stick_unmounts(False)

    assert (await spawn).succeeded
    assert student.node() is student.b


async def test_pin_is_withdrawn_when_its_node_dies_before_the_server_runs(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    student.a.power_off()  # and Ready for some seconds yet

    spawn = await student.begin_spawn()
    await student.until_logged("va-guard: pin")
    await student.a.shut_down()

    assert (await spawn).succeeded
    assert student.node() is student.b
