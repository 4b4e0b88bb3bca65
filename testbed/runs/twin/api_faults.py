"""Faults of the API that meet one user alone, so that many situations can share a hub."""

import asyncio
import re

from testbed.control_plane.api_proxy import failure, is_from_guard
from testbed.control_plane.late_watch import LateWatch

_ZONE = re.compile(r"\bz\d+\b")
"""A student's zone is a part of the names of its pod, its claim and its nodes."""
_SLOW_SECONDS = 2


class ApiFaults:
    def __init__(self, proxy):
        self.slow_zones, self.refused_zones = set(), set()
        self.late_watch = LateWatch(proxy)
        proxy.interfere = self._interfere

    async def _interfere(self, request):
        zones = set(_ZONE.findall(f"{request.path_qs} {await request.text()}"))
        if zones & self.refused_zones and is_from_guard(request):
            return failure(503)
        if zones & self.slow_zones:
            await asyncio.sleep(_SLOW_SECONDS)
        return await self.late_watch(request)
