"""Whatever goes wrong in or around the guard, a spawn fares as well as with plain KubeSpawner."""

import asyncio
import re
from itertools import pairwise
from time import monotonic

import pytest
from aiohttp import web

from jupyterhub_va_guard.kube import rights
from testbed import situations as s
from testbed.api_proxy import failure, is_from_guard
from testbed.bed import CHART_RULES
from testbed.hub import HOOKS, PLAIN, SPAWNER
from testbed.processes import until
from testbed.truth import NFS, NO_ATTACH


def required_terms(pod):
    node_affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return required.get("nodeSelectorTerms", [])


async def wait_for_start_up(bed, hub):
    """The guard's first lists and its check of its rights belong to no spawn."""
    await hub.until_watching()

    def has_checked_its_last_right():
        reviews = sum("review" in r["objectRef"]["resource"] for r in hub.requests())
        return reviews >= len(rights.FROM_KUBESPAWNER) + len(rights.FOR_MODE["repair"])

    await until(has_checked_its_last_right, "the check of the rights")


@pytest.mark.smoke
async def test_healthy_spawn_is_the_same_as_kubespawners(bed, own_hub, entry_point):
    hub = await own_hub(PLAIN)
    student = await bed.student(hub)

    async def stop():
        await student.stop_and_detach()
        await hub.until_idle()

    async def start_and_observe():
        position, log_position = bed.control_plane.audit_position(), len(hub.log)
        spawn = await student.spawn()
        pod = student.pod()
        for container in pod["spec"]["containers"]:
            del container["terminationMessagePolicy"]
            container["env"] = [
                e for e in container["env"] if not re.search("TOKEN|COURSE", e["name"])
            ]
        manifest = pod["spec"], pod["metadata"]["labels"], pod["metadata"]["annotations"]
        requests = [r for r in hub.requests(position) if r["verb"] not in ("list", "watch")]
        assert spawn.succeeded and not spawn.guard_messages
        assert not re.search("va-guard|modify_pod_hook", hub.log[log_position:])
        await stop()
        # KubeSpawner repeats a request that takes 3 s, so its own count once each.
        asked = []
        for request in requests:
            what = (request["verb"], request["objectRef"]["resource"])
            if what not in asked or request["userAgent"] == "va-guard":
                asked.append(what)
        return manifest, asked

    await stop()
    plain_manifest, plain_requests = await start_and_observe()
    hub.configure(entry_point)
    await hub.restart()
    await bed.student(hub)
    await wait_for_start_up(bed, hub)

    manifest, requests = await start_and_observe()
    assert manifest == plain_manifest
    assert requests == plain_requests


async def test_new_user_costs_no_request(bed, own_hub):
    hub = await own_hub()
    await bed.student(hub)
    await wait_for_start_up(bed, hub)
    student = await bed.new_student(hub)
    position = bed.control_plane.audit_position()

    spawn = await student.begin_spawn()
    await spawn.until_it_says("nodes are available")
    await until(lambda: student.disk, "the volume")

    assert hub.requests(position, guard_only=True) == []
    await bed.cluster.add_node("late", student.zone)
    assert (await spawn).succeeded and not student.log()


@pytest.mark.parametrize("lacking", ["list", "watch"])
async def test_hub_that_may_not_watch_claims_spawns_plainly_and_warns_once(bed, own_hub, lacking):
    namespace = await bed.new_namespace()
    [core, events] = CHART_RULES
    claims = "persistentvolumeclaims"
    rules = [
        events,
        core | {"resources": [name for name in core["resources"] if name != claims]},
        core | {"resources": [claims], "verbs": [v for v in core["verbs"] if v != lacking]},
    ]
    await bed.client.patch("roles", "hub", {"rules": rules}, namespace)
    hub = await own_hub(namespace=namespace)
    student = await bed.student(hub)
    await s.just_stopped(student)

    assert (await student.spawn()).succeeded
    assert student.node() is student.b and not await hub.metric("up")

    def refusals():
        return sum(r["responseStatus"]["code"] == 403 for r in hub.requests(guard_only=True))

    await until(lambda: refusals() >= 3, "the guard to try again")
    [warning] = [line for line in hub.guard_lines() if line.startswith("[W ")]
    assert f'missing-rights rights="{lacking} {claims}"' in warning


