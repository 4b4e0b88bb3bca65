"""The Kubernetes objects that give accounts the guard's rights, and confine the hub's.

The chart's templates for them are made from this file, by chart/make_rights.py.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..kube.rights import (
    CLOUD_EVENT_NAMESPACE,
    CREATE_EVENTS,
    FOR_MODE,
    FOR_SWEEP,
    FOR_WRITE,
    LABEL_VALUE,
    Grant,
    Right,
    label_key,
)
from ..rules.drivers import MIGRATED_PLUGINS

__all__ = ["ADMISSION", "MOST_VOLUMES_FOR_POLICIES", "Grant", "objects", "policies"]

Json = dict[str, Any]

MOST_VOLUMES_FOR_POLICIES = 500
"""Each of the hub's writes is checked once for every PV. Beyond this many, use the sweep."""

ADMISSION = "admissionregistration.k8s.io"
_RBAC = "rbac.authorization.k8s.io"
_CSI_ENTRY = "kubernetes.io/csi/"
# The field of an in-tree PV whose last path segment ends the CSI handle.
_DISK_FIELDS = {
    "awsElasticBlockStore": "volumeID",
    "gcePersistentDisk": "pdName",
    "azureDisk": "diskURI",
    "cinder": "volumeID",
    "vsphereVolume": "volumePath",
    "portworxVolume": "volumeID",
}

_IS_NODE = "request.resource.resource == 'nodes'"
_IS_ATTACHMENT = "request.resource.resource == 'volumeattachments'"
_VARIABLES = {
    # Untyped, because one expression meets several kinds of object. A DELETE has no new one.
    "old": "dyn(oldObject)",
    "new": "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)",
    "oldInUse": "variables.old.status.?volumesInUse.orValue([])",
    "newInUse": "variables.new.status.?volumesInUse.orValue([])",
}


def objects(grant: Grant) -> list[Json]:
    # The policies come first, so that they exist before the rights that they confine.
    result = [*policies(grant), *_roles(grant, grant.service_account, FOR_MODE[grant.mode])]
    if account := grant.sweep_account:
        metadata = {"name": account, "namespace": grant.namespace}
        result.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        # Beside a hub that only observes, the sweep is a dry run.
        unused = (CREATE_EVENTS, *FOR_WRITE.values()) if grant.mode == "observe" else ()
        result += _roles(grant, account, (right for right in FOR_SWEEP if right not in unused))
    return result


def policies(grant: Grant) -> list[Json]:
    """RBAC cannot say whose attachments, which field of a node, or which account for a pod."""
    confining = [*_narrow_edits(grant), *_own_volumes(grant)] if grant.mode == "repair" else []
    return confining + (_reserve_sweep_account(grant) if grant.sweep_account else [])


def _roles(grant: Grant, account: str, rights: Iterable[Right]) -> list[Json]:
    verbs: dict[tuple[str, str | None], dict[tuple[str, str, str], list[str]]] = defaultdict(dict)
    for right in rights:
        # A name of its own, since the hub's namespace may be `default` too.
        suffix = ".node-events" if right.within == CLOUD_EVENT_NAMESPACE else ""
        everywhere = right.follows_users and grant.user_namespace_prefix
        namespace = None if everywhere else right.namespace(grant.namespace)
        rules = verbs[f"va-guard.{grant.namespace}.{account}{suffix}", namespace]
        rules.setdefault((right.kind.group, right.resource, right.name), []).append(right.verb)
    subject = {"kind": "ServiceAccount", "name": account, "namespace": grant.namespace}
    result = []
    for (name, namespace), rules in verbs.items():
        kind = "Role" if namespace else "ClusterRole"
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        listed = [
            {"apiGroups": [group], "resources": [resource], "verbs": allowed}
            | ({"resourceNames": [only]} if only else {})
            for (group, resource, only), allowed in rules.items()
        ]
        reference = {"apiGroup": _RBAC, "kind": kind, "name": name}
        result += [
            _object(_RBAC, kind, metadata, rules=listed),
            _object(_RBAC, f"{kind}Binding", metadata, roleRef=reference, subjects=[subject]),
        ]
    return result


