"""Holds one spawn's state, and steps it. What takes something from a user is confirmed first."""

import asyncio
from dataclasses import replace
from math import inf

from ..kube.tasks import now
from ..rules import timings
from ..rules.decision import Reason
from ..rules.placement import Placement
from ..rules.spawn.state import Action, Create, Fail, Phase, Snapshot, State, Wait, Withdraw
from ..rules.spawn.step import is_grave, step
from .guard import Guard
from .private import Seams
from .snapshots import Snapshots
from .stop import Stop


class Stepper:
    def __init__(self, guard: Guard, spawner: Seams, began: float) -> None:
        self.state = State(spawner.user.name, only_observes=guard.only_observes)
        self.snapshots: Snapshots | None = None
        """None for a pod with no claims, and after a bug of the guard's."""
        self.old_pod: Stop | None = None
        self._guard, self._spawner, self._began = guard, spawner, began
        self._confirmed: set[Reason] = set()

    async def step(self, *, may_create: bool = False, time_is_up: bool = False) -> Action:
        """Without `may_create`, an action Create only says that it is time for a pod."""
        if self.snapshots is None:
            return Create(Placement())
        with self._guard.contained("spawn", self.state.user):
            state, action = await self._confirmed_step(self.snapshots, time_is_up)
            if may_create or not isinstance(action, Create):
                self.state = state
            return action
        # After a bug the spawn is KubeSpawner's alone.
        was_steered = self.state.phase is not Phase.CLEARING and self.state.attempt.placement
        self.snapshots, self.state = None, self.state.unsteered(for_good=True)
        undo = Withdraw(0, Reason.TURNED_DOWN, "the guard has failed")
        return undo if was_steered and not time_is_up else Create(Placement())

    async def _confirmed_step(self, snapshots: Snapshots, time_is_up: bool) -> tuple[State, Action]:
        seen = snapshots.take(self.state, self._clock(time_is_up))
        state, action = step(self.state, seen)
        is_routine = isinstance(action, Wait) and not is_grave(action, self._confirmed)
        if is_routine or isinstance(action, Create) or state.only_observes:
            return state, action
        is_last_word = isinstance(action, Fail) and not action.is_early
        is_an_undo = isinstance(action, Withdraw) and bool(self.state.attempt.placement)
        # If the reads fail, the guard may still speak, and give a plain spawn back.
        is_confirmed = is_last_word or is_an_undo or isinstance(action, Wait)
        with self._guard.contained("spawn", state.user):
            async with asyncio.timeout(timings.GLANCE if is_last_word else timings.REACTION):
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
            return inf  # the hub's wait for an answer has a timeout of its own
        limit: float = self._spawner.start_timeout
        return limit - min(timings.LAST_MOMENT, limit / 10) - self.age

    @property
    def pause(self) -> float:
        """Until the next step. A scheduler's verdict and a pod's removal normally come at once."""
        state = self.state
        is_new = self.age - max(state.attempt.began, state.clearing_since) < timings.REACTION
        is_imminent = is_new and (state.awaits_the_scheduler or state.phase is Phase.CLEARING)
        glance = timings.QUICK_GLANCE if is_imminent else timings.GLANCE
        waits = (glance, self.time_left, (self._guard.options.timeout or 0) - self.age)
        return min(wait for wait in waits if wait > 0)

    def _clock(self, time_is_up: bool) -> Snapshot:
        return Snapshot(
            age=self.age,
            time_left=0 if time_is_up else self.time_left,
            timeout=self._guard.options.timeout,
            has_old_pod=self.old_pod is not None,
            old_pod_stays=self.old_pod.why_it_stays if self.old_pod else None,
        )
