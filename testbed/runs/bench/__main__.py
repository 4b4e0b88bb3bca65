import argparse

from testbed.processes import main

from . import commands, cull, page, policies, scale, waves

PARTS = {
    "waves": lambda: waves.measure(args.users, args.apart),
    "scale": scale.measure,
    "cull": cull.measure,
    "commands": commands.measure,
    "page": page.measure,
    "policies": policies.measure,
}
parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("--only", choices=PARTS)
parser.add_argument("--users", type=int, default=100, help="on the node that is lost, in waves")
parser.add_argument("--apart", action="store_true", help="run the controller apart, in waves")
args = parser.parse_args()


async def bench():
    for name in [args.only] if args.only else PARTS:
        await PARTS[name]()


main(bench())
