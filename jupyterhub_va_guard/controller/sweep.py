"""What a hub in mode `pin` knows of the sweep, from the Lease that the sweep renews."""

from collections.abc import Callable
from math import inf

from ..kube import presence, rights
from ..kube.api import LEASES, Api
from ..kube.cache import Scope
from ..kube.store import Key, Store
from ..kube.tasks import now
from ..kube.watch import Watch
from ..rules.decision import Mode


class Sweep:
    def __init__(self, api: Api, namespace: str) -> None:
        self._scope, self._repairs_until = Scope(namespace), -inf
        leases, named = Store[presence.Presence](), f"metadata.name={rights.SWEEP_LEASE}"
        leases.on_change = self._on_change
        self._watch = Watch(api, LEASES, leases, presence.parse, namespace, fieldSelector=named)

    async def follow(self, on_failure: Callable[[Exception], None]) -> None:
        await self._watch.run(on_failure)

    def repairs_in(self, namespace: str) -> bool:
        """Whether the sweep repairs there.

        It never does in a namespace that only a profile uses.
        """
        return now() < self._repairs_until and namespace in self._scope

    def _on_change(self, _: Key, __: object, new: presence.Presence | None, ___: bool) -> None:
        settings = new.settings if new else {}
        repairs = settings.get("mode") == Mode.REPAIR and settings.get("sees_the_cluster", True)
        self._repairs_until = now() + presence.LIFETIME if repairs else -inf
        prefix = settings.get("user_namespace_prefix")
        self._scope = Scope(self._scope.namespace, prefix if isinstance(prefix, str) else None)
