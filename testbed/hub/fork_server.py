"""Starts hubs as forks of one process that has done their imports, which is most of a start."""

import gc
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from testbed.control_plane import programs
from testbed.processes import Process, die_with_parent

# kubernetes_asyncio reads KUBECONFIG on import, so it names a file in each hub's own folder.
_KUBECONFIG = "kubeconfig"


class ForkServer(subprocess.Popen):
    """It ends when its stdin closes, and its hubs end with it."""

    def __init__(self):
        super().__init__(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
            env=programs.environment(_KUBECONFIG),
            start_new_session=True,
        )

    def fork(self, log, env):
        print(json.dumps([str(log), env]), file=self.stdin, flush=True)
        return int(self.stdout.readline())


class ForkedHub(Process):
    def __init__(self, server, log, env):
        self._server = server
        (log.parent / _KUBECONFIG).symlink_to(env["KUBECONFIG"])
        super().__init__(["jupyterhub"], log, env)

    def start(self):
        self.log.touch()
        self._pid = self._server.fork(self.log, self.env)

    @property
    def is_running(self):
        return not self._has_ended(within=0)

    def kill(self):
        os.kill(self._pid, signal.SIGKILL)  # the server reaps nothing, so the id stays this hub's
        self._has_ended(within=None)

    def _has_ended(self, within):
        with open(os.pidfd_open(self._pid)) as process:
            ending = select.poll()
            ending.register(process, select.POLLIN)
            return bool(ending.poll(within))


def _serve():
    sys.modules["rfc3987_syntax"] = None  # as in Hub.start
    import jupyterhub.app
    import kubespawner  # noqa: F401

    gc.freeze()  # or each hub's collector would copy every page
    for order in sys.stdin:
        if pid := os.fork():
            print(pid, flush=True)
            continue
        die_with_parent()
        log, env = json.loads(order)
        os.chdir(Path(log).parent)
        os.environ.update(env)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
        sys.exit(jupyterhub.app.main([]))


if __name__ == "__main__":
    _serve()
