import argparse
import sys

from . import __doc__ as description
from .explore import DEPTH, SUBJECTS, Search
from .sabotage import SABOTAGES

parser = argparse.ArgumentParser(prog="make search ARGS=", description=description)
parser.add_argument("--depth", type=int, default=DEPTH, help="the most upsets in a sequence")
depth, is_clean = parser.parse_args().depth, True
for driver, provider in SUBJECTS:
    result = Search(driver, provider).run(depth)
    print(f"{driver} on {provider}, to depth {depth}: {result}", flush=True)
    is_clean &= not result.findings
for sabotage in SABOTAGES:
    if sabotage.depth <= depth:
        is_noticed = sabotage.is_noticed()
        print(f"Sabotage {sabotage}: {'noticed' if is_noticed else 'NOT NOTICED'}", flush=True)
        is_clean &= is_noticed
sys.exit(not is_clean)
