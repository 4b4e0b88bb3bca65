"""Each command in a small and a large hub, beside the kubectl commands that give the same facts."""

from statistics import median
from time import monotonic

from testbed.bed import Bed

from .ballast import add_attachments, add_claims, add_nodes, add_servers
from .report import table, target

SMALL, LARGE, RUNS = 50, 5000, 5
_PV = f"pvc-{7:036}"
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
    ("status -o json", 0, "claim-user-7", _EVERYTHING),
    ("explain user-7", 0, "ballast-7", _ONE_USER),
    (f"explain pv/{_PV}", 0, "ballast-7", [f"get pv {_PV}", *_ONE_USER]),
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
        await add_nodes(bed.client, LARGE)

        async def seconds(program, lines, code=0, text=""):
            began = monotonic()
            for line in lines:
                result = await plane.run(program, *line.split(), "-n", namespace, check=False)
                printed = result.stdout + result.stderr
                assert result.returncode == code and text in printed, printed[-2000:]
            return monotonic() - began

        rows, ratios = {line: [] for line, *_ in _COMMANDS}, {line: [] for line, *_ in _COMMANDS}

        async def time_each_command():
            kubectl = {}
            for line, code, text, theirs in _COMMANDS:
                if (key := tuple(theirs)) not in kubectl:
                    kubectl[key] = median([await seconds("kubectl", theirs) for _ in range(RUNS)])
                ours = median([await seconds("va-guard", [line], code, text) for _ in range(RUNS)])
                rows[line].append(f"{ours:.2f}, {kubectl[key]:.2f}" if theirs else f"{ours:.2f}")
                ratios[line].append(ours / kubectl[key] if theirs else None)

        for numbers in (range(SMALL), range(SMALL, LARGE)):
            await add_attachments(bed.client, numbers)
            await add_claims(bed.client, namespace, numbers)
            await time_each_command()
        await add_servers(bed.client, namespace, range(LARGE))
        await time_each_command()

        header = ["Command", f"{SMALL} claims", f"{LARGE:,} claims", "With as many servers"]
        title = f"Seconds of va-guard and of kubectl, the median of {RUNS}"
        table(title, header, [[f"`{line}`", *row] for line, row in rows.items()])
        print()
        for line in ("status", "explain user-7", f"explain pv/{_PV}", "release user-7"):
            is_met = max(ratios[line][1:]) <= 1
            target(f"in the large hub, {line} takes no longer than kubectl", is_met)
