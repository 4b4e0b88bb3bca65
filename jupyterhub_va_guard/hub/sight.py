"""One spawn's view of the cache: where its volumes are, and what keeps its pod from running."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ..controller.queue import now
from ..rules import starts
from ..rules.decide import decide
from ..rules.decision import Decision
from ..rules.facts import Attachment, Case, Host, Volume
from ..rules.starts import Obstacle, Start
from .guard import Guard


@dataclass(frozen=True)
class Sight:
    start: Start | None
    """None while there is no pod to be seen."""
    volumes: Sequence[Volume]
    own: Sequence[Attachment]
    """Those on the pod's node."""
    in_the_way: Sequence[Case]
    obstacle: Obstacle | None
    obstacle_lasted: float
    lost_host: Host | None
    """If the pod's node, or the one that it had, has gone down."""

    @property
    def node(self) -> str | None:
        return self.start.node if self.start else None


class Lookout:
    """It makes no request."""

    def __init__(self, guard: Guard, namespace: str, pod_name: str, claims: Sequence[str]) -> None:
        self._guard, self._cache, self._controller = guard, guard.cache, guard.controller
        self._namespace, self._pod_name, self._claims = namespace, pod_name, claims
        self.begin_a_pod([])

    def begin_a_pod(self, cases: Sequence[Case]) -> None:
        self.last_node: str | None = None
        self._there_before = {case.attachment.uid for case in cases}
        self._since: dict[Hashable, float] = {}
        self._stage: Hashable = None

    def look(self, start: Start | None) -> Sight:
        node, volumes = start.node if start else None, self.volumes()
        self.last_node = node or self.last_node
        own = [a for v in volumes for a in self._cache.attachments_of[v.name] if a.node == node]
        in_the_way = self.cases(but_on=node)
        if not (start and (node or start.unschedulable)):
            # The reflector may lag behind the watch, and a new attachment be this pod's own.
            in_the_way = [case for case in in_the_way if case.attachment.uid in self._there_before]
        obstacle = self._obstacle(start, volumes, own) if start else None
        lasted = self.lasted("obstacle")
        if obstacle and obstacle.failing_for is not None:
            lasted = obstacle.failing_for
        return Sight(start, volumes, own, in_the_way, obstacle, lasted, self._lost_host())

    def volumes(self) -> list[Volume]:
        return list(filter(None, (self._cache.volume_of(self._namespace, c) for c in self._claims)))

    def cases(self, but_on: str | None = None) -> list[Case]:
        """Without this spawn's own pod among the holders."""
        cases = []
        for volume in self.volumes():
            for attachment in self._cache.attachments_of[volume.name]:
                if volume.can_block_a_spawn and (attachment.node != but_on or attachment.deleting):
                    case = self._controller.case_of(volume, attachment)
                    others = tuple(pod for pod in case.holders if pod.name != self._pod_name)
                    dead = case.holders_are_dead and bool(others)
                    cases.append(replace(case, holders=others, holders_are_dead=dead))
        return cases

    def decision(self, case: Case) -> Decision:
        """What happens to an attachment if the pod is not pinned to it."""
        policy, status = (
            self._controller.policy_in(self._namespace),
            self._controller.status_of(case.attachment),
        )
        return status.permitted(decide(case, policy), policy) if status else decide(case, policy)

    def lasted(self, what: Hashable) -> float:
        """Since this was first asked for the present pod."""
        return now() - self._since.setdefault(what, now())

    def _obstacle(
        self, start: Start, volumes: Sequence[Volume], own: Sequence[Attachment]
    ) -> Obstacle | None:
        hears = self._guard.parts.feed.hears_pod_events(self._namespace)
        events = self._cache.events_of[start.uid] if hears else None
        obstacle = starts.obstacle(start, own, [volume.name for volume in volumes], events)
        # A mount is timed from the volume's arrival, however long that took.
        stage = obstacle and obstacle.reason, sum(attachment.usable for attachment in own)
        if stage != self._stage:
            self._stage = stage
            self._since.pop("obstacle", None)
        return obstacle

    def _lost_host(self) -> Host | None:
        """A node that the cache lacks may only be new."""
        host = self._controller.hosts.get(self.last_node) if self.last_node else None
        return host if host and not host.ready and (host.node or host.last_seen) else None
