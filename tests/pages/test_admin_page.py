"""/hub/va-guard, its JSON and the banners, as an admin, a teacher of one group and students."""

import asyncio
import base64
import html
import json
import re
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from playwright.async_api import expect

from jupyterhub_va_guard.rules import record
from jupyterhub_va_guard.rules.incidents import Incident
from testbed import situations as s
from testbed.cluster.truth import EBS, NFS, RBD
from testbed.hub.browser import open_browser, photograph
from testbed.hub.process import HOOKS, SCHOOL, SPAWNER
from testbed.hub.roommates import roommates
from testbed.processes import until

MARKUP = '<img src=x onerror="document.title=1337"><b id="injected">{{ 7*7 }}%s</b>'
ODD_NAME = "<img src=x onerror=alert(1)>"
ANNOUNCEMENT = 'c.JupyterHub.template_vars = {"announcement_home": "<i>Exams on Monday</i>"}\n'
OLDER = re.compile('href="([^"]+)">Older')
CLIPBOARD = ["clipboard-read", "clipboard-write"]
FORM = 'c.KubeSpawner.profile_list = [{"display_name": "Small"}, {"display_name": "Large"}]\n'


async def data(hub, query="", token=None):
    headers = {"Authorization": f"token {token}"} if token else {}
    async with hub.session.get(f"/hub/api/va-guard{query}", headers=headers) as response:
        return response.status, await response.json()


async def until_it_shows(hub, fits, what):
    async def is_so():
        status, answer = await data(hub)
        return status == 200 and fits(answer) and answer

    return await until(is_so, f"the page to show {what}")


def states(answer):
    return {user["name"]: user["state"] for row in answer["now"] or () for user in row["users"]}


async def token_of(hub, name):
    status, answer = await hub.api("POST", f"/users/{name}/tokens")
    assert status == 201, answer
    return answer["token"]


async def assert_all_is_text(page):
    assert await page.locator("#injected, img[src=x]").count() == 0


