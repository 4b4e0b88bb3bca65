"""Arguments and exit codes."""

import argparse

import yaml

from .. import rbac
from ..options import MODES


def main() -> None:
    parser = argparse.ArgumentParser(prog="va-guard")
    verb = parser.add_subparsers(required=True).add_parser("rbac")
    verb.add_argument("-n", "--namespace", required=True)
    verb.add_argument("--service-account", default="hub")
    verb.add_argument("--mode", choices=MODES, default="repair")
    args = parser.parse_args()
    objects = rbac.objects(args.namespace, args.service_account, args.mode)
    print(yaml.safe_dump_all(objects, sort_keys=False), end="")
