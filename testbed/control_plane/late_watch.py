"""Makes KubeSpawner's watch of pods late, while the guard's own watches stay on time."""

import asyncio
import contextlib
import json
from time import monotonic

import aiohttp
from aiohttp import web

from .api_proxy import is_from_guard

_PASSED_ON = "X-Testbed-Late-Watch"


class LateWatch:
    """Use it as an ApiProxy's `interfere`.

    KubeSpawner lists the pods again whenever a watch ends, and that list is never late.
    """

    def __init__(self, proxy):
        self.delays = {}
        """Seconds by which the news of a pod is late, by the pod's name."""
        self._url = proxy.url

    async def __call__(self, request):
        is_pod_watch = request.path.endswith("/pods") and "watch" in request.query
        if not is_pod_watch or is_from_guard(request) or _PASSED_ON in request.headers:
            return None
        headers = {"Authorization": request.headers["Authorization"], _PASSED_ON: "yes"}
        url, forever = self._url + request.raw_path, aiohttp.ClientTimeout()
        async with aiohttp.request("GET", url, headers=headers, timeout=forever) as real:
            response = web.StreamResponse(status=real.status)
            response.content_type = real.content_type
            with contextlib.suppress(ConnectionError, aiohttp.ClientError):
                await response.prepare(request)
                await self._relay(real.content, response)
            return response

    async def _relay(self, lines, response):
        latest = {}

        async def deliver(line, due_at, earlier):
            if earlier:  # the news of one pod stays in order
                await earlier
            await asyncio.sleep(due_at - monotonic())
            with contextlib.suppress(ConnectionError, RuntimeError):  # the watch may have ended
                await response.write(line)

        try:
            async for line in lines:
                name = json.loads(line)["object"].get("metadata", {}).get("name")
                if name in self.delays or name in latest:
                    due_at = monotonic() + self.delays.get(name, 0)
                    latest[name] = asyncio.create_task(deliver(line, due_at, latest.get(name)))
                else:
                    await response.write(line)
        finally:
            for task in latest.values():
                task.cancel()
