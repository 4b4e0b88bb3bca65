"""The va-guard command, as a subprocess against the test bed."""

import asyncio
import contextlib
import json
import os
import pty
import re
import shlex
import sys
from datetime import datetime
from itertools import pairwise

import pytest

from testbed import situations as s
from testbed.api_proxy import ApiProxy, failure
from testbed.hub import PLAIN
from testbed.processes import Process, free_port, run, until
from testbed.truth import CINDER, CLOUD_DIRECTOR, EBS, NFS, NO_ATTACH, PULLED, RBD, UNLISTED


@pytest.fixture
async def hub(own_hub):
    """Plain, so that every repair is the command's."""
    return await own_hub(PLAIN)


@pytest.fixture
def command(bed, hub):
    """Runs as the hub's account, whose kubeconfig names its namespace."""

    async def va_guard(*arguments, code=0, kubeconfig=hub.kubeconfig):
        words = ["va-guard", *arguments, "--kubeconfig", kubeconfig]
        result = await bed.control_plane.run(*words, check=False)
        assert result.returncode == code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr and "\033" not in result.stdout + result.stderr
        if "json" in arguments:
            result.items = json.loads(result.stdout)["items"]
        return result

    return va_guard


@pytest.fixture
def arrange(bed, hub):
    async def one(situation, driver=EBS, name=None):
        student = await bed.student(hub, driver, name)
        if situation:
            await situation(student)
        return student

    return lambda *stories: asyncio.gather(*(one(*story) for story in stories))


@pytest.mark.smoke
async def test_status_lists_attached_claims_with_problems_first(bed, hub, command, arrange):
    assert "No volume is attached" in (await command("status")).stderr
    running, stuck, orphaned, _ = await arrange(
        (None,), (s.stuck_unmount,), (s.stuck_unmount, NFS), (s.clean_stop,)
    )
    await bed.client.delete("persistentvolumeclaims", orphaned.claim, hub.namespace)
    await until(lambda: orphaned.disk is None, "the claim to go")

    lines = (await command("status")).stdout.splitlines()
    items = (await command("status", "-o", "json")).items

    rows = [re.split(r"   +", line) for line in lines]
    assert [row[:4] + row[5:] for row in rows] == [
        ["CLAIM", "USER", "NODE", "HOLDER", "VERDICT"],
        [stuck.claim, stuck.name, stuck.a.name, "<none>", "stuck: still-mounted"],
        [
            f"{orphaned.claim} (deleted)",
            "<none>",
            orphaned.a.name,
            "<none>",
            "repairable: network-filesystem",
        ],
        [running.claim, running.name, running.a.name, f"jupyter-{running.name}", "ok: in-use"],
    ]
    assert len({line.index(row[-1]) for line, row in zip(lines, rows, strict=True)}) == 1
    assert [(item["rule"], item["claim_exists"]) for item in items] == [
        (12, True),
        (11, False),
        (9, True),
    ]
    elsewhere = await command(
        "status", "-n", "default", "-o", "json", kubeconfig=bed.control_plane.kubeconfig
    )
    assert elsewhere.items == []


async def test_explain_takes_names_as_people_type_them(command, arrange):
    alice, _ = await arrange((None, EBS, "alice@uni.edu"), (s.clean_stop, EBS, "bob"))
    assert (await alice.spawn("gpu", pvc_name="scratch")).succeeded
    await s.stuck_unmount(alice)

    async def claims(typed):
        return sorted(
            item["claim"] for item in (await command("explain", typed, "-o", "json")).items
        )

    assert await claims("Alice@uni.edu") == [alice.claim, "scratch"]
    assert await claims("alice@uni.edu/gpu") == await claims("alice@uni.edu:gpu") == ["scratch"]
    assert await claims(alice.claim) == await claims(f"pvc/{alice.claim}") == [alice.claim]
    tree = (await command("explain", "alice@uni.edu/")).stdout.splitlines()
    assert [line.split(" (")[0] for line in tree[:6]] == [
        "user alice@uni.edu",
        f"└── claim {alice.namespace}/{alice.claim}",
        f"    └── pv {alice.disk.volume}",
        f"        └── attachment {alice.disk.attachment_name(alice.a.name)}",
        f"            ├── node {alice.a.name}",
        "            └── rule 12, stuck: still-mounted: the node lists this block device as in use",
    ]
    assert tree[-1].startswith(f"  va-guard release --namespace {alice.namespace} pvc/")
    assert "Nothing to do" in (await command("explain", "bob")).stdout
    (line,) = (await command("explain", "alise@uni.edu", code=4)).stderr.splitlines()
    assert "did you mean alice@uni.edu" in line


