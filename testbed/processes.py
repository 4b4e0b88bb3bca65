"""Child processes that cannot outlive the test bed, ports for them, and waiting."""

import asyncio
import contextlib
import ctypes
import inspect
import random
import signal
import socket
import subprocess
import sys
from time import monotonic

PATIENCE = 120
"""Seconds until a wait fails. Far beyond need, since the machine may be busy."""
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_reservations = []


def free_port():
    """Below the kernel's range for outgoing connections, and reserved against other test beds."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        reservation = socket.socket(socket.AF_UNIX)
        try:
            reservation.bind(f"\0va-guard-testbed-{port}")
            with socket.socket() as trial:
                trial.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            _reservations.append(reservation)
            return port


async def is_listening(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except ConnectionRefusedError:
        return False
    writer.close()
    return True


def die_with_parent():
    """The kernel sees to it, even if the parent is killed outright."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    def __init__(self, command, log, env):
        self.command, self.log, self.env = [str(word) for word in command], log, env
        self.start()

    def start(self):
        with self.log.open("ab") as output:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.log.parent,
                env=self.env,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )

    @property
    def is_running(self):
        return self._child.poll() is None

    def kill(self):
        self._child.kill()
        self._child.wait()

    @contextlib.contextmanager
    def paused(self):
        self._child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._child.send_signal(signal.SIGCONT)

    async def until_ready(self, probe):
        async def is_ready():
            if not self.is_running:
                raise RuntimeError(f"{self.command[0]} exited:\n{self.log.read_text()[-3000:]}")
            return await probe()

        await until(is_ready, f"{self.command[0]} to be ready")


async def until(condition, what, timeout=PATIENCE):
    """Wait for a condition, plain or async, and return its value."""
    deadline, pause = monotonic() + timeout, 0.02
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        if monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what}")
        await asyncio.sleep(pause := min(pause * 1.3, 0.4))


async def run(command, env, stdin=""):
    """Run a command to its end, without holding up the simulated kubelets."""
    pipe = subprocess.PIPE
    words = [str(word) for word in command]
    child = await asyncio.create_subprocess_exec(
        *words, stdin=pipe, stdout=pipe, stderr=pipe, env=env
    )
    try:
        stdout, stderr = await child.communicate(stdin.encode())
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
    return subprocess.CompletedProcess(words, child.returncode, stdout.decode(), stderr.decode())


def main(coroutine):
    """Run a command of the test bed. Ctrl-C and SIGTERM both clean up."""

    async def cancellable():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
        return await coroutine

    try:
        sys.exit(asyncio.run(cancellable()))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(130)
