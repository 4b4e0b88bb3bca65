"""What outlives a spawner object: the controller, and what the hub remembers between spawns."""

import asyncio
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from kubernetes_asyncio.client import ApiClient, Configuration
from kubespawner import KubeSpawner
from kubespawner.clients import load_config

from .. import __version__
from ..controller.assembly import Assembly
from ..controller.missing_rights import MissingRights
from ..controller.recorder import Recorder
from ..controller.spawn_incidents import SpawnIncidents
from ..controller.sweep import Sweep
from ..kube import rights
from ..kube.api import Api, ApiError
from ..kube.cache import Scope
from ..kube.tasks import keep_running
from ..rules.decision import Mode
from ..rules.for_admins import log_line
from . import metrics, private
from .cleanup import CONCURRENT_ROUTE_DELETIONS
from .options import VAGuard

_PAGE_SIZE = 250
"""This is small enough that decoding a page does not hold up the hub's event loop."""


class Guard:
    """One per hub process."""

    def __init__(self, settings: KubeSpawner, log: logging.Logger) -> None:
        """Raises TraitError for a bad option, and private.UnsupportedVersion."""
        self.options = options = VAGuard(config=settings.config)
        private.check()
        self.mode, self.log = Mode(options.mode), log
        load_config(
            host=settings.k8s_api_host,
            ssl_ca_cert=settings.k8s_api_ssl_ca_cert,
            verify_ssl=settings.k8s_api_verify_ssl,
        )
        # The guard has its own client, so that it can never use up KubeSpawner's connections. The
        # pool has no limit, because each watch keeps a connection and the queues limit all other
        # requests.
        configuration = Configuration.get_default_copy()
        configuration.connection_pool_maxsize = 0
        client = ApiClient(configuration)
        scope = Scope(
            settings.namespace,
            _namespace_prefix(settings),
            cluster_wide=settings.enable_user_namespaces,
        )
        api = Api(client, page_size=_PAGE_SIZE)
        self.parts = parts = Assembly(
            api, scope, self.mode, options.policy, log, metrics.CONTROLLER, pod_events=True
        )
        self.cache, self.controller, self.reports = parts.cache, parts.controller, parts.reports
        self.spawns = SpawnIncidents(self.controller)
        self.recorder = Recorder(parts, rights.HUB_RECORD)
        parts.on_failure = self._on_failure
        self._sweep = Sweep(api, scope.namespace)
        if self.mode is Mode.PIN:
            self.controller.repairs_happen = self._sweep.repairs_in
        self.missing_rights = MissingRights(parts)
        self.cleanup_slots = asyncio.Semaphore(CONCURRENT_ROUTE_DELETIONS)
        self._task = asyncio.create_task(self._run(client), name="va-guard")

    @property
    def only_observes(self) -> bool:
        return self.mode is Mode.OBSERVE

    @contextmanager
    def catching_errors(self, stage: str, user: str | None = None) -> Iterator[None]:
        """Keeps the guard's failures from reaching the hub."""
        try:
            yield
        except Exception as error:
            self.reports.fault(stage, error, user)

    async def _run(self, client: ApiClient) -> None:
        options = self.options
        settings = log_line(
            "started",
            mode=self.mode,
            timeout="start_timeout" if options.timeout is None else f"{options.timeout:g}",
            exclusive_drivers=",".join(sorted(options.exclusive_drivers)),
            share_drivers=",".join(sorted(options.share_drivers)),
            force_drivers=",".join(sorted(options.force_drivers)),
            force_after=f"{options.force_after:g}",
            version=__version__,
        )
        self.log.info("%s", settings)
        with self.catching_errors("startup"):
            # The client is closed when the hub cancels its tasks on the way out.
            async with client, asyncio.TaskGroup() as group:
                group.create_task(self.parts.run())
                renewing = self.parts.renew_lease(rights.HUB_LEASE, timeout=options.timeout)
                group.create_task(renewing)
                group.create_task(self.recorder.run())
                on_failure = partial(self._on_failure, "startup")
                group.create_task(keep_running(self.missing_rights.run, on_failure))
                if self.mode is Mode.PIN:
                    follow = partial(self._sweep.follow, partial(self._on_failure, "watch"))
                    group.create_task(keep_running(follow, on_failure))

    def _on_failure(self, stage: str, error: Exception) -> None:
        if isinstance(error, ApiError) and error.status == 403:
            metrics.CONTROLLER.errors.labels(stage).inc()
            # One line names all missing rights, with the command that grants them.
            self.missing_rights.check_again()
        else:
            self.reports.fault(stage, error)


def _namespace_prefix(settings: KubeSpawner) -> str | None:
    """The part of `user_namespace_template` that comes before anything of the user's."""
    if not settings.enable_user_namespaces:
        return None
    fixed = re.split(r"\{(?!hubnamespace\})", settings.user_namespace_template)[0]
    # KubeSpawner fills in {hubnamespace} from this default.
    own: str = settings.trait_defaults("namespace")
    return fixed.replace("{hubnamespace}", "user" if own == "default" else own) or None