async def test_next_step_of_explain_can_be_pasted(bed, command, arrange):
    (student,) = await arrange((s.node_powered_off, UNLISTED))
    assert "may-be-writing" in (await command("explain", student.name)).stdout

    told = await command("explain", student.name, "--exclusive-drivers", UNLISTED.name)
    await bed.control_plane.run(*shlex.split(told.stdout.splitlines()[-1]))

    await until(lambda: not student.attachments, "the volume to be free")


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
        (s.node_deleted, RBD),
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
    assert "Nothing to repair" in (await command("sweep", "--apply")).stderr


async def test_sweep_keeps_to_its_rate(hub, command, arrange):
    await arrange(*[(s.node_powered_off,)] * 3)

    await command("sweep", "--apply", "--rate", "0.5")

    patches = [r for r in hub.requests(guard_only=True) if r["verb"] == "patch"]
    seconds = [datetime.fromisoformat(r["requestReceivedTimestamp"]).timestamp() for r in patches]
    assert len(seconds) == 3 and all(b - a >= 2 for a, b in pairwise(seconds))


async def test_two_sweeps_at_once_do_no_harm_and_record_each_repair_once(hub, command, arrange):
    students = await arrange((s.node_deleted, CLOUD_DIRECTOR), *[(s.stuck_unmount, NFS)] * 3)
    s.let_the_first_release_count(*students)

    await asyncio.gather(*(command("sweep", "--apply", "--rate", "100") for _ in range(2)))

    assert not any(student.attachments for student in students)
    assert [sorted(await reasons(student)) for student in students] == [
        ["FinalizerDropped", "VolumeReleased"],
        *[["VolumeReleased"]] * 3,
    ]


async def reasons(student):
    return [event["reason"] for event in await student.events()]


async def test_running_sweep_is_safe_beside_a_guarded_hub(bed, own_hub):
    hub = await own_hub()
    words = ["va-guard", "sweep", "--apply", "--every=0.2", f"--kubeconfig={hub.kubeconfig}"]
    sweep = Process(words, hub.folder / "sweep.log", bed.control_plane.env)
    hub.stack.callback(sweep.kill)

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


async def test_running_sweep_outlasts_an_outage_and_frees_a_lost_node(bed, hub, arrange):
    proxy = ApiProxy(bed.control_plane.url)
    await proxy.start(hub.stack)
    token = await bed.control_plane.token(hub.namespace, "hub")
    kubeconfig = bed.control_plane.write_kubeconfig("sweep", token, proxy.url, hub.namespace)
    words = ["va-guard", "sweep", "--apply", "--every=1", f"--kubeconfig={kubeconfig}"]
    sweep = Process(words, hub.folder / "sweep.log", bed.control_plane.env)
    hub.stack.callback(sweep.kill)
    await until(lambda: "Sweeping" in sweep.log.read_text(), "the sweep to start")

    async def outage(request):
        return failure(401)

    proxy.interfere = outage
    await until(lambda: "va-guard: error" in sweep.log.read_text(), "the outage to be logged")
    proxy.interfere = None
    (student,) = await arrange((s.node_deleted,))

    await until(lambda: f"repaired user={student.name}" in sweep.log.read_text(), "the repair")
    assert not student.attachments


async def on_a_terminal(bed, hub, arguments, answer):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    words = ["va-guard", *arguments, f"--kubeconfig={hub.kubeconfig}"]
    child = await asyncio.create_subprocess_exec(
        *words, stdin=theirs, stdout=theirs, stderr=theirs, env=bed.control_plane.env
    )
    code = await child.wait()
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 65536):
            shown += chunk
    os.close(ours)
    return code, shown.decode()


