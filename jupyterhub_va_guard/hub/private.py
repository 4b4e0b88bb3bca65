"""All that the guard uses of KubeSpawner's and JupyterHub's private parts, and their check."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from types import CodeType
from typing import Any

import jupyterhub
from jupyterhub.app import JupyterHub
from jupyterhub.handlers.base import BaseHandler
from jupyterhub.spawner import Spawner
from jupyterhub.user import User
from kubespawner import KubeSpawner
from tornado.web import HTTPError
from traitlets.config import Config, LoggingConfigurable

Json = dict[str, Any]

# Each entry has a class, a method, its parameters, and the names that its code must use.
_EXPECTED: list[tuple[type, str, str | None, str]] = [
    (KubeSpawner, "start", "", "_start _start_future"),
    (
        KubeSpawner,
        "_start",
        "",
        "load_user_options storage_pvc_ensure get_pod_manifest modify_pod_hook _last_event "
        "_make_create_pod_request",
    ),
    (KubeSpawner, "_make_create_pod_request", "pod request_timeout", "create_namespaced_pod"),
    (KubeSpawner, "stop", "now", "_make_delete_pod_request pod_reflector"),
    (
        KubeSpawner,
        "_make_delete_pod_request",
        "pod_name delete_options grace_seconds request_timeout",
        "delete_namespaced_pod",
    ),
    (KubeSpawner, "_start_reflector", None, "first_load_future"),
    (User, "_wait_up", None, "wait_up"),
    (JupyterHub, "initialize", None, "_start_future"),
    (BaseHandler, "spawn_single_user", None, "_spawn_future failure_count"),
]


class UnsupportedVersion(Exception):
    """This version of KubeSpawner or JupyterHub is not built as the guard knows it."""


class _ServerTimeout(HTTPError, TimeoutError):
    """The hub logs a traceback for any other error of its wait for a server's answer."""


def check() -> None:
    """Raises UnsupportedVersion."""
    for owner, name, parameters, uses in _EXPECTED:
        title, method = f"{owner.__name__}.{name}", getattr(owner, name, None)
        if not inspect.isfunction(method):
            raise UnsupportedVersion(f"{title} is missing")
        if (
            parameters is not None
            and list(inspect.signature(method).parameters)[1:] != parameters.split()
        ):
            raise UnsupportedVersion(f"{title} has other parameters than ({parameters})")
        for word in sorted(set(uses.split()) - set(_names_in(inspect.unwrap(method).__code__))):
            raise UnsupportedVersion(f"{title} does not use {word}")


def _names_in(code: CodeType) -> Iterator[object]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names_in(constant) if isinstance(constant, CodeType) else [constant]


class _ReflectorWithoutPod:
    """KubeSpawner's pod reflector, with one pod hidden."""

    def __init__(self, reflector: Any, key: str) -> None:
        self._reflector = reflector
        self.pods = {name: pod for name, pod in reflector.pods.items() if name != key}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reflector, name)


