"""What the running guards say of themselves in their Leases. It is checked like any input."""

from dataclasses import dataclass
from datetime import datetime, timedelta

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
    """Who it is to the API server, if it says."""

    @property
    def is_alive(self) -> bool:
        return self.silent_for.total_seconds() <= presence.LIFETIME

    @property
    def title(self) -> str:
        return "the guard in the hub" if self.place == "hub" else "the sweep"

    @property
    def options(self) -> Json:
        """Those that the hub and the sweep share."""
        return {
            "exclusive_drivers": sorted(self.policy.exclusive_drivers),
            "share_drivers": sorted(self.policy.share_drivers),
            "force_drivers": sorted(self.policy.force_drivers),
            "force_after": self.policy.force_after,
            "user_namespace_prefix": self.user_namespace_prefix,
        }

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
        }


def last_written(item: Json) -> datetime:
    """On the API server's clock. The times in a Lease or an Event are on their writer's."""
    metadata = item["metadata"]
    times = [entry["time"] for entry in metadata.get("managedFields", ()) if "time" in entry]
    return datetime.fromisoformat(max(times, default=metadata["creationTimestamp"]))


async def read_guards(api: Api, namespace: str | None, now: datetime) -> list[Guard]:
    """Dead ones too. Raises ApiError."""
    guards = []
    async for lease in api.items(LEASES, namespace, labelSelector=presence.SELECTOR):
        if (name := lease["metadata"]["name"]) in _PLACES:
            try:
                guards.append(_guard(presence.parse(lease), now - last_written(lease)))
            except (KeyError, TypeError, ValueError) as error:
                note(f"The Lease {name} makes no sense, and is left out: {quotable(str(error))}")
    return guards


def _guard(said: presence.Presence, silent_for: timedelta) -> Guard:
    settings = said.settings
    prefix, timeout, user = map(settings.get, ("user_namespace_prefix", "timeout", "user_name"))
    return Guard(
        _PLACES[said.name],
        said.namespace,
        quotable(said.holder),
        silent_for,
        quotable(str(settings["version"])),
        Mode(settings["mode"]),
        Policy(
            parse_exclusive_drivers(settings["exclusive_drivers"]),
            parse_drivers(settings["force_drivers"]),
            parse_seconds(settings["force_after"]),
            share_drivers=parse_share_drivers(settings.get("share_drivers")),
        ),
        names.prefix(prefix) if prefix else None,
        None if timeout is None else parse_seconds(timeout),
        quotable(str(user)) if user else None,
    )
