"""The Lease by which a running guard says that it runs, and with what.

Nothing that writes takes options from it, since the hub is the less trusted.
"""

import asyncio
import json
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..rules import timings
from .api import LEASES, USER_AGENT, Api, Json

SELECTOR = "app.kubernetes.io/name=va-guard"
LIFETIME = 3 * timings.OWN_LEASE_RENEWAL
_SETTINGS = "va-guard/settings"


@dataclass(frozen=True)
class Presence:
    name: str
    namespace: str
    holder: str
    renewed: datetime
    """On the clock of the guard's machine."""
    settings: dict[str, Any]
    """`version`, `mode`, and the options by their names."""


def parse(lease: Json) -> Presence:
    metadata, spec = lease["metadata"], lease["spec"]
    return Presence(
        metadata["name"],
        metadata["namespace"],
        spec["holderIdentity"],
        datetime.fromisoformat(spec["renewTime"]),
        dict(json.loads(metadata["annotations"][_SETTINGS])),
    )


async def keep_renewing(
    api: Api,
    namespace: str,
    name: str,
    settings: Callable[[], dict[str, Any]],
    on_failure: Callable[[Exception], None],
) -> None:
    """Runs until it is cancelled. `on_failure` hears of each outage once."""
    query, is_failing = {"fieldManager": USER_AGENT, "force": "true"}, False
    while True:
        metadata = {
            "name": name,
            "labels": dict([SELECTOR.split("=")]),
            "annotations": {_SETTINGS: json.dumps(settings())},
        }
        spec = {
            "holderIdentity": socket.gethostname(),
            "leaseDurationSeconds": int(LIFETIME),
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        lease = {"apiVersion": f"{LEASES.group}/v1", "kind": "Lease", "metadata": metadata}
        try:
            await api.request("PATCH", LEASES.path(namespace, name), lease | {"spec": spec}, query)
            is_failing = False
        except Exception as error:
            if not is_failing:
                on_failure(error)
            is_failing = True
        await asyncio.sleep(timings.OWN_LEASE_RENEWAL)
