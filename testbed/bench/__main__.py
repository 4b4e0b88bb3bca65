import argparse
from pathlib import Path

from ..processes import main
from . import commands, cull, scale, stuck

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("--only", choices=["stuck", "scale", "cull", "commands"])
parser.add_argument("--chart", type=Path, help="write the chart to this SVG file")
args = parser.parse_args()


async def bench():
    if args.only in (None, "stuck"):
        await stuck.measure(args.chart)
    if args.only in (None, "scale"):
        await scale.measure()
    if args.only in (None, "cull"):
        await cull.measure()
    if args.only in (None, "commands"):
        await commands.measure()


main(bench())
