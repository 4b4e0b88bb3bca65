"""Steps one spawn's state machine. An action that costs the user is first checked by a read."""

import asyncio
from dataclasses import replace
from math import inf

from ..kube.tasks import now
from ..rules import timings
from ..rules.decision import Reason
from ..rules.placement import Placement
from ..rules.spawn.state import Action, Create, Fail, Phase, Snapshot, State, Wait, Withdraw
from ..rules.spawn.step import needs_confirmation, step
from .guard import Guard
from .private import SpawnerOverrides
from .snapshots import Snapshots
from .stop import Stop


class Stepper:
    def __init__(self, guard: Guard, spawner: SpawnerOverrides, began: float) -> None:
        self.state = State(spawner.user.name, only_observes=guard.only_observes)
        self.snapshots: Snapshots | None = None
        """None if the pod has no claims, or after a bug in the guard. The spawn is then plain."""
        self.old_pod: Stop | None = None
        self._guard, self._spawner, self._began = guard, spawner, began
        self._confirmed: set[Reason] = set()

    async def step(self, *, may_create: bool = False, time_is_up: bool = False) -> Action:
        """Without `may_create`, a Create changes no state. It only says that a pod is due."""
        if self.snapshots is None:
            return Create(Placement())
        with self._guard.catching_errors("spawn", self.state.user):
            state, action = await self._confirmed_step(self.snapshots, time_is_up)
            if may_create or not isinstance(action, Create):
                self.state = state
            return action
        # After a bug in the guard, KubeSpawner does the rest of the spawn alone.
        was_placed = self.state.phase is not Phase.CLEARING and self.state.attempt.placement
        self.snapshots, self.state = None, self.state.without_placement(for_good=True)
        undo = Withdraw(0, Reason.TURNED_DOWN, "the guard has failed")
        return undo if was_placed and not time_is_up else Create(Placement())

    async def _confirmed_step(self, snapshots: Snapshots, time_is_up: bool) -> tuple[State, Action]:
        seen = snapshots.take(self.state, self._clock(time_is_up))
        state, action = step(self.state, seen)
        is_routine = isinstance(action, Wait) and not needs_confirmation(action, self._confirmed)
        if is_routine or isinstance(action, Create) or state.only_observes:
            return state, action
        is_timeout = isinstance(action, Fail) and not action.is_early
        is_an_undo = isinstance(action, Withdraw) and bool(self.state.attempt.placement)
        # If the reads fail, the guard may still show a message, or undo its own placement.
        is_confirmed = is_timeout or is_an_undo or isinstance(action, Wait)
        with self._guard.catching_errors("spawn", state.user):
            async with asyncio.timeout(
                timings.FINAL_READ_TIMEOUT if is_timeout else timings.SPAWN_REQUEST_TIMEOUT
            ):
                with_pod = self.state.phase is not Phase.CLEARING and not isinstance(action, Wait)
                is_confirmed = await snapshots.confirm(seen, with_pod=with_pod)
        if not is_confirmed:
            return self.state, Wait()
        if isinstance(action, Wait) and action.cause:
            self._confirmed.add(action.cause.reason)
        fresh = snapshots.take(self.state, self._clock(time_is_up), has_fresh_pod=True)
        return step(self.state, fresh)

    def enter(self, phase: Phase) -> None:
        self.state = replace(self.state, phase=phase)

    @property
    def age(self) -> float:
        return now() - self._began

    @property
    def time_left(self) -> float:
        if self.state.phase is Phase.ANSWERING and self._spawner.va_start_has_ended():
            # The hub's wait for the server's answer has its own timeout.
            return inf
        limit: float = self._spawner.start_timeout
        return limit - min(timings.TIMEOUT_MARGIN, limit / 10) - self.age

    @property
    def pause(self) -> float:
        """Seconds until the next step. Scheduling and a pod's removal normally take under one."""
        state = self.state
        is_new = self.age - max(state.attempt.began, state.clearing_since) < timings.FAST_POLLING
        is_imminent = is_new and (state.awaits_the_scheduler or state.phase is Phase.CLEARING)
        glance = timings.FAST_POLL_INTERVAL if is_imminent else timings.POLL_INTERVAL
        waits = (glance, self.time_left, (self._guard.options.timeout or 0) - self.age)
        return min(wait for wait in waits if wait > 0)

    def _clock(self, time_is_up: bool) -> Snapshot:
        return Snapshot(
            age=self.age,
            time_left=0 if time_is_up else self.time_left,
            timeout=self._guard.options.timeout,
            has_old_pod=self.old_pod is not None,
            old_pod_stays=self.old_pod.why_pod_remains if self.old_pod else None,
        )
