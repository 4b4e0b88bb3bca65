"""The loop around one spawn: create the pod, decide until it runs, withdraw it if need be."""

import asyncio
from collections.abc import Awaitable, Callable
from copy import copy
from enum import Enum, auto
from time import monotonic
from typing import Any

from kubespawner import KubeSpawner

from .. import messages
from ..kube import parse, read
from ..kube.api import Json
from ..pinning import pinned_affinity, was_turned_down
from . import metrics, server_pod
from .after_stop import check_leftovers
from .guard import Faults, Guard
from .spawn_volumes import Outlook, SpawnVolumes
from .telling import Hold, volume_held_error

FIRST_LOOK_SECONDS = 2.0
"""The most that a slow API can delay the creation of a pod."""
_LEFTOVER_SECONDS = 7.0
_LOOK_SECONDS = 20.0
_LAST_MOMENT_MARGIN_SECONDS = 3.0
_VERDICT_SECONDS = 3.0
_PIN_PATIENCE_SECONDS = 45.0
"""For a preemption to end: the default grace period of its victims, and some."""
_PINNED_NODE_CHECK_SECONDS = 5.0


class _Ending(Enum):
    WITHDRAW = auto()
    GIVE_UP = auto()


class GuardedSpawn:
    """Every await in here may be cancelled, by the user or by the hub's timeout."""

    def __init__(self, guard: Guard, spawner: KubeSpawner, began: float) -> None:
        self._guard, self._spawner, self._began = guard, spawner, began
        self._faults = Faults(guard, "spawn", spawner.user.name)
        self.hold = Hold()
        self.final_pod: Any = None
        """The manifest as KubeSpawner and the admin's hooks made it."""
        self.claim_names: list[str] = []
        self._volumes: SpawnVolumes | None = None
        self._to_create: Any = None
        self._created = asyncio.Event()
        self._pin: str | None = None
        self._tried: set[str] | None = set()
        self._withdrawn: set[str] = set()

    async def run(self, attempt: Callable[[], Awaitable[str]]) -> str:
        """Run KubeSpawner's start, again for each pod that is withdrawn.

        Raises what it raises, or a 409 that names the cause if a volume is held to the end.
        """
        outcome = "failed"
        try:
            while (url := await self._supervised(attempt)) is None:
                self._to_create = None
                self._created.clear()
            outcome = "started"
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            if held_for := self.hold.end():
                metrics.SPAWN_HELD_SECONDS.labels(outcome).observe(held_for)
        if self._volumes:
            for claim, attachments in self._volumes.in_the_way(self._own_node()).items():
                check_leftovers(self._guard, self._spawner.user.name, claim, attachments)
        return url

    async def _supervised(self, attempt: Callable[[], Awaitable[str]]) -> str | None:
        starting = asyncio.ensure_future(attempt())
        watching = asyncio.create_task(self._watch(), name="va-guard spawn")
        try:
            await asyncio.wait((starting, watching), return_when=asyncio.FIRST_COMPLETED)
            if not starting.done() and watching.result() is _Ending.WITHDRAW:
                return None
            # KubeSpawner's own timeout is jittered, and can come a tenth early.
            ran_out = not starting.done() or isinstance(starting.exception(), TimeoutError)
            if ran_out and self.hold.reason and self._created.is_set():
                raise volume_held_error(self._spawner, self.hold.reason.if_it_fails)
            return starting.result()
        finally:
            ended = asyncio.gather(starting, watching, return_exceptions=True)
            # More than once: Python 3.11's wait_for, which KubeSpawner uses, can swallow a cancel.
            while not ended.done():
                starting.cancel()
                watching.cancel()
                await asyncio.wait([ended], timeout=0.25)

    async def before_create(self, pod: Any) -> Any:
        """The manifest to send: `pod` itself unless it is pinned."""
        if self._to_create is not None:  # KubeSpawner is repeating its request
            return self._to_create
        self._to_create = pod
        with self._faults.contained():
            if self.final_pod is None:
                self.final_pod = pod
                await self._first_look()
            else:
                await self._remove_leftover()
        pin, self._pin = self._pin, None
        if pin:
            with self._faults.contained():
                affinity = self._serialize(pod.spec.affinity)
                pinned = copy(pod)
                pinned.spec = copy(pod.spec)
                pinned.spec.affinity = pinned_affinity(affinity, pin)
                self._to_create, self._pin = pinned, pin
        return self._to_create

    def _serialize(self, part: object) -> Any:
        """A manifest mixes models and camelCase dicts, and this evens that out."""
        return self._spawner.api.api_client.sanitize_for_serialization(part)

    async def after_create(self) -> None:
        self._created.set()
        spawner = self._spawner
        if self._pin and (
            spawner.internal_ssl or spawner.services_enabled or spawner.after_pod_created_hook
        ):
            # So that a pod which the node turns down gets no Secret, Service or hook call.
            await server_pod.holds_within(_VERDICT_SECONDS, self._own_node)

    async def _first_look(self) -> None:
        spawner, pod = self._spawner, self.final_pod
        self.claim_names = parse.claim_names(
            {"spec": {"volumes": self._serialize(pod.spec.volumes)}}
        )
        if not self.claim_names:
            return
        if pod.spec.node_name:  # the admin has chosen the node, and no scheduler will judge
            self._tried = None
        for name in self.claim_names:
            self._guard.cancel_check(spawner.namespace, name)
        self._volumes = volumes = SpawnVolumes(
            self._guard, spawner.user.name, spawner.namespace, pod.metadata.name, self.claim_names
        )
        began = monotonic()
        async with asyncio.timeout(FIRST_LOOK_SECONDS):
            await volumes.read_claims(own_node=None)
        remaining = FIRST_LOOK_SECONDS - (monotonic() - began)
        if volumes.in_the_way(pod.spec.node_name):
            if not self._guard.actor.observe_only:
                await self._remove_leftover()
            async with asyncio.timeout(remaining):
                outlook = await volumes.assess(lambda: None, self._tried, repair=False)
            self._adopt(outlook)

    async def _remove_leftover(self) -> None:
        # If this fails, KubeSpawner meets a 409 and removes the pod in its own way.
        async with asyncio.timeout(_LEFTOVER_SECONDS):
            await server_pod.remove_leftover(self._guard.api, self._spawner)

    def _adopt(self, outlook: Outlook) -> None:
        if self._guard.actor.observe_only:
            return
        if outlook.pin and self._tried is not None:
            self._pin = outlook.pin
            self._tried.add(outlook.pin)
        self.hold.update(outlook.notice, held=not outlook.pin)

    async def _watch(self) -> _Ending:
        """Ends only if the pod is to be withdrawn, or the spawn is to fail."""
        await self._created.wait()
        with self._faults.contained():
            if self._volumes:
                return await self._keep_deciding()
        # With no claims, or after a bug of ours, the spawn is KubeSpawner's alone.
        self._volumes = None
        self.hold.update(None, held=False)
        if self._pin and not self._own_node():
            return self._withdraw(pin=None)
        return await asyncio.Future[_Ending]()

    async def _keep_deciding(self) -> _Ending:
        start_timeout, timeout = self._spawner.start_timeout, self._guard.options.timeout
        last_moment = start_timeout - min(_LAST_MOMENT_MARGIN_SECONDS, start_timeout / 10)
        deadline = last_moment if timeout is None else min(timeout, last_moment)
        patience = min(_PIN_PATIENCE_SECONDS, last_moment - self._age)
        if self._pin and not await self._pin_is_accepted(patience):
            return self._withdraw(pin=None)
        created = monotonic()
        while True:
            outlook = None
            with self._faults.contained():
                async with asyncio.timeout(min(_LOOK_SECONDS, max(last_moment - self._age, 1))):
                    if (
                        monotonic() - created > _PINNED_NODE_CHECK_SECONDS
                        and await self._pin_died()
                    ):
                        return self._withdraw(pin=None)
                    outlook = await self._look()
            if outlook:
                pod = self._own_pod()
                if outlook.pin and not self._guard.actor.observe_only:
                    if pod and pod["status"]["phase"] == "Pending":
                        self._adopt(outlook)
                        return self._withdraw(outlook.pin)
                else:
                    self._adopt(outlook)
            # Short of the last moment, a spawn fails only on what has just been seen.
            if self.hold.reason and self._age >= (deadline if outlook else last_moment):
                return _Ending.GIVE_UP
            pause = 1.0 if monotonic() - created < 20 else 3.0
            upcoming = [moment - self._age for moment in (deadline, last_moment)]
            await asyncio.sleep(min([pause, *(wait for wait in upcoming if wait > 0)]))

    async def _look(self) -> Outlook:
        assert self._volumes is not None
        await self._volumes.read_claims(self._own_node())
        if self._volumes.in_the_way(self._own_node()) and not self.hold.notices:
            # The reflector may lag behind the watch, and an attachment be this pod's own.
            await server_pod.holds_within(1, self._own_node)
        pod = self._own_pod()
        may_pin = not self._pin and not (pod and pod["status"]["phase"] != "Pending")
        return await self._volumes.assess(
            self._own_node, self._tried if may_pin else None, repair=True
        )

    async def _pin_is_accepted(self, patience: float) -> bool:
        """Needs no request, so that a pin cannot outlast the guard's access to the API."""
        volumes = self._volumes
        assert volumes is not None

        def is_hopeless() -> bool:
            pod = self._own_pod()
            return pod is not None and (was_turned_down(pod) or not volumes.usable_on(self._pin))

        await server_pod.holds_within(patience, lambda: self._own_node() or is_hopeless())
        return self._own_node() is not None

    async def _pin_died(self) -> bool:
        """Whether the node took the pinned pod, and then rejected it or went down."""
        pod = self._own_pod()
        if not self._pin or pod is None or pod["status"]["phase"] == "Running":
            return False
        if was_turned_down(pod):
            return True
        node = await read.node(self._guard.api, self._pin)
        return node is None or not node.ready

    def _withdraw(self, pin: str | None) -> _Ending:
        if pod := self._own_pod():
            self._withdrawn.add(pod["metadata"]["uid"])
        why = f"its volume is on {pin}" if pin else f"it cannot start on {self._pin}"
        spawner = self._spawner
        line = messages.log_line(
            "withdraw",
            user=spawner.user.name,
            pod=f"{spawner.namespace}/{spawner.pod_name}",
            why=why,
        )
        self._guard.log.info("%s", line)
        self._pin = pin
        return _Ending.WITHDRAW

    def _own_pod(self) -> Json | None:
        pod = server_pod.current(self._spawner)
        return None if pod is None or pod["metadata"]["uid"] in self._withdrawn else pod

    def _own_node(self) -> str | None:
        return server_pod.node_of(self._own_pod())

    @property
    def _age(self) -> float:
        return monotonic() - self._began
