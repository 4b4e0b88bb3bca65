"""`va-guard status` beside kubectl in a large cluster, and what the admission policies cost."""

import asyncio
from statistics import median
from time import monotonic

from ..bed import Bed
from ..client import Client, path
from ..processes import until
from .ballast import add_attachments, add_claims, add_nodes
from .report import table, target

CLAIMS, ATTACHMENTS, RUNS = 2000, 10000, 5
_KINDS = "pvc,pods,pv,volumeattachments,nodes,csinodes,csidrivers"


async def _seconds(awaitable):
    began = monotonic()
    await awaitable
    return monotonic() - began


async def measure():
    async with Bed(default_timers=True) as bed:
        plane, namespace = bed.control_plane, await bed.new_namespace()
        await bed.grant(namespace, "observe")
        await add_attachments(bed.client, range(ATTACHMENTS))
        await add_nodes(bed.client, ATTACHMENTS)
        await add_claims(bed.client, namespace, range(CLAIMS))

        async def are_bound():
            await asyncio.sleep(5)
            claims = await bed.client.list("persistentvolumeclaims", namespace)
            return all(claim["status"]["phase"] == "Bound" for claim in claims)

        await until(are_bound, "the claims to bind", timeout=300)
        token = await plane.token(namespace, "hub")
        account = f"--kubeconfig={plane.write_kubeconfig('hub', token, namespace=namespace)}"

        async def kubectl():
            await plane.run("kubectl", "get", _KINDS, "-o", "json", account)
            await plane.run(
                "kubectl", "get", "leases", "-n", "kube-node-lease", "-o", "json", account
            )

        async def status():
            assert (await plane.run("va-guard", "status", account)).stdout.count("\n") == CLAIMS + 1

        times = [(await _seconds(kubectl()), await _seconds(status())) for _ in range(RUNS)]
        theirs, ours = map(median, zip(*times, strict=True))
        position = plane.audit_position()
        await status()
        row = [f"{theirs:.1f}", f"{ours:.1f}", f"{ours / theirs:.2f}", len(plane.audit(position))]
        header = ["kubectl get -o json, s", "va-guard status, s", "Ratio", "Requests of status"]
        table(f"{CLAIMS:,} claims among {ATTACHMENTS:,} attachments", header, [row])
        print()
        target("status takes at most twice as long as kubectl", ours <= 2 * theirs)
        await _policies(bed, namespace, token)


async def _policies(bed, namespace, token):
    await bed.cluster.add_node("timed")
    hub = Client(bed.control_plane.url, token)
    page = await bed.client.list("volumeattachments", limit=500)
    ours = next(
        item["metadata"]["name"]
        for item in page
        if int(item["spec"]["source"]["persistentVolumeName"][4:]) < CLAIMS
    )
    requests = [
        ("DELETE", path("volumeattachments", ours), {}),
        ("PATCH", path("nodes", "timed/status"), {"status": {"volumesInUse": []}}),
    ]

    async def cells(client):
        for request in requests:
            times = [await _seconds(client.request(*request, dryRun="All")) for _ in range(9)]
            yield f"{1000 * median(times):.0f}"

    rows = [["None", *[cell async for cell in cells(bed.client)], "-", "-"]]
    for name, confined in (("Default", False), ("`--confine-node-edits`", True)):
        await bed.grant(namespace, confine_node_edits=confined)
        await asyncio.sleep(5)  # the API server reloads its policies every second
        rows.append([name, *[cell for who in (bed.client, hub) async for cell in cells(who)]])
    await hub.session.close()
    header = [f"{who}: {what}" for who in ("Others", "Hub") for what in ("attachment", "node")]
    table(f"Milliseconds a write, among {CLAIMS:,} PVs", ["Policies", *header], rows)
