"""The va-guard command: the one place where errors become exit codes."""

import gc
import logging
import signal
import sys
from importlib import import_module
from typing import NoReturn

from ..rules.for_admins import printable
from .arguments import parse
from .lazy_client import defer_generated_code
from .terminal import Exit, Failure, note


def main() -> NoReturn:
    # The Kubernetes client's import and a large list make many objects and no garbage.
    gc.set_threshold(100_000)
    # As process 1 of a pod, Python would otherwise ignore SIGTERM.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # The Kubernetes client logs through the root logger what we report in one line.
    logging.basicConfig(level=logging.CRITICAL, format="%(asctime)s %(message)s")
    logging.getLogger("va-guard").setLevel(logging.INFO)
    try:
        args = parse(sys.argv[1:])
        defer_generated_code()
        # The command is imported late, since the Kubernetes client would make --help slow.
        command = getattr(import_module(f".{args.verb}", __package__), args.verb)
        if args.verb == "rbac":
            code = command(args)
        else:
            from .session import run

            code = run(command, args)
    except Failure as failure:
        note(f"va-guard: {printable(str(failure))}")
        code = failure.code
    except KeyboardInterrupt:
        code = Exit.INTERRUPTED
    except BrokenPipeError:  # as in `va-guard status | head`
        sys.stderr.close()
        code = Exit.NOT_DONE
    # Without this, Python scans every object once more as it exits.
    gc.freeze()
    sys.exit(code)