def _narrow_edits(grant: Grant) -> list[Json]:
    """A cheap policy on all the hub's repairs. It demands the label that `_own_volumes` needs."""
    key = label_key(grant.namespace)
    variables = _VARIABLES | {
        f"{age}{field.title()}": f"variables.{age}.metadata.?{field}.orValue({empty})"
        for field, empty in (("labels", "{}"), ("finalizers", "[]"))
        for age in ("old", "new")
    }

    def same_but(part: str, *free: str) -> str:
        old, new = f"variables.old{part}", f"variables.new{part}"
        return " && ".join(
            f"{one}.all(k, k in {list(free)} || (k in {other} && {one}[k] == {other}[k]))"
            for one, other in ((new, old), (old, new))
        )

    def only_shrinks(part: str) -> str:
        return f"variables.new{part}.all(item, item in variables.old{part})"

    checks = {
        # The guard learns from this message that it has to label, so no other names the key.
        f"va-guard may only write to what has the label {key}": (
            f"'{key}' in variables.oldLabels || '{key}' in variables.newLabels"
        ),
        "va-guard may only set and remove its own label": (
            f"{same_but('Labels', key)} && "
            f"variables.newLabels[?'{key}'].orValue('{LABEL_VALUE}') == '{LABEL_VALUE}'"
        ),
        "va-guard may only remove CSI volumes from a node's status.volumesInUse": (
            f"{_IS_ATTACHMENT} || ({same_but('.metadata', 'managedFields', 'labels')} && "
            f"{same_but('.status', 'volumesInUse')} && {only_shrinks('InUse')} && "
            f"variables.oldInUse.all(e, e.startsWith('{_CSI_ENTRY}') || e in variables.newInUse))"
        ),
        "va-guard may only remove finalizers from an attachment": (
            f"{_IS_NODE} || ({same_but('.metadata', 'managedFields', 'labels', 'finalizers')} && "
            f"variables.new.spec == variables.old.spec && {only_shrinks('Finalizers')})"
        ),
        "va-guard may not touch an attachment that names no PersistentVolume": (
            f"{_IS_NODE} || has(variables.old.spec.source.persistentVolumeName)"
        ),
    }
    return _on_the_hubs_repairs(grant, "narrow-edits", variables, checks)


def _own_volumes(grant: Grant) -> list[Json]:
    """Evaluated once for each PersistentVolume, which is the only way for CEL to see one."""
    owner = f"params.spec.claimRef.namespace == '{grant.namespace}'"
    if grant.user_namespace_prefix:
        owner += f" || params.spec.claimRef.namespace.startsWith('{grant.user_namespace_prefix}')"
    variables = _VARIABLES | {
        "isOurs": f"has(params.spec.claimRef) && ({owner})",
        "entry": f"'{_CSI_ENTRY}' + params.spec.csi.driver + '^' + params.spec.csi.volumeHandle",
    }
    in_tree_entries_stay = " && ".join(
        f"(!has(params.spec.{plugin}) || variables.oldInUse.all(e, "
        f"!e.startsWith('{_CSI_ENTRY}{MIGRATED_PLUGINS[plugin]}^') || "
        f"!{_last_segment('e')}.endsWith({_last_segment(f'params.spec.{plugin}.{field}')}) || "
        "e in variables.newInUse))"
        for plugin, field in _DISK_FIELDS.items()
    )
    checks = {
        "va-guard may only touch attachments of its own hub's volumes": (
            f"{_IS_NODE} || variables.isOurs || "
            "variables.old.spec.source.?persistentVolumeName.orValue('') != params.metadata.name"
        ),
        "va-guard may only remove its own hub's volumes from volumesInUse": (
            f"{_IS_ATTACHMENT} || variables.isOurs || (has(params.spec.csi) ? "
            "!(variables.entry in variables.oldInUse) || variables.entry in variables.newInUse : "
            f"{in_tree_entries_stay})"
        ),
    }
    policy, binding = _on_the_hubs_repairs(grant, "own-volumes", variables, checks)
    policy["spec"]["paramKind"] = {"apiVersion": "v1", "kind": "PersistentVolume"}
    # "Deny" would refuse everyone's requests, not only the hub's, in a cluster with no PV.
    binding["spec"]["paramRef"] = {"selector": {}, "parameterNotFoundAction": "Allow"}
    # The API server tries the selector before it collects the PVs, but asks who is writing only
    # afterwards. So it is the label that spares everyone else the cost.
    labelled = {"key": label_key(grant.namespace), "operator": "Exists"}
    binding["spec"]["matchResources"] = {"objectSelector": {"matchExpressions": [labelled]}}
    return [policy, binding]


