"""What the watches have shown of the cluster. It can lag, so no write rests on it alone."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..rules.facts import Attachment, Claim, CloudDeletion, Node, Pod, Volume
from ..rules.starts import Event
from .store import Index, Store


@dataclass
class Scope:
    """The namespaces of one hub."""

    namespace: str
    user_namespace_prefix: str | None = None
    """With user namespaces, the prefix of their names. An empty prefix matches every namespace."""
    adopted: set[str] = field(default_factory=set)
    """Other namespaces in which the hub has started a server, as a profile can."""
    cluster_wide: bool = False
    """Claims and pods are read in all namespaces at once."""

    def __post_init__(self) -> None:
        self.cluster_wide |= self.user_namespace_prefix is not None

    def __contains__(self, namespace: str) -> bool:
        prefix = self.user_namespace_prefix
        return (
            namespace == self.namespace
            or namespace in self.adopted
            or (prefix is not None and namespace.startswith(prefix))
        )


class Cache:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.is_current: Callable[[str], bool] = lambda namespace: True
        """Whether the watches keep the cache complete for a namespace.

        If not, no decision may use it.
        """
        self.attachments_of = Index[Attachment](lambda item: [item.volume])
        self.attachments_on = Index[Attachment](lambda item: [item.node])
        self.attachments = Store(self.attachments_of, self.attachments_on)
        self.pods_using = Index[Pod](lambda pod: {(pod.namespace, name) for name in pod.claims})
        self.pods_on = Index[Pod](lambda pod: [pod.node])
        self.pods = Store(self.pods_using, self.pods_on)
        self.events_of = Index[Event](lambda event: [event.subject_uid])
        self.pod_events = Store(self.events_of)
        self.claims = Store[Claim]()
        self.volumes = Store[Volume]()
        self.nodes = Store[Node]()
        self.node_ids = Store[Mapping[str, str]]()
        self.attach_required = Store[bool]()
        self.cloud_deletions = Store[CloudDeletion]()

    def volume(self, name: str | None) -> Volume | None:
        """One of the hub's volumes, with its claim if that still exists."""
        found = self.volumes.get(name or "")
        if found is None or found.claim.namespace not in self.scope:
            return None
        claim = self.claims.get((found.claim.namespace, found.claim.name))
        return replace(
            found,
            claim=claim if claim and claim.uid == found.claim.uid else found.claim,
            attach_required=self.attach_required.get(found.driver or "") is not False,
        )

    def volume_of(self, namespace: str, claim_name: str) -> Volume | None:
        claim = self.claims.get((namespace, claim_name))
        volume = self.volume(claim.volume) if claim else None
        # Anyone can write a PV's name into a claim; only the PV's side of the binding counts.
        return volume if volume and volume.claim is claim else None

    def volumes_of(self, pod: Pod) -> list[Volume | None]:
        return [self.volume_of(pod.namespace, name) for name in pod.claims]

    def ours_on(self, node: str) -> Iterator[tuple[Volume, Attachment]]:
        for attachment in self.attachments_on[node]:
            if volume := self.volume(attachment.volume):
                yield volume, attachment

    def node_aliases(self) -> dict[str, str]:
        """The name of each node, by that name and by each driver's id for it."""
        names = {node.name: node.name for node in self.nodes.items.values()}
        return names | {
            alias: name for name in names for alias in (self.node_ids.get(name) or {}).values()
        }
