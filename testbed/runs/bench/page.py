"""What a view of the hub's page costs, with many users, many of them stuck, and a full record."""

import asyncio
import base64
import random
from datetime import UTC, datetime, timedelta
from statistics import median

from jupyterhub_va_guard.rules import record
from jupyterhub_va_guard.rules.incidents import Incident
from testbed.bed import Bed
from testbed.hub.process import SCHOOL, SPAWNER
from testbed.processes import until

from .ballast import add_attachments, add_claims, add_live_nodes
from .report import table, target

USERS, STUCK, IN_THE_CLASS, VIEWS, MOST_MS = 5000, 500, 250, 15, 100
NODES = 200
PAGES = (
    ("admin", "va-guard"),
    ("admin", "va-guard?refresh=1"),
    ("admin", "api/va-guard"),
    ("teacher", "va-guard"),
    ("admin", "admin"),
    ("user-0", "home"),
)


async def measure():
    async with Bed(default_timers=True) as bed:
        namespace, names = await bed.new_namespace(), [f"user-{n}" for n in range(USERS)]
        await add_claims(bed.client, namespace, range(USERS))
        await _until_bound(bed, namespace)
        # Ready nodes that keep these volumes mounted, so that each user has a row: the worst case.
        await add_attachments(bed.client, range(STUCK))
        await add_live_nodes(bed, NODES, STUCK)
        users = f"c.Authenticator.allowed_users = {set(names)!r}\n"
        members = f"c.JupyterHub.load_groups = {{'class': {{'users': {names[:IN_THE_CLASS]!r}}}}}"
        await _fill_the_record(bed, namespace, names)
        hub = await bed.start_hub(SPAWNER + SCHOOL + users + members, namespace=namespace)

        async def shows_them_all():
            _, answer = await hub.api("GET", "/va-guard")
            return isinstance(answer, dict) and len(answer.get("now") or ()) == STUCK and answer

        entries = (await until(shows_them_all, "every stuck volume"))["history"]["total"]
        await hub.until_recorded(lambda items: "open" in str(items[:1]), "the stuck volumes")
        await hub.probe("time")
        position, rows = bed.control_plane.audit_position(), []
        for user, path in PAGES:
            costs = await _costs(hub, user, path)
            rows.append([f"`/hub/{path}`", user, *(f"{f(costs):.0f}" for f in (median, max))])
        requests = [r for r in hub.requests(position, guard_only=True) if r["verb"] != "watch"]
        title = f"A view, with {USERS:,} users, {STUCK} of them stuck, and {entries:,} entries"
        table(title, ["Page", "As", "Median CPU, ms", "Most"], rows)
        print()
        collection = 1000 * (await hub.probe())["longest_collection"]
        print(
            f"- Python's garbage collector, which can stop any request: {collection:.0f} ms at most"
        )
        slowest = max(int(row[2]) for row in rows)
        target(f"under {MOST_MS} ms of the hub's CPU ({slowest})", slowest < MOST_MS)
        target(f"no request to Kubernetes ({len(requests)})", not requests)


async def _until_bound(bed, namespace):
    """Until then the control plane is too busy for the nodes' Leases."""

    async def are_all_bound():
        await asyncio.sleep(5)
        claims = await bed.client.list("persistentvolumeclaims", namespace)
        return all(claim["status"]["phase"] == "Bound" for claim in claims)

    await until(are_all_bound, "the claims to be bound", timeout=600)


async def _costs(hub, user, path):
    """The first view compiles the templates, and is left out."""
    costs = []
    async with hub.logged_in(user) as session:
        for _ in range(VIEWS + 1):
            before = (await hub.probe())["cpu_seconds"]
            xsrf = next(cookie.value for cookie in session.cookie_jar if cookie.key == "_xsrf")
            async with session.get(f"/hub/{path}", headers={"X-XSRFToken": xsrf}) as response:
                assert response.status == 200, await response.text()
                await response.read()
            costs.append(1000 * ((await hub.probe())["cpu_seconds"] - before))
    return costs[1:]


async def _fill_the_record(bed, namespace, names):
    """As full as the hub's can be, and the sweep has its part of each stuck volume."""
    chance, now, entries = random.Random(0), datetime.now(UTC).replace(microsecond=0), []
    for number in range(record.MOST_ENTRIES):
        began, user = now - timedelta(days=1 + 28 * chance.random()), chance.choice(names)
        kind, outcome = ("volume", "detached") if number % 2 else ("spawn", "started")
        uid = chance.randbytes(16).hex()
        entries.append(
            Incident(
                *(uid[:12], kind, began, outcome, "node-off", "pin", began + timedelta(minutes=1)),
                *(user, "", namespace, f"claim-{user}", f"pvc-{uid}", "worker-1", uid, uid[::-1]),
                actions=("release",),
            )
        )
    sweeps = [each.without_names() for each in entries if each.kind == "volume"]
    for name, part in (("hub", entries), ("sweep", sweeps)):
        _, data = record.encode(record.Record().updated(part, record.Dropped()), now)
        content = {"incidents.jsonl.gz": base64.b64encode(data).decode()}
        body = {"metadata": {"name": f"va-guard-history-{name}"}, "binaryData": content}
        await bed.client.create("configmaps", body, namespace)
