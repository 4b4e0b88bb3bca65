"""What earlier spawns showed about nodes. It only places pods, and is never proof for a release."""

from collections.abc import Iterable

from ..kube.cache import Cache
from ..kube.tasks import now
from ..rules import timings
from ..rules.facts import Attachment, Pod


class PlacementHints:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._last_nodes: dict[str, str] = {}
        self._priorities: dict[str, int] = {}
        self._lowest_server_priority = 0
        self._failed_pins: dict[str, str] = {}
        self._sick_until: dict[str, float] = {}

    def saw_detach(self, attachment: Attachment) -> None:
        if attachment.volume and self._cache.volumes.get(attachment.volume):
            self._last_nodes[attachment.volume] = attachment.node

    def last_node_of(self, volume: str) -> str | None:
        return self._last_nodes.get(volume)

    def saw_pod(self, pod: Pod) -> None:
        self._priorities[pod.priority_class] = pod.priority
        if pod.server is not None:
            self._lowest_server_priority = min(self._lowest_server_priority, pod.priority)

    def could_preempt(self, priority_class: str, node: str) -> bool:
        """Whether a pod of that class could take the room of more than a placeholder there.

        A hub may not read PriorityClasses, so it knows only those that it has seen a pod of.
        """
        priority = self._priorities.get(priority_class, 1 if priority_class else 0)
        # This is the usual case, and it spares each step of each spawn a look at all of the pods.
        if priority <= self._lowest_server_priority:
            return False
        servers = (pod for pod in self._cache.pods_on[node] if pod.server is not None)
        return priority > 0 or any(pod.priority < priority for pod in servers)

    def note_failed_pin(self, attachment: Attachment) -> None:
        """Notes that a server could not start on the attachment's node.

        The note lasts as long as the attachment.
        """
        self._failed_pins[attachment.name] = attachment.uid

    def had_failed_pin(self, attachment: Attachment) -> bool:
        return self._failed_pins.get(attachment.name) == attachment.uid

    def note_start(self, node: str, failed_on: Iterable[str]) -> None:
        """A server has started on `node`.

        So its volume works, and the nodes in `failed_on` are sick.
        """
        self._sick_until |= dict.fromkeys(failed_on, now() + timings.SICK_NODE)
        self._sick_until.pop(node, None)

    def sick_nodes(self) -> frozenset[str]:
        """Leaves out nodes that have left the cluster, since no pod can be scheduled there."""
        sick = (name for name, until in self._sick_until.items() if now() < until)
        return frozenset(filter(self._cache.nodes.get, sick))

    def forget_what_is_over(self) -> None:
        cache = self._cache
        self._last_nodes = {v: n for v, n in self._last_nodes.items() if cache.volumes.get(v)}
        self._failed_pins = {a: u for a, u in self._failed_pins.items() if cache.attachments.get(a)}
        self._sick_until = {name: self._sick_until[name] for name in self.sick_nodes()}
