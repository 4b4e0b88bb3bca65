"""The volumes of one spawn: where they are, what to do about that, and what to tell the user."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from time import monotonic

from .. import messages
from ..decide import decide, node_to_pin
from ..decision import Action
from ..facts import Attachment, Case, Claim
from ..inquiry import Inquiry
from ..kube import read
from .guard import Faults, Guard

_CONTROLLER_CHECK_SECONDS = 60.0
_ATTACH_BEGINS_SECONDS = 5.0
"""With nothing in its way, the controller creates an attachment in a fraction of a second."""


@dataclass(frozen=True)
class Outlook:
    pin: str | None = None
    notice: messages.Notice | None = None
    """Without a pin, it says why the spawn is held."""


class SpawnVolumes:
    """While no attachment is in the way, this costs no request, or one for an unwatched claim."""

    def __init__(
        self, guard: Guard, user: str, namespace: str, pod_name: str, claim_names: list[str]
    ) -> None:
        self._guard, self._user = guard, user
        self._namespace, self._pod_name = namespace, pod_name
        self._faults = Faults(guard, "spawn", user)
        self._unread = list(claim_names)
        self._claims: list[Claim] = []
        self._inquiries: dict[Claim, Inquiry] = {}
        self._held_before: set[Claim] = set()
        self._began = monotonic()
        self._bound_at: float | None = None

    async def read_claims(self, own_node: str | None) -> None:
        """Unless the watches show that there is nothing to find."""
        await self._guard.attachments.ready()
        if not self._claims and all(self._seems_free(name, own_node) for name in self._unread):
            return
        while self._unread:
            claim = await read.claim(self._guard.api, self._namespace, self._unread[0])
            del self._unread[0]
            if claim and claim.volume:
                self._claims.append(claim)

    def _seems_free(self, claim_name: str, own_node: str | None) -> bool:
        if not self._guard.claims.covers(self._namespace):
            return False
        volume = self._guard.claims.volume_of(claim_name)
        if attachments := self._guard.attachments.of(volume):
            return all(a.node == own_node and not a.deleting for a in attachments)
        return not self._is_slow_to_follow(volume)

    def in_the_way(self, own_node: str | None) -> dict[Claim, list[Attachment]]:
        """From the watch, so at no cost, and only a reason to look."""
        found = {
            claim: [a for a in self._attachments(claim) if a.node != own_node or a.deleting]
            for claim in self._claims
        }
        return {claim: attachments for claim, attachments in found.items() if attachments}

    def usable_on(self, node: str | None) -> set[Claim]:
        return {
            claim
            for claim in self._claims
            if any(a.node == node and a.usable for a in self._attachments(claim))
        }

    async def assess(
        self, own_node: Callable[[], str | None], tried: Collection[str] | None, *, repair: bool
    ) -> Outlook:
        """Read afresh and decide. `tried` are the nodes not to pin to; None rules out all."""
        self._bound_at = (self._bound_at or monotonic()) if own_node() else None
        cases = await self._look(own_node())
        arrived = self.usable_on(own_node())
        elsewhere = [case for case in cases if not case.wanted_here or case.attachment.deleting]
        pin = None
        if tried is not None and not arrived:
            pin = node_to_pin(elsewhere, self._guard.actor.policy, tried)

        for_pin, for_hold = [], []
        for case in elsewhere:
            claim = case.volume.claim
            inquiry = self._inquiries[claim]
            decision = decide(case, inquiry.policy, may_pin=case.attachment.node == pin)
            if decision.write is None:
                inquiry.tell(case, decision)
            elif repair:
                with self._faults.contained():  # the user is told why, even if the write fails
                    await inquiry.repair(case)
                decision = decide(case, inquiry.policy)  # it may have found a right missing
                if decision.write is None:
                    inquiry.tell(case, decision)
            notice = messages.for_user(case, decision, self._user)
            if decision.action is Action.PIN:
                for_pin.append(notice)
            elif claim not in arrived:
                for_hold.append((not decision.needs_an_admin, not decision.in_use, notice))
                self._held_before.add(claim)
        if pin:
            return Outlook(pin, for_pin[0])
        if for_hold:
            return Outlook(notice=min(for_hold)[-1])
        if self._is_on_its_way(own_node()):
            return Outlook(notice=messages.MOVING)
        return Outlook()

    def _is_on_its_way(self, own_node: str | None) -> bool:
        """The controller can take a minute to notice that an attachment was deleted."""
        if own_node is None:
            return False
        self._held_before.update(c for c in self._claims if self._is_slow_to_follow(c.volume))
        return any(
            # An attach error there is no longer about the old node, and KubeSpawner shows it.
            not any(a.node == own_node and (a.attached or a.attach_error) for a in attachments)
            for attachments in map(self._attachments, self._held_before)
        )

    def _is_slow_to_follow(self, volume: str | None) -> bool:
        """It was released just before this spawn, perhaps by a sweep, and no attach has begun."""
        detached_at = self._guard.attachments.detached_at(volume)
        if detached_at is None or self._bound_at is None or self._guard.attachments.of(volume):
            return False
        is_recent = detached_at > self._began - _CONTROLLER_CHECK_SECONDS
        return is_recent and monotonic() - self._bound_at > _ATTACH_BEGINS_SECONDS

    async def _look(self, own_node: str | None) -> list[Case]:
        cases = []
        for claim in self.in_the_way(own_node):
            if claim not in self._inquiries:
                volume = await read.volume(self._guard.api, claim)
                if volume is None or not volume.can_block_a_spawn:
                    self._claims.remove(claim)
                    continue
                inquiry = Inquiry(self._guard.actor, volume, self._user, self._pod_name)
                self._inquiries[claim] = inquiry
            cases += await self._inquiries[claim].look(self._guard.attachments.names(claim.volume))
        return cases

    def _attachments(self, claim: Claim) -> tuple[Attachment, ...]:
        return self._guard.attachments.of(claim.volume)
