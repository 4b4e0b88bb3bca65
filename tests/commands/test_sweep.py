import asyncio
from datetime import datetime
from itertools import pairwise

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from testbed import situations as s
from testbed.cluster.truth import CLOUD_DIRECTOR, EBS, NFS, RBD
from testbed.control_plane.api_proxy import ApiProxy, failure
from testbed.processes import free_port, until


async def deleted_by_hand(student):
    await s.stuck_unmount(student)
    await student.a.remove_from_cluster()


async def test_sweep_repairs_all_that_is_proven_and_nothing_else(hub, command, arrange):
    safe = await arrange(
        (s.node_deleted, EBS),
        (s.node_deleted, CLOUD_DIRECTOR),
        (s.stuck_unmount, NFS),
        (s.forgotten_attachment, RBD),
        (s.node_powered_off, EBS),
    )
    unsafe = await arrange(
        (s.stuck_unmount, EBS),
        (s.node_cut_off, EBS),
        (deleted_by_hand, RBD),
        (s.open_in_viewer, NFS),
    )
    s.let_the_first_release_count(safe[2])

    dry = await command("sweep")
    assert dry.stdout.count("would-repair") == len(safe) and "--apply" in dry.stderr
    assert hub.guard_writes() == []
    applied = await command("sweep", "--apply", "-o", "json")

    assert {(i["user"], i["result"]) for i in applied.items} == {(x.name, "repaired") for x in safe}
    assert not any(student.attachments for student in safe)
    assert all(student.attachments for student in unsafe)
    assert applied.stderr.count("va-guard: release") == len(safe)
    assert "(context testbed)" in applied.stderr
    assert "Nothing to repair" in (await command("sweep", "--apply")).stderr


async def test_sweep_keeps_to_its_rate(hub, command, arrange):
    await arrange(*[(s.node_powered_off,)] * 3)

    await command("sweep", "--apply", "--rate", "0.5")

    accepted = (r for r in hub.requests(guard_only=True) if r["responseStatus"]["code"] == 200)
    patches = [r for r in accepted if "status" in r.get("requestObject", {})]
    seconds = [datetime.fromisoformat(r["requestReceivedTimestamp"]).timestamp() for r in patches]
    assert len(seconds) == 3 and all(b - a >= 2 for a, b in pairwise(seconds))


async def test_two_sweeps_at_once_do_no_harm_and_record_each_repair_once(hub, command, arrange):
    students = await arrange((s.node_deleted, CLOUD_DIRECTOR), *[(s.stuck_unmount, NFS)] * 3)
    s.let_the_first_release_count(*students)

    await asyncio.gather(*(command("sweep", "--apply", "--rate", "100") for _ in range(2)))

    assert not any(student.attachments for student in students)
    assert [await reasons(student) for student in students] == [
        ["FinalizerDropped", "VolumeRecovered", "VolumeReleased"],
        *[["VolumeRecovered", "VolumeReleased"]] * 3,
    ]


async def reasons(student):
    return sorted(event["reason"] for event in await student.events())


async def test_running_sweep_is_safe_beside_a_guarded_hub(bed, own_hub, start_sweep):
    hub = await own_hub()
    sweep = await start_sweep(hub, "--apply", "--every=0.2")

    async def returns_after(seconds, situation, driver):
        student = await bed.student(hub, driver)
        await situation(student)
        await asyncio.sleep(seconds)  # around the moment when the sweep acts
        assert (await student.spawn()).succeeded
        return student

    stories = [(s.forgotten_attachment, RBD), (s.stuck_unmount, NFS), (s.node_deleted, EBS)]
    students = await asyncio.gather(
        *(returns_after(seconds, *story) for seconds in (13, 15, 16.5, 18) for story in stories)
    )

    def are_attached():
        here = (student.attachments.get(student.node().name) for student in students)
        return all(item and "deletionTimestamp" not in item["metadata"] for item in here)

    await until(are_attached, "each volume to be attached to its server's node")
    for student in students:
        assert student.node().machine.mounts[student.disk]
    # A pin can meet a release, as docs/rules.md says. That is harmless only on NFS.
    assert {harm.disk.driver for harm in bed.cluster.truth.take_harms()} <= {NFS}
    assert sweep.is_running and "Traceback" not in sweep.log.read_text()


async def test_running_sweep_outlasts_an_outage_frees_a_lost_node_and_serves_metrics(
    bed, hub, arrange, start_sweep
):
    proxy = ApiProxy(bed.control_plane.url)
    await proxy.start(hub.stack)
    token = await bed.control_plane.token(hub.namespace, "hub")
    kubeconfig = bed.control_plane.write_kubeconfig("sweep", token, proxy.url, hub.namespace)
    port = free_port()
    serve = (f"--metrics-port={port}", "--metrics-address=127.0.0.1")
    sweep = await start_sweep(hub, "--apply", "--every=1m", *serve, kubeconfig=kubeconfig)

    async def get(path):
        async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as response:
            return response.status, await response.text()

    async def health_is(status):
        return (await get("/healthz"))[0] == status

    async def metric(name, **labels):
        families = text_string_to_metric_families((await get("/metrics"))[1])
        key = (f"jupyterhub_va_guard_{name}", labels)
        (value,) = (x.value for f in families for x in f.samples if (x.name, x.labels) == key)
        return value

    await until(lambda: health_is(200), "the sweep to be healthy")
    assert await metric("up", mode="repair") == 1
    assert await metric("decisions_total", action="release", reason="node-deleted") == 0

    async def outage(request):
        return failure(401)

    proxy.interfere = outage
    await proxy.break_watches(expired=True)
    await until(lambda: health_is(503), "the probe to show the outage")
    assert "va-guard: error" in sweep.log.read_text() and await metric("up", mode="repair") == 0
    proxy.interfere = None
    await until(lambda: health_is(200), "the sweep to recover")
    (student,) = await arrange((s.node_deleted,))

    await until(lambda: f"repaired user={student.name}" in sweep.log.read_text(), "the repair")
    assert not student.attachments
    assert await metric("decisions_total", action="release", reason="node-deleted") == 1
