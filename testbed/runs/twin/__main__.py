"""`make twin`: plays seeded situations on plain KubeSpawner and on the guard, and compares them.

The seed fixes the situation. How its steps interleave is up to the real control plane.
"""

import argparse
import sys
from collections import Counter
from time import monotonic

from testbed.bed import Bed
from testbed.processes import main
from testbed.simulated.kubelet import REAL_PACE

from .judge import Violation
from .pairs import STALL_SECONDS, Twins
from .situation import from_seed
from .virtual import violations


def summary(pairs, seconds):
    played = [pair for pair in pairs if not pair.error]
    outcomes = Counter((pair.plain.started, pair.guarded.started) for pair in played)
    most_pods = max((len(pair.guarded.pods) for pair in played), default=0)
    stalled = sum(pair.stall > STALL_SECONDS for pair in pairs)
    yield f"{len(pairs)} pairs in {seconds:.0f} s"
    yield f"{outcomes[True, True]:6} both start"
    yield f"{outcomes[False, True]:6} only the guard starts"
    yield f"{outcomes[True, False]:6} only plain KubeSpawner starts"
    yield f"{outcomes[False, False]:6} neither starts"
    yield f"{len(pairs) - len(played):6} not played, since the test bed failed"
    yield f"Most pods in one of the guard's spawns: {most_pods}"
    yield f"Pairs under which the machine stalled for over {STALL_SECONDS} s: {stalled}"
    yield f"Pairs that were played again for that: {sum(pair.plays > 1 for pair in pairs)}"
    yield f"Pairs with a violation: {sum(bool(pair.violations) for pair in pairs)}"
    for violation in Violation:
        seeds = [str(pair.situation.seed) for pair in pairs if violation in pair.violations]
        yield f"{len(seeds):6} {violation}" + (f": seeds {' '.join(seeds)}" if seeds else "")


async def twin(args):
    began, done = monotonic(), []
    seeds = args.only or range(args.first_seed, args.first_seed + args.pairs)
    if args.virtual:
        found = list(violations(seeds))
        print(*found, f"{len(seeds)} pairs in virtual time, {len(found)} violations", sep="\n")
        return bool(found)

    def report(pair):
        done.append(pair)
        if args.only or not pair.is_clean:
            print(f"\r{pair}\n" if sys.stdout.isatty() else f"{pair}\n", flush=True)
        if sys.stderr.isatty():
            print(f"\r{len(done)} of {len(seeds)} pairs", end="", file=sys.stderr)

    async with Bed(pace=REAL_PACE) as bed:
        twins = await Twins.start(bed)
        pairs = await twins.play(map(from_seed, seeds), args.at_once, report)
        crashes = [f"The test bed crashed: {error!r}" for error in bed.cluster.crashes]
    print("", *summary(pairs, monotonic() - began), *crashes, sep="\n")
    is_clean = all(pair.is_clean for pair in pairs)
    if not is_clean and not args.only:
        print("To play one again: make twin ARGS='--only SEED'")
    return bool(crashes) or not is_clean


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make twin ARGS=", description=__doc__)
    parser.add_argument("--pairs", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=64, help="how many pairs play at a time")
    parser.add_argument(
        "--only", type=int, nargs="+", metavar="SEED", help="play these, and print their stories"
    )
    parser.add_argument("--virtual", action="store_true", help="against the pure function alone")
    main(twin(parser.parse_args()))