@pytest.mark.smoke
async def test_each_reader_sees_their_own_part_in_a_browser(bed, own_hub, need):
    contact = f"c.VAGuard.contact = {MARKUP!r}\n"
    hub = await own_hub(SPAWNER + SCHOOL + ANNOUNCEMENT + FORM + contact)
    ada, bob, _ = await roommates(bed, hub, {"ada": RBD, "bob": RBD, "cy": RBD})
    dee, odd, fine = await asyncio.gather(
        bed.student(hub, name="dee"), bed.student(hub, name=ODD_NAME), bed.student(hub, name="fay")
    )
    await hub.api("POST", "/groups/class/users", {"users": ["ada", "dee", "fay"]})

    async def dee_fails_beside_her_other_server():
        await dee.a.fill()
        assert (await dee.spawn("gpu", start_timeout=8)).failure

    await asyncio.gather(
        s.node_cut_off(ada), dee_fails_beside_her_other_server(), s.detach_failing(odd, MARKUP)
    )
    await bob.stop()
    expected = {"ada": "locked-out", "bob": "locked-out", "cy": "shown-as-running"}
    expected |= {"dee": "failed", ODD_NAME: "locked-out"}
    await until_it_shows(
        hub,
        lambda answer: states(answer) == expected and answer["history"]["total"] == 5,
        "five users in trouble",
    )

    async with open_browser(need("chromium")) as browser:
        # An admin finds it from the admin page.
        admin = await browser.logged_in(hub, "admin", "admin", permissions=CLIPBOARD)
        await expect(admin.locator(".va-guard-banner")).to_contain_text("5 users have trouble")
        await admin.get_by_role("link", name="Volumes").click()
        await expect(admin.locator("#va-guard-health")).to_contain_text("Its mode is repair")
        rows = admin.locator(".va-guard-row")
        await expect(rows).to_have_count(3)
        lost = rows.filter(has_text=f"Machine {ada.a.name}")
        await expect(lost.locator("li")).to_have_text(
            [re.compile(p) for p in (r"ada\s+Locked", r"bob\s+Locked", r"cy\s+Shown as running")]
        )
        await expect(rows.filter(has_text="dee/gpu")).to_contain_text("Stop that other server")
        await expect(rows.filter(has_text=ODD_NAME).locator("q")).to_have_text(MARKUP)
        await lost.locator("summary").click()
        await lost.get_by_role("button", name="Copy").click()
        copied = await until(lambda: admin.evaluate("navigator.clipboard.readText()"), "the copy")
        assert "ada, bob, cy" in copied and f"kubectl taint node {ada.a.name} " in copied
        await assert_all_is_text(admin)
        await photograph(admin, "admin", full_page=True)

        # A teacher sees one group, here on a phone in the dark.
        teacher = await browser.logged_in(hub, "teacher", "va-guard", 375, color_scheme="dark")
        await expect(teacher.locator("#va-guard-now .va-guard-user")).to_have_text(
            ["ada", "dee/gpu"]
        )
        await expect(teacher.locator("#va-guard-list tbody tr")).to_have_count(2)
        await teacher.locator("summary").click()
        assert not re.search(r"\b(bob|cy|onerror)\b", await teacher.inner_html("#va-guard"))
        assert await teacher.get_attribute("html", "data-bs-theme") == "dark"
        assert await teacher.evaluate("document.documentElement.scrollWidth") <= 375
        await photograph(teacher, "teacher", full_page=True)
        await teacher.get_by_label("Search by user").fill(" DEE")
        await teacher.keyboard.press("Enter")
        await expect(teacher.locator("#va-guard-list tbody tr")).to_have_count(1)
        await expect(teacher.locator("#va-guard-list")).to_contain_text("Failed to start")
        await teacher.goto(f"{hub.url}/hub/va-guard?user=%22%3E{MARKUP.replace('%', '%25')}")
        await assert_all_is_text(teacher)

        # A student reads of it before any wait, and of nobody else.
        student = await browser.logged_in(hub, "bob")
        banner = student.locator(".va-guard-banner")
        await expect(student.locator(".announcement i")).to_have_text("Exams on Monday")
        assert await student.get_by_role("link", name="Volumes").count() == 0
        await photograph(student, "student")
        for path in ("home", "spawn"):
            await student.goto(f"{hub.url}/hub/{path}")
            await expect(banner).to_contain_text("which is not responding")
            await expect(banner).to_contain_text(f"tell {MARKUP}")
            await assert_all_is_text(student)
        await expect(student.locator("#spawn_form")).to_contain_text("Large")
        assert (await student.goto(f"{hub.url}/hub/va-guard")).status == 403
        untroubled = await browser.logged_in(hub, fine.name)
        assert await untroubled.locator(".va-guard-banner").count() == 0

        # The page follows by itself, and keeps open what the reader has opened.
        await dee.stop()
        await expect(rows).to_have_count(2)
        await expect(lost.locator("pre")).to_be_visible()
        ada.a.power_off()
        await bed.control_plane.run("sh", "-c", copied.splitlines()[-1])
        await expect(rows).to_have_count(1)
        await student.goto(f"{hub.url}/hub/home")
        await expect(student.locator(".announcement")).to_be_visible()
        assert await banner.count() == 0
        await expect(admin.locator("#va-guard-stale")).to_be_hidden()
        hub.process.kill()
        await expect(admin.locator("#va-guard-stale")).to_be_visible()
        assert browser.script_errors == []


