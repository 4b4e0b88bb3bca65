"""The two entry points: a KubeSpawner subclass, and hooks that guard any KubeSpawner."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from jupyterhub.spawner import Spawner
from kubespawner import KubeSpawner
from traitlets import TraitError
from traitlets.config import Config

from ..kube import parse
from ..kube.tasks import now
from ..pages.install import install_pages
from ..pages.source import Source
from ..rules.for_admins import log_line
from . import metrics, private
from .cleanup import CleanUp, Poll
from .guard import Guard
from .progress import Event, WaitStatus, merged_progress
from .spawn import GuardedSpawn
from .stop import Stop

_STATE_KEY = "va_guard_claims"
_guards: dict[asyncio.AbstractEventLoop, Guard | None] = {}


class VAGuardSpawner(private.SpawnerOverrides):
    """KubeSpawner that gets a server started when its volume is still on another node.

    Cooperative: `class Mine(VAGuardSpawner, SiteSpawner)` keeps the behaviour of both.
    """

    # The hooks turn a live spawner into one of these, so no attribute may depend on __init__.
    _va_spawn: GuardedSpawn | None = None
    _va_wait_status: WaitStatus | None = None
    _va_stopping: asyncio.Task[None] | None = None
    _va_cleanup: CleanUp | None = None
    _va_claims: tuple[str, ...] = ()
    _va_start_called: float | None = None

    @property
    def _va_guard(self) -> Guard | None:
        return _guard_for(type(self), self.config, self.log)

    def va_is_on(self) -> bool:
        return self._va_guard is not None

    def start(self) -> Any:
        self._va_start_called, self.va_ignored_pod_uids = now(), frozenset()
        return super().start()

    async def va_start(self, attempt: Callable[[], Awaitable[str]]) -> str:
        assert self._va_guard is not None
        spawn = self._va_spawn = GuardedSpawn(self._va_guard, self, self._va_start_called or now())
        self._va_wait_status = spawn.wait_status
        try:
            url = await spawn.start(attempt)
        except BaseException:
            # The hub now stops the server, and that stop must see any pod that is left.
            self.va_ignored_pod_uids = frozenset()
            raise
        finally:
            self._va_claims = tuple(spawn.report.claim_names)
        if self.server:
            self.va_wrap_wait_up(spawn.wait_for_an_answer)
        # There is no server if another spawner wraps this one. The hub's wait is then out of reach.
        else:
            spawn.end("started")
        return url

    def va_spawn_has_ended(self) -> None:
        # This breaks a reference cycle, so that the spawner is freed without the garbage collector.
        self._va_spawn = None

    async def va_create_pod(self, pod: Any, create: Callable[[Any], Awaitable[bool]]) -> bool:
        return await (self._va_spawn.create_pod(pod, create) if self._va_spawn else create(pod))

    def progress(self) -> AsyncGenerator[Event, None]:
        if not self.va_is_on():
            return super().progress()  # type: ignore[no-any-return]
        return merged_progress(
            super().progress(),
            lambda: self._va_wait_status,
            lambda: self.va_start_has_ended() and not self._va_spawn,
        )

    async def poll_and_notify(self) -> int | None:
        notify: Poll = super().poll_and_notify
        if (guard := self._va_guard) is None or guard.only_observes:
            return await notify()
        self._va_cleanup = self._va_cleanup or CleanUp(guard.cleanup_slots)
        return await self._va_cleanup.poll_and_notify(self, notify)

    async def poll(self) -> int | None:
        if self._va_cleanup and self.pending == "stop":
            self._va_cleanup.note_stop()
        status: int | None = await super().poll()
        if (guard := self._va_guard) and (item := self.va_pod()):
            # A poll must never raise, because at start-up the hub takes that for a stopped server.
            with guard.catching_errors("poll", self.user.name):
                guard.parts.feed.adopt(self.namespace)
                self._va_claims = parse.claim_names(item["spec"].get("volumes"))
                if self._va_claims and guard.cache.is_current(self.namespace):
                    key = (self.namespace, self.pod_name)
                    guard.parts.confirmer.expect_pod(key, item["metadata"]["uid"])
                may_be_dead = status is None and not guard.only_observes
                if may_be_dead and await Stop(guard, self, item).is_dead():
                    return 1
        return status

    async def va_delete_pod(self, grace: int, delete: Callable[[int], Awaitable[bool]]) -> bool:
        guard, stop = self._va_guard, None
        if guard and not guard.only_observes:
            stop = await Stop.of(guard, self, read_if_unwatched=grace == 0)
        must_stay = stop is not None and grace == 0 and not await stop.may_be_forced()
        if self._va_spawn:
            self._va_spawn.note_deletion(stop if must_stay else None)
        is_deleted = await delete(1 if must_stay else grace)
        if stop and is_deleted:
            if grace == 0 and not must_stay:
                stop.treat_as_deleted()
            else:
                self._va_stopping = asyncio.create_task(stop.end_wait_if_pod_is_stuck())
        return is_deleted

    def run_post_stop_hook(self) -> Any:
        self._va_note_stop()
        return super().run_post_stop_hook()

    def _va_note_stop(self) -> None:
        """Tells the controller the namespace and the user. It checks the detach in any case."""
        if guard := self._va_guard:
            with guard.catching_errors("stop", self.user.name):
                guard.parts.feed.adopt(self.namespace)
                for name in self._va_claims:
                    guard.controller.note_user(self.namespace, name, self.user.name)

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = super().get_state()
        # The key is saved only if it adds something, since each change costs a database write.
        if self._va_claims and self._va_claims != _own_claim(state):
            state[_STATE_KEY] = list(self._va_claims)
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._va_load_claims(state)

    def _va_load_claims(self, state: dict[str, Any]) -> None:
        self._va_claims = tuple(state.get(_STATE_KEY, _own_claim(state)))

    def clear_state(self) -> None:
        super().clear_state()
        self._va_claims = ()


def _own_claim(state: dict[str, Any]) -> tuple[str, ...]:
    """KubeSpawner records only the claim that it made."""
    return (state["pvc_name"],) if "pvc_name" in state else ()


def _guard_for(spawner_class: type, config: Config, log: logging.Logger) -> Guard | None:
    """The hub's guard, or None if it could not start. Spawns are plain then."""
    loop = asyncio.get_running_loop()
    if loop not in _guards:
        _guards[loop] = None
        try:
            guard = _guards[loop] = Guard(private.settings_of(spawner_class, config), log)
            shown: Source | str = guard
        except Exception as error:
            # Raising here would make a restarted hub give up every running server.
            is_option = isinstance(error, TraitError)
            metrics.CONTROLLER.errors.labels("options" if is_option else "startup").inc()
            line = log_line("off", error=error, effect="servers start without the guard")
            log.error(
                "%s", line, exc_info=not isinstance(error, TraitError | private.UnsupportedVersion)
            )
            shown = str(error)
        if hub := private.running_hub():
            install_pages(hub, partial(private.running_spawners, hub), shown)
    return _guards[loop]


