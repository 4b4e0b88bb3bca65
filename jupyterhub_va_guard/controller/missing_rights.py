"""One line that names every right which the hub lacks, and says how to grant them."""

import asyncio
import shlex
from contextlib import suppress

from ..kube import rights
from ..rules import timings
from ..rules.for_admins import command, log_line
from . import loaded_chart
from .assembly import Assembly

_EFFECT = "The guard skips the work that needs the missing rights."


class MissingRights:
    def __init__(self, parts: Assembly) -> None:
        self.missing = self.advice = self.command = ""
        self._parts = parts
        self._was_refused = asyncio.Event()

    def check_again(self) -> None:
        self._was_refused.set()

    async def run(self) -> None:
        """Runs until it is cancelled. Raises ApiError."""
        while True:
            await self._check()
            # Nothing announces a newly granted right, so missing rights are checked again
            # regularly.
            with suppress(TimeoutError):
                async with asyncio.timeout(timings.RESYNC_INTERVAL if self.missing else None):
                    await self._was_refused.wait()
            self._was_refused.clear()

    async def _check(self) -> None:
        api, scope, mode = self._parts.api, self._parts.cache.scope, self._parts.mode
        needed = (*rights.FROM_KUBESPAWNER, *rights.FOR_MODE[mode])
        missing = await rights.missing(api, needed, scope.namespace)
        if missing and missing != self.missing:
            self.advice, self.command = await self._how_to_grant()
            line = log_line("missing-rights", rights=missing, advice=self.advice, run=self.command)
            self._parts.reports.log.warning("%s", line)
        self.missing = missing

    async def _how_to_grant(self) -> tuple[str, str]:
        """After `kubectl apply` on a chart's objects, Helm 4 refuses to upgrade or to roll back."""
        scope, mode, in_chart = self._parts.cache.scope, self._parts.mode, loaded_chart.mode()
        doctor = shlex.join(command("doctor", scope.namespace, None))
        if in_chart == mode:
            return (
                f"{_EFFECT} The va-guard chart grants these rights, so do not use kubectl. "
                "If the chart has just changed, this ends when the hub restarts. "
                "Otherwise the command shows what to correct."
            ), doctor
        if in_chart:
            return (
                f"Your hub's config overrides the chart: it sets mode {mode}, and the chart grants "
                f"the rights of mode {in_chart}. {_EFFECT} Remove VAGuard.mode from the hub's "
                "config, and set the mode only in the chart's values."
            ), doctor
        namespace, account = scope.namespace, "hub"
        match (await rights.own_user_name(self._parts.api)).split(":"):
            case ["system", "serviceaccount", its_namespace, its_name]:
                namespace, account = its_namespace, its_name
        grant = rights.Grant(namespace, account, mode, scope.user_namespace_prefix)
        return (
            f"{_EFFECT} The command grants them. If the va-guard chart is installed in this "
            f"namespace, do not run it: run `{doctor}` instead."
        ), f"{grant.command} | kubectl apply -f -"
