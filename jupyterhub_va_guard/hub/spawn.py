"""Carries out what `rules/spawn` decides: KubeSpawner's start, again for each pod withdrawn."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from kubernetes_asyncio.client import ApiException

from ..kube.tasks import now
from ..rules import for_users, timings
from ..rules.decision import Reason
from ..rules.placement import Placement
from ..rules.spawn.state import Action, Create, Fail, Phase, Snapshot, State, Wait, Withdraw
from ..rules.spawn.step import is_grave, step
from . import manifest, metrics
from .guard import Guard
from .private import Seams
from .progress import Hold
from .snapshots import Snapshots
from .spawn_report import SpawnReport
from .stop import Stop

T = TypeVar("T")


class _StartAgain(Exception):
    """A pod has to go first, and KubeSpawner's request for a new one has no time to wait."""


class _Failure(Exception):
    """With the text for the user."""


class GuardedSpawn:
    """Every await in here may be cancelled, by the user or by the hub's timeout."""

    def __init__(self, guard: Guard, spawner: Seams, began: float) -> None:
        self.hold = Hold(guard.options.contact)
        self.report = SpawnReport(guard, spawner.user.name, spawner.name)
        self._guard, self._spawner, self._began = guard, spawner, began
        self._state = State(spawner.user.name, only_observes=guard.only_observes)
        self._snapshots: Snapshots | None = None
        """None for a pod with no claims, and after a bug of the guard's."""
        self._manifest: Any = None
        """As KubeSpawner and the admin's hooks made it."""
        self._placed: Any = None
        self._old_pod: Stop | None = None
        self._has_a_pod = asyncio.Event()
        self._confirmed: set[Reason] = set()

    async def start(self, attempt: Callable[[], Awaitable[str]]) -> str:
        """Raises what KubeSpawner does, or a 409 that names the cause if that is a volume."""
        with self._ending_on_an_error():
            starting = attempt()
            while True:
                with suppress(_StartAgain):
                    return await self._follow(starting, self._follow_the_pod())
                await self._clear()
                claims = self._guard.cache.claims
                has_claims = all(
                    claims.get((self.report.namespace, c)) for c in self.report.claim_names
                )
                starting = self._spawner.va_start_again(attempt, self._manifest, has_claims)

    async def wait_for_an_answer(self, waiting: Awaitable[T]) -> T:
        """The pod runs, and the hub is waiting for the server in it."""
        self._state = replace(self._state, phase=Phase.ANSWERING)
        with self._ending_on_an_error():
            answer = await self._follow(waiting, self._follow_the_pod())
        self._end("started")
        return answer

    async def create_pod(self, pod: Any, create: Callable[[Any], Awaitable[bool]]) -> bool:
        if self._manifest is None:
            self._manifest = pod
            with self._contained():
                await self._first_look()
        if self._placed is None:  # or else KubeSpawner is repeating its request
            self._placed = await self._place()
        try:
            is_created = await create(self._placed)
        except ApiException as error:
            if self._placed is pod:
                raise
            # Admission may refuse an affinity. If it was anything else, that is raised again.
            self.report.withdrew(Reason.TURNED_DOWN, f"the API server refused it: {error.body!r}")
            self._state = self._state.unsteered(for_good=bool(error.status and error.status < 429))
            self._placed = pod
            is_created = await create(pod)
        if is_created:
            self._has_a_pod.set()
            await self._wait_for_the_scheduler()
        elif self._old_pod:
            raise _StartAgain
        return is_created

    def note_deletion(self, stays: Stop | None) -> None:
        """By KubeSpawner itself, which is no reason for another pod. It may have met an old one."""
        if self._snapshots and not self._has_a_pod.is_set():
            self._old_pod = stays
        self._has_a_pod.clear()

    # One step

    async def _step(self, *, time_is_up: bool = False, may_create: bool = False) -> Action:
        """Raises _Failure and _StartAgain. A bug gives a plain spawn."""
        if self._snapshots is None:
            return Create(Placement())
        before, action = self._state, None
        with self._contained():
            state, decided = await self._decide(self._snapshots, time_is_up)
            if may_create or not isinstance(decided, Create):
                self._state = state
                self._tell(decided, before)
            action = decided
        if action is None:
            self._snapshots, self._state = None, before.unsteered(for_good=True)
            self.hold.update(None, held=False)
            if not (before.attempt.placement and self._has_a_pod.is_set()):
                return Create(Placement())
            action = Withdraw(0, Reason.TURNED_DOWN, "the guard has failed")
        if isinstance(action, Fail):
            raise _Failure(for_users.with_contact(action.text, self._guard.options.contact))
        if isinstance(action, Withdraw):
            self.report.withdrew(action.reason, action.why)
            self._old_pod = await Stop.of(self._guard, self._spawner, look_further=True)
            raise _StartAgain
        return action

    async def _decide(self, snapshots: Snapshots, time_is_up: bool) -> tuple[State, Action]:
        """Whatever takes something from the user, or is grave news, rests on a fresh read."""
        seen = snapshots.take(self._state, self._clock(time_is_up))
        state, action = step(self._state, seen)
        if isinstance(action, Create) or state.only_observes:
            return state, action
        if isinstance(action, Wait) and not is_grave(action, self._confirmed):
            return state, action
        is_last_word = isinstance(action, Fail) and not action.is_early
        is_confirmed = None
        with self._contained():
            async with asyncio.timeout(timings.GLANCE if is_last_word else timings.REACTION):
                is_confirmed = await snapshots.confirm(
                    self._state, seen, with_pod=not isinstance(action, Wait)
                )
        if is_confirmed is None:  # undoing its own steering only gives a plain spawn back
            is_an_undo = isinstance(action, Withdraw) and self._state.attempt.placement
            is_confirmed = bool(is_an_undo or is_last_word or isinstance(action, Wait))
        if not is_confirmed:
            return self._state, Wait()
        if isinstance(action, Wait) and action.cause:
            self._confirmed.add(action.cause.reason)
        fresh = snapshots.take(self._state, self._clock(time_is_up), has_fresh_pod=True)
        return step(self._state, fresh)

    def _tell(self, action: Action, before: State) -> None:
        controller, node = self._guard.controller, self._state.attempt.node
        if isinstance(action, Create) and action.placement.pin:
            controller.pins[self] = [case.volume.name for case in action.pinned_to]
        elif isinstance(action, Withdraw) or node or (isinstance(action, Wait) and action.cause):
            controller.pins.pop(self, None)
        match action:
            case Create(pinned_to=[*cases], decision=decision) if decision:
                self.report.pinned(cases, decision)
            case Withdraw():
                if action.is_a_move:
                    self.report.moved()
                for attachment in action.failed_with:
                    controller.memory.note_failed_pin(attachment)
                self.hold.update(action.notice, held=bool(action.notice))
            case Wait() | Fail():
                self._report_the_wait(action, node)
                if isinstance(action, Wait) and not before.only_observes:
                    self.hold.update(action.notice, held=bool(action.cause))
        if self.hold.reason:
            self._spawner.slow_spawn_message_threshold = 0  # KubeSpawner would bury the reason

    def _report_the_wait(self, action: Wait | Fail, node: str | None) -> None:
        in_the_way, cause = action.in_the_way if isinstance(action, Wait) else (), action.cause
        for each in in_the_way:
            self.report.waits_for(each.case, each.decision)
        if cause and cause.obstacle:
            self.report.meets(cause.obstacle, node)
        elif cause and not in_the_way:
            self.report.reason = cause.reason

    # The phases

    async def _first_look(self) -> None:
        report, spawner, parts, spec = (
            self.report,
            self._spawner,
            self._guard.parts,
            self._manifest.spec,
        )
        report.namespace, report.pod_name = spawner.namespace, self._manifest.metadata.name
        report.claim_names = manifest.claim_names(self._manifest, spawner.api)
        if not report.claim_names:
            return
        self._snapshots = Snapshots(
            self._guard, spawner, report.claim_names, spec.priority_class_name or ""
        )
        # If the admin has chosen the node, no scheduler will judge.
        self._state = replace(self._state, may_steer=not spec.node_name)
        if not self._state.only_observes:
            manifest.keep_last_output(self._manifest)
            self._old_pod = await Stop.of(self._guard, spawner)
        with suppress(TimeoutError):
            async with asyncio.timeout(timings.FIRST_LOOK):
                await parts.feed.catch_up(spawner.namespace, report.claim_names)
        if not parts.feed.is_current(spawner.namespace):
            metrics.CONTROLLER.errors.labels("spawn").inc()
            parts.outages.check(a_spawn_went_without=True)

    async def _place(self) -> Any:
        action = await self._step(may_create=True)
        if not isinstance(action, Create):
            raise _StartAgain
        with self._contained():
            return manifest.placed(self._manifest, action.placement, self._spawner.api)
        self._state = self._state.unsteered(for_good=True)
        return self._manifest

    async def _wait_for_the_scheduler(self) -> None:
        """So that a pod which the node turns down gets no Secret, Service or hook call."""
        spawner, deadline = self._spawner, now() + timings.GRACE
        has_more = (
            spawner.internal_ssl or spawner.services_enabled or spawner.after_pod_created_hook
        )
        while has_more and self._state.awaits_the_scheduler and now() < deadline:
            await asyncio.sleep(timings.QUICK_GLANCE)

    async def _clear(self) -> None:
        if self._placed is not None and not self._has_a_pod.is_set():
            self._state = replace(self._state, pods=self._state.pods - 1)  # it met an old pod
        self._state, self._placed = replace(self._state, phase=Phase.CLEARING), None
        self._has_a_pod.clear()

        async def until_it_may_create() -> None:
            while not isinstance(await self._step(), Create):
                await asyncio.sleep(self._pause)

        if self._old_pod:
            await self._follow(self._old_pod.make_way(), self._keep_stepping())
            self._old_pod = None
        await until_it_may_create()

    async def _follow_the_pod(self) -> None:
        await self._has_a_pod.wait()
        if self._snapshots and self._state.phase is Phase.SCHEDULING:
            self._snapshots.expect_a_new_pod()
        await self._keep_stepping()

    async def _keep_stepping(self) -> None:
        """It ends only by raising."""
        while snapshots := self._snapshots:
            await asyncio.sleep(self._pause)
            if self._has_a_pod.is_set():
                with self._contained():
                    async with asyncio.timeout(timings.REACTION):
                        await snapshots.look_for_a_late_pod()
            if self._has_a_pod.is_set() or self._state.phase is Phase.CLEARING:
                await self._step()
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
                self._state = self._state.out_of_pods()
                await self._step(time_is_up=True)
            return working.result()
        finally:
            ended = asyncio.gather(working, steps, return_exceptions=True)
            # More than once: Python 3.11's wait_for, which KubeSpawner uses, can swallow a cancel.
            while not ended.done():
                working.cancel()
                steps.cancel()
                await asyncio.wait([ended], timeout=timings.QUICK_GLANCE)

    # The end

    @contextmanager
    def _ending_on_an_error(self) -> Iterator[None]:
        try:
            yield
        except _Failure as failure:
            self._end("failed", str(failure))
            is_late = self._state.phase is Phase.ANSWERING
            raise self._spawner.va_failure(str(failure), as_timeout=is_late) from None
        except BaseException as error:
            # The hub's own timeout is a cancellation too.
            is_cancelled = isinstance(error, asyncio.CancelledError) and self._time_left > 0
            self._end("cancelled" if is_cancelled else "failed")
            raise

    def _end(self, outcome: str, failure: str | None = None) -> None:
        controller, state = self._guard.controller, self._state
        if held_for := self.hold.end():
            metrics.SPAWN_HELD_SECONDS.labels(outcome).observe(held_for)
        controller.pins.pop(self, None)
        self._spawner.va_spawn_has_ended()
        with self._contained():
            if outcome == "started" and (pod := self._spawner.va_pod()):
                controller.memory.note_start(pod["spec"]["nodeName"], state.nodes_at_fault)
            self.report.ended(outcome, now() - self._began, failure)

    def _clock(self, time_is_up: bool) -> Snapshot:
        return Snapshot(
            age=now() - self._began,
            time_left=0 if time_is_up else self._time_left,
            timeout=self._guard.options.timeout,
            has_old_pod=self._old_pod is not None,
            old_pod_stays=self._old_pod.why_it_stays if self._old_pod else None,
        )

    @property
    def _time_left(self) -> float:
        if self._state.phase is Phase.ANSWERING and self._spawner.va_start_has_ended():
            return float("inf")  # the hub's wait for an answer has a timeout of its own
        limit: float = self._spawner.start_timeout
        return limit - min(timings.LAST_MOMENT, limit / 10) - (now() - self._began)

    @property
    def _pause(self) -> float:
        state, age = self._state, now() - self._began
        is_brief = state.awaits_the_scheduler or state.phase is Phase.CLEARING
        is_brief &= age - max(state.attempt.began, state.clearing_since) < timings.REACTION
        waits = (self._time_left, (self._guard.options.timeout or 0) - age)
        return min(
            timings.QUICK_GLANCE if is_brief else timings.GLANCE,
            *(w for w in waits if w > 0),
            timings.GLANCE,
        )

    def _contained(self) -> AbstractContextManager[None]:
        return self._guard.contained("spawn", self.report.user)
