"""A guard whose view of the cluster is stale or incomplete knows it, and acts on none of it."""

import asyncio
import json

from testbed import situations as s
from testbed.cluster.truth import NFS, RBD, UNLISTED
from testbed.control_plane.api_proxy import ODD_ANSWERS, failure, is_from_guard
from testbed.hub.process import SPAWNER
from testbed.processes import until
from testbed.simulated.kubelet import SHUTDOWN_TAINT

QUICK_POLLS = "c.Spawner.poll_interval = 1\n"


def warnings(hub):
    return [line for line in hub.guard_lines() if not line.startswith("[I ")]


def lists_of(resource, hub, position):
    requests = hub.requests(position, guard_only=True)
    lists = (r for r in requests if r["verb"] == "list" and "fieldSelector" not in r["requestURI"])
    return sum(r["objectRef"]["resource"] == resource for r in lists)


async def until_blind(hub):
    async def is_down():
        return not await hub.metric("up")

    await until(is_down, "the guard to know that it cannot see")


async def in_another_namespace(bed, hub, *driver):
    elsewhere = await bed.new_namespace()
    subjects = [{"kind": "ServiceAccount", "name": "hub", "namespace": hub.namespace}]
    await bed.client.patch("rolebindings", "hub", {"subjects": subjects}, elsewhere)
    student = await bed.new_student(hub, *driver)
    student.namespace = elsewhere
    await student.settle_in(namespace=elsewhere)
    return student


async def test_server_on_a_node_that_returned_while_the_watches_were_silent_runs(bed, own_hub):
    hub = await own_hub(SPAWNER + QUICK_POLLS, proxied=True)
    student = await bed.student(hub)
    await student.b.cordon()
    await student.a.shut_down()
    await until(lambda: not student.attachments, "the release")
    await student.until_the_hub_sees_it_stopped()

    hub.proxy.watches_are_frozen = True
    student.a.come_back()
    await until(lambda: student.a.is_ready, "the node to return")
    await student.a.taint(SHUTDOWN_TAINT, on=False)
    assert (await student.spawn()).succeeded and student.node() is student.a
    await hub.until_it_logs("va-guard: blind", "fallen silent")
    await until_blind(hub)

    assert (await hub.server(student.name))["ready"] and student.pod()
    hub.proxy.watches_are_frozen = False
    await hub.until_it_logs("va-guard: resolved blind_to=cluster")
    assert (await hub.server(student.name))["ready"] and await hub.metric("up")
    assert len(hub.guard_lines("va-guard: blind")) == 1


async def test_stale_cache_neither_fails_a_spawn_nor_misleads_its_user(bed, own_hub):
    hub = await own_hub(SPAWNER + "c.VAGuard.timeout = 1", proxied=True)
    student = await bed.student(hub)
    await s.node_cut_off(student)
    hub.proxy.watches_are_frozen = True
    student.a.come_back()
    await until(lambda: not student.attachments, "the volume to detach")
    student.disk.attach_seconds = 4

    spawn = await student.spawn()

    assert spawn.succeeded and not spawn.guard_messages, spawn.messages


async def test_volume_that_is_stuck_only_in_a_stale_cache_is_not_reported(bed, own_hub):
    hub = await own_hub(proxied=True)
    student = await bed.student(hub)
    await s.node_cut_off(student)
    await until(lambda: hub.metric("stuck_volumes"), "the guard to see the trouble")
    hub.proxy.watches_are_frozen = True
    student.a.come_back()

    await hub.until_it_logs("va-guard: blind", "fallen silent")

    assert not await hub.metric("stuck_volumes") and not hub.guard_lines("va-guard: leak")


async def test_guard_goes_on_after_any_answer_to_any_request(bed, own_hub):
    hub = await own_hub(proxied=True)
    student, answers = await bed.student(hub), {}

    async def answer_each_path_oddly_at_first(request):
        left = answers.setdefault((request.method, request.path), ODD_ANSWERS[len(answers) % 10 :])
        if is_from_guard(request) and left:
            odd, left[:] = left[0], []
            return odd()
        return None

    hub.proxy.interfere = answer_each_path_oddly_at_first
    await hub.proxy.break_watches(expired=True)
    await student.a.shut_down()

    await until(lambda: not student.attachments, "the release")
    await hub.until_watching()


async def test_token_file_that_is_missing_for_a_while_is_one_warning(bed, own_hub):
    reads_the_token_each_time = """
from kubernetes_asyncio.client import ApiClient
call_api = ApiClient.call_api
def unless_it_is_missing(self, *args, **kwargs):
    if self.user_agent == "va-guard" and os.path.exists("no-token"):
        raise FileNotFoundError("token")
    return call_api(self, *args, **kwargs)
ApiClient.call_api = unless_it_is_missing
"""
    hub = await own_hub(SPAWNER + reads_the_token_each_time, proxied=True)
    student = await bed.student(hub)
    (hub.folder / "no-token").touch()
    await hub.proxy.break_watches(expired=False)
    await hub.until_it_logs("va-guard: blind", "token")

    (hub.folder / "no-token").unlink()
    await student.a.shut_down()

    await until(lambda: not student.attachments, "the release")
    assert len(hub.guard_lines("va-guard: blind")) == 1


