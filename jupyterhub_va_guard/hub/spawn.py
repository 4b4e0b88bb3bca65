"""Stays with one spawn until its pod runs: KubeSpawner's start, again for each pod withdrawn."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from copy import copy
from typing import Any

from kubernetes_asyncio.client import ApiException

from ..controller.queue import now
from ..kube import parse
from ..rules import for_users, timings
from ..rules.decision import Reason
from ..rules.for_users import Notice
from ..rules.starts import Start
from . import metrics
from .follower import Follower, Withdrawal
from .guard import Guard
from .old_pod import OldPod
from .outlook import Outlook
from .private import Seams
from .progress import Hold
from .spawn_report import SpawnReport

_DELETED = Start("", None, lost=True, deleted=True)


class _NotYet(Exception):
    """An earlier pod is in the way, and the request for a new one has too little time to wait."""


class _Failure(Exception):
    """With the text for the user."""


class GuardedSpawn:
    """Every await in here may be cancelled, by the user or by the hub's timeout."""

    def __init__(self, guard: Guard, spawner: Seams, began: float) -> None:
        self.hold = Hold()
        self._guard, self._spawner, self._began = guard, spawner, began
        self.report = SpawnReport(guard, spawner.user.name, spawner.name)
        self._final_pod: Any = None
        """The manifest as KubeSpawner and the admin's hooks made it."""
        self._to_create: Any = None
        self._follower: Follower | None = None
        self._outlook = Outlook()
        self._created = asyncio.Event()
        self._last_seen: Start | None = None
        self._seen_at = began
        self._old_pods: set[str] = set()
        self._has_made_way = self._is_being_stopped = False

    async def run(self, attempt: Callable[[], Awaitable[str]]) -> str:
        """Raises what KubeSpawner does, or a 409 that names the cause if that is a volume."""
        outcome, failure = "failed", None
        try:
            ending = await self._supervise(attempt())
            while not isinstance(ending, str):
                await self._prepare_for_the_next_pod(ending)
                ending = await self._supervise(
                    self._spawner.va_start_again(attempt, self._final_pod)
                )
            outcome = "started"
            return ending
        except _Failure as error:
            raise self._spawner.va_failure(failure := str(error)) from None
        except asyncio.CancelledError:
            outcome = "cancelled" if self._time_left > 0 else "failed"  # the hub's own timeout
            raise
        finally:
            if held_for := self.hold.end():
                metrics.SPAWN_HELD_SECONDS.labels(outcome).observe(held_for)
            with self._contained():
                if self._follower:
                    self._follower.end()
                self.report.ended(outcome, self._age, failure)

    async def _supervise(self, attempt: Awaitable[str]) -> str | Withdrawal | None:
        starting = asyncio.ensure_future(attempt)
        following = asyncio.create_task(self._follow(), name="va-guard spawn")
        try:
            await asyncio.wait((starting, following), return_when=asyncio.FIRST_COMPLETED)
            if not starting.done():
                return following.result()
            if isinstance(starting.exception(), _NotYet):
                return None
            # KubeSpawner's own timeout is jittered, and can come a tenth early.
            if isinstance(starting.exception(), TimeoutError) and (cause := self._outlook.cause):
                raise _Failure(cause.if_it_fails)
            return starting.result()
        finally:
            ended = asyncio.gather(starting, following, return_exceptions=True)
            # More than once: Python 3.11's wait_for, which KubeSpawner uses, can swallow a cancel.
            while not ended.done():
                starting.cancel()
                following.cancel()
                await asyncio.wait([ended], timeout=timings.QUICK_GLANCE)

    # Creating the pod

    async def create_pod(self, pod: Any, create: Callable[[Any], Awaitable[bool]]) -> bool:
        if self._to_create is None:  # or else KubeSpawner is repeating its request
            await self._decide_what_to_create(pod)
        try:
            created = await create(self._to_create)
        except ApiException as error:
            if self._to_create is pod or self._follower is None:
                raise
            # Admission may refuse an affinity. If it was anything else, that is raised again.
            self.report.withdrew(Reason.TURNED_DOWN, f"the API server refused it: {error.body!r}")
            self._follower.may_place &= not (error.status and error.status < 429)
            self._follower.unplace()
            self._to_create = pod
            created = await create(pod)
        if created:
            self._is_being_stopped = False
            self._created.set()
            await self._wait_for_the_scheduler()
        return created

    def note_deletion(self) -> None:
        """KubeSpawner itself is deleting the pod, so that is no reason for another."""
        self._is_being_stopped = True

    async def _decide_what_to_create(self, pod: Any) -> None:
        if self._final_pod is None:
            self._final_pod = pod
            with self._contained():
                await self._first_look()
        await self._fail_if_a_claim_is_being_deleted()
        if old := self._spawner.va_pod():
            if self._follower and not (self._has_made_way or self._guard.only_observes):
                raise _NotYet
            self._old_pods.add(old["metadata"]["uid"])
        self._to_create = pod
        with self._contained():
            if self._follower and (placement := self._follower.place()):
                placed = copy(pod)
                placed.spec = copy(pod.spec)
                placed.spec.affinity = placement.affinity(self._serialize(pod.spec.affinity))
                self._to_create = placed
        if self._follower and self._to_create is pod:
            self._follower.unplace()

    async def _first_look(self) -> None:
        report, spawner, pod = self.report, self._spawner, self._final_pod
        report.namespace, report.pod_name = spawner.namespace, pod.metadata.name
        report.claim_names = parse.claim_names(self._serialize(pod.spec.volumes))
        if not report.claim_names:
            return
        feed = self._guard.parts.feed
        feed.adopt(spawner.namespace)
        # If the admin has chosen the node, no scheduler will judge.
        self._follower = Follower(self._guard, report, may_place=not pod.spec.node_name)
        with suppress(TimeoutError):
            async with asyncio.timeout(timings.FIRST_LOOK):
                await feed.catch_up(spawner.namespace, report.claim_names)
        if not feed.is_current(spawner.namespace):
            metrics.CONTROLLER.errors.labels("spawn").inc()
            self._guard.parts.outages.check(a_spawn_went_without=True)
            self._follower = None

    def _serialize(self, part: object) -> Any:
        """A manifest mixes models and camelCase dicts, and this evens that out."""
        return self._spawner.api.api_client.sanitize_for_serialization(part)

    async def _wait_for_the_scheduler(self) -> None:
        """So that a pod which the node turns down gets no Secret, Service or hook call."""
        spawner, deadline = self._spawner, now() + timings.GRACE
        has_more = (
            spawner.internal_ssl or spawner.services_enabled or spawner.after_pod_created_hook
        )
        while has_more and self._is_awaiting_a_verdict and now() < deadline:
            await asyncio.sleep(timings.QUICK_GLANCE)

    async def _prepare_for_the_next_pod(self, withdrawal: Withdrawal | None) -> None:
        self._to_create, self._has_made_way = None, True
        self._created.clear()
        if withdrawal:
            self.report.withdrew(withdrawal.reason, withdrawal.why)
            if withdrawal.notice:
                self._show(Outlook(withdrawal.notice, withdrawal.notice))
        making_way = asyncio.create_task(self._make_way(withdrawal), name="va-guard spawn")
        try:
            while not (await asyncio.wait([making_way], timeout=self._pause(timings.GLANCE)))[0]:
                self._fail_if_out_of_time()
        finally:
            making_way.cancel()

    async def _make_way(self, withdrawal: Withdrawal | None) -> None:
        def say(notice: Notice, reason: Reason) -> None:
            self.report.reason = reason
            self._show(Outlook.blocked(notice))

        # If this fails, KubeSpawner meets a 409, and removes the pod if that is safe.
        with self._contained():
            if old := OldPod.of(self._guard, self._spawner):
                self._old_pods.add(old.uid)
                await old.make_way(say)
            attachments, deadline = self._guard.cache.attachments, now() + timings.MOVE
            for failed in withdrawal.once_gone if withdrawal else ():
                while attachments.get(failed.name) and now() < deadline:
                    await asyncio.sleep(timings.QUICK_GLANCE)

    # Following it

    async def _follow(self) -> Withdrawal:
        """Raises _Failure. It never ends for a pod that is on its way."""
        await self._created.wait()
        self._last_seen, self._seen_at = None, now()
        while follower := self._follower:
            seen: Withdrawal | Outlook | None = None
            with self._contained():
                start = await self._start_or_its_end()
                seen = (
                    Outlook() if self._is_being_stopped else follower.look(start, self._time_left)
                )
            if isinstance(seen, Withdrawal):
                return seen
            if seen is None:  # after a bug of ours, the spawn is KubeSpawner's alone
                was_placed, self._follower = follower.placement.narrows, None
                follower.end()
                self._show(Outlook())
                if was_placed:
                    return Withdrawal(Reason.TURNED_DOWN, "the guard has failed")
                break
            self._show(seen)
            await self._fail_if_a_claim_is_being_deleted()
            self._fail_if_out_of_time()
            quick = self._is_awaiting_a_verdict
            await asyncio.sleep(self._pause(timings.QUICK_GLANCE if quick else timings.GLANCE))
        return await asyncio.Future[Withdrawal]()

    def _show(self, outlook: Outlook) -> None:
        if self._guard.only_observes:
            return
        self._outlook, notice = outlook, outlook.notice
        if notice is for_users.UNHINDERED and not self.hold.notices:
            notice = None  # a healthy spawn hears nothing from the guard
        self.hold.update(notice, held=notice is not None and notice is outlook.cause)

    def _fail_if_out_of_time(self) -> None:
        cause, timeout = self._outlook.cause, self._guard.options.timeout
        is_held_too_long = self._outlook.is_blocked and timeout is not None and self._age >= timeout
        if cause and (is_held_too_long or self._time_left <= 0):
            raise _Failure(cause.if_it_fails)

    async def _fail_if_a_claim_is_being_deleted(self) -> None:
        report, guard = self.report, self._guard
        for name in () if guard.only_observes else report.claim_names:
            cached = guard.cache.claims.get((report.namespace, name))
            if not (cached and cached.deleting):
                continue
            fresh = None
            with self._contained():  # KubeSpawner may have made a new claim of that name just now
                async with asyncio.timeout(timings.FIRST_LOOK):
                    fresh = await guard.parts.reader.claim(report.namespace, name) or cached
            if fresh and fresh.deleting:
                report.reason = Reason.CLAIM_DELETED
                raise _Failure(for_users.CLAIM_DELETED)

    async def _start_or_its_end(self) -> Start | None:
        """A pod can come and go between two glances, or the reflector lag far behind."""
        if start := self._start():
            self._last_seen = start
        elif self._last_seen:
            return _DELETED
        elif now() - self._seen_at >= timings.REACTION:
            self._seen_at, report = now(), self.report
            with self._contained():
                async with asyncio.timeout(timings.FIRST_LOOK):
                    if not await self._guard.parts.reader.pod(report.namespace, report.pod_name):
                        self._last_seen = _DELETED
        return start

    def _start(self) -> Start | None:
        item = self._spawner.va_pod()
        return parse.start(item) if item and item["metadata"]["uid"] not in self._old_pods else None

    @property
    def _is_awaiting_a_verdict(self) -> bool:
        if not (self._follower and self._follower.placement.narrows):
            return False
        start = self._start()
        return not (start and start.node)

    def _pause(self, longest: float) -> float:
        timeout = self._guard.options.timeout or 0
        return min(wait for wait in (longest, self._time_left, timeout - self._age) if wait > 0)

    @property
    def _age(self) -> float:
        return now() - self._began

    @property
    def _time_left(self) -> float:
        limit: float = self._spawner.start_timeout
        return limit - min(timings.LAST_MOMENT, limit / 10) - self._age

    def _contained(self) -> AbstractContextManager[None]:
        return self._guard.contained("spawn", self.report.user)
