"""What each running guard has written in its Lease. It is checked like any other input."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

from ..kube import presence, rights
from ..kube.api import LEASES, Api, Json
from ..rules.decision import Mode, Policy
from ..rules.for_admins import quotable
from ..rules.values import (
    parse_drivers,
    parse_exclusive_drivers,
    parse_seconds,
    parse_share_drivers,
)
from . import names
from .terminal import note

T = TypeVar("T")
_PLACES = {rights.HUB_LEASE: "hub", rights.SWEEP_LEASE: "sweep"}


@dataclass(frozen=True)
class Guard:
    place: str
    """hub or sweep."""
    namespace: str
    holder: str
    silent_for: timedelta
    version: str
    mode: Mode
    policy: Policy
    user_namespace_prefix: str | None
    timeout: float | None
    user_name: str | None
    """The account that it runs as, if its Lease has that."""
    chart_revision: str | None
    """The revision of the va-guard chart that the hub loaded, if it did."""
    sees_the_cluster: bool

    @property
    def is_alive(self) -> bool:
        return self.silent_for.total_seconds() <= presence.LIFETIME

    @property
    def title(self) -> str:
        return "the guard in the hub" if self.place == "hub" else "the sweep"

    @property
    def options(self) -> Json:
        """The options that both the hub and the sweep have."""
        return shared_options(self.policy) | {"user_namespace_prefix": self.user_namespace_prefix}

    def as_json(self) -> Json:
        return {
            "place": self.place,
            "namespace": self.namespace,
            "holder": self.holder,
            "alive": self.is_alive,
            "version": self.version,
            "mode": self.mode,
            **self.options,
            "timeout": self.timeout,
            "sees_the_cluster": self.sees_the_cluster,
        }


def shared_options(policy: Policy) -> Json:
    return {
        "exclusive_drivers": sorted(policy.exclusive_drivers),
        "share_drivers": sorted(policy.share_drivers),
        "force_drivers": sorted(policy.force_drivers),
        "force_after": policy.force_after,
    }


def policy_of(options: Json) -> Policy:
    """Raises ValueError, which names the option."""
    return Policy(
        exclusive_drivers=_parsed(options, "exclusive_drivers", parse_exclusive_drivers),
        share_drivers=_parsed(options, "share_drivers", parse_share_drivers),
        force_drivers=_parsed(options, "force_drivers", parse_drivers),
        force_after=_parsed(options, "force_after", parse_seconds),
    )


def timeout_of(options: Json) -> float | None:
    return None if options.get("timeout") is None else _parsed(options, "timeout", parse_seconds)


def _parsed(options: Json, name: str, parse: Callable[[object], T]) -> T:
    try:
        return parse(options.get(name))
    except ValueError as error:
        raise ValueError(f"{name} {error}") from None


def last_written(item: Json) -> datetime:
    """On the API server's clock. The times in a Lease or an Event are on their writer's."""
    metadata = item["metadata"]
    times = [entry["time"] for entry in metadata.get("managedFields", ()) if "time" in entry]
    return datetime.fromisoformat(max(times, default=metadata["creationTimestamp"]))


async def read_guards(api: Api, namespace: str | None, now: datetime) -> list[Guard]:
    """Guards that have stopped are included. Raises ApiError."""
    guards = []
    async for lease in api.items(LEASES, namespace, labelSelector=presence.SELECTOR):
        if (name := lease["metadata"]["name"]) in _PLACES:
            try:
                guards.append(_guard(presence.parse(lease), now - last_written(lease)))
            except (KeyError, TypeError, ValueError) as error:
                note(f"The Lease {name} is not valid, and is ignored: {quotable(str(error))}")
    return guards


def _guard(lease: presence.Presence, silent_for: timedelta) -> Guard:
    settings = lease.settings
    prefix, user, revision = map(
        settings.get, ("user_namespace_prefix", "user_name", "chart_revision")
    )
    return Guard(
        _PLACES[lease.name],
        lease.namespace,
        quotable(lease.holder),
        silent_for,
        quotable(str(settings["version"])),
        Mode(settings["mode"]),
        policy_of(settings),
        names.prefix(prefix) if prefix else None,
        timeout_of(settings),
        quotable(str(user)) if user else None,
        str(revision) if revision else None,
        settings.get("sees_the_cluster") is not False,
    )
