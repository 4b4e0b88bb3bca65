"""One line that names every right which the hub lacks, with the command that grants them."""

import asyncio
from contextlib import suppress

from ..kube import rights
from ..rules import timings
from ..rules.for_admins import log_line
from .assembly import Assembly


class MissingRights:
    def __init__(self, parts: Assembly) -> None:
        self.missing = self.command = ""
        self._parts = parts
        self._was_refused = asyncio.Event()

    def check_again(self) -> None:
        self._was_refused.set()

    async def run(self) -> None:
        """Until cancelled. Raises ApiError."""
        while True:
            await self._check()
            with suppress(TimeoutError):  # a right that is granted gives no sign of it
                async with asyncio.timeout(timings.RESYNC if self.missing else None):
                    await self._was_refused.wait()
            self._was_refused.clear()

    async def _check(self) -> None:
        api, scope, mode = self._parts.api, self._parts.cache.scope, self._parts.mode
        needed = (*rights.FROM_KUBESPAWNER, *rights.FOR_MODE[mode])
        missing = await rights.missing(api, needed, scope.namespace)
        if missing and missing != self.missing:
            namespace, account = scope.namespace, "hub"
            match (await rights.own_user_name(api)).split(":"):
                case ["system", "serviceaccount", its_namespace, its_name]:
                    namespace, account = its_namespace, its_name
            grant = rights.Grant(namespace, account, mode, scope.user_namespace_prefix)
            self.command = f"{grant.command} | kubectl apply -f -"
            line = log_line("missing-rights", rights=missing, run=self.command)
            self._parts.reports.log.warning("%s", line)
        self.missing = missing
