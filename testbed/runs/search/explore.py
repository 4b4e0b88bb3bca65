"""Breadth first, so that the first counter-example is a shortest one."""

from dataclasses import dataclass, field
from functools import cache

from jupyterhub_va_guard.rules.history import NodeHistory

from .guard import Guard, View
from .world import WATCHING, beginning, steps

DEPTH = 4
EXCLUSIVE, SHARE, BLOCK = "ebs.csi.aws.com", "nfs.csi.k8s.io", "rbd.csi.ceph.com"
SUBJECTS = [(EXCLUSIVE, "aws"), (SHARE, "aws"), (BLOCK, "aws"), (BLOCK, "openstack")]
"""A driver of each class. Only for a block device does it matter what the cloud means by off."""


@dataclass
class Result:
    states: int = 0
    longest: int = 0
    repairs_promised: int = 0
    findings: dict = field(default_factory=dict)
    """The shortest sequence for each kind of fault."""

    def __str__(self):
        lines = [
            f"{self.states} states, in sequences of up to {self.longest} events; "
            f"{self.repairs_promised} with a promised repair"
        ]
        for fault, sequence in self.findings.items():
            lines += [fault, *(f"  {n:2}. {text}" for n, text in enumerate(sequence, 1))]
        return "\n".join(lines)


class _Numbered(list):
    """Numbers stand in for the states, since they are far quicker to hash."""

    def __init__(self):
        self._numbers = {}

    def number(self, item, key=None):
        number = self._numbers.setdefault(key or item, len(self))
        if number == len(self):
            self.append(item)
        return number


class Search:
    def __init__(self, driver, provider):
        self._driver, self._provider = driver, provider
        self._worlds, self._guards, self._views = _Numbered(), _Numbered(), _Numbered()
        for name in ("_moves", "_guard_after", "_would_write", "_at_stake"):
            setattr(self, name, cache(getattr(self, name)))

    def run(self, depth=DEPTH, *, first_only=False):
        world = beginning(self._provider)
        guard = Guard(self._driver, self._provider, NodeHistory("a")).after(_view(world))
        start = self._worlds.number(world), self._guards.number(guard, guard.key)
        result, fewest_upsets, level = Result(), {start: 0}, [(start, 0, None)]
        while level:
            next_level = []
            for state, upsets, path in level:
                if (fault := self._fault(*state, result)) and fault not in result.findings:
                    result.findings[fault] = _texts(path)
                    if first_only:
                        return result
                for world, view, cost, step in self._moves(state[0]):
                    if (total := upsets + cost) <= depth:
                        new = world, self._guard_after(state[1], view)
                        if total < fewest_upsets.get(new, depth + 1):
                            fewest_upsets[new] = total
                            next_level.append((new, total, (path, step.text)))
            result.longest += bool(next_level)
            result.states, level = len(fewest_upsets), next_level
        return result

    def _fault(self, world, guard, result):
        would_harm, last_wait, view = self._at_stake(world)
        if would_harm and (write := self._would_write(guard, view)):
            return f"harm: a write while the disk is mounted, because {write.proof.split(';')[0]}"
        if last_wait is not None and self._guard_after(guard, last_wait) == guard:
            result.repairs_promised += 1
            if not self._would_write(guard, view):
                return f"no repair where the manual promises one: {self._worlds[world].promise}"
        return None

    def _at_stake(self, number):
        """Whether a write would be harm; and the view of a wait, if only a repair is left to do."""
        world = self._worlds[number]
        # A share that is mounted and idle loses nothing.
        is_in_use = world.server_runs if self._driver == SHARE else world.mounted
        would_harm = is_in_use and (self._driver == BLOCK or not world.is_excused)
        last_wait = None
        if self._is_promised(world) and world.guard == WATCHING:
            due = [move for move in self._moves(number) if move[3].is_bound_to_happen]
            if [after for after, *_ in due] == [number]:
                last_wait = due[0][1]
        return would_harm, last_wait, self._views.number(_view(world)._replace(event=0))

    def _is_promised(self, world):
        return world.promise.startswith("any" if self._driver == BLOCK else ("any", "fenceable"))

    def _moves(self, number):
        """Without those that can end in neither harm nor a broken promise."""
        world, moves = self._worlds[number], []
        for step in steps(world):
            after = step.world
            if self._driver == BLOCK:
                after = after.without_excuses()
            if self._is_promised(after) or (after.can_be_harmed and not after.missed_wrong_event):
                is_renewing = step.waited and world.is_talking and bool(world.node)
                view = _view(after, is_renewing, step.reported, step.rebooted, step.waited)
                seen = self._views.number(Guard.all_it_can_see(view))
                moves.append((self._worlds.number(after), seen, step.is_an_upset, step))
        return moves

    def _guard_after(self, number, view):
        guard = self._guards[number].after(self._views[view])
        return self._guards.number(guard, guard.key)

    def _would_write(self, number, view):
        return self._guards[number].would_write(self._views[view])


def _texts(path):
    return [*_texts(path[0]), path[1]] if path else []


def _view(world, *changes):
    return View(world.node, world.pod, world.event, world.guard, *changes)
