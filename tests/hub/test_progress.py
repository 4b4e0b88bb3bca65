"""How the guard's words reach each open spawn page."""

from testbed import situations as s
from testbed.processes import until


async def test_every_open_page_gets_the_reason_even_without_kubespawners_events(bed, hub):
    student = await bed.student(hub)
    await s.open_in_viewer_on_full_node(student)

    first = await student.begin_spawn(events_enabled=False)
    await first.until_it_says("no room")
    second = hub.open_spawn_page(student.name)
    await second.until_it_says("no room")
    await student.close_viewer()

    assert (await first).succeeded and (await second).succeeded
    assert first.guard_messages == second.guard_messages


async def test_reason_stays_the_latest_message_after_kubespawners_events(bed, hub):
    student = await bed.student(hub)
    await student.a.cordon()
    await s.open_in_viewer(student)

    spawn = await student.begin_spawn()
    await spawn.until_it_says("Multi-Attach")

    await until(lambda: "no room" in spawn.messages[-1], "the reason to come last")
