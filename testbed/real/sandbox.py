"""Keeps a run with real nodes apart from the machine.

The run has its own network, with no route out, its own mounts and process ids, and a tmpfs for its
files. However it ends, the kernel ends its processes and frees those. Only empty cgroups outlast
it, so they are noted first, and the next run removes any that this one could not.
"""

import fcntl
import os
import signal
import subprocess
import sys

from testbed.control_plane.programs import CACHE
from testbed.processes import die_with_parent

from . import cgroups

_MARK = "TESTBED_SANDBOX"
_NOTE = CACHE / "real-cgroups"
_UNSHARE = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
DISKS = "/run/disks"
"""A filesystem apart, since a kubelet and the plugin tell a mount point by its device."""
# The shell stays as process 1, to reap what the nodes leave.
_INIT = f"""set -e
mount -t tmpfs testbed /run
mount --mkdir -t tmpfs disks {DISKS}
ip link set lo up
"$@"
exit"""


def is_inside():
    return _MARK in os.environ


def own_cgroups():
    return cgroups.parse(os.environ[_MARK])


def run(command):
    """Returns the command's exit status."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with _NOTE.open("a+") as note:
        fcntl.flock(note, fcntl.LOCK_EX)  # one run at a time, since they share the cgroups' name
        cgroups.remove(cgroups.parse(_NOTE.read_text()))
        ours = cgroups.below_this_process("va-guard-testbed")
        _NOTE.write_text(cgroups.join(ours))
        try:
            cgroups.create(ours)
            env = os.environ | {_MARK: cgroups.join(ours), "TMPDIR": "/run"}
            words = [*_UNSHARE, "sh", "-c", _INIT, "sandbox", *command]
            return subprocess.call(words, env=env, preexec_fn=die_with_parent)
        except KeyboardInterrupt:
            return 130
        finally:
            cgroups.remove(ours)
            _NOTE.write_text("")