@pytest.mark.smoke
async def test_json_goes_by_scopes_agrees_with_history_and_asks_kubernetes_nothing(bed, own_hub):
    hub = await own_hub(HOOKS + SCHOOL)
    names = ("pinned", "waiting", "timed", "unmountable")
    pinned, waiting, timed, unmountable = await asyncio.gather(
        *(bed.student(hub, name=name) for name in names)
    )
    await hub.api("POST", "/groups/class/users", {"users": ["pinned"]})

    async def is_saved():
        await s.open_in_viewer(pinned)
        assert (await pinned.spawn()).succeeded

    async def waits():
        await s.stuck_unmount_on_full_node(waiting)
        await waiting.begin_spawn()

    async def fails_to_mount():
        await s.clean_stop(unmountable)
        unmountable.a.mount_error = unmountable.b.mount_error = "wrong fs type"
        assert (await unmountable.spawn(start_timeout=20)).failure

    await asyncio.gather(is_saved(), waits(), s.node_cut_off(timed), fails_to_mount())
    expected = {"waiting": "waiting", "timed": "locked-out", "unmountable": "failed"}
    answer = await until_it_shows(
        hub, lambda a: states(a) == expected and a["history"]["total"] == 4, "three troubles"
    )

    rows = {row["users"][0]["name"]: row for row in answer["now"]}
    assert {name: row["needs"] for name, row in rows.items()} == {
        "waiting": "teacher",
        "timed": "nobody",
        "unmountable": "cluster-admin",
    }
    assert "profile that they used last time" in rows["waiting"]["what_to_do"]
    assert re.match(r"Wait about [3-6] minutes", rows["timed"]["what_to_do"])
    assert "wrong fs type" in rows["unmountable"]["quote"]
    assert "mount" in (await bed.control_plane.run("sh", "-c", rows["unmountable"]["run"])).stdout
    items = answer["history"]["items"]
    recorded = await hub.until_recorded(lambda stored: stored == items, "what the page has")
    assert recorded["summary"] == answer["history"]["summary"]
    assert sum(day["saved"] for day in answer["history"]["days"]) == 1
    assert (await data(hub, "?offset=1&limit=2"))[1]["history"]["items"] == items[1:3]
    assert (await data(hub, "?limit=-1"))[0] == 400

    _, teachers = await data(hub, token=await token_of(hub, "teacher"))
    assert teachers["now"] == [] and not re.search("waiting|timed|unmount", json.dumps(teachers))
    assert [each["saved_by"] for each in teachers["history"]["items"]] == ["pin"]
    assert (await data(hub, token=await token_of(hub, "timed")))[0] == 403
    async with aiohttp.request("GET", f"{hub.url}/hub/api/va-guard") as response:
        assert response.status == 403
    assert (await hub.api("POST", "/va-guard"))[0] == 405

    assert "cannot open the files" in await hub.page_of("unmountable", "home")
    unmountable.a.mount_error = unmountable.b.mount_error = None
    assert (await unmountable.spawn()).succeeded
    assert "unmountable" not in states((await data(hub))[1])
    position = bed.control_plane.audit_position()
    for _ in range(20):
        await data(hub)
    # The controller reads a stuck node's Lease, and writes the record, in its own time.
    asked = [r for r in hub.requests(position, guard_only=True) if r["verb"] != "watch"]
    assert {r["objectRef"]["resource"] for r in asked} <= {"leases", "events"}
    assert len(asked) + len(hub.record_requests(position)) < 20