async def test_release_shows_the_risk_asks_and_waits_until_the_volume_is_free(
    bed, hub, command, arrange
):
    (student,) = await arrange((s.stuck_unmount,))
    s.let_the_first_release_count(student)

    assert "add --yes" in (await command("release", student.name, code=1)).stderr
    code, shown = await on_a_terminal(bed, hub, ["release", student.name], b"\n")
    assert code == 1 and "writes are lost" in shown and "\033[31mrule 12" in shown
    assert hub.guard_writes() == []
    code, shown = await on_a_terminal(bed, hub, ["release", student.name], b"yes\n")

    assert code == 0 and f"is free of {student.a.name}" in shown
    node = await bed.client.get("nodes", student.a.name)
    assert not student.disk.plugged_into and not node["status"].get("volumesAttached")
    assert await reasons(student) == ["VolumeReleased"]
    assert [harm.kind for harm in bed.cluster.truth.take_harms()] == [PULLED]  # as it had warned


async def test_release_never_takes_a_volume_from_a_pod_on_a_ready_node(hub, command, arrange):
    for student in await arrange((None,), (s.open_in_viewer, NFS)):
        refusal = await command("release", student.name, "--yes", "--drop-finalizer", code=1)
        assert "which is Ready; stop it first" in refusal.stderr
    assert hub.guard_writes() == []


async def test_release_removes_a_dead_server_but_no_other_pod(hub, command, arrange):
    dead, viewed = await arrange((None, RBD), (s.open_in_viewer, RBD))
    for student in (dead, viewed):
        student.a.power_off()
    await asyncio.gather(dead.a.until_not_ready(), viewed.a.until_not_ready())

    refusal = await command("release", viewed.name, "--yes", code=1)
    assert "kubectl delete pod --force" in refusal.stderr and hub.guard_writes() == []
    done = await command("release", dead.name, "--yes", "-o", "json")

    assert [item["result"] for item in done.items] == ["released"]
    assert "deleted by force" in done.stderr and not dead.disk.plugged_into


async def test_dropping_a_finalizer_needs_its_own_flag_and_spares_others(bed, command, arrange):
    (student,) = await arrange((None, CINDER))
    name = student.disk.attachment_name(student.a.name)
    finalizers = [*bed.cluster.attachments[name]["metadata"]["finalizers"], "example.com/audit"]
    await bed.client.patch("volumeattachments", name, {"metadata": {"finalizers": finalizers}})
    await s.detach_failing(student)

    refusal = await command("release", student.name, "--yes", code=1)
    assert "the array is offline" in refusal.stderr and "--drop-finalizer" in refusal.stderr
    unfinished = await command(
        "release", student.name, "-y", "--drop-finalizer", "--timeout=5", code=1
    )

    assert "is not free" in unfinished.stderr
    assert bed.cluster.attachments[name]["metadata"]["finalizers"] == ["example.com/audit"]
    assert await reasons(student) == ["FinalizerDropped"]


async def test_writes_without_the_right_fail_in_one_line(bed, hub, command, arrange):
    (student,) = await arrange((s.node_powered_off,))
    await bed.grant(hub.namespace, "observe")

    assert "rules out remove-in-use-entry" in (await command("sweep", "--apply", code=1)).stdout
    refusal = await command("release", student.name, "--yes", code=3)
    assert "a missing right" in refusal.stderr.splitlines()[-1]


@pytest.mark.smoke
async def test_doctor_finds_missing_rights_and_its_fix_works(bed, hub, command):
    admin = {"kubeconfig": bed.control_plane.kubeconfig}
    await bed.grant(hub.namespace, verb="delete")
    await bed.grant(hub.namespace, "pin")

    sick = await command("doctor", "-n", hub.namespace, "-o", "json", code=1, **admin)
    problems = [item for item in sick.items if item["level"] == "problem"]
    assert [item["check"] for item in problems] == ["rights"] + ["policies"] * 4
    assert "may not: delete volumeattachments" in problems[0]["text"]
    await bed.control_plane.run("sh", "-c", problems[0]["fix"])

    well = await command("doctor", "-n", hub.namespace, "-o", "json", **admin)
    assert {item["level"] for item in well.items} == {"ok"}
    assert (
        "differs"
        in (
            await command("doctor", "-n", hub.namespace, "--confine-node-edits", code=1, **admin)
        ).stdout
    )
    as_the_hub = (await command("doctor")).stdout
    assert re.search("ok +rights", as_the_hub) and re.search("skipped +policies", as_the_hub)


