"""The Kubernetes objects that give an account the guard's rights."""

from collections import defaultdict
from typing import Any

from .kube.rights import FOR_MODE

Json = dict[str, Any]
_RBAC = "rbac.authorization.k8s.io"


def objects(namespace: str, service_account: str, mode: str) -> list[Json]:
    """Named after the namespace and account, so that hubs in one cluster keep apart."""
    name = f"va-guard.{namespace}.{service_account}"
    verbs: dict[str | None, dict[tuple[str, str], list[str]]] = defaultdict(dict)
    for right in FOR_MODE[mode]:
        rules = verbs[right.namespace(namespace)]
        rules.setdefault((right.kind.group, right.resource), []).append(right.verb)
    result: list[Json] = []
    for scope, rules in verbs.items():
        kind = "Role" if scope else "ClusterRole"
        metadata = {"name": name, **({"namespace": scope} if scope else {})}
        result += [
            {
                "apiVersion": f"{_RBAC}/v1",
                "kind": kind,
                "metadata": metadata,
                "rules": [
                    {"apiGroups": [group], "resources": [resource], "verbs": allowed}
                    for (group, resource), allowed in rules.items()
                ],
            },
            {
                "apiVersion": f"{_RBAC}/v1",
                "kind": f"{kind}Binding",
                "metadata": dict(metadata),
                "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
                "subjects": [
                    {"kind": "ServiceAccount", "name": service_account, "namespace": namespace}
                ],
            },
        ]
    return result
