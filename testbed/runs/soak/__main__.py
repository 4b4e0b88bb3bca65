import argparse
import sys
from collections import Counter
from time import monotonic

from testbed.bed import Bed
from testbed.processes import main

from . import __doc__
from .sabotage import SABOTAGES
from .soak import Soak


async def soak(args):
    began = monotonic()
    async with Bed() as bed:
        run = Soak(bed, args.seed, args.students, args.nodes, args.sabotage)

        def report():
            if sys.stderr.isatty():
                print(f"\r{run.spawns.total()} of {args.spawns} spawns", end="", file=sys.stderr)

        try:
            violations = await run.run(args.spawns, report) + run.find_bugs()
        finally:
            if args.log:
                args.log.write(run.hub.log + (run.hub.folder / "sweep.log").read_text())
        harms = run.harms()
        print(f"\nSeed {args.seed}: {run.spawns.total()} spawns in {monotonic() - began:.0f} s")
        for title, counts in {
            "Spawns": run.spawns,
            "Faults": run.faults.played,
            "The guard": run.decisions(),
            "Harm": Counter(f"{'guard' if part else 'Kubernetes'}: {h.kind}" for h, part in harms),
        }.items():
            print(f"{title}:", *(f"{n:6} {name}" for name, n in counts.most_common()), sep="\n")
        print(f"Hub exits on KubeSpawner's own failures: {run.hub_exits}")
        print(f"Nodes that an admin had to release at the end: {run.admin_releases}")
        print(f"Violations: {len(violations)}", *violations, sep="\n")
    return bool(violations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make soak ARGS=", description=__doc__)
    parser.add_argument("--spawns", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--students", type=int, default=50)
    parser.add_argument("--nodes", type=int, default=10)
    parser.add_argument("--sabotage", choices=SABOTAGES, help="disable one safety check")
    parser.add_argument("--log", type=argparse.FileType("w"), help="keep the hub's log here")
    main(soak(parser.parse_args()))
