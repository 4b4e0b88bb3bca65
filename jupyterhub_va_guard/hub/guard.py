"""What outlives a spawner object: the API client, the watches, and the background checks."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial

from kubernetes_asyncio.client import ApiClient, Configuration
from kubespawner import KubeSpawner

from ..inquiry import Actor
from ..kube import rights
from ..kube.api import Api, ApiError
from ..kube.index import AttachmentIndex, ClaimIndex
from ..kube.ready_nodes import ReadyNodes
from ..kube.watch import Watch
from ..messages import log_line
from ..options import VAGuard
from ..rbac import Grant
from . import metrics

_REQUEST_SECONDS = 10.0
_PATIENT_REQUEST_SECONDS = 60.0
"""A hub that stops hundreds of servers can itself be too busy to read an answer for 10 s."""
_CONNECTIONS = 16
"""Each costs a TLS handshake and a buffer, and a wave of spawns would open one for each."""
_PAGE_SIZE = 250
"""Small enough that decoding a page does not hold up the hub's event loop."""
_BACKGROUND_READERS = 4


class Guard:
    """One per hub process."""

    def __init__(self, first_spawner: KubeSpawner) -> None:
        """Raises TraitError for a bad option."""
        self.options = options = VAGuard(config=first_spawner.config)
        self.log: logging.Logger = first_spawner.log
        # A client of its own, so that the guard can never use up KubeSpawner's connections.
        configuration = Configuration.get_default_copy()
        configuration.connection_pool_maxsize = _CONNECTIONS
        client = ApiClient(configuration)
        self.api = Api(client, timeout=_REQUEST_SECONDS, page_size=_PAGE_SIZE)
        self.patient_api = Api(client, timeout=_PATIENT_REQUEST_SECONDS, page_size=_PAGE_SIZE)
        """For the reads that every stop causes."""
        self.attachments = AttachmentIndex(self.api)
        self.claims = ClaimIndex(self.api, first_spawner.namespace)
        self._watches: list[Watch] = [self.attachments]
        if not first_spawner.enable_user_namespaces:  # or it would serve one user
            self._watches.append(self.claims)
        self.actor = Actor(
            self.api,
            options.policy,
            self.log,
            observe_only=options.mode == "observe",
            on_decision=lambda action, reason: metrics.DECISIONS.labels(action, reason).inc(),
        )
        self.background_turn = asyncio.Semaphore(_BACKGROUND_READERS)
        """Held for the reads that no user is waiting for."""
        self.ready_nodes = ReadyNodes(self.patient_api)
        self._checks: dict[tuple[str, str], asyncio.Task[None]] = {}
        introduction = self._introduce(first_spawner.namespace, _namespace_prefix(first_spawner))
        self._task = asyncio.create_task(self._run(client, introduction), name="va-guard watch")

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

    async def _run(self, client: ApiClient, introduction: Awaitable[None]) -> None:
        async with client:  # closed when the hub cancels its tasks on the way out
            on_failure = partial(self.report_fault, "watch")
            await asyncio.gather(*(watch.run(on_failure) for watch in self._watches), introduction)

    async def _introduce(self, namespace: str, user_namespace_prefix: str | None) -> None:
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
            missing = await rights.missing(self.api, rights.FOR_MODE[options.mode], namespace)
            if not missing:
                return
            account = "hub"
            match (await rights.own_user_name(self.api)).split(":"):
                case ["system", "serviceaccount", its_namespace, its_name]:
                    namespace, account = its_namespace, its_name
            command = Grant(namespace, account, options.mode, user_namespace_prefix).command
            line = log_line("missing-rights", rights=missing, run=f"{command} | kubectl apply -f -")
            self.log.warning("%s", line)


def _namespace_prefix(spawner: KubeSpawner) -> str | None:
    """The part of `user_namespace_template` that comes before anything of the user's."""
    if not spawner.enable_user_namespaces:
        return None
    fixed = re.split(r"\{(?!hubnamespace\})", spawner.user_namespace_template)[0]
    return str(spawner._expand_user_properties(f"{fixed}x")).removesuffix("x") or None


class Faults:
    """Keeps the guard's failures from reaching the hub. One operation reports each kind once."""

    def __init__(self, guard: Guard, stage: str, user: str | None = None) -> None:
        self._guard, self._stage, self._user = guard, stage, user
        self._reported: set[tuple[type, int | None]] = set()

    @contextmanager
    def contained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            kind = (type(error), error.status if isinstance(error, ApiError) else None)
            if kind not in self._reported:
                self._reported.add(kind)
                self._guard.report_fault(self._stage, error, self._user)
