"""Each command in a small and a large hub, beside the kubectl commands that give the same facts."""

from statistics import median
from time import monotonic

from testbed.bed import Bed

from .ballast import add_attachments, add_claims, add_nodes
from .report import table, target

SIZES, RUNS = (50, 5000), 3
_KINDS = "pvc,pods,pv,volumeattachments,nodes,csinodes,csidrivers"
_EVERYTHING = [f"get {_KINDS} -o json"]
_ONE_USER = [
    "describe pvc claim-user-7",
    "get volumeattachments",
    "get node ballast-7 -o json",
]
# Ours, its exit code, what it must print, and kubectl's.
_COMMANDS = [
    ("status --help", 0, "usage:", ["get --help"]),
    ("rbac", 0, "ClusterRole", []),
    ("status", 0, "claim-user-7", _EVERYTHING),
    ("status -o yaml", 0, "claim-user-7", [f"get {_KINDS} -o yaml"]),
    ("explain user-7", 0, "ballast-7", _ONE_USER),
    ("explain node/ballast-7", 0, "user-7", ["get pvc,pods,volumeattachments"]),
    ("release user-7", 1, "add --yes", _ONE_USER),  # until it would ask
    ("sweep", 0, "Nothing to repair", _EVERYTHING),
    ("doctor", 1, "is classed block", _EVERYTHING),
]


async def measure():
    async with Bed(default_timers=True) as bed:
        plane, namespace = bed.control_plane, await bed.new_namespace()
        await bed.grant(namespace, "observe")
        plane.controller_manager.kill()  # its work on the new objects would be in the timings
        await add_nodes(bed.client, max(SIZES))

        async def seconds(program, lines, code=0, text=""):
            began = monotonic()
            for line in lines:
                result = await plane.run(program, *line.split(), "-n", namespace, check=False)
                printed = result.stdout + result.stderr
                assert result.returncode == code and text in printed, printed[-2000:]
            return monotonic() - began

        rows, ratios, loaded = {line: [] for line, *_ in _COMMANDS}, {}, 0
        for size in SIZES:
            await add_attachments(bed.client, range(loaded, size))
            await add_claims(bed.client, namespace, range(loaded, size))
            loaded, kubectl = size, {}
            for line, code, text, theirs in _COMMANDS:
                if (key := tuple(theirs)) not in kubectl:
                    kubectl[key] = median([await seconds("kubectl", theirs) for _ in range(RUNS)])
                ours = median([await seconds("va-guard", [line], code, text) for _ in range(RUNS)])
                rows[line] += [f"{ours:.2f}", f"{kubectl[key]:.2f}" if theirs else "-"]
                ratios[line] = ours / kubectl[key] if theirs else None
        header = [f"{who}, {size:,} claims" for size in SIZES for who in ("va-guard", "kubectl")]
        title = f"Seconds a command, the median of {RUNS}"
        table(title, ["Command", *header], [[f"`{line}`", *row] for line, row in rows.items()])
        print()
        target(
            "in the large hub, status takes at most twice as long as kubectl", ratios["status"] <= 2
        )
        for line in ("explain user-7", "release user-7"):
            target(f"in the large hub, {line} takes no longer than kubectl", ratios[line] <= 1)
