"""The command line. Each verb is the function of that name, in the module of that name."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from datetime import datetime
from math import inf, nan
from typing import NoReturn, TypeVar

from .. import __version__
from ..rules.decision import Mode
from ..rules.values import (
    parse_drivers,
    parse_exclusive_drivers,
    parse_seconds,
    parse_share_drivers,
)
from . import names
from .terminal import Exit, Failure

T = TypeVar("T")
VERBS = {
    "status": "list every attached claim, with problems first and by node",
    "explain": "show why a volume is stuck or a server did not start, and the next step",
    "history": "list past stuck volumes and troubled spawns, and what the guard did",
    "sweep": "make every repair that the guard can prove safe",
    "release": "free a volume, or a node's volumes, when you have confirmed that it is safe",
    "doctor": "check that the guard runs, and its chart, rights, policies and drivers",
    "rbac": "print the rights and policies as YAML, for an install without the chart",
}
_ONLY_READ = ("status", "explain", "history", "doctor")
_TAKE_A_VALUE = (
    *("-n", "--namespace", "-o", "--output"),
    *("--context", "--kubeconfig", "--user-namespace-prefix"),
)
_TARGETS = "USER, USER/SERVER, pvc/NAME, pv/NAME, pod/NAME, va/NAME or node/NAME"
_EXIT_CODES = (
    "exit codes: 0 done; 1 not done, or doctor found a problem; 2 bad arguments; "
    "3 no access to the cluster; 4 no such target, or no hub in the namespace"
)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Failure(Exit.USAGE, f"{message} (see `{self.prog} --help`)")


def parse(words: list[str]) -> Namespace:
    """As in kubectl, flags may stand before the verb, and `pv NAME` is `pv/NAME`."""
    root, at = parser(), 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in _TAKE_A_VALUE else 1
    if at < len(words):
        verb = words[at]
        if verb == "help":
            return parse([*words[at + 1 :], "--help"])
        if verb == "version":
            return parse(["--version"])
        if verb not in VERBS:
            hint = names.suggestion(verb, VERBS) or f"; there are {', '.join(VERBS)}"
            raise Failure(Exit.USAGE, f"no command {verb!r}{hint}")
        words = [verb, *words[:at], *words[at + 1 :]]
        if verb not in _ONLY_READ and {"-A", "--all-namespaces"} & set(words):
            root.error(f"{verb} is for one hub at a time: use --namespace, and not -A")
    args = root.parse_args(words)
    if len(target := getattr(args, "target", ())) > 2:
        root.error(f"{args.verb} takes one target: {_TARGETS}")
    args.target = "/".join(target) if target else None
    return args


def parser() -> ArgumentParser:
    root = _Parser(
        prog="va-guard",
        description="Find and free JupyterHub volumes that are stuck on a node.",
        epilog=_EXIT_CODES,
    )
    root.add_argument("--version", action="version", version=__version__)
    subparsers = root.add_subparsers(required=True, metavar="COMMAND", dest="verb")
    verbs = {
        name: subparsers.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_CODES, allow_abbrev=False
        )
        for name, summary in VERBS.items()
    }
    for name, verb in verbs.items():
        _add_scope(verb, name)
        if name != "rbac":
            _add_cluster(verb)
        if name not in ("rbac", "history"):
            _add_options(verb)
    for name in ("explain", "release"):
        verbs[name].add_argument("target", nargs="+", metavar="TARGET", help=_TARGETS)
    _add_history(verbs["history"])
    _add_sweep(verbs["sweep"])
    _add_release(verbs["release"])
    _add_accounts(verbs["doctor"], "the running hub's, or else hub", "the chart's, or the hub's")
    _add_accounts(verbs["rbac"], "hub", "repair")
    return root


def _add_scope(verb: ArgumentParser, name: str) -> None:
    is_offline = name == "rbac"
    verb.add_argument(
        "-n",
        "--namespace",
        type=_checked(names.label),
        metavar="NAME",
        required=is_offline,
        help="the hub's namespace" + ("" if is_offline else " (default: the context's or pod's)"),
    )
    if name in _ONLY_READ:
        verb.add_argument(
            "-A", "--all-namespaces", action="store_true", help="every hub in the cluster"
        )
    verb.add_argument(
        "--user-namespace-prefix",
        type=_checked(names.prefix),
        metavar="PREFIX",
        help="with enable_user_namespaces: the prefix of this hub's user namespaces",
    )
    formats = ("yaml", "json") if is_offline else ("text", "wide", "json", "yaml")
    verb.add_argument(
        "-o",
        "--output",
        type=str.lower,
        choices=formats,
        default=formats[0],
        help="the output format",
    )


def _add_cluster(verb: ArgumentParser) -> None:
    verb.add_argument("--kubeconfig", metavar="FILE", help="the kubeconfig file to use")
    verb.add_argument("--context", metavar="NAME", help="the kubeconfig context to use")


def _add_options(verb: ArgumentParser) -> None:
    for name, parse_names, meaning in (
        ("exclusive", parse_exclusive_drivers, "more drivers whose detach cuts a machine off"),
        ("share", parse_share_drivers, "more drivers of network filesystems"),
        ("force", parse_drivers, "drivers to release without proof, which can corrupt a volume"),
    ):
        verb.add_argument(
            f"--{name}-drivers",
            action="append",
            type=_checked(parse_names),
            metavar="NAME,...",
            help=meaning,
        )
    verb.add_argument(
        "--force-after",
        type=_checked(parse_seconds),
        metavar="TIME",
        help="how long a volume of --force-drivers must be stuck first",
    )


def _add_history(verb: ArgumentParser) -> None:
    verb.set_defaults(
        exclusive_drivers=None, share_drivers=None, force_drivers=None, force_after=None
    )
    verb.add_argument(
        "target", nargs="*", metavar="TARGET", help="only this user, server, claim, PV or node"
    )
    verb.add_argument(
        "--since",
        type=_checked(_time_or_date),
        default="30d",
        metavar="TIME",
        help="how far back, such as 12h, 7d, 2w or 2027-01-31 (default: 30d)",
    )


def _add_sweep(verb: ArgumentParser) -> None:
    verb.add_argument(
        "target", nargs="*", metavar="TARGET", help="repair only this user, volume or node"
    )
    verb.add_argument(
        "--apply", action="store_true", help="make the repairs (default: only list them)"
    )
    verb.add_argument(
        "--every",
        type=_checked(_some_time),
        metavar="TIME",
        help="keep running: react to each change, and also check every volume this often",
    )
    verb.add_argument(
        "--rate", type=_checked(_rate), metavar="N", help="make at most this many repairs a second"
    )
    verb.add_argument(
        "--metrics-port", type=int, metavar="PORT", help="with --every: serve /metrics and /healthz"
    )
    verb.add_argument(
        "--metrics-address", metavar="ADDRESS", help="the address for --metrics-port (default: all)"
    )


def _add_release(verb: ArgumentParser) -> None:
    verb.add_argument("-y", "--yes", action="store_true", help="do not ask for confirmation")
    verb.add_argument(
        "--drop-finalizer",
        action="store_true",
        help="if the detach fails, make Kubernetes forget the attachment",
    )
    verb.add_argument(
        "--timeout",
        type=_checked(_some_time),
        default=300.0,
        metavar="TIME",
        help="how long to wait for the attachments to go (default: 5m)",
    )


def _add_accounts(verb: ArgumentParser, default_account: str, default_mode: str) -> None:
    verb.add_argument(
        "--service-account",
        type=_checked(names.subdomain),
        metavar="NAME",
        help=f"the hub's account (default: {default_account})",
    )
    verb.add_argument(
        "--mode",
        type=str.lower,
        choices=[mode.value for mode in Mode],
        help=f"the hub's mode, which decides its rights (default: {default_mode})",
    )
    verb.add_argument(
        "--sweep-account",
        type=_checked(names.label),
        metavar="NAME",
        help="the sweep's service account, in the hub's namespace",
    )


def _checked(parse_text: Callable[[str], T]) -> Callable[[str], T]:
    def parse_argument(text: str) -> T:
        try:
            return parse_text(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return parse_argument


def _some_time(text: str) -> float:
    if (seconds := parse_seconds(text)) == 0:
        raise ValueError("must be more than zero")
    return seconds


def _time_or_date(text: str) -> float | datetime:
    """A date with no zone is in this machine's."""
    if weeks := re.fullmatch(r"(\d+) *w(?:eeks?)?", text.strip().lower()):
        text = f"{7 * int(weeks[1])}d"
    try:
        return datetime.fromisoformat(text).astimezone() if "-" in text else _some_time(text)
    except (ValueError, OverflowError):
        raise ValueError(
            f"must be a time such as 12h or 30d, or a date such as 2027-01-31, not {text!r}"
        ) from None


def _rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = nan
    if not 0 < rate < inf:
        raise ValueError(f"must be a number of repairs a second, such as 2 or 0.5, not {text!r}")
    return rate
