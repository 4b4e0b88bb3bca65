"""Where a pod is to run, as node affinity. The real scheduler judges."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass(frozen=True, slots=True)
class Placement:
    """Never a preference, which can lose to other scores and still stops Karpenter."""

    pin: str | None = None
    avoid: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.pin or self.avoid)

    def affinity(self, original: Json | None) -> Json:
        """A copy of `spec.affinity` that allows no node which the original does not."""
        affinity = deepcopy(original) or {}
        of_nodes = affinity["nodeAffinity"] = affinity.get("nodeAffinity") or {}
        # By name, because the hostname label need not be the node's name. Each takes one value.
        operator, nodes = ("In", [self.pin]) if self.pin else ("NotIn", sorted(self.avoid))
        fields = [{"key": "metadata.name", "operator": operator, "values": [n]} for n in nodes]
        if of_nodes.get(_REQUIRED) is None:
            of_nodes[_REQUIRED] = {"nodeSelectorTerms": [{"matchFields": fields}]}
        else:
            # Terms are ORed, so each one is narrowed. An empty term matches no node, and stays so.
            for term in of_nodes[_REQUIRED].get("nodeSelectorTerms") or ():
                if term.get("matchExpressions") or term.get("matchFields"):
                    term["matchFields"] = [*(term.get("matchFields") or ()), *deepcopy(fields)]
        return affinity
