"""Modes, driver options and missing rights, in a real hub."""

import asyncio
from functools import partial

import pytest

from testbed import situations as s
from testbed.cluster.truth import CLOUD_DIRECTOR, EBS, NFS, PULLED, UNLISTED
from testbed.hub.process import SPAWNER
from testbed.processes import until


async def test_observe_changes_nothing_and_logs_what_it_would_do(bed, own_hub):
    config = 'c.VAGuard.mode = "observe"\nc.VAGuard.timeout = 1\nc.Spawner.poll_interval = 1'
    hub = await own_hub(SPAWNER + config, rights="repair")
    stuck, off, dead = [await bed.student(hub) for _ in range(3)]
    await asyncio.gather(s.stuck_unmount(stuck), s.node_powered_off(off), dead.a.shut_down())

    spawns = await asyncio.gather(stuck.spawn(start_timeout=10), off.spawn(start_timeout=10))

    for spawn in spawns:
        assert spawn.failure and "Your files" not in " ".join(spawn.messages)
        assert any("Multi-Attach" in message for message in spawn.messages)
    assert len(stuck.log("va-guard: would-pin")) == 1
    assert off.log("va-guard: would-release")
    await dead.until_logged("va-guard: would-remove-server")
    assert (await hub.server(dead.name))["ready"]
    assert hub.guard_writes() == []
    assert await hub.metric("decisions_total", action="would-pin", reason="still-attached") == 1


async def test_pin_mode_pins_and_never_releases(bed, own_hub):
    hub = await own_hub(SPAWNER + 'c.VAGuard.mode = "Pin"\nc.VAGuard.timeout = "5"')
    stuck, off, dead = [await bed.student(hub) for _ in range(3)]
    await asyncio.gather(s.stuck_unmount(stuck), s.node_powered_off(off), dead.a.shut_down())

    assert (await stuck.spawn()).succeeded
    assert "this hub is not allowed to move them" in (await off.spawn()).failure

    assert stuck.node() is stuck.a
    assert off.log("reason=not-permitted") and not dead.log()
    assert set(hub.guard_writes()) <= {("create", "events")}
    (line,) = hub.guard_lines("va-guard: started")
    assert "mode=pin timeout=5 " in line


async def test_missing_write_right_lowers_the_guard_to_what_it_may_do(bed, own_hub):
    hub = await own_hub(SPAWNER + "c.Spawner.poll_interval = 1", rights="pin")
    stuck, off, dead = [await bed.student(hub) for _ in range(3)]
    await asyncio.gather(s.stuck_unmount(stuck), s.node_powered_off(off), dead.a.shut_down())

    assert (await stuck.spawn()).succeeded
    assert "not allowed to move them" in (await off.spawn(start_timeout=10)).failure

    (line,) = hub.guard_lines("missing-rights")
    assert 'rights="delete volumeattachments, patch volumeattachments, patch nodes/status"' in line
    assert set(hub.guard_writes()) <= {("create", "events")}
    await bed.grant(hub.namespace, "repair")
    assert (await off.spawn()).succeeded


async def test_unlisted_driver_is_released_only_once_the_admin_lists_it(bed, own_hub, hub):
    listing = await own_hub(SPAWNER + f"c.VAGuard.exclusive_drivers = [{UNLISTED.name!r}]")

    async def play(hub):
        student = await bed.student(hub, UNLISTED)
        await s.node_powered_off(student)
        return await student.spawn(start_timeout=180 if hub is listing else 20)

    listed, unlisted = await asyncio.gather(play(listing), play(hub))

    assert listed.succeeded
    assert "may still be writing" in unlisted.failure