class SpawnerOverrides(KubeSpawner):  # type: ignore[misc]
    """Overrides the private methods that `start` and `stop` call.

    A site's own `start` and `stop` therefore run only once. While the guard is off, each override
    passes its arguments through unchanged.
    """

    va_ignored_pod_uids: frozenset[str] = frozenset()
    """Pods that KubeSpawner must treat as deleted, although its watch still has them."""
    _va_hub_settings: dict[str, Any] | None = None

    def va_is_on(self) -> bool:
        raise NotImplementedError

    async def va_start(self, attempt: Callable[[], Awaitable[str]]) -> str:
        raise NotImplementedError

    async def va_create_pod(self, pod: Any, create: Callable[[Any], Awaitable[bool]]) -> bool:
        """Only this method and the admin's modify_pod_hook see the final pod."""
        raise NotImplementedError

    async def va_delete_pod(self, grace: int, delete: Callable[[int], Awaitable[bool]]) -> bool:
        raise NotImplementedError

    def va_spawn_has_ended(self) -> None:
        raise NotImplementedError

    async def _start(self, *args: Any, **kwargs: Any) -> Any:
        self._va_hub_settings = self.handler.settings if self.handler else None
        attempt = partial(super()._start, *args, **kwargs)
        return await (self.va_start(attempt) if self.va_is_on() else attempt())

    async def va_start_again(
        self, attempt: Callable[[], Awaitable[str]], final_pod: Any, has_claims: bool
    ) -> str:
        """Repeats KubeSpawner's start with the same pod.

        Profiles and the admin's hook are skipped, since running them twice may have side effects.
        """
        kept = {name: getattr(self, name) for name in ("modify_pod_hook", "storage_pvc_ensure")}
        self.modify_pod_hook = None
        self.storage_pvc_ensure = kept["storage_pvc_ensure"] and not has_claims
        self.load_user_options = lambda: asyncio.sleep(0)
        last_event = self._last_event  # type: ignore[has-type]

        async def get_pod_manifest() -> Any:
            # An open spawn page counts the Events from this one on.
            self._last_event = last_event
            return final_pod

        self.get_pod_manifest = get_pod_manifest
        try:
            return await attempt()
        finally:
            for name, value in kept.items():
                setattr(self, name, value)
            del self.load_user_options, self.get_pod_manifest

    def va_wrap_wait_up(self, wrap: Callable[[Awaitable[Any]], Any]) -> None:
        """Wraps the hub's wait for the server's answer, which comes straight after `start`."""
        server = self.server

        def wait_up(*args: Any, **kwargs: Any) -> Any:
            del server.wait_up
            return wrap(server.wait_up(*args, **kwargs))

        server.wait_up = wait_up

    async def _start_reflector(self, *args: Any, **kwargs: Any) -> Any:
        starting = super()._start_reflector(*args, **kwargs)
        # A start that is cancelled in here would leave the hub waiting on a dead reflector. Polls
        # come here too, and are spared the task that a shield costs.
        is_in_a_start = self._start_future is not None and not self._start_future.done()
        return await (asyncio.shield(starting) if is_in_a_start else starting)

    async def _make_create_pod_request(self, *args: Any, **kwargs: Any) -> Any:
        create = super()._make_create_pod_request
        if not (self.va_is_on() and args):
            return await create(*args, **kwargs)
        return await self.va_create_pod(args[0], lambda pod: create(pod, *args[1:], **kwargs))

    async def _make_delete_pod_request(self, *args: Any, **kwargs: Any) -> Any:
        send = super()._make_delete_pod_request
        if not (self.va_is_on() and len(args) == 4):
            return await send(*args, **kwargs)
        name, options, grace, timeout = args

        def delete(seconds: int) -> Any:
            options.grace_period_seconds = seconds
            return send(name, options, seconds, timeout, **kwargs)

        return await self.va_delete_pod(grace, delete)

    @property
    def pod_reflector(self) -> Any:
        reflector = super().pod_reflector
        if self.va_ignored_pod_uids and any(map(self.va_pod, self.va_ignored_pod_uids)):
            return _ReflectorWithoutPod(reflector, self._va_pod_key)
        return reflector

    @property
    def _va_pod_key(self) -> str:
        return f"{self.namespace}/{self.pod_name}"

    def va_pod(self, uid: str | None = None) -> Json | None:
        """The pod in KubeSpawner's watch, if it has that UID. With no UID, if it is not ignored."""
        reflector = super().pod_reflector
        pod: Json | None = reflector.pods.get(self._va_pod_key) if reflector else None
        found = pod and pod["metadata"]["uid"]
        return pod if (found == uid if uid else found not in self.va_ignored_pod_uids) else None

    def va_start_has_ended(self) -> bool:
        return self._start_future is not None and self._start_future.done()

    def va_failure(self, text: str, *, as_timeout: bool) -> HTTPError:
        """An error that the page still shows after a reload, and that cannot stop the hub."""
        error = (_ServerTimeout if as_timeout else HTTPError)(409, "%s", text)
        error.jupyterhub_message = text  # type: ignore[attr-defined]
        settings = self._va_hub_settings
        if jupyterhub.version_info < (6,) and settings is not None and self._spawn_future:
            # Hub 5 counts every failure, and exits at the limit; hub 6 leaves out 4xx errors.
            # This callback runs straight after the one that counts, so no other spawn sees the
            # raised count. The hub discards a failed spawner, and its zeroed limit with it.
            self.consecutive_failure_limit = 0

            def uncount(spawn: asyncio.Future[None]) -> None:
                if not spawn.cancelled() and spawn.exception() is error:
                    settings["failure_count"] -= 1

            self._spawn_future.add_done_callback(uncount)
        return error


def settings_of(spawner_class: Any, config: Config) -> KubeSpawner:
    """A spawner with no user, which serves only to read the configured traits."""
    blank = spawner_class.__new__(spawner_class)
    LoggingConfigurable.__init__(blank, config=config)
    return blank


def running_hub() -> JupyterHub | None:
    return JupyterHub.instance() if JupyterHub.initialized() else None


async def running_spawners(hub: JupyterHub) -> list[Spawner]:
    """Waits until the hub has found the servers that were running before it restarted."""
    await asyncio.shield(hub._start_future)
    return [each for user in hub.users.values() for each in user.spawners.values() if each.active]
