"""The record in a real hub and cluster: `va-guard history`, and that the metrics agree with it."""

import asyncio
import base64
import gzip
from pathlib import Path

from testbed import situations as s
from testbed.cluster.truth import EBS, NFS, RBD
from testbed.hub.process import SPAWNER
from testbed.hub.roommates import roommates
from testbed.processes import until

HUBS, SWEEPS, KEY = "va-guard-history-hub", "va-guard-history-sweep", "incidents.jsonl.gz"
SAMPLE = (Path(__file__).parents[1] / "records/format-1.jsonl").read_bytes()


async def text_of(bed, hub, name=HUBS):
    found = await bed.client.get("configmaps", name, hub.namespace)
    return gzip.decompress(base64.b64decode(found["binaryData"][KEY])).decode() if found else ""


def of(student, items, kind):
    return [each for each in items if each["user"] == student.name and each["kind"] == kind]


async def va_guard(bed, hub, *words, code=0):
    result = await bed.control_plane.run("va-guard", *words, "-n", hub.namespace, check=False)
    assert result.returncode == code and "Traceback" not in result.stderr, result.stderr
    return result


async def assert_metrics_agree(hub, summary):
    for metric, label, counts in (
        ("troubled_spawns_total", "outcome", summary["spawns"]),
        ("saved_spawns_total", "how", summary["saved"]),
        ("avoidable_spawns_total", "outcome", summary["avoidable"]),
    ):
        assert {key: await hub.metric(metric, **{label: key}) for key in counts} == counts


async def test_every_rescue_counts_once_with_the_controller_in_the_hub_or_apart(bed, own_hub):
    namespace = await bed.new_namespace()
    await bed.grant(namespace, "pin", sweep_account="sweep")
    apart = await own_hub(SPAWNER + 'c.VAGuard.mode = "pin"', rights=None, namespace=namespace)
    await bed.start_sweep(apart)
    await until(lambda: bed.client.get("leases", "va-guard-sweep", namespace), "the sweep's Lease")
    within = await own_hub()

    async def waits_for_a_release(hub):
        student = await bed.student(hub, NFS)
        await s.stuck_unmount_on_full_node(student)
        s.let_the_first_release_count(student)
        assert (await student.spawn()).succeeded
        return student

    async def comes_after_a_release(hub):
        student = await bed.student(hub)
        await s.node_powered_off(student)
        await until(lambda: not student.attachments, "the release")
        assert (await student.spawn()).succeeded
        await s.clean_stop(student)
        assert (await student.spawn()).succeeded  # one release saves one spawn
        return student

    async def is_pinned(hub):
        student = await bed.student(hub)
        student.a.keep_pod_mounts_busy()
        await student.stop()
        assert (await student.spawn()).succeeded and student.node() is student.a
        return student

    async def is_delayed_by_its_own_pin(hub):
        student = await bed.student(hub)
        await s.no_pod_address_left(student)
        assert (await student.spawn()).succeeded and student.log("va-guard: withdraw")
        return student

    async def is_locked_out(hub):
        student = await bed.student(hub, RBD)
        await s.node_cut_off(student)
        assert (await student.spawn(start_timeout=10)).failure
        return student

    async def play(hub):
        stories = waits_for_a_release, comes_after_a_release, is_pinned, is_delayed_by_its_own_pin
        students = await asyncio.gather(*(story(hub) for story in (*stories, is_locked_out)))

        def is_complete(items):
            freed = [e for e in items if "release" in e["actions"] and e["outcome"] == "detached"]
            saved = [e for e in items if e["saved_by"]]
            return (
                len(saved) >= 3
                and len(freed) == 2
                and sum(e["kind"] == "spawn" for e in items) >= 5
            )

        answer = await hub.until_recorded(is_complete, "three rescues and two releases")
        items, summary = answer["items"], answer["summary"]
        spawns = [[(e["outcome"], e["saved_by"]) for e in of(x, items, "spawn")] for x in students]
        assert spawns == [
            [("started", "release")],
            [("started", "release")],
            [("started", "pin")],
            [("started", None)],
            [("failed", None)],
        ]
        (off,), (cut_off,) = of(students[1], items, "volume"), of(students[4], items, "volume")
        assert (off["cause"], off["node"]) == ("node-off", students[1].a.name)
        assert off["pv"] == students[1].disk.volume and "no pod uses the claim" in off["proof"]
        assert (cut_off["cause"], cut_off["outcome"]) == ("may-be-writing", "open")
        assert summary["saved"] == {"pin": 1, "release": 2, "move": 0}
        assert summary["volumes"]["freed"] == 2
        await assert_metrics_agree(hub, summary)
        await students[0].until_event("SpawnSaved")

    await asyncio.gather(play(apart), play(within))

    assert await within.metric("freed_volumes_total") == 2
    assert await apart.metric("freed_volumes_total") == 0  # the sweep counts its own
    sweeps = await text_of(bed, apart, SWEEPS)
    assert "node-off" in sweeps and "student" not in sweeps