def _last_segment(text: str) -> str:
    return f"{text}.substring({text}.lastIndexOf('/') + 1)"


def _reserve_sweep_account(grant: Grant) -> list[Json]:
    """The hub creates pods and Secrets, and either could get it the sweep's token.

    So could a Secret in which Helm records a release, since a rollback applies what it holds.
    """
    constraints = {
        "resourceRules": [
            _rule("", ["CREATE"], "pods"),
            _rule("", ["CREATE", "UPDATE", "DELETE"], "secrets"),
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": grant.namespace}},
    }
    # All of the namespace's accounts, since the hub can run a pod under any other of them.
    who = f"request.userInfo.username.startsWith('system:serviceaccount:{grant.namespace}:')"
    variables = {
        "isPod": "request.resource.resource == 'pods'",
        "item": "request.operation == 'DELETE' ? dyn(oldObject) : dyn(object)",
        "account": "variables.isPod ? variables.item.spec.?serviceAccountName.orValue('') : "
        "variables.item.metadata.?annotations[?'kubernetes.io/service-account.name'].orValue('')",
        # Helm finds its records both by name and by label.
        "isHelmRecord": "!variables.isPod && "
        "(variables.item.metadata.name.startsWith('sh.helm.release.') || "
        "variables.item.metadata.?labels[?'owner'].orValue('') == 'helm')",
        # Helm needs this right, and KubeSpawner does not. Flux or a CI job may run Helm here.
        "mayRunHelm": f"request.userInfo.username != '{grant.user_name}' && authorizer.group('')"
        f".resource('secrets').namespace('{grant.namespace}').check('update').allowed()",
    }
    checks = {
        f"the account {grant.sweep_account} is reserved for va-guard's sweep": (
            f"request.operation == 'DELETE' || variables.account != '{grant.sweep_account}'"
        ),
        "va-guard does not let the hub change Helm's release records": (
            "!variables.isHelmRecord || variables.mayRunHelm"
        ),
    }
    return _policy(f"{grant.name}.sweep-account", constraints, who, variables, checks)


def _on_the_hubs_repairs(
    grant: Grant, suffix: str, variables: dict[str, str], checks: dict[str, str]
) -> list[Json]:
    rules = [
        _rule("storage.k8s.io", ["DELETE", "UPDATE"], "volumeattachments"),
        _rule("", ["UPDATE"], "nodes/status"),
    ]
    who = f"request.userInfo.username == '{grant.user_name}'"
    return _policy(f"{grant.name}.{suffix}", {"resourceRules": rules}, who, variables, checks)


def _rule(group: str, operations: list[str], *resources: str) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": operations,
        "resources": list(resources),
    }


def _policy(
    name: str, constraints: Json, who: str, variables: dict[str, str], checks: dict[str, str]
) -> list[Json]:
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": constraints,
        "matchConditions": [{"name": "the-hub", "expression": who}],
        "variables": [{"name": key, "expression": value} for key, value in variables.items()],
        "validations": [
            {"expression": expression, "message": message, "reason": "Forbidden"}
            for message, expression in checks.items()
        ],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        _object(ADMISSION, "ValidatingAdmissionPolicy", {"name": name}, spec=policy),
        _object(ADMISSION, "ValidatingAdmissionPolicyBinding", {"name": name}, spec=binding),
    ]


def _object(group: str, kind: str, metadata: Json, **fields: object) -> Json:
    return {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata, **fields}
