"""How long each attachment has been seen in the same state."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from .facts import Case

LONGEST_GAP_SECONDS = 45.0
"""Two looks further apart than this say nothing about the time between them."""


class History:
    """The looks that one spawn, check or command has taken at one volume."""

    def __init__(self) -> None:
        self._since: dict[Hashable, float] = {}
        self._last_look = 0.0

    def forget(self) -> None:
        self._since = {}

    def stamp(self, cases: Sequence[Case], now: float) -> list[Case]:
        """Record a look at all of the volume's attachments, and fill in their times."""
        before = self._since if now - self._last_look <= LONGEST_GAP_SECONDS else {}
        self._since, self._last_look = {}, now

        def duration(state: Hashable) -> float:
            return now - self._since.setdefault(state, before.get(state, now))

        return [
            replace(
                case,
                unchanged_for=duration(_state(case)),
                not_found_for=(
                    duration(case.attachment.uid) if case.attachment.detach_not_found else 0.0
                ),
            )
            for case in cases
        ]


def _state(case: Case) -> Hashable:
    # `deleting` is left out: a node that has been gone for the settle time stays so
    # when its attachment is released, and rule 1 need not wait for that again.
    return (
        case.attachment.uid,
        case.attachment.attached,
        case.node and (case.node.uid, case.node.ready),
        case.machine,
        case.in_use_entry,
        case.entry_removed,
        case.wanted_here,
        frozenset(holder.uid for holder in case.holders),
    )