async def test_page_says_what_the_guard_lacks_and_nothing_from_a_stale_cache(bed, own_hub):
    config = SPAWNER + SCHOOL + 'c.VAGuard.mode = "pin"\n'
    config += "from jupyterhub_va_guard.rules import timings\ntimings.RESYNC_INTERVAL = 5"
    hub = await own_hub(config, rights="observe")
    student, sharer = await roommates(bed, hub, {"ada": EBS, "bob": NFS})
    await s.node_cut_off(student)
    answer = await until_it_shows(hub, lambda a: "ada" in states(a), "the lost node")

    assert states(answer) == {"ada": "locked-out", sharer.name: "shown-as-running"}
    rights, sweep = answer["guard"]["missing"]
    assert "create events" in rights["what"] and "--mode pin" in rights["run"]
    assert "No sweep" in sweep["what"]
    assert "va-guard-banner" in await hub.page_of("ada", "home")
    await bed.grant(hub.namespace, "pin")
    await until_it_shows(hub, lambda a: len(a["guard"]["missing"]) == 1, "the new right")

    await bed.grant(hub.namespace, "pin", verb="delete")
    await hub.restart()
    answer = await until_it_shows(hub, lambda a: a["guard"]["missing"][0]["run"], "no rights")
    assert answer["now"] is None and not answer["guard"]["sees_the_cluster"]
    assert "cannot see the cluster" in await hub.page_of("admin", "va-guard")
    assert "va-guard-banner" not in await hub.page_of("ada", "home")

    hub.configure(SPAWNER + SCHOOL + 'c.VAGuard.mode = "fix"')
    await hub.restart()
    page = await hub.page_of("admin", "va-guard")
    assert "The guard is not running" in page and "expected any of" in page
    assert "Stop My Server" in await hub.page_of("bob", "home")


async def test_sites_own_templates_stay_and_observe_shows_students_nothing(bed, own_hub, tmp_path):
    (tmp_path / "home.html").write_text(
        '{% extends "templates/home.html" %}'
        "{% block announcement %}Our own banner{% endblock %}{% block footer %}Ours{% endblock %}"
    )
    config = SPAWNER + SCHOOL + f"c.JupyterHub.template_paths = [{str(tmp_path)!r}]\n"
    hub = await own_hub(config)
    await s.stuck_unmount(await bed.student(hub, name="ada"))
    await until_it_shows(hub, lambda a: states(a) == {"ada": "at-risk"}, "the stuck volume")

    page = await hub.page_of("ada", "home")

    assert re.search(r"Our own banner.*will try to start there.*Ours", page, re.S)
    hub.configure(config + 'c.VAGuard.mode = "observe"')
    await hub.restart()
    await until_it_shows(hub, lambda a: states(a) == {"ada": "locked-out"}, "that no pin helps")
    assert "va-guard-banner" not in await hub.page_of("ada", "home")


async def test_hub_that_cannot_take_the_page_loses_only_the_page(bed, own_hub):
    hub = await own_hub(SPAWNER + "import tornado.web\ndel tornado.web.Application.add_handlers")
    student = await bed.student(hub)
    await s.stuck_unmount(student)

    assert (await student.spawn()).succeeded and student.node() is student.a

    await hub.until_it_logs("va-guard: no-page")
    assert (await data(hub))[0] == 404


async def test_long_record_is_listed_in_pages_and_says_what_it_dropped(bed, own_hub):
    namespace, now = await bed.new_namespace(), datetime.now(UTC).replace(microsecond=0)
    entries = [
        Incident(f"{n}", "spawn", began, "failed", "flood", "pin", began, node=f"node-{n}")
        for n in range(60)
        for began in [now - timedelta(hours=n)]
    ]
    dropped = record.Dropped(7, now - timedelta(days=3))
    _, packed = record.encode(record.Record().updated(entries, dropped), now)
    content = {"incidents.jsonl.gz": base64.b64encode(packed).decode()}
    stored = {"metadata": {"name": "va-guard-history-hub"}, "binaryData": content}
    await bed.client.create("configmaps", stored, namespace)
    hub = await own_hub(SPAWNER + SCHOOL, namespace=namespace)
    await until_it_shows(hub, lambda a: a["history"]["total"] == 60, "the stored entries")

    first = await hub.page_of("admin", "va-guard")
    second = await hub.page_of("admin", "va-guard" + html.unescape(OLDER.search(first)[1]))

    assert re.findall(r"node-(\d+)", first + second) == [str(n) for n in range(60)]
    assert "dropped 7 of its oldest entries" in first and not OLDER.search(second)
    assert "node-" not in await hub.page_of("teacher", "va-guard")
    printed = await bed.control_plane.run("va-guard", "history", "-n", namespace)
    assert "dropped 7 of its oldest entries" in printed.stderr
