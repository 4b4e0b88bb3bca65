import asyncio
import contextlib
import os
import pty

from testbed import situations as s
from testbed.cluster.truth import CINDER, EBS, NFS, PULLED, RBD


async def reasons(student):
    return sorted(event["reason"] for event in await student.events())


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
    assert code == 1 and "writes are lost" in shown and "\033[31mstuck: still" in shown
    assert f"of the cluster at {bed.control_plane.url} (context testbed)? [y/N]" in shown
    assert hub.guard_writes() == []
    code, shown = await on_a_terminal(bed, hub, ["release", student.name], b"yes\n")

    assert code == 0 and f"is free of {student.a.name}" in shown
    node = await bed.client.get("nodes", student.a.name)
    assert not student.disk.plugged_into and not node["status"].get("volumesAttached")
    assert await reasons(student) == ["VolumeRecovered", "VolumeReleased"]
    assert [harm.kind for harm in bed.cluster.truth.take_harms()] == [PULLED]  # as it had warned


async def test_release_never_takes_a_volume_from_a_pod_on_a_ready_node(hub, command, arrange):
    for student in await arrange((None,), (s.open_in_viewer, NFS)):
        refusal = await command("release", student.name, "--yes", "--drop-finalizer", code=1)
        assert "which is Ready. To free the volume, stop that pod" in refusal.stderr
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
    assert "On Ceph the out-of-service taint is safer" in done.stderr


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
    (student,) = await arrange((s.node_deleted,))
    await bed.grant(hub.namespace, "observe")

    assert "do not allow delete-attachment" in (await command("sweep", "--apply", code=1)).stdout
    refusal = await command("release", student.name, "--yes", code=3)
    assert "needs the right to delete volumeattachments" in refusal.stderr.splitlines()[-1]


async def test_release_of_a_ready_node_leaves_what_is_in_use(command, roommates):
    working, left = await roommates(EBS, NFS)
    await s.stuck_unmount(left)
    s.let_the_first_release_count(left)

    done = await command("release", f"node/{left.a.name}", "--yes", "-o", "json")

    assert [(item["user"], item["result"]) for item in done.items] == [(left.name, "released")]
    assert working.disk.plugged_into and working.pod() and not left.attachments
