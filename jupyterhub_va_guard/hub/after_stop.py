"""The background check that a volume detaches. Nothing depends on its having run."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from .. import messages
from ..decide import decide
from ..decision import Decision, Reason
from ..facts import Attachment, Claim
from ..inquiry import Inquiry
from ..kube import read
from . import metrics
from .guard import Faults, Guard

FIRST_LOOK_SECONDS = 3.0
KUBELET_REPORT_SECONDS = 12.0
"""A kubelet reports its unmounts every 10 s, and an ordinary detach begins only then."""
LEAK_SECONDS = 60.0
SLOW_DETACH_SECONDS = 600.0
"""A driver that reports no error can take minutes under load. Slow is not stale."""
GIVE_UP_SECONDS = 900.0
_LONGEST_PAUSE_SECONDS = 30.0
_JUST_BEFORE_SECONDS = 10.0
_UNDER_WAY = (Reason.DETACHING, Reason.ATTACHING, Reason.SETTLING, Reason.RELEASING)


def check_after_stop(guard: Guard, user: str, namespace: str, claim_name: str) -> None:
    """Returns at once."""
    guard.start_check(namespace, claim_name, _Check(guard, user).after_stop(namespace, claim_name))


def check_leftovers(guard: Guard, user: str, claim: Claim, left: Sequence[Attachment]) -> None:
    """Go on with attachments that outlast a spawn: a dead one starves later detaches."""
    guard.start_check(claim.namespace, claim.name, _Check(guard, user).follow(claim, left))


class _Check:
    def __init__(self, guard: Guard, user: str) -> None:
        self._guard, self._user = guard, user
        self._faults = Faults(guard, "stop", user)
        self._began = monotonic()
        self._inquiry: Inquiry | None = None
        self._reported = False

    async def after_stop(self, namespace: str, claim_name: str) -> None:
        guard = self._guard
        with self._faults.contained():
            async with guard.background_turn:
                await guard.attachments.ready()
                claim = await read.claim(guard.patient_api, namespace, claim_name)
            if claim is None or claim.volume is None:
                return
            await self.follow(claim, guard.attachments.of(claim.volume))
            # A quick driver is done before the hub has noticed that the pod is gone.
            detached_at = guard.attachments.detached_at(claim.volume)
            is_this_stop = detached_at and detached_at > self._began - _JUST_BEFORE_SECONDS
            if detached_at and is_this_stop and not guard.attachments.of(claim.volume):
                metrics.DETACH_DURATION_SECONDS.observe(max(detached_at - self._began, 0))

    async def follow(self, claim: Claim, attachments: Sequence[Attachment]) -> None:
        """Until those attachments are gone or in use. Later ones belong to later pods."""
        followed = {attachment.uid for attachment in attachments}
        next_look = FIRST_LOOK_SECONDS
        give_up = GIVE_UP_SECONDS + self._guard.options.force_after
        while (age := monotonic() - self._began) < give_up:
            left = [a for a in self._guard.attachments.of(claim.volume) if a.uid in followed]
            if not left:
                return
            is_detaching = all(a.deleting and not a.detach_error for a in left)
            if age >= next_look and not (is_detaching and age < SLOW_DETACH_SECONDS):
                next_look = age + min(max(4, age / 4), _LONGEST_PAUSE_SECONDS)
                with self._faults.contained():
                    if age >= KUBELET_REPORT_SECONDS or not await self._are_on_ready_nodes(left):
                        async with self._guard.background_turn:
                            followed = await self._look(claim, followed)
            await asyncio.sleep(1)

    async def _are_on_ready_nodes(self, attachments: Sequence[Attachment]) -> bool:
        return all([await self._guard.ready_nodes.has(a.node) for a in attachments])

    async def _look(self, claim: Claim, followed: set[str]) -> set[str]:
        """Returns the attachments that are still worth following."""
        if self._inquiry is None:
            volume = await read.volume(self._guard.api, claim)
            if volume is None or not volume.can_block_a_spawn:
                return set()
            self._inquiry = Inquiry(self._guard.actor, volume, self._user)
        inquiry, remaining = self._inquiry, set()
        for case in await inquiry.look(self._guard.attachments.names(claim.volume)):
            decision = decide(case, inquiry.policy)
            if case.attachment.uid not in followed or decision.in_use:
                continue
            remaining.add(case.attachment.uid)
            with self._faults.contained():  # a write that keeps failing is a leak too
                if await inquiry.repair(case):
                    continue
            decision = decide(case, inquiry.policy)  # the repair may have found a right missing
            if self._is_leak(decision) and not self._reported:
                self._reported = True
                metrics.LEAKS.inc()
                line = messages.for_admin("leak", case, decision, self._user)
                self._guard.log.warning("%s", line)
                await inquiry.record("VolumeLeaked", "A stop did not free", case, decision)
        return remaining

    def _is_leak(self, decision: Decision) -> bool:
        patience = SLOW_DETACH_SECONDS if decision.reason in _UNDER_WAY else LEAK_SECONDS
        return monotonic() - self._began >= patience