async def test_claim_in_a_profiles_own_namespace_is_guarded(bed, own_hub):
    hub = await own_hub()
    await bed.student(hub)
    elsewhere = await bed.new_namespace()
    subjects = [{"kind": "ServiceAccount", "name": "hub", "namespace": hub.namespace}]
    await bed.client.patch("rolebindings", "hub", {"subjects": subjects}, elsewhere)
    student = await bed.new_student(hub)
    student.namespace = elsewhere
    await student.settle_in(namespace=elsewhere)
    await student.open_viewer(student.a)
    await student.stop()

    assert (await student.spawn(namespace=elsewhere)).succeeded
    assert student.node() is student.a


async def test_claim_that_got_another_volume_since_the_last_stop_is_guarded(bed, hub):
    student = await bed.student(hub)
    await student.stop_and_detach()
    await hub.until_idle()
    await bed.client.delete("persistentvolumeclaims", student.claim, hub.namespace)
    await until(lambda: not student.disk, "the claim to go")
    await student.create_claim(student.claim)
    await until(lambda: student.disk, "the new volume")
    await student.open_viewer(student.a)

    assert (await student.spawn()).succeeded
    assert student.node() is student.a
    assert not student.log("va-guard: withdraw")  # pinned from the first


async def test_volume_for_many_nodes_costs_no_request_and_no_pin(bed, own_hub):
    hub = await own_hub()
    student = await bed.student(hub, NFS, storage_access_modes=["ReadWriteMany"])
    await wait_for_start_up(bed, hub)
    position = bed.control_plane.audit_position()

    spawn = await student.spawn("second")

    assert spawn.succeeded and not spawn.guard_messages
    assert student.node("second") is student.b
    assert hub.requests(position, guard_only=True) == []


async def test_attachment_left_for_a_driver_that_needs_none_is_ignored(bed, hub):
    student = await bed.student(hub, NO_ATTACH)
    await student.stop()
    await student.attach_behind_the_controller(student.a, wait=False)

    spawn = await student.spawn()

    assert spawn.succeeded and not spawn.guard_messages and not student.log()


async def test_spawn_without_any_claim_is_left_alone(bed, hub):
    student = await bed.student(hub, volumes=[], volume_mounts=[], storage_pvc_ensure=False)
    await student.stop()

    assert not student.log()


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
with_bug(parse, "start")
"""


async def test_bug_in_the_guard_gives_a_plain_spawn(bed):
    hub = await bed.start_hub(SPAWNER + BUGS)

    for function in ("decide", "deepcopy", "start"):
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


SITE = """
from kubespawner import KubeSpawner
from jupyterhub_va_guard import VAGuardSpawner
import jupyterhub_va_guard

class SiteSpawner(KubeSpawner):
    async def start(self):
        self.log.info("site: start")
        self.volumes = [*self.volumes, {"name": "site", "emptyDir": {}}]
        return await super().start()

    async def load_user_options(self):
        await super().load_user_options()
        self.volumes = [*self.volumes, {"name": "options", "emptyDir": {}}]

    async def progress(self):
        yield {"message": "site: progress", "progress": 1}
        async for event in super().progress():
            yield event

def modify(spawner, pod):
    spawner.log.info("site: modify")
    pod.metadata.labels["modified"] = "yes"
    return pod

def zone_term(operator):
    return {"matchExpressions": [{"key": "testbed/zone", "operator": operator}]}

c.KubeSpawner.profile_list = [{
    "display_name": "Big",
    "kubespawner_override": {
        "modify_pod_hook": lambda spawner: modify,
        "extra_pod_config": {"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution":
                {"nodeSelectorTerms": [zone_term("DoesNotExist"), zone_term("Exists")]},
        }}},
    },
}]
c.KubeSpawner.services_enabled = True
c.KubeSpawner.get_pod_url = lambda spawner, pod: f"http://127.0.0.1:{spawner.port}"
c.KubeSpawner.after_pod_created_hook = (
    lambda spawner, pod: spawner.log.info("site: created %s", pod["metadata"]["uid"])
)
"""
AS_SUBCLASS = """
class Mine(VAGuardSpawner, SiteSpawner):
    pass