def pre_spawn_hook(spawner: Spawner) -> None:
    """Guard this spawn, and the server's polls and stop. For sites that keep their class."""
    _install(spawner)


def post_stop_hook(spawner: Spawner) -> None:
    """Have the guard verify that this server's volumes detach. Returns at once."""
    if guarded := _install(spawner):
        guarded._va_note_stop()


def _install(spawner: Spawner) -> VAGuardSpawner | None:
    if not isinstance(spawner, KubeSpawner):
        _warn_once_that_it_is_unguarded(type(spawner).__name__, spawner.log)
        return None
    if not isinstance(spawner, VAGuardSpawner):
        spawner.__class__ = _guarded(spawner.__class__)
        spawner._va_load_claims(getattr(spawner.orm_spawner, "state", None) or {})
        _install_in_running_servers()
    spawner.va_is_on()
    return spawner  # type: ignore[no-any-return]


@cache
def _warn_once_that_it_is_unguarded(class_name: str, log: logging.Logger) -> None:
    effect = "this is not a KubeSpawner, so its servers start without the guard"
    log.warning("%s", log_line("unguarded", spawner=class_name, effect=effect))


@cache
def _guarded(site_class: type) -> type:
    namespace = {"__module__": site_class.__module__}
    return type(site_class.__name__, (VAGuardSpawner, site_class), namespace)


@cache
def _install_in_running_servers() -> asyncio.Task[None]:
    """No hook will run before the polls and stops of servers that outlived the last hub."""

    async def install() -> None:
        hub = private.running_hub()
        for spawner in await private.running_spawners(hub) if hub else ():
            if isinstance(spawner, KubeSpawner):
                _install(spawner)
                if spawner.ready:
                    # Its timer still calls the method of the class that it had before.
                    spawner.start_polling()

    return asyncio.create_task(install())


def _start_with_the_hub() -> None:
    """Starts the guard, if the hub's final config has the guard's class or its hooks."""
    hub = private.running_hub()
    if hub is None or not issubclass(hub.spawner_class, KubeSpawner):
        return
    if not issubclass(hub.spawner_class, VAGuardSpawner):
        settings = private.settings_of(hub.spawner_class, hub.config)
        if (
            settings.pre_spawn_hook is not pre_spawn_hook
            and settings.post_stop_hook is not post_stop_hook
        ):
            return
        _install_in_running_servers()
    _guard_for(hub.spawner_class, hub.config, hub.log)


def note_use_in_config() -> None:
    """Schedules the guard's start.

    The hub imports our names as it reads its config, and has finished reading by the event loop's
    next turn.
    """
    # The hub also imports every installed spawner before it has an event loop.
    with suppress(RuntimeError):
        if (loop := asyncio.get_running_loop()) not in _guards:
            loop.call_soon(_start_with_the_hub)
