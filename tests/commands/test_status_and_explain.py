import asyncio
import re

import pytest
import yaml

from testbed import situations as s
from testbed.cluster import error_texts
from testbed.cluster.events import Recorder, reference
from testbed.cluster.truth import EBS, NFS, NO_ATTACH, UNLISTED
from testbed.hub.process import SPAWNER
from testbed.processes import until
from testbed.simulated.node import DEVICE_NOT_FOUND


@pytest.mark.smoke
async def test_status_lists_attached_claims_with_problems_first(bed, hub, admin, command, arrange):
    assert "There are no claims" in (await command("status")).stderr
    running, stuck, orphaned, _ = await arrange(
        (None,), (s.stuck_unmount,), (s.stuck_unmount, NFS), (s.clean_stop,)
    )
    await bed.client.delete("persistentvolumeclaims", orphaned.claim, hub.namespace)
    await until(lambda: orphaned.disk is None, "the claim to go")

    shown = await command("status")
    lines = shown.stdout.splitlines()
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
    assert f"{stuck.a.name} (Ready): 1 stuck. See: va-guard explain" in shown.stderr
    assert "No guard runs" in shown.stderr
    assert yaml.safe_load((await command("status", "-oyaml")).stdout)["items"] == items
    assert stuck.disk.volume in (await command("status", "-o", "wide")).stdout

    assert (await admin("-n", hub.namespace, "-o", "json", "status")).items[0]["user"] == stuck.name
    assert f"{hub.namespace}/{stuck.claim} " in (await admin("status", "-A")).stdout
    for words, text in [
        (["status"], "namespace default shows no sign of a hub; there is one in"),
        (["sweep", "-n", f"{hub.namespace}x"], f"x; did you mean {hub.namespace}"),
    ]:
        assert text in (await admin(*words, code=4)).stderr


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
        "            └── stuck: still-mounted: the node lists this volume as in use, but no pod "
        "uses it, so the unmount seems stuck",
    ]
    assert tree[-1].startswith(f"  va-guard release --namespace {alice.namespace} pvc/")
    assert "Nothing to do" in (await command("explain", "bob")).stdout
    (line,) = (await command("explain", "alise@uni.edu", code=4)).stderr.splitlines()
    assert "did you mean alice@uni.edu" in line


async def test_explain_starts_from_any_name_that_an_error_shows(hub, admin, command, arrange):
    running, stopped = await arrange((None,), (s.stuck_unmount, EBS, "node"))
    volume, attachment = running.disk.volume, running.disk.attachment_name(running.a.name)
    pod = running.pod()["metadata"]["name"]
    spellings = {
        (volume,): running,
        (f'"{volume}"',): running,
        (f"pv/{volume}",): running,
        ("persistentvolume", volume): running,
        (f"pod/{pod}",): running,
        (f"{hub.namespace}/{pod}",): running,
        (attachment,): running,
        (f"va/{attachment}",): running,
        (f"volumeattachment.storage.k8s.io/{attachment}",): running,
        (f"nodes/{running.a.name}",): running,
        (f"pod/jupyter-{stopped.name}",): stopped,  # the pod is gone
        ("node",): stopped,
    }

    for typed, student in spellings.items():
        items = (await command("explain", *typed, "-o", "json")).items
        assert [item["claim"] for item in items] == [student.claim], typed
    assert "has 0 volumes" in (await command("explain", f"node/{running.b.name}")).stdout
    misspelt = await command("explain", f"node/{running.a.name}x", code=4)
    assert f"did you mean {running.a.name}" in misspelt.stderr
    for name in (volume, f"va/{attachment}"):
        assert f"use --namespace {hub.namespace}" in (await admin("explain", name, code=4)).stderr
    assert (await admin("explain", volume, "-A", "-o", "json")).items[0]["user"] == running.name


async def test_status_and_explain_judge_as_the_running_guard_does_and_writers_do_not(
    bed, own_hub, admin
):
    option = f"\nc.VAGuard.exclusive_drivers = [{UNLISTED.name!r}]"
    hub = await own_hub(SPAWNER + option + "\nc.VAGuard.mode = 'pin'", rights="pin")
    student, where = await bed.student(hub, UNLISTED), ("-n", hub.namespace)
    await s.node_powered_off(student)

    async def verdict(*flags):
        (item,) = (await admin("status", *where, *flags, "-o", "json")).items
        return item["state"], item["automatic"]

    assert await verdict() == ("repairable", False)
    assert await verdict("--exclusive-drivers=") == ("stuck", False)
    told = (await admin("explain", student.name, *where)).stdout
    assert "mode pin, with no sweep" in told and f"--exclusive-drivers {UNLISTED.name}" in told
    assert "Nothing to repair" in (await admin("sweep", "--apply", *where)).stderr
    assert (
        "cannot cut the machine off"
        in (await admin("release", student.name, *where, code=1)).stderr
    )

    # In mode repair, and held up by the rights of mode pin.
    hub.configure(SPAWNER + option)
    await hub.restart()

    async def names_the_missing_right():
        told = (await admin("explain", student.name, *where)).stdout
        return "The guard in the hub lacks a right" in told and "will repair" not in told

    await until(names_the_missing_right, "the hub to record that it may not repair")
    assert await verdict() == ("repairable", False) and student.attachments


