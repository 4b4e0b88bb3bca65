"""Carries out what `rules/spawn` decides. It repeats KubeSpawner's start for each new pod."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from kubernetes_asyncio.client import ApiException

from ..controller.spawn_report import SpawnReport
from ..kube.tasks import now
from ..rules import for_users, timings
from ..rules.decision import Reason
from ..rules.spawn.state import Action, Create, Fail, Phase, Wait, Withdraw
from . import manifest, metrics
from .guard import Guard
from .private import SpawnerOverrides
from .progress import WaitStatus
from .snapshots import Snapshots
from .stepper import Stepper
from .stop import Stop

T = TypeVar("T")


class _StartAgain(Exception):
    """An old pod must be removed first, which takes longer than KubeSpawner's request may."""


class _Failure(Exception):
    """The guard fails the spawn. The message is for the user."""


class GuardedSpawn:
    """Every await in here may be cancelled, by the user or by the hub's timeout."""

    def __init__(self, guard: Guard, spawner: SpawnerOverrides, began: float) -> None:
        self.wait_status = WaitStatus(guard.options.contact)
        self.report = SpawnReport(
            guard.controller, guard.spawns, metrics.SPAWNS, spawner.user.name, spawner.name
        )
        self._guard, self._spawner, self._stepper = guard, spawner, Stepper(guard, spawner, began)
        self._manifest: Any = None
        """The pod as KubeSpawner and the admin's hooks made it, before any placement."""
        self._placed: Any = None
        self._has_a_pod = asyncio.Event()

    async def start(self, attempt: Callable[[], Awaitable[str]]) -> str:
        """Raises what KubeSpawner does, or a 409 that names the cause if that is a volume."""
        with self._ending_on_an_error():
            starting = attempt()
            while True:
                with suppress(_StartAgain):
                    return await self._follow(starting, self._follow_the_pod())
                await self._clear()
                keys = ((self.report.namespace, name) for name in self.report.claim_names)
                has_claims = all(map(self._guard.cache.claims.get, keys))
                starting = self._spawner.va_start_again(attempt, self._manifest, has_claims)

    async def wait_for_an_answer(self, waiting: Awaitable[T]) -> T:
        """The pod runs, and the hub is waiting for the server in it."""
        self._stepper.enter(Phase.ANSWERING)
        with self._ending_on_an_error():
            answer = await self._follow(waiting, self._follow_the_pod())
        self.end("started")
        return answer

    async def create_pod(self, pod: Any, create: Callable[[Any], Awaitable[bool]]) -> bool:
        if self._manifest is None:
            self._manifest = pod
            with self._catching_errors():
                await self._inspect_manifest()
        # KubeSpawner retries a failed request, and the retry must send the same pod.
        if self._placed is None:
            self._placed = await self._place()
        try:
            is_created = await create(self._placed)
        except ApiException as error:
            if self._placed is pod:
                raise
            # An admission webhook may refuse the affinity, so the pod is sent again without it. An
            # error with another cause is raised by that second request.
            self.report.withdrew(Reason.TURNED_DOWN, f"the API server refused it: {error.body!r}")
            self._drop_placement(for_good=bool(error.status and error.status < 429))
            self._placed = pod
            is_created = await create(pod)
        if is_created:
            self._has_a_pod.set()
            await self._wait_for_the_scheduler()
        elif self._stepper.old_pod:
            raise _StartAgain
        return is_created

    def note_deletion(self, stays: Stop | None) -> None:
        """KubeSpawner itself is deleting a pod, so the guard must not replace that pod.

        `stays` is an old pod that KubeSpawner has met, and that may not be forced out.
        """
        if self._stepper.snapshots and not self._has_a_pod.is_set():
            self._stepper.old_pod = stays
        self._has_a_pod.clear()

    # The actions

    async def _carry_out(self, action: Action) -> None:
        """Raises _Failure and _StartAgain."""
        with self._catching_errors():
            self._note(action)
        if isinstance(action, Fail):
            raise _Failure(for_users.with_contact(action.text, self._guard.options.contact))
        if isinstance(action, Withdraw):
            self._stepper.old_pod = await Stop.of(
                self._guard, self._spawner, read_if_unwatched=True
            )
            raise _StartAgain

    def _note(self, action: Action) -> None:
        """Passes the action on to the controller, the admin's log and the user's page."""
        controller, node = self._guard.controller, self._stepper.state.attempt.node
        self.report.report_action(action, node)
        if isinstance(action, Create):
            controller.pins[self] = [c.volume.name for c in action.pinned_to if action.placement]
        elif node or not isinstance(action, Wait) or action.cause:
            # By now the controller's own watch shows the pod.
            controller.pins.pop(self, None)
        if isinstance(action, Withdraw):
            for attachment in action.failed_with:
                controller.hints.note_failed_pin(attachment)
            self.wait_status.update(action.notice, held=bool(action.notice))
        elif isinstance(action, Wait) and not self._guard.only_observes:
            self.wait_status.update(action.notice, held=bool(action.cause))
        if self.wait_status.reason:
            # KubeSpawner's message about a slow spawn would replace the reason on the page.
            self._spawner.slow_spawn_message_threshold = 0

    # The phases

    async def _inspect_manifest(self) -> None:
        report, spawner, stepper = self.report, self._spawner, self._stepper
        parts, spec = self._guard.parts, self._manifest.spec
        report.namespace, report.pod_name = spawner.namespace, self._manifest.metadata.name
        report.claim_names = manifest.claim_names(self._manifest, spawner.api)
        if not report.claim_names:
            return
        priority_class = spec.priority_class_name or ""
        stepper.snapshots = Snapshots(self._guard, spawner, report.claim_names, priority_class)
        # The admin has chosen the node, so the guard must not place the pod.
        if spec.node_name:
            self._drop_placement(for_good=True)
        if not self._guard.only_observes:
            manifest.keep_last_output(self._manifest)
            stepper.old_pod = await Stop.of(self._guard, spawner)
        with suppress(TimeoutError):
            async with asyncio.timeout(timings.CACHE_WAIT):
                await parts.feed.catch_up(spawner.namespace, report.claim_names)
        if not parts.feed.is_current(spawner.namespace):
            metrics.CONTROLLER.errors.labels("spawn").inc()
            parts.outages.check(a_spawn_was_unguarded=True)

    async def _place(self) -> Any:
        await self._carry_out(action := await self._stepper.step(may_create=True))
        if not isinstance(action, Create):
            raise _StartAgain
        with self._catching_errors():
            return manifest.placed(self._manifest, action.placement, self._spawner.api)
        self._drop_placement(for_good=True)
        return self._manifest

    def _drop_placement(self, *, for_good: bool) -> None:
        self._stepper.state = self._stepper.state.without_placement(for_good=for_good)

    async def _wait_for_the_scheduler(self) -> None:
        """Delays the Secret, the Service and the hook, which a pod that is turned down does not
        need.
        """
        spawner, deadline = self._spawner, now() + timings.SCHEDULER_WAIT
        has_more = (
            spawner.internal_ssl or spawner.services_enabled or spawner.after_pod_created_hook
        )
        while has_more and self._stepper.state.awaits_the_scheduler and now() < deadline:
            await asyncio.sleep(timings.FAST_POLL_INTERVAL)

    async def _clear(self) -> None:
        stepper = self._stepper
        if self._placed is not None and not self._has_a_pod.is_set():
            # The last pod was never created, so it does not count towards the limit.
            stepper.state = replace(stepper.state, pods=stepper.state.pods - 1)
        stepper.enter(Phase.CLEARING)
        self._placed = None
        self._has_a_pod.clear()
        if stepper.old_pod:
            await self._follow(stepper.old_pod.remove_old_pod(), self._keep_stepping())
            stepper.old_pod = None
        while not isinstance(action := await stepper.step(), Create):
            await self._carry_out(action)
            await asyncio.sleep(stepper.pause)

    async def _follow_the_pod(self) -> None:
        await self._has_a_pod.wait()
        if self._stepper.snapshots and self._stepper.state.phase is Phase.SCHEDULING:
            self._stepper.snapshots.expect_a_new_pod()
        await self._keep_stepping()

    async def _keep_stepping(self) -> None:
        """It ends only by raising."""
        stepper = self._stepper
        while snapshots := stepper.snapshots:
            await asyncio.sleep(stepper.pause)
            if self._has_a_pod.is_set():
                with self._catching_errors():
                    await snapshots.look_for_a_late_pod()
            if self._has_a_pod.is_set() or stepper.state.phase is Phase.CLEARING:
                await self._carry_out(await stepper.step())
        self.wait_status.update(None, held=False)
        await asyncio.Future()

    async def _follow(self, work: Awaitable[T], stepping: Awaitable[None]) -> T:
        working, steps = asyncio.ensure_future(work), asyncio.ensure_future(stepping)
        try:
            await asyncio.wait((working, steps), return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                await steps
            # KubeSpawner's own timeout is jittered, and can come a tenth early.
            if isinstance(working.exception(), TimeoutError) and self._placed is not None:
                steps.cancel()
                self._stepper.state = self._stepper.state.out_of_pods()
                await self._carry_out(await self._stepper.step(time_is_up=True))
            return working.result()
        finally:
            ended = asyncio.gather(working, steps, return_exceptions=True)
            # The cancellation is repeated because Python 3.11's wait_for, which KubeSpawner uses,
            # can swallow one.
            while not ended.done():
                working.cancel()
                steps.cancel()
                await asyncio.wait([ended], timeout=timings.FAST_POLL_INTERVAL)

    # The end

    @contextmanager
    def _ending_on_an_error(self) -> Iterator[None]:
        try:
            yield
        except _Failure as failure:
            self.end("failed", str(failure))
            is_late = self._stepper.state.phase is Phase.ANSWERING
            raise self._spawner.va_failure(str(failure), as_timeout=is_late) from None
        except BaseException as error:
            # The hub's own timeout is a cancellation too.
            is_cancelled = isinstance(error, asyncio.CancelledError) and self._stepper.time_left > 0
            self.end("cancelled" if is_cancelled else "failed")
            raise

    def end(self, outcome: str, failure: str | None = None) -> None:
        controller, state = self._guard.controller, self._stepper.state
        if held_for := self.wait_status.end():
            metrics.SPAWNS.held_seconds.labels(outcome).observe(held_for)
        controller.pins.pop(self, None)
        self._spawner.va_spawn_has_ended()
        with self._catching_errors():
            if outcome == "started" and (pod := self._spawner.va_pod()):
                controller.hints.note_start(pod["spec"]["nodeName"], state.nodes_at_fault)
            self.report.ended(outcome, self._stepper.age, failure)

    def _catching_errors(self) -> AbstractContextManager[None]:
        return self._guard.catching_errors("spawn", self.report.user)
