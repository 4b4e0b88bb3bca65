"""What outlives a spawner object: the API client, the watch, and the background checks."""

import asyncio
import logging
import shlex
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager

from kubernetes_asyncio.client import ApiClient

from ..inquiry import Actor
from ..kube import rights
from ..kube.api import Api, ApiError
from ..kube.index import AttachmentIndex
from ..messages import log_line
from ..options import VAGuard
from . import metrics

_REQUEST_SECONDS = 10.0
_PAGE_SIZE = 100
"""Small enough that decoding a page does not hold up the hub's event loop."""
_BACKGROUND_READERS = 4


class Guard:
    """One per hub process."""

    def __init__(self, options: VAGuard, log: logging.Logger, namespace: str) -> None:
        self.options, self.log = options, log
        # A client of its own, so that the guard can never use up KubeSpawner's connections.
        client = ApiClient()
        self.api = Api(client, timeout=_REQUEST_SECONDS, page_size=_PAGE_SIZE)
        self.index = AttachmentIndex(self.api)
        self.actor = Actor(
            self.api,
            options.policy,
            log,
            observe_only=options.mode == "observe",
            on_decision=lambda action, reason: metrics.DECISIONS.labels(action, reason).inc(),
        )
        self.background_turn = asyncio.Semaphore(_BACKGROUND_READERS)
        """Held for the reads that no user is waiting for."""
        self.node_seen_ready: dict[str, float] = {}
        self._checks: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._task = asyncio.create_task(self._run(client, namespace), name="va-guard watch")

    def start_check(self, namespace: str, claim: str, check: Coroutine[None, None, None]) -> None:
        """Run `check` in the background, in place of any earlier one for this claim."""
        self.cancel_check(namespace, claim)
        key = (namespace, claim)
        task = self._checks[key] = asyncio.create_task(check, name=f"va-guard check {claim}")
        task.add_done_callback(lambda _: self._checks.get(key) is task and self._checks.pop(key))

    def cancel_check(self, namespace: str, claim: str) -> None:
        if task := self._checks.pop((namespace, claim), None):
            task.cancel()

    def report_fault(self, stage: str, error: Exception, user: str | None = None) -> None:
        metrics.ERRORS.labels(stage).inc()
        cause = "the API server was too slow" if isinstance(error, TimeoutError) else error
        line = log_line("error", stage=stage, user=user, error=cause)
        is_bug = not isinstance(error, ApiError | TimeoutError)
        self.log.warning("%s", line, exc_info=error if is_bug else None)

    async def _run(self, client: ApiClient, namespace: str) -> None:
        async with client:  # closed when the hub cancels its tasks on the way out
            await asyncio.gather(
                self.index.run(lambda error: self.report_fault("watch", error)),
                self._introduce(namespace),
            )

    async def _introduce(self, namespace: str) -> None:
        options = self.options
        settings = log_line(
            "started",
            mode=options.mode,
            timeout="start_timeout" if options.timeout is None else f"{options.timeout:g}",
            exclusive_drivers=",".join(sorted(options.exclusive_drivers)),
            force_drivers=",".join(sorted(options.force_drivers)),
            force_after=f"{options.force_after:g}",
        )
        self.log.info("%s", settings)
        with Faults(self, "startup").contained():
            missing = [
                str(right)
                for right in rights.FOR_MODE[options.mode]
                if not await rights.is_granted(self.api, right, namespace)
            ]
            if not missing:
                return
            account = "hub"
            match (await rights.own_user_name(self.api)).split(":"):
                case ["system", "serviceaccount", its_namespace, its_name]:
                    namespace, account = its_namespace, its_name
            grant = ["--namespace", namespace, "--service-account", account, "--mode", options.mode]
            command = f"va-guard rbac {shlex.join(grant)} | kubectl apply -f -"
            line = log_line("missing-rights", rights=", ".join(missing), run=command)
            self.log.warning("%s", line)


class Faults:
    """Keeps the guard's failures from reaching the hub. One operation reports only its first."""

    def __init__(self, guard: Guard, stage: str, user: str | None = None) -> None:
        self._guard, self._stage, self._user = guard, stage, user
        self._reported = False

    @contextmanager
    def contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._reported:
                self._guard.report_fault(self._stage, error, self._user)
            self._reported = True