async def test_commands_say_what_the_guard_will_repair_and_defer_to_what_it_has_seen(
    bed, own_hub, admin
):
    hub = await own_hub()
    where = ("-n", hub.namespace)
    stuck, unmounted = await asyncio.gather(bed.student(hub, NFS), bed.student(hub, NFS))
    await asyncio.gather(s.stuck_unmount(stuck), s.stuck_unmount(unmounted))
    stuck.a.cut_off()

    # The node stays Ready, so only a guard that reads its Lease knows that the kubelet is silent.
    with bed.control_plane.controller_manager.paused():
        told = (await admin("explain", unmounted.name, *where)).stdout
        assert "The guard in the hub will repair this" in told and "va-guard sweep" not in told

        async def is_stuck():
            (item,) = (await admin("explain", stuck.name, *where, "-o", "json")).items
            return item["attachments"][0]["state"] == "stuck" and item["attachments"][0]

        item = await until(is_stuck, "the guard's doubt to be on the record")
        risk = (await admin("release", stuck.name, *where, code=1)).stderr
        rows = (await admin("status", *where, "-o", "json")).items

    assert (item["reason"], item["automatic"]) == ("unproven", False)
    assert "does not consider this release safe: the kubelet has stopped renewing" in risk
    (row,) = (row for row in rows if row["user"] == stuck.name)
    (incident,) = (x for x in (await hub.history())["items"] if x["user"] == stuck.name)
    assert row["stuck_since"] == incident["began"] != row["created"]


async def test_without_a_guard_status_times_a_lost_node_from_when_it_was_lost(command, arrange):
    running, lost, stuck = await arrange((None,), (s.node_cut_off,), (s.stuck_unmount,))

    since = {x["user"]: x["stuck_since"] for x in (await command("status", "-o", "json")).items}
    lines = (await command("status")).stdout.splitlines()

    lost_at = lost.a.ready_condition["lastTransitionTime"].replace("Z", "+00:00")
    assert since == {running.name: None, lost.name: lost_at, stuck.name: None}
    cells = {row[1]: row[4] for row in (re.split(r"   +", line) for line in lines)}
    assert re.fullmatch(r"\d+[sm]", cells.pop(lost.name))
    assert cells == {"USER": "STUCK FOR", running.name: "-", stuck.name: "<unknown>"}


async def test_explain_and_release_of_a_user_leave_out_a_folder_that_everyone_mounts(
    bed, hub, command
):
    spec = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    size = {"storage": "1Gi"}
    volume = spec | {"capacity": size, "nfs": {"server": "nfs.example", "path": "/"}}
    claim = spec | {"resources": {"requests": size}, "volumeName": "all"}
    named = {"metadata": {"name": "all"}}
    await bed.client.create("persistentvolumes", named | {"spec": volume})
    await bed.client.create("persistentvolumeclaims", named | {"spec": claim}, hub.namespace)
    shared = {"name": "all", "persistentVolumeClaim": {"claimName": "all"}}
    home = {"name": "home", "persistentVolumeClaim": {"claimName": "claim-{user_server}"}}
    ada, bob = await asyncio.gather(
        *(bed.student(hub, name=name, volumes=[shared, home]) for name in ("ada", "bob"))
    )
    assert (await ada.spawn("gpu", pvc_name="archive")).succeeded
    no_home = {"volumes": [shared], "volume_mounts": [], "storage_pvc_ensure": False}
    guest = await bed.student(hub, name="guest", **no_home)
    bobs_pod = reference("Pod", bob.pod()["metadata"])
    await Recorder(bed.client, "kubelet").record(bobs_pod, "Warning", "Failed", "oops")

    told = (await command("explain", "ada")).stdout
    data = (await command("explain", "ada", "-o", "json")).data
    refused = await command("release", "ada", "--yes", code=1)

    assert told.splitlines()[1].startswith(f"├── claim {hub.namespace}/{ada.claim}")
    assert "also mounts, with no problem: all" in told
    assert not re.search("bob|guest|oops", told + str(data) + refused.stderr)
    assert [item["claim"] for item in data["items"]] == [ada.claim, "archive"]
    assert data["shared_claims"] == ["all"] and "/all" not in refused.stderr
    (item,) = (await command("explain", guest.name, "-o", "json")).items
    assert [pod["name"] for pod in item["pods"]] == ["jupyter-guest"]
    assert "name it: pvc/all" in (await command("release", "guest", "--yes", code=1)).stderr
    assert "oops" in (await command("explain", "pvc/all")).stdout


