"""The va-guard chart's release in a hub's namespace, as its ConfigMap describes it."""

import json
from dataclasses import dataclass

from .. import __version__
from ..kube.api import Json
from ..kube.rights import CONFIG_MAPS
from ..rules.decision import Mode, Policy
from ..rules.for_admins import quotable
from . import names
from .guards import policy_of, shared_options, timeout_of
from .hubs import Hub
from .session import unless_forbidden

_CONFIG_MAP = "va-guard"


@dataclass(frozen=True)
class Chart:
    """A field is None if it is not known, as when this account may not read the ConfigMap."""

    release: str | None = None
    revision: str | None = None
    restarts_hub: bool | None = None
    mode: Mode | None = None
    options: Json | None = None
    """Those that a guard's Lease also has, but for the mode."""
    service_account: str | None = None
    sweep_account: str | None = None
    user_namespace_prefix: str | None = None
    error: str | None = None
    """Why the guard refuses the chart's options."""

    @property
    def upgrade(self) -> str:
        """The end of a sentence that tells the admin how to apply the chart's values."""
        release = f"the release {self.release}" if self.release else "the va-guard release"
        return f"run `helm upgrade` on {release}, or sync it in Argo CD or Flux"

    @property
    def restore(self) -> str:
        """How to get back the objects that the chart should have created."""
        return (
            f"The va-guard chart manages this, so do not use kubectl. With chart {__version__}, "
            f"{self.upgrade}. If Helm 4 reports a conflict, add --force-conflicts."
        )


async def read_chart(hub: Hub) -> Chart | None:
    """None if the guard was not installed with the chart, as far as this account can tell."""
    read = hub.session.api.get(CONFIG_MAPS, _CONFIG_MAP, hub.scope.namespace)
    data = (await unless_forbidden(read) or {}).get("data", {})
    if "options.json" not in data:
        is_loaded = any(guard.chart_revision for guard in hub.guards or () if guard.is_alive)
        return Chart() if is_loaded else None
    try:
        return _parse(data)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        return Chart(error=quotable(str(error)))


def _parse(data: dict[str, str]) -> Chart:
    options, release = json.loads(data["options.json"]), json.loads(data.get("release.json", "{}"))
    policy = policy_of({"force_after": Policy().force_after} | options)
    account, sweep_account = release.get("service_account"), release.get("sweep_account")
    prefix = release.get("user_namespace_prefix")
    return Chart(
        release=quotable(release.get("name", "")) or None,
        revision=release.get("revision"),
        restarts_hub=data["revision"] != "any",
        mode=Mode(options["mode"]),
        options=shared_options(policy) | {"timeout": timeout_of(options)},
        service_account=names.subdomain(account) if account else None,
        sweep_account=names.subdomain(sweep_account) if sweep_account else None,
        user_namespace_prefix=names.prefix(prefix) if prefix else None,
    )