async def test_observe_tells_a_lock_out_from_a_quick_restart(bed, own_hub):
    hub = await own_hub(SPAWNER + 'c.VAGuard.mode = "observe"', rights="observe")

    async def play(situation, driver=EBS, start_timeout=25):
        student = await bed.student(hub, driver)
        await situation(student)
        return student, await student.spawn(start_timeout=start_timeout)

    (quick, restart), (stuck, _), (off, _), (cut_off, _) = await asyncio.gather(
        play(s.just_stopped, start_timeout=100),
        play(s.stuck_unmount),
        play(s.node_powered_off),
        play(s.node_cut_off, RBD),
    )

    answer = await hub.until_recorded(
        lambda items: sum(each["outcome"] == "failed" for each in items) == 3, "three failures"
    )
    assert restart.succeeded and quick.log("would-pin") == quick.log("volume=just-stopped") != []
    assert quick.name not in str(answer)
    for student, cause, remedy in (
        (stuck, "still-mounted", "pin"),
        (off, "node-off", "release"),
        (cut_off, "may-be-writing", None),
    ):
        (entry,) = of(student, answer["items"], "spawn")
        assert (entry["cause"], entry["unused_remedy"], entry["actions"]) == (cause, remedy, [])
        (line,) = student.log("va-guard: spawn")
        assert "outcome=failed" in line and (f"unused_remedy={remedy}" in line) == bool(remedy)
    await assert_metrics_agree(hub, answer["summary"])
    printed = (await va_guard(bed, hub, "history")).stdout
    assert "3 server starts had trouble with a volume: 3 failed." in printed
    assert "a remedy for 2 of them (2 of the 3 that failed)" in printed
    assert "1 that the guard would have freed" in printed and "would-release" in printed
    assert hub.guard_writes() == []


async def test_record_outlives_the_hub_and_forgets_a_deleted_user(bed, own_hub):
    hub = await own_hub()
    healthy, ada, bob = await asyncio.gather(
        bed.student(hub), bed.student(hub, EBS, "ada@uni.edu"), bed.student(hub, RBD, "bob")
    )
    await until(lambda: {"get", "watch"} <= set(hub.record_requests()), "the hub's first look")
    position = bed.control_plane.audit_position()
    await s.clean_stop(healthy)
    assert (await healthy.spawn()).succeeded
    assert set(hub.record_requests(position)) <= {"watch"}
    assert "There is no record yet" in (await va_guard(bed, hub, "history")).stderr

    await asyncio.gather(s.detach_failing(ada, "it is \033[31moffline"), s.node_cut_off(bob))
    await asyncio.gather(ada.spawn(start_timeout=8), bob.spawn(start_timeout=8))
    before = await hub.until_recorded(lambda items: len(items) == 4, "two volumes and two spawns")
    await bed.client.delete("events", None, hub.namespace)

    async def mend_adas():
        ada.disk.detach_error = None
        await until(lambda: not ada.attachments, "the detach")

    await hub.restart(while_down=mend_adas)
    after = await hub.until_recorded(lambda items: "unknown" in str(items), "an end that none saw")

    assert [e["id"] for e in after["items"]] == [e["id"] for e in before["items"]]
    assert [e["outcome"] for e in of(bob, after["items"], "volume")] == ["open"]
    for target in ("Ada@uni.edu", f"node/{ada.a.name}", f"pvc/{ada.claim}", ada.disk.volume):
        assert {e["user"] for e in (await hub.history(target))["items"]} == {ada.name}
    assert [e["user"] for e in (await hub.history("--since", "2999-01-01"))["items"]] == ["bob"]
    explained = (await va_guard(bed, hub, "explain", ada.name, "-o", "wide")).stdout
    assert "On the record" in explained and "it is [31moffline" in explained
    assert "did you mean bob?" in (await va_guard(bed, hub, "history", "bobb")).stderr
    assert "a date such as" in (await va_guard(bed, hub, "history", "--since=x", code=2)).stderr

    await va_guard(bed, hub, "history", "--since=2w")
    bob.a.power_off()
    await va_guard(bed, hub, "release", "bob", "--yes")
    assert (await hub.api("DELETE", f"/users/{ada.name}"))[0] == 204
    answer = await hub.until_recorded(
        lambda items: ada.name not in str(items) and "open" not in [e["outcome"] for e in items],
        "lost the deleted user's name",
    )

    assert "ada" not in await text_of(bed, hub) and len(answer["items"]) == 4
    (released,) = of(bob, answer["items"], "volume")
    assert (released["cause"], released["actions"]) == ("may-be-writing", ["release"])
    assert "<deleted>" in (await va_guard(bed, hub, "history")).stdout


async def test_a_lost_node_makes_a_few_writes_and_a_stopping_hub_its_last(bed, own_hub):
    hub = await own_hub()
    first, *_ = await roommates(bed, hub, {f"user-{number}": EBS for number in range(20)})

    await first.a.shut_down()
    await until(lambda: len(hub.guard_lines("outcome=detached")) == 20, "every volume to be free")
    await hub.shut_down()

    answer = await hub.history()
    assert answer["summary"]["volumes"]["stuck"] == answer["summary"]["volumes"]["freed"] == 20
    assert {tuple(e["actions"]) for e in answer["items"]} == {("remove-server", "release")}
    # One write at once, one every 10 s while it lasts, and the last.
    longest = max(each["seconds"] for each in answer["items"])
    assert 1 <= hub.record_requests().count("patch") <= 2 + longest / 10


async def test_record_of_a_later_format_is_left_alone_and_nothing_is_lost(bed, own_hub):
    namespace = await bed.new_namespace()
    later = SAMPLE.replace(b'"format": 1', b'"format": 2')
    content = {KEY: base64.b64encode(gzip.compress(later)).decode()}
    await bed.client.create(
        "configmaps", {"metadata": {"name": HUBS}, "binaryData": content}, namespace
    )
    hub = await own_hub(namespace=namespace)
    student = await bed.student(hub)
    await s.open_in_viewer(student)

    assert (await student.spawn()).succeeded

    await hub.until_it_logs("stage=record", "it has format 2")
    assert "it has format 2" in (await va_guard(bed, hub, "history", code=1)).stderr
    assert await text_of(bed, hub) == later.decode()
    await bed.client.delete("configmaps", HUBS, namespace)
    answer = await hub.until_recorded(bool, "the spawn that was kept in memory")
    assert [each["saved_by"] for each in answer["items"]] == ["pin"]
    assert len(hub.guard_lines("stage=record")) == 1