async def test_explain_of_one_volume_reads_little_and_agrees_with_status(
    bed, hub, command, arrange
):
    stuck, running, on_nfs = await arrange(
        (s.stuck_unmount,), (s.open_in_viewer,), (None, NO_ATTACH)
    )
    waiting = await stuck.open_viewer(stuck.b, wait=False)

    async def explain(target):
        position = bed.control_plane.audit_position()
        (item,) = (await command("explain", target, "-o", "json")).items
        listed = {r["objectRef"]["resource"] for r in hub.requests(position) if r["verb"] == "list"}
        return (item["claim"], item["pods"], item["attachments"]), "nodes" in listed

    def pod_names(answer):
        return [pod["name"] for pod in answer[1]]

    for student, pod in ((stuck, waiting), (running, f"viewer-{running.zone}"), (on_nfs, None)):
        pod = pod or student.pod_name
        targets = [student.name, student.claim, f"pv/{student.disk.volume}", f"pod/{pod}"]
        targets += [each["metadata"]["name"] for each in student.attachments.values()]
        answers, read_everything = zip(*[await explain(each) for each in targets], strict=True)
        assert not any(read_everything)
        assert pod_names(answers[0]) == [pod] and all(each == answers[0] for each in answers)
        everything = (await command("status", "-o", "json")).items
        in_status = [
            row for row in everything if row.pop("claim_exists") and row["claim"] == student.claim
        ]
        assert answers[0][2] == in_status


async def test_explain_of_a_claim_finds_the_volume_of_a_deleted_claim_with_its_name(
    bed, hub, command, arrange
):
    (student,) = await arrange((s.stuck_unmount,))
    old = student.disk.volume
    await bed.client.delete("persistentvolumeclaims", student.claim, hub.namespace)
    await until(lambda: (hub.namespace, student.claim) not in bed.cluster.claims, "the claim to go")
    assert (await student.spawn()).succeeded

    items = (await command("explain", f"pvc/{student.claim}", "-o", "json")).items

    assert {x["pv"]: x["claim_exists"] for x in items} == {old: False, student.disk.volume: True}


async def test_explain_tells_why_a_server_does_not_start_and_later_why_it_did_not(
    bed, own_hub, admin, paste
):
    hub = await own_hub(SPAWNER + "\nc.VAGuard.timeout = 8")
    held, unmountable = await asyncio.gather(bed.student(hub), bed.student(hub))

    async def explain(student, *more):
        return await admin("explain", student.name, "-n", hub.namespace, *more)

    async def long_ago():
        await s.stuck_unmount_on_cordoned_node(held)
        assert not (await held.spawn()).succeeded
        await held.stop()
        held.a.stick_unmounts(False)

        async def is_on_record():
            return "SpawnFailed" in str(await held.events()) and not held.attachments

        await until(is_on_record, "the trouble to end")
        told = (await explain(held)).stdout
        assert re.search(rf"pvc/{held.claim} +SpawnFailed +The server .* The user was told: ", told)
        assert "not attached to any node" in told and "Nothing to do." in told

    async def just_now():
        await unmountable.stop_and_detach()
        unmountable.a.mount_error = unmountable.b.mount_error = DEVICE_NOT_FOUND
        await unmountable.open_viewer(unmountable.b, wait=False)

        async def names_the_cause():
            told = (await explain(unmountable)).stdout
            return "has not started (mount-failing)" in told and told

        told = await until(names_the_cause, "the mount to fail")
        assert "device not found" in (await paste(told.splitlines()[-1])).stdout
        (item,) = (await explain(unmountable, "-o", "json")).items
        assert [pod["reason"] for pod in item["pods"]] == ["mount-failing"]
        assert "FailedMount" in [event["reason"] for event in item["events"]]

    await asyncio.gather(long_ago(), just_now())


async def test_explain_names_a_full_home_and_a_volume_that_cannot_be_made(
    bed, own_hub, admin, paste
):
    hub = await own_hub()  # only a guard's pods keep their last output in their status

    async def explanation(student, reason):
        async def says_it():
            told = (await admin("explain", student.name, "-n", hub.namespace)).stdout
            return f"has not started ({reason})" in told and told

        return await until(says_it, f"explain to say {reason}")

    async def full_home():
        student = await bed.student(hub)
        await student.stop()
        student.disk.write_error = error_texts.HOME_FULL
        await student.begin_spawn(http_timeout=100)
        await until(lambda: "exitCode" in str(student.pod()), "the first crash")
        told = await explanation(student, "home-full")
        assert "No space left on device" in told and "volume or quota larger" in told

    async def over_the_clouds_quota():
        student = await bed.new_student(hub)
        await student.add_node("a")
        bed.cluster.provisioning_errors[student.name] = error_texts.VOLUME_QUOTA
        spawn = await student.begin_spawn()
        await until(student.pod, "the pod")
        told = await explanation(student, "provisioning-failing")
        assert "VolumeLimitExceeded" in (await paste(told.splitlines()[-1])).stdout
        del bed.cluster.provisioning_errors[student.name]
        assert (await spawn).succeeded

    await asyncio.gather(full_home(), over_the_clouds_quota())
