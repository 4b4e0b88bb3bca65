"""A spawn can be cancelled at any point, by its user or for another pod."""

import asyncio

from testbed import situations as s
from testbed.control_plane.api_proxy import is_from_guard
from testbed.hub.process import SPAWNER
from testbed.processes import until


async def test_cancelled_spawn_leaves_nothing_behind_at_any_point(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub)
    await s.open_in_viewer_on_full_node(student)

    for delay in (0, 0.05, 0.1, 0.2, 0.4, 0.8, 3):
        spawn = await student.begin_spawn()
        await asyncio.sleep(delay)
        await student.stop()
        await spawn
        assert await bed.client.get("pods", f"jupyter-{student.name}", hub.namespace) is None
        await hub.until_idle(timeout=5)

    assert await hub.metric("held_spawns") == 0
    await student.close_viewer()
    assert (await student.spawn()).succeeded


async def test_start_that_ends_while_kubespawners_reflector_loads_leaves_the_hub_working(
    bed, own_hub
):
    hub = await own_hub(proxied=True)
    student, is_loading, may_load = await bed.new_student(hub), asyncio.Event(), asyncio.Event()

    async def hold_up_the_first_list(request):
        if request.path.endswith("/events") and not is_from_guard(request):
            is_loading.set()
            await may_load.wait()

    hub.proxy.interfere = hold_up_the_first_list
    await student.begin_spawn()
    await until(is_loading.is_set, "the reflector to load")
    await student.stop()
    may_load.set()

    await student.settle_in(start_timeout=60)


async def test_withdrawal_gets_through_to_a_start_that_swallows_a_cancel(bed, own_hub):
    stubborn = """
import asyncio, contextlib
async def hook(spawner, pod):
    if "affinity" not in pod["spec"]:
        spawner.log.info("site: waiting")
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(spawner.user_options.get("pause", 0))
c.KubeSpawner.after_pod_created_hook = hook
"""
    hub = await own_hub(SPAWNER + stubborn)
    student = await bed.student(hub)
    student.a.stick_unmounts()
    await s.node_cut_off(student)
    spawn = await student.begin_spawn(options={"pause": 999}, start_timeout=60)
    await until(lambda: hub.log.count("site: waiting") == 2, "the hook to wait")

    student.a.come_back()

    assert (await spawn).succeeded
    assert student.node() is student.a