async def test_watches_that_expire_are_routine_and_each_outage_is_reported(bed, own_hub):
    hub = await own_hub(proxied=True)
    await hub.until_watching()
    watches = hub.proxy.guards_long_watches

    async def expire_them_all():
        position = bed.control_plane.audit_position()
        await hub.proxy.break_watches(expired=True)
        await until(lambda: lists_of("nodes", hub, position), "the guard to list again")
        await asyncio.sleep(1)
        await until(lambda: hub.proxy.guards_long_watches >= watches, "the watches to be open")

    for _ in range(8):
        await expire_them_all()
    assert not warnings(hub) and not await hub.metric("errors_total")

    async def refuse_the_watches(request):
        return failure(500) if is_from_guard(request) and request.method == "GET" else None

    for outages in (1, 2):
        hub.proxy.interfere = refuse_the_watches
        await hub.proxy.break_watches(expired=False)
        await until(lambda n=outages: len(hub.guard_lines(": blind")) == n, "the warning")
        assert not await hub.metric("up")
        hub.proxy.interfere = None
        await until(lambda n=outages: len(hub.guard_lines("blind_to=cluster")) == n, "its end")


async def test_unfenced_pod_stays_though_lists_are_late_or_kubespawner_cannot_see_it(bed, own_hub):
    async def hold_up_lists(request):
        is_list = "limit" in request.query and "fieldSelector" not in request.query
        if is_from_guard(request) and is_list:
            await asyncio.Future()

    async def play(interfere, more_config):
        hub = await own_hub(proxied=True)
        student = await bed.student(hub, RBD)
        old = student.pod()["metadata"]["uid"]
        student.a.cut_off()
        await student.a.until_not_ready()
        await student.stop()
        hub.proxy.interfere = interfere
        hub.configure(SPAWNER + more_config)
        await hub.restart()

        spawn = await student.spawn(start_timeout=15)

        assert "is not responding" in spawn.failure, spawn.messages
        assert student.pod()["metadata"]["uid"] == old

    await asyncio.gather(play(hold_up_lists, ""), play(None, "c.KubeSpawner.component_label = 'x'"))


async def test_no_second_pod_while_a_pod_that_never_ran_may_have_an_unfenced_disk(bed, hub):
    student = await bed.student(hub, RBD)
    await s.clean_stop(student)
    student.b.run_out_of_addresses()
    spawn = await student.begin_spawn(start_timeout=45)
    await until(lambda: student.b.has_mounted(student.disk), "the mount")
    student.b.cut_off()
    old = student.pod()["metadata"]["uid"]
    assert "your server waits" in (await spawn).failure

    again = await student.spawn(start_timeout=8)

    assert "your server waits" in again.failure and "stay there" not in again.failure
    assert student.pod()["metadata"]["uid"] == old
    assert student.log("forces the detach after 6 minutes") and not student.log("forces no detach")


async def test_hub_promises_no_move_in_a_namespace_that_the_sweep_does_not_cover(bed, own_hub):
    namespace = await bed.new_namespace()
    await bed.grant(namespace, "pin", sweep_account="sweep")
    hub = await own_hub(SPAWNER + "c.VAGuard.mode = 'pin'", rights=None, namespace=namespace)
    await bed.start_sweep(hub)
    student = await in_another_namespace(bed, hub, NFS)
    await s.stuck_unmount_on_cordoned_node(student)

    spawn = await student.begin_spawn(namespace=student.namespace)

    await spawn.until_it_says("this hub is not allowed to move them")
    assert "being moved" not in " ".join(spawn.messages)
    await bed.grant(namespace, "pin", "delete", sweep_account="sweep")


async def test_profiles_namespace_costs_no_list_of_volumes_and_is_let_go(bed, own_hub):
    hub = await own_hub(
        SPAWNER + "from jupyterhub_va_guard.rules import timings\ntimings.IDLE_NAMESPACE = 4"
    )
    await hub.until_watching()

    async def watches():
        return (await hub.probe())["tasks"].count("Watch.run")

    position, before = bed.control_plane.audit_position(), await watches()
    student = await in_another_namespace(bed, hub)
    assert await watches() == before + 3
    await student.stop_and_detach()

    async def has_let_go():
        return await watches() == before

    await until(has_let_go, "the namespace's watches to end")
    await student.open_viewer(student.a)
    assert (await student.spawn(namespace=student.namespace)).succeeded
    assert student.node() is student.a and lists_of("persistentvolumes", hub, position) == 0


async def test_one_list_of_attachments_serves_all_lost_nodes(bed, own_hub):
    hub = await own_hub(SPAWNER + f"c.VAGuard.exclusive_drivers = {json.dumps([UNLISTED.name])}")
    students = await asyncio.gather(*(bed.student(hub, UNLISTED) for _ in range(6)))
    for student in students:
        student.a.power_off()
    await asyncio.gather(*(student.a.until_not_ready() for student in students))
    position = bed.control_plane.audit_position()

    await asyncio.gather(*(student.a.shut_down() for student in students))

    await until(lambda: not any(student.attachments for student in students), "the releases")
    assert 1 <= lists_of("volumeattachments", hub, position) <= 2
