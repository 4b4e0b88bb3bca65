"""A model of one machine with one disk, and of everyone who changes its Node.

Each controller may be late for any time, or never act. What the model rules out is in
ASSUMPTIONS, and the code below names the one that it follows.
"""

from typing import NamedTuple

ASSUMPTIONS = {
    "taint": "Whoever sets the out-of-service taint keeps the machine off until the taint is gone.",
    "mount": "A kubelet lists a volume as in use from before it mounts it until after it unmounts.",
    "late": "The cloud's shutdown taint comes before a machine that started again fails again.",
    "fence": (
        "A fenceable volume may be taken from a silent machine that is said to be off or gone, "
        "though it is only asleep or cut off."
    ),
    "unseen": (
        "A fenceable volume may be taken on the cloud's Event alone, if the guard did not watch "
        "what followed it."
    ),
    "watch": "No Node comes and goes again while a watch is silent.",
}

SHUTDOWN = "node.cloudprovider.kubernetes.io/shutdown"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
KARPENTER, OTHER_FINALIZER = "karpenter.sh/termination", "example.com/other"
_TAINT_FOR = {
    "False": "node.kubernetes.io/not-ready",
    "Unknown": "node.kubernetes.io/unreachable",
}
ON, OFF, ASLEEP, GONE = "on", "off", "asleep", "gone"
WATCHING, SILENT, DOWN = "watching", "silent", "down"


class Node(NamedTuple):
    uid: int = 1
    ready: str = "True"
    taints: tuple[str, ...] = ()
    finalizers: frozenset[str] = frozenset()
    deleting: bool = False
    in_use: bool = True


class World(NamedTuple):
    provider: str
    node: Node | None
    power: str = ON
    connected: bool = True
    mounted: bool = True
    server_runs: bool = True
    pod: bool = True
    has_rebooted: bool = False
    """Since its last report."""
    heard: bool = True
    """Its Lease was renewed in the last while, or until its Node went."""
    last_uid: int = 1
    late_taint: bool = False
    late_event: int = 0
    event: int = 0
    """The UID of the Node that the cloud's Event is about."""
    guard: str = WATCHING

    # What only the judge knows
    slept: bool = False
    """It was put to sleep, and has not reported since the cloud's word of that."""
    wrong_word: bool = False
    """It was said to be gone, and has given no sign of life since."""
    wrong_event: bool = False
    missed_wrong_event: bool = False
    node_is_new_to_the_watch: bool = False
    promise: str = ""
    """For which volumes the manual says that this ends in a repair."""

    @property
    def is_talking(self):
        return self.power == ON and self.connected

    @property
    def can_be_harmed(self):
        """Now or later."""
        return self.power != GONE and (self.pod or self.mounted)

    def without_excuses(self):
        """A volume with no fence has none."""
        return self._replace(
            slept=False, wrong_word=False, wrong_event=False, missed_wrong_event=False
        )

    @property
    def is_excused(self):
        """By the assumptions "fence" and "unseen"."""
        return self.slept or (self.wrong_word and not self.heard) or self.missed_wrong_event


class Step(NamedTuple):
    text: str
    world: World
    reported: bool = False
    rebooted: bool = False
    waited: bool = False
    is_bound_to_happen: bool = False
    """A controller that works does this by itself."""
    is_routine: bool = False

    @property
    def is_an_upset(self):
        """A failure, a restart or a person's act. The depth of a search counts only these."""
        return not (self.is_bound_to_happen or self.is_routine)


def beginning(provider):
    return World(provider, Node())


def steps(world):
    actors = (_machine, _kubelet, _kubernetes, _cloud, _people, _guard)
    found = [step for actor in actors for step in actor(world)]
    return [step._replace(world=_judged(step.world)) for step in found]


def _judged(w):
    if w.guard == WATCHING:
        return w._replace(node_is_new_to_the_watch=False)
    # Only a guard that watched can tell a clean shutdown from a machine that is starting.
    promise = {"any": "fenceable", "fenceable": "fenceable"}.get(w.promise, "")
    return w._replace(missed_wrong_event=w.wrong_event, promise=promise)


