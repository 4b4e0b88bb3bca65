"""Loads the guard and its options from the chart's ConfigMap, which is mounted around this file.

The hub's config calls `configure(c)`. Run as a script, this is the va-guard command.
"""

import atexit
import json
import os
import runpy
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

MOUNT = Path(__file__).parent
PACKAGE = "jupyterhub_va_guard"
LOADED = {}
"""The `revision` and `options` that this hub started with. The guard reads them from here."""


def configure(c):
    """Options that the hub's own config sets under VAGuard override the chart's."""
    if not LOADED:
        # The revision is read first, so that a change during the other reads restarts the hub.
        LOADED["revision"] = json.loads((MOUNT / "release.json").read_text())["revision"]
        LOADED["options"] = json.loads((MOUNT / "options.json").read_text())
        threading.Thread(target=_restart_when_outdated, name="va-guard-chart", daemon=True).start()
    _install()
    for name, value in LOADED["options"].items():
        c.VAGuard.setdefault(name, value)


@cache
def _install():
    if installed := find_spec(PACKAGE):
        # JupyterHub has imported that copy by now, as it does every installed spawner.
        _log(f"using the code at {installed.origin}; remove it to use the chart's")
        return
    # The code is copied because the kubelet changes the mount under a running hub.
    folder = Path(tempfile.mkdtemp(prefix="va-guard-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for file in MOUNT.glob(f"{PACKAGE}*"):
        target = folder / file.name.replace("--", "/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)
    sys.path.append(str(folder))


def _restart_when_outdated():
    """One chart cannot change another chart's pods, so the hub has to restart itself."""
    while not _is_outdated():
        time.sleep(1)
    from jupyterhub.app import JupyterHub

    changed = "the chart has new code or options"
    if JupyterHub.instance().cleanup_servers:
        _log(f"{changed}. Restart the hub yourself: with cleanup_servers, that stops every server")
        return
    _log(f"{changed}. The hub stops now, and Kubernetes starts it again. Servers stay up")
    os.kill(os.getpid(), signal.SIGTERM)


def _is_outdated():
    """With `restartHub: false`, the chart accepts any revision."""
    with suppress(OSError):
        return (MOUNT / "revision").read_text() not in ("any", "", LOADED["revision"])
    return False


def _log(text):
    print(f"va-guard: {text}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    _install()
    runpy.run_module(PACKAGE, run_name="__main__")
