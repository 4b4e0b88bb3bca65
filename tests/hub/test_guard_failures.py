"""Missing rights, a failing API or a bug in the guard give a plain spawn."""

import asyncio
from itertools import pairwise
from time import monotonic

import pytest
from aiohttp import web

from testbed import situations as s
from testbed.control_plane.api_proxy import failure, is_from_guard
from testbed.hub.process import HOOKS, PLAIN, SPAWNER
from testbed.processes import until


async def test_without_rights_spawns_are_plain_until_the_logged_command_is_run(bed, own_hub):
    hub = await own_hub(rights=None)
    student = await bed.student(hub)

    assert await hub.metric("errors_total", stage="spawn") == 1
    line = await hub.until_it_logs("missing-rights", "watch volumeattachments")
    await bed.control_plane.run("sh", "-c", line.rpartition('run="')[2].rstrip('"'))
    await hub.until_watching()
    await s.stuck_unmount(student)

    assert (await student.spawn()).succeeded
    assert student.node() is student.a
    assert len(hub.guard_lines("missing-rights")) == 1


async def hang(request):
    if is_from_guard(request):
        await asyncio.Future()


async def err(request):
    return failure(500) if is_from_guard(request) else None


@pytest.mark.parametrize("fault", [hang, err])
async def test_spawn_goes_ahead_when_the_api_fails_the_guard_from_its_start(bed, own_hub, fault):
    hub = await own_hub(PLAIN, proxied=True)
    hub.proxy.interfere = fault
    hub.configure(SPAWNER)
    await hub.restart()

    student = await bed.student(hub)

    assert len(hub.guard_lines("va-guard: blind")) == 1
    assert await hub.metric("errors_total", stage="spawn") >= 1 and not await hub.metric("up")
    await student.stop()


async def test_pin_needs_no_request_of_the_guards(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await hub.until_watching()
    hub.proxy.interfere = hang
    await s.open_in_viewer(student)

    assert (await student.spawn()).succeeded

    assert student.node() is student.a


async def test_throttled_guard_waits_for_as_long_as_the_header_says(bed, own_hub):
    hub = await own_hub(proxied=True)
    student, times = await bed.student(hub), []

    async def throttle(request):
        if is_from_guard(request) and request.path.endswith(f"/nodes/{student.a.name}"):
            times.append(monotonic())
            return web.Response(status=429, text="Too many requests", headers={"Retry-After": "2"})

    hub.proxy.interfere = throttle
    await s.stuck_unmount(student)
    await student.a.destroy()
    await until(lambda: len(times) >= 4, "a read's three tries, and the next round")

    assert min(b - a for a, b in pairwise(times)) >= 2


async def test_pin_is_withdrawn_even_if_the_api_then_fails_the_guard(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await s.stuck_unmount_on_full_node(student)

    async def fail_once_pinned(request):
        return await err(request) if student.log("va-guard: pin") else None

    hub.proxy.interfere = fail_once_pinned
    spawn = await student.begin_spawn()
    await student.until_logged("va-guard: withdraw")
    student.a.stick_unmounts(False)

    assert (await spawn).succeeded
    assert student.node() is student.b


BUGS = """
from jupyterhub_va_guard.rules import placement
from jupyterhub_va_guard.rules.spawn import placing
from jupyterhub_va_guard.kube import parse

def with_bug(owner, name):
    works = getattr(owner, name)
    def fails_on_request(*args, **kwargs):
        if os.path.exists(name):
            raise ZeroDivisionError(name)
        return works(*args, **kwargs)
    setattr(owner, name, fails_on_request)

with_bug(placing, "decide")
with_bug(placement, "deepcopy")
with_bug(parse, "pod_status")
"""


async def test_bug_in_the_guard_gives_a_plain_spawn(bed):
    hub = await bed.start_hub(SPAWNER + BUGS)

    for function in ("decide", "deepcopy", "pod_status"):
        student = await bed.student(hub)
        await s.open_in_viewer_on_full_node(student)
        (hub.folder / function).touch()
        spawn = await student.begin_spawn()
        await student.until_logged(
            f"va-guard: error stage=spawn user={student.name} error={function}"
        )
        await student.close_viewer()
        assert (await spawn).succeeded
        (hub.folder / function).unlink()

    await hub.stack.aclose()


async def test_guard_turns_itself_off_if_kubespawners_private_parts_have_changed(bed, own_hub):
    changed = """
from kubespawner import KubeSpawner
create = KubeSpawner._make_create_pod_request
async def renamed(self, manifest, timeout, dry_run=False):
    return await create(self, manifest, timeout)
KubeSpawner._make_create_pod_request = renamed
"""
    hub = await own_hub(changed + SPAWNER)

    student = await bed.student(hub)
    await student.stop()

    (line,) = hub.guard_lines()
    assert line.startswith("[E ") and "va-guard: off" in line and "_make_create_pod_request" in line
    assert hub.requests(guard_only=True) == []


async def test_hooks_leave_a_spawner_that_is_no_kubespawner_alone(bed, own_hub):
    other = """
from jupyterhub.spawner import Spawner
class Elsewhere(Spawner):
    async def start(self):
        return f"http://127.0.0.1:{bed['server_port']}"
    async def poll(self):
        return None
    async def stop(self, now=False):
        pass
c.JupyterHub.spawner_class = Elsewhere
"""
    hub = await own_hub(HOOKS + other)

    for student in [await bed.new_student(hub) for _ in range(2)]:
        assert (await student.spawn()).succeeded
        await student.stop()

    (line,) = hub.guard_lines()
    assert "va-guard: unguarded spawner=Elsewhere" in line and "Traceback" not in hub.log


@pytest.mark.smoke
async def test_more_held_spawns_than_the_failure_limit_do_not_stop_the_hub(
    bed, own_hub, entry_point
):
    hub = await own_hub(entry_point + "c.VAGuard.timeout = 3")
    students = await asyncio.gather(*(bed.student(hub) for _ in range(7)))
    await asyncio.gather(*map(s.open_in_viewer_on_full_node, students))

    async def fail_for_another_reason():
        spawn = await students[0].spawn("broken", extra_labels={"not a label": "!"})
        assert spawn.failure

    for _ in range(4):
        await fail_for_another_reason()
    for _ in range(2):
        spawns = await asyncio.gather(*(student.spawn() for student in students))
        assert all("in use by the program" in spawn.failure for spawn in spawns)

    assert "Aborting" not in hub.log
    assert await hub.metric("spawn_held_seconds_count", outcome="failed") == 14
    assert await hub.metric("held_spawns") == 0
    await fail_for_another_reason()  # the limit still works, and has lost no count
    await until(lambda: "Aborting due to 5 consecutive" in hub.log, "the hub to give up")
    await until(lambda: not hub.process.is_running, "the hub to exit")