async def test_force_takes_a_mounted_disk_but_never_one_that_a_pod_uses(bed, own_hub):
    config = f"c.VAGuard.force_drivers = {EBS.name!r}\nc.VAGuard.force_after = 5"
    hub = await own_hub(SPAWNER + config)

    async def play(situation, driver, start_timeout=30):
        student = await bed.student(hub, driver)
        await situation(student)
        return student, await student.spawn(start_timeout=start_timeout)

    mounted, cut_off, in_use, other_driver = await asyncio.gather(
        play(s.stuck_unmount_on_full_node, EBS, start_timeout=180),
        play(s.node_cut_off, EBS, start_timeout=180),
        play(s.open_in_viewer_on_full_node, EBS),
        play(s.stuck_unmount_on_full_node, CLOUD_DIRECTOR),
    )

    for student, spawn in (mounted, cut_off):
        assert spawn.succeeded and student.log("reason=forced")
    assert in_use[1].failure and other_driver[1].failure
    harms = bed.cluster.truth.take_harms()
    assert {harm.disk for harm in harms} == {mounted[0].disk, cut_off[0].disk}
    assert {harm.kind for harm in harms} == {PULLED}


@pytest.mark.parametrize(
    ("config", "error"),
    [
        ('c.VAGuard.mode = "obsreve"', "'mode' trait of a VAGuard instance expected any of"),
        ('c.VaGuard.mode = "observe"', "VaGuard.mode is not an option; try VAGuard.mode"),
    ],
)
async def test_bad_option_turns_the_guard_off_and_costs_no_server(bed, own_hub, config, error):
    hub = await own_hub()
    student = await bed.student(hub, NFS)
    hub.configure(SPAWNER + config)
    position = bed.control_plane.audit_position()

    await hub.restart()

    assert (await hub.server(student.name))["ready"]
    (line,) = hub.guard_lines("va-guard: off")
    assert line.startswith("[E ") and error in line
    assert await hub.metric("errors_total", stage="options") == 1
    assert 'jupyterhub_va_guard_up{mode="off"} 0.0' in await hub.metrics_text()
    await student.stop_and_detach()
    assert (await student.spawn()).succeeded
    assert hub.requests(position, guard_only=True) == []


async def test_controller_apart_repairs_for_a_hub_that_may_write_nothing(bed, own_hub):
    namespace = await bed.new_namespace()
    await bed.grant(namespace, "pin", sweep_account="sweep")
    config = SPAWNER + 'c.VAGuard.mode = "pin"'
    hub = await own_hub(config, rights=None, namespace=namespace)
    sweep = await bed.start_sweep(hub)
    student = await bed.student(hub)
    await until(lambda: bed.client.get("leases", "va-guard-sweep", namespace), "the sweep's Lease")

    with sweep.paused():
        await student.a.shut_down()
        asking = asyncio.create_task(student.spawn_in_place_of_dead_server())
        await until(lambda: student.pod() and student.node() is student.b, "the new pod")
        await hub.open_spawn_page(student.name).until_it_says("Your files are being moved")
    spawn = await asking

    assert spawn.succeeded and "not allowed" not in " ".join(spawn.messages)
    assert {resource for _, resource in hub.guard_writes()} <= {"pods", "events"}
    assert not hub.guard_lines("missing-rights") and "va-guard: error" not in sweep.log.read_text()
    await student.b.shut_down()
    await until(lambda: student.pod() is None, "the sweep to remove the dead server")


async def test_guard_starts_with_the_hub_unless_other_config_has_replaced_it(bed, own_hub):
    replaced = 'c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"'
    hooks = "import jupyterhub_va_guard as g\nc.Spawner.pre_spawn_hook = g.pre_spawn_hook"
    imported = "from jupyterhub_va_guard import VAGuardSpawner\n"

    hubs = [await own_hub(config) for config in (imported + replaced, SPAWNER, hooks)]

    for hub in hubs[1:]:
        await hub.until_watching()
        await until(partial(bed.client.get, "leases", "va-guard-hub", hub.namespace), "its Lease")
    assert hubs[0].guard_lines() == [] and hubs[0].requests() == []