c.JupyterHub.spawner_class = Mine
"""
AS_HOOKS = """
c.JupyterHub.spawner_class = SiteSpawner
c.Spawner.pre_spawn_hook = jupyterhub_va_guard.pre_spawn_hook
c.Spawner.post_stop_hook = jupyterhub_va_guard.post_stop_hook
"""


@pytest.mark.smoke
@pytest.mark.parametrize(
    "entry", [AS_SUBCLASS, AS_HOOKS, AS_HOOKS + AS_SUBCLASS], ids=["subclass", "hooks", "both"]
)
async def test_sites_class_profile_hooks_and_affinity_apply_once_each(bed, own_hub, entry):
    hub = await own_hub(SITE + entry)
    student = await bed.student(hub)

    async def check_spawn(spawn, log_position):
        assert (await spawn).succeeded
        pod, log = student.pod(), hub.log[log_position:]
        assert pod["metadata"]["labels"]["modified"] == "yes"
        assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["home", "site", "options"]
        assert (log.count("site: start"), log.count("site: modify")) == (1, 1)
        assert log.count("va-guard: pin") == 1
        assert re.findall(r"site: created (\S+)", log)[-1] == pod["metadata"]["uid"]
        service = await bed.client.get("services", pod["metadata"]["name"], hub.namespace)
        assert service["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
        return required_terms(pod)

    await s.stuck_unmount(student)
    position = len(hub.log)
    terms = await check_spawn(await student.begin_spawn(), position)
    on_a = [{"key": "metadata.name", "operator": "In", "values": [student.a.name]}]
    assert [(t["matchExpressions"][0]["operator"], t["matchFields"]) for t in terms] == [
        ("DoesNotExist", on_a),
        ("Exists", on_a),
    ]

    await s.stuck_unmount_on_full_node(student)
    position = len(hub.log)
    spawn = await student.begin_spawn()
    await spawn.until_it_says("cannot run your server now")
    student.a.stick_unmounts(False)
    terms = await check_spawn(spawn, position)
    assert [list(term) for term in terms] == [["matchExpressions"]] * 2
    assert "site: progress" in spawn.messages


INTERNAL_SSL = """
c.JupyterHub.internal_ssl = True
c.ConfigurableHTTPProxy.should_start = True
c.ConfigurableHTTPProxy.command = ["setpriv", "--pdeathsig", "KILL", "configurable-http-proxy"]
c.ConfigurableHTTPProxy.api_url = c.ConfigurableHTTPProxy.api_url.replace("http:", "https:")
c.KubeSpawner.get_pod_url = lambda spawner, pod: f"http://127.0.0.1:{spawner.port}"
"""


async def test_secret_and_service_of_internal_ssl_follow_a_withdrawn_pod(bed, own_hub):
    hub = await own_hub(SPAWNER + INTERNAL_SSL, own_proxy=True)
    student = await bed.student(hub)
    student.a.stick_unmounts()
    await s.node_cut_off(student)

    async def owners():
        items = await bed.client.list("secrets", hub.namespace)
        items += await bed.client.list("services", hub.namespace)
        return [item["metadata"]["ownerReferences"][0]["uid"] for item in items]

    async def belong_to_the_pod():
        return student.pod() and await owners() == [student.pod()["metadata"]["uid"]] * 2

    spawn = await student.begin_spawn()
    await until(belong_to_the_pod, "the first pod's Secret and Service")
    student.a.come_back()

    assert (await spawn).succeeded
    assert student.log("va-guard: withdraw") and student.node() is student.a
    assert await belong_to_the_pod()


async def test_node_chosen_by_the_admin_is_kept(bed, hub):
    student = await bed.student(hub, NFS)
    await s.stuck_unmount(student)

    spawn = await student.spawn(extra_pod_config={"nodeName": student.b.name})

    assert spawn.succeeded
    assert student.node() is student.b
    assert not student.log("va-guard: pin")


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
