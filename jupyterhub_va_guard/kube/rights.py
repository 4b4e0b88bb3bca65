"""The rights that the guard uses, who is to have them, and how to ask whether an account does."""

import asyncio
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from ..rules.decision import Write
from .api import (
    ATTACHMENTS,
    CLAIMS,
    CSI_DRIVERS,
    CSI_NODES,
    EVENTS,
    LEASE_NAMESPACE,
    LEASES,
    NODES,
    PODS,
    VOLUMES,
    Api,
    Json,
    Kind,
)

HUB_LEASE = "va-guard-hub"
SWEEP_LEASE = "va-guard-sweep"
HUB_RECORD = "va-guard-history-hub"
SWEEP_RECORD = "va-guard-history-sweep"
CONFIG_MAPS = Kind("", "configmaps", namespaced=True)
CLOUD_EVENT_NAMESPACE = "default"
"""Where Kubernetes keeps the Events about Nodes."""
LABEL_VALUE = "writing"
_AUTHORIZATION = "authorization.k8s.io"


def label_key(hub_namespace: str) -> str:
    """Under the admission policies, the hub may write only to what carries this label."""
    return f"va-guard/{hub_namespace}"


@dataclass(frozen=True, slots=True)
class Right:
    verb: str
    kind: Kind
    subresource: str = ""
    name: str = ""
    """The one object that it covers, if not all."""
    within: str | None = None
    """The namespace, if not the hub's."""

    @property
    def resource(self) -> str:
        return f"{self.kind.resource}/{self.subresource}".rstrip("/")

    @property
    def follows_users(self) -> bool:
        """Whether it is needed in each user's namespace, where users have their own."""
        return self.kind in (CLAIMS, PODS, EVENTS) and self.within is None

    def namespace(self, hub_namespace: str) -> str | None:
        return (self.within or hub_namespace) if self.kind.namespaced else None

    def __str__(self) -> str:
        words = [self.verb, self.resource, self.name, self.within and f"in {self.within}"]
        return " ".join(filter(None, words))


def _may(verbs: str, *kinds: Kind, name: str = "", within: str | None = None) -> tuple[Right, ...]:
    return tuple(
        Right(verb, kind, name=name, within=within) for kind in kinds for verb in verbs.split()
    )


READS = (
    *_may("get list watch", VOLUMES, NODES, CSI_NODES, CSI_DRIVERS),
    *_may("list watch", ATTACHMENTS, LEASES),
    *_may("get", LEASES, within=LEASE_NAMESPACE),
    *_may("list watch", EVENTS, within=CLOUD_EVENT_NAMESPACE),
)
CREATE_EVENTS = Right("create", EVENTS)
FOR_WRITE = {
    Write.DELETE_ATTACHMENT: Right("delete", ATTACHMENTS),
    Write.DROP_FINALIZER: Right("patch", ATTACHMENTS),
    Write.REMOVE_IN_USE_ENTRY: Right("patch", NODES, "status"),
    Write.REMOVE_SERVER: Right("delete", PODS),
}
FROM_KUBESPAWNER = (
    *_may("get list watch", CLAIMS),
    *_may("list watch delete", PODS),
    *_may("list watch", EVENTS),
)
"""The guard uses these too, but every hub has them already."""

_REPAIRS = tuple(right for right in FOR_WRITE.values() if right not in FROM_KUBESPAWNER)
# A server-side apply, unlike a POST, names the object that it creates, so RBAC can limit it.
# The name matters most for ConfigMaps, since the chart's holds the sweep's code.
_OBSERVE = (
    *READS,
    *_may("create patch", LEASES, name=HUB_LEASE),
    *_may("get create patch", CONFIG_MAPS, name=HUB_RECORD),
    *_may("get list watch", CONFIG_MAPS, name=SWEEP_RECORD),
)
FOR_MODE = {
    "observe": _OBSERVE,
    "pin": (*_OBSERVE, CREATE_EVENTS),
    "repair": (*_OBSERVE, CREATE_EVENTS, *_REPAIRS),
}
"""What the hub needs beyond FROM_KUBESPAWNER."""
FOR_SWEEP = (
    *READS,
    *_may("create patch", LEASES, name=SWEEP_LEASE),
    *_may("get create patch", CONFIG_MAPS, name=SWEEP_RECORD),
    *FROM_KUBESPAWNER,
    CREATE_EVENTS,
    *_REPAIRS,
)
"""Everything that the sweep needs under its own account."""


@dataclass(frozen=True)
class Grant:
    """The names must be valid Kubernetes names, which makes them safe inside CEL strings."""

    namespace: str
    service_account: str
    mode: str
    user_namespace_prefix: str | None = None
    sweep_account: str | None = None
    """The sweep's account, in the hub's namespace."""

    def __post_init__(self) -> None:
        if self.sweep_account == self.service_account:
            raise ValueError(
                f"the sweep needs its own account, and {self.sweep_account} is the hub's"
            )

    @property
    def name(self) -> str:
        """Unique to the account, so that hubs in one cluster keep apart."""
        return f"va-guard.{self.namespace}.{self.service_account}"

    @property
    def user_name(self) -> str:
        return f"system:serviceaccount:{self.namespace}:{self.service_account}"

    @property
    def command(self) -> str:
        """The command that prints the objects which grant these rights."""
        words = ["--namespace", self.namespace, "--service-account", self.service_account]
        words += ["--mode", self.mode]
        if self.user_namespace_prefix:
            words += ["--user-namespace-prefix", self.user_namespace_prefix]
        if self.sweep_account:
            words += ["--sweep-account", self.sweep_account]
        return f"va-guard rbac {shlex.join(words)}"


async def missing(
    api: Api, needed: Iterable[Right], namespace: str, subject: Json | None = None
) -> str:
    """Names the rights that the caller lacks, or that `subject` (`user` and `groups`) lacks."""
    asked = list(needed)
    answers = await asyncio.gather(*(_is_granted(api, r, namespace, subject) for r in asked))
    return ", ".join(str(r) for r, granted in zip(asked, answers, strict=True) if not granted)


async def _is_granted(api: Api, right: Right, namespace: str, subject: Json | None) -> bool:
    attributes = {
        "verb": right.verb,
        "group": right.kind.group,
        "resource": right.kind.resource,
        "subresource": right.subresource,
        "name": right.name,
        "namespace": right.namespace(namespace) or "",
    }
    kind = Kind(_AUTHORIZATION, "subjectaccessreviews" if subject else "selfsubjectaccessreviews")
    spec = {"resourceAttributes": attributes, **(subject or {})}
    review = await api.request("POST", kind.path(), {"spec": spec})
    return bool(review["status"]["allowed"])


async def own_user_name(api: Api) -> str:
    path = Kind("authentication.k8s.io", "selfsubjectreviews").path()
    review = await api.request("POST", path, {"kind": "SelfSubjectReview"})
    return str(review["status"]["userInfo"]["username"])