async def test_doctor_compares_each_driver_with_what_is_in_the_cluster(bed, command, arrange):
    unanswered, unattached, *_ = await arrange(
        (s.clean_stop, EBS), (None, NO_ATTACH), (None, RBD), (None, NFS)
    )
    await asyncio.gather(
        unattached.attach_behind_the_controller(unattached.a, wait=False),
        unanswered.attach_behind_the_controller(unanswered.a, wait=False, attacher="gone.example"),
    )

    async def findings():
        result = await command("doctor", "--force-drivers", "tpyo.io", "-o", "json", code=1)
        found = [item for item in result.items if item["check"] == "drivers"]
        await asyncio.sleep(5)
        return found if "no attacher answers" in str(found) else None

    found = await until(findings, "the attachment to be overdue")

    for level, text in [
        ("ok", f"{EBS.name} (1 volume) is classed exclusive"),
        ("ok", f"{NFS.name} (1 volume) is classed network-filesystem"),
        ("note", f"{RBD.name} (1 volume) is classed block"),
        ("note", "tpyo.io is in the options"),
        ("problem", "needs no attach, but has 1 attachment left"),
        ("problem", "nothing keeps two nodes from writing"),
    ]:
        assert any(item["level"] == level and text in item["text"] for item in found), text
    assert all(item["fix"] for item in found if item["level"] != "ok")


async def test_each_failure_is_one_clear_line(bed, tmp_path):
    plane = bed.control_plane
    namespace = await bed.new_namespace()
    powerless = plane.write_kubeconfig("powerless", await plane.token(namespace, "hub"))
    nobody_home = plane.write_kubeconfig("gone", "token", f"https://127.0.0.1:{free_port()}")
    (tmp_path / "broken").write_text("clusters: [")

    for arguments, code, text in [
        (["status", "--kubeconfig", tmp_path / "none"], 3, "there is no kubeconfig at"),
        (["status", "--kubeconfig", tmp_path / "broken"], 3, "cannot use"),
        (["status", "--context", "prod"], 3, "cannot use context 'prod'"),
        (["doctor", "--kubeconfig", nobody_home], 3, "cannot reach the cluster at"),
        (["sweep", "--kubeconfig", plane.write_kubeconfig("wrong", "x")], 3, "your credentials"),
        (["status", "-n", namespace, "--kubeconfig", powerless], 3, "missing right: "),
        (["explain", "ada", "-n", "nowhere"], 4, "no claims at all, so check --namespace"),
        (["sweep", "--every", "-5"], 2, "--every: must be a number of seconds"),
        (["rbac", "-n", "x' || true || '"], 2, "is not a Kubernetes name"),
        (["rbac", "-n", "jhub", "--mode", "fix"], 2, "--mode: invalid choice"),
    ]:
        result = await plane.run("va-guard", *arguments, check=False)
        (line,) = result.stderr.splitlines()
        assert (result.returncode, result.stdout) == (code, "") and text in line, line


async def test_inside_a_pod_it_uses_the_service_account(bed, hub, arrange, tmp_path):
    (student,) = await arrange((None,))
    plane = bed.control_plane
    (tmp_path / "token").write_text(await plane.token(hub.namespace, "hub"))
    (tmp_path / "namespace").write_text(hub.namespace)
    # Only the kubelet can mount these files at their usual place.
    script = f"""
from kubernetes_asyncio.config import incluster_config as mounted
mounted.SERVICE_TOKEN_FILENAME = "{tmp_path}/token"
mounted.SERVICE_CERT_FILENAME = "{plane.folder}/certificates/apiserver.crt"
import jupyterhub_va_guard.__main__
"""
    env = plane.env | {
        "KUBECONFIG": str(tmp_path / "none"),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": plane.url.rpartition(":")[2],
    }

    result = await run([sys.executable, "-c", script, "status"], env)

    assert student.claim in result.stdout, result.stderr
