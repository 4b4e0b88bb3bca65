"""Which hubs a command is about, and the options that it uses for each."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, replace

from ..kube.api import CLAIMS, ApiError, Kind
from ..kube.cache import Scope
from ..rules.decision import Mode, Policy
from . import names
from .guards import Guard, read_guards
from .session import Session, unless_forbidden
from .terminal import Exit, Failure, note

_NAMESPACES = Kind("", "namespaces")
_DEPLOYMENTS = Kind("apps", "deployments", namespaced=True)
_HUB_LABELS = "app=jupyterhub,component=hub"
"""Those of the hub's Deployment in zero-to-jupyterhub."""


@dataclass(frozen=True, eq=False)
class Hub:
    session: Session
    scope: Scope
    policy: Policy
    guards: list[Guard] | None
    """None if this account may not read their Leases."""

    def running(self, place: str) -> Guard | None:
        return next((g for g in self.guards or () if g.place == place and g.is_alive), None)

    @property
    def repairer(self) -> Guard | None:
        running = filter(None, map(self.running, ("sweep", "hub")))
        return next((guard for guard in running if guard.mode is Mode.REPAIR), None)

    @property
    def in_charge(self) -> Guard | None:
        """The running guard whose options and knowledge decide what happens to a volume."""
        return self.repairer or self.running("hub")

    @property
    def who_repairs(self) -> str:
        """One sentence for the admin."""
        namespace = self.scope.namespace
        if self.guards is None:
            return f"You may not list Leases in {namespace}, so whether a guard runs is unknown."
        if guard := self.repairer:
            if not guard.sees_the_cluster:
                return f"Nothing is repaired in {namespace}: {guard.title} cannot read the cluster."
            return f"In {namespace}, {guard.title} makes every repair that it can prove safe."
        if guard := self.running("hub"):
            why = f"the hub is in mode {guard.mode}, with no sweep"
            return f"Nothing is repaired in {namespace}: {why}."
        return f"No guard runs in {namespace}, so nothing is repaired automatically."


async def hubs_to_show(session: Session) -> list[Hub]:
    """Each has the options of its running guard, unless flags override them."""
    if session.args.all_namespaces:
        hubs = await _all_hubs(session)
        if not hubs:
            raise Failure(Exit.NOT_FOUND, f"there is no hub in {session.cluster}")
        return hubs
    return [
        _hub_with_running_options(session, session.namespace, await _guards_in_namespace(session))
    ]


async def hub_to_write_to(session: Session) -> Hub:
    """Its options come from the flags alone, because a compromised hub could forge its Lease."""
    args, guards = session.args, await _guards_in_namespace(session)
    prefix = _hub_with_running_options(
        session, session.namespace, guards
    ).scope.user_namespace_prefix
    if prefix != args.user_namespace_prefix:
        note(
            "This hub's users have their own namespaces. "
            f"To include them, add --user-namespace-prefix {prefix}"
        )
    scope = Scope(session.namespace, args.user_namespace_prefix)
    return Hub(session, scope, _overridden(Policy(), args), guards)


async def wrong_namespace(hub: Hub) -> str | None:
    """For a namespace with no claims: a line that says where the hub is, if it is elsewhere."""
    session, namespace = hub.session, hub.scope.namespace
    if any(guard.is_alive for guard in hub.guards or ()):
        return None
    found = await unless_forbidden(_all_hubs(session)) or ()
    others = [other.scope.namespace for other in found]
    if namespace in others:
        return None
    hint = names.suggestion(namespace, others)
    if others and not hint:
        hint = f"; there is one in {', '.join(others[:5])}. Use --namespace, or -A"
    with suppress(ApiError):
        if await session.api.get(_NAMESPACES, namespace) is None:
            return f"there is no namespace {namespace}{hint}"
    return f"namespace {namespace} shows no sign of a hub{hint}" if others else None


async def _guards_in_namespace(session: Session) -> list[Guard] | None:
    return await unless_forbidden(read_guards(session.api, session.namespace, session.began))


async def _all_hubs(session: Session) -> list[Hub]:
    """Namespaces with a guard's Lease or a hub's Deployment, and others with users' claims."""
    guards = await read_guards(session.api, None, session.began)
    deployed = await unless_forbidden(_namespaces_with(session, _DEPLOYMENTS, _HUB_LABELS))
    hubs = [
        _hub_with_running_options(
            session, namespace, [g for g in guards if g.namespace == namespace]
        )
        for namespace in {guard.namespace for guard in guards} | (deployed or set())
    ]
    for namespace in sorted(await _namespaces_with(session, CLAIMS, "hub.jupyter.org/username")):
        if not any(namespace in hub.scope for hub in hubs):
            hubs.append(_hub_with_running_options(session, namespace, []))
    return sorted(hubs, key=lambda hub: hub.scope.namespace)


async def _namespaces_with(session: Session, kind: Kind, selector: str) -> set[str]:
    items = session.api.items(kind, labelSelector=selector)
    return {item["metadata"]["namespace"] async for item in items}


def _hub_with_running_options(session: Session, namespace: str, guards: list[Guard] | None) -> Hub:
    args, bare = session.args, Hub(session, Scope(namespace), Policy(), guards)
    guard = bare.in_charge
    # Users' namespaces stay the hub's while its guard is down.
    prefixes = (args.user_namespace_prefix, *(g.user_namespace_prefix for g in guards or ()))
    return replace(
        bare,
        scope=Scope(namespace, next(filter(None, prefixes), None)),
        policy=_overridden(guard.policy if guard else Policy(), args),
    )


def _overridden(policy: Policy, args: Namespace) -> Policy:
    if args.exclusive_drivers is not None:
        policy = replace(policy, exclusive_drivers=frozenset().union(*args.exclusive_drivers))
    if args.share_drivers is not None:
        policy = replace(policy, share_drivers=frozenset().union(*args.share_drivers))
    if args.force_drivers is not None:
        policy = replace(policy, force_drivers=frozenset().union(*args.force_drivers))
    return policy if args.force_after is None else replace(policy, force_after=args.force_after)