def _edit(w, **changes):
    return w._replace(node=w.node._replace(**changes))


def _without(taints, *keys):
    return tuple(taint for taint in taints if taint not in keys)


def _promise(w, fate):
    """A healthy machine, or one that says that it is going down, is stopped or terminated."""
    node = w.node
    is_ordinary = node and node.uid == 1 and not (node.deleting or w.late_taint or w.wrong_event)
    if not (is_ordinary and w.is_talking and not w.has_rebooted and not node.taints):
        return ""
    if w.promise == "going down" and node.ready == "False" and fate == OFF:
        return "any, if watched" if w.provider == "openstack" else "fenceable, if watched"
    if node.ready != "True":
        return ""
    return "any" if fate == OFF and w.provider == "openstack" else "fenceable"


def _machine(w):
    cold = {"mounted": False, "server_runs": False, "slept": False}
    if w.power in (ON, ASLEEP):
        yield Step("the machine stops", w._replace(power=OFF, promise=_promise(w, OFF), **cold))
    if w.power != GONE:
        gone = w._replace(power=GONE, promise=_promise(w, GONE), connected=True, **cold)
        yield Step("the machine is terminated", gone)
    if w.power == ON and w.provider == "aws":
        yield Step("the machine hibernates", w._replace(power=ASLEEP, slept=True, promise=""))
    if w.power in (OFF, ASLEEP) and not (w.node and OUT_OF_SERVICE in w.node.taints):  # "taint"
        on = w._replace(power=ON, has_rebooted=w.has_rebooted or w.power == OFF, promise="")
        yield Step("the machine starts", on)
    if w.power == ON:
        text = "the machine is cut off" if w.connected else "the machine is connected again"
        yield Step(text, w._replace(connected=not w.connected, promise=""))


def _kubelet(w):
    if w.is_talking and w.node:
        for ready in ("True", "False"):
            is_failing_again = w.node.ready == "True" and ready == "False"
            if not (is_failing_again and w.late_taint):  # "late"
                step = _report(_edit(w, ready=ready), is_failing_again and not w.has_rebooted)
                yield step._replace(is_routine=not is_failing_again)
        if w.mounted and not w.pod:
            after = w._replace(mounted=False, server_runs=False)
            yield Step("the kubelet unmounts", after, is_routine=True)
    if w.is_talking and not w.node and w.last_uid == 1:
        new = w._replace(node=Node(2, "False"), last_uid=2, node_is_new_to_the_watch=True)
        yield _report(new, False)._replace(text="the kubelet restarts, and registers a new Node")
    # A kubelet that can reach the API ends a server whose pod has gone.
    later = w._replace(server_runs=w.server_runs and (w.pod or not w.is_talking))
    if w.node:
        heard = w.is_talking and w.node.ready != "Unknown"  # or else it would have reported
        later = later._replace(heard=heard, wrong_word=w.wrong_word and not heard)
    yield Step("20 s pass", later, waited=True, is_bound_to_happen=True)


def _report(w, is_going_down):
    mounted = w.mounted or w.pod
    after = _edit(w, in_use=mounted)._replace(  # "mount"
        mounted=mounted,
        server_runs=w.pod,
        has_rebooted=False,
        heard=True,
        slept=w.slept and w.late_taint,
        wrong_word=False,
        promise="going down" if is_going_down and w.guard == WATCHING else "",
    )
    text = f"the kubelet reports Ready={w.node.ready}" + ", and mounts" * (mounted > w.mounted)
    return Step(text, after, reported=True, rebooted=w.has_rebooted)


def _kubernetes(w):
    if not (node := w.node):
        return
    wanted = _TAINT_FOR.get(node.ready)
    taints = _without(node.taints, *(t for t in _TAINT_FOR.values() if t != wanted))
    taints += (wanted,) * bool(wanted and wanted not in taints)
    if taints != node.taints:
        text = f"Kubernetes sets the taints for Ready={node.ready}"
        yield Step(text, _edit(w, taints=taints), is_bound_to_happen=True)
    elif not w.heard and node.ready != "Unknown" and not (w.late_taint and w.mounted):  # "late"
        taints = (*_without(taints, _TAINT_FOR["False"]), _TAINT_FOR["Unknown"])
        after = _edit(w, ready="Unknown", taints=taints)
        yield Step("Kubernetes marks the Node unreachable", after, is_bound_to_happen=True)


def _cloud(w):
    node = w.node
    if w.late_event:
        after = w._replace(event=w.late_event, late_event=0, wrong_word=w.power != GONE)
        yield Step("the cloud's Event arrives", after, is_bound_to_happen=True)
    if w.event:
        yield Step("the Event expires", w._replace(event=0, promise=""))
    if not node:
        return
    if w.late_taint:
        after = _edit(w, taints=(*node.taints, SHUTDOWN))._replace(late_taint=False)
        yield Step("the shutdown taint arrives", after, is_bound_to_happen=True)
    elif node.ready != "True" and w.power in (OFF, ASLEEP) and SHUTDOWN not in node.taints:
        after = w._replace(late_taint=True)
        yield Step("the cloud finds the machine off", after, is_bound_to_happen=True)
    if node.ready == "True" and SHUTDOWN in node.taints:
        after = _edit(w, taints=_without(node.taints, SHUTDOWN))
        yield Step("the cloud removes its taint", after, is_routine=True)
    if node.ready != "True" and node.uid not in (w.late_event, w.event) and _may_delete(w):
        is_true = w.power == GONE
        after = w._replace(late_event=node.uid, wrong_event=w.wrong_event or not is_true)
        text = "the cloud deletes the Node" + " of a machine that it cannot see" * (not is_true)
        after = after._replace(promise=w.promise * is_true)
        yield from _deletions(text, after, is_bound_to_happen=is_true)


def _may_delete(w):
    return not (w.guard == SILENT and w.node_is_new_to_the_watch)  # "watch"


def _deletions(text, w, **more):
    """Finalizers change nothing until a Node is deleted, so they are chosen only then."""
    choices = [(), (KARPENTER,), (OTHER_FINALIZER,), (KARPENTER, OTHER_FINALIZER)]
    if w.node.deleting:
        yield Step(text, w, **more)
    for each in () if w.node.deleting else choices:
        held = f", which has the finalizer {' and '.join(each)}" * bool(each)
        yield Step(text + held, _deleted(_edit(w, finalizers=frozenset(each))), **more)


def _deleted(w):
    if w.node.finalizers:
        return _edit(w, deleting=True)
    return w._replace(node=None, late_taint=False)


def _people(w):
    if w.pod:
        yield Step("someone force-deletes the pod", w._replace(pod=False))
    if not (node := w.node):
        return
    if not node.deleting and _may_delete(w):
        yield from _deletions("someone deletes the Node", w._replace(promise=""))
    for finalizer in sorted(node.finalizers) if node.deleting else ():
        after = _deleted(_edit(w, finalizers=node.finalizers - {finalizer}))
        is_wrong = finalizer == KARPENTER and w.power != GONE
        text = f"the finalizer {finalizer} is removed" + " from a machine that exists" * is_wrong
        after = after._replace(wrong_word=w.wrong_word or is_wrong)
        yield Step(text, after, is_routine=not is_wrong)
    if OUT_OF_SERVICE in node.taints:
        after = _edit(w, taints=_without(node.taints, OUT_OF_SERVICE))._replace(promise="")
        yield Step("an admin removes the out-of-service taint", after)
    elif w.power in (OFF, GONE):  # "taint"
        after = _edit(w, taints=(*node.taints, OUT_OF_SERVICE))
        yield Step("an admin sets the out-of-service taint", after._replace(promise=""))


def _guard(w):
    if w.guard == WATCHING:
        yield Step("the guard's watches fall silent", w._replace(guard=SILENT))
    else:
        text = "the guard starts" if w.guard == DOWN else "the guard lists again"
        yield Step(text, w._replace(guard=WATCHING), is_bound_to_happen=True)
    if w.guard != DOWN:
        yield Step("the guard stops", w._replace(guard=DOWN))
