"""A loopback proxy in front of the real API server, to make it slow or unreliable."""

import asyncio
import contextlib
import json

import aiohttp
from aiohttp import web

from testbed.processes import free_port


def is_from_guard(request):
    return request.headers.get("User-Agent") == "va-guard"


def failure(status, retry_after=1):
    if status == 429:  # the API server's throttling answers with no Status object
        text = "Too many requests, please try again later.\n"
        return web.Response(status=429, text=text, headers={"Retry-After": str(retry_after)})
    body = {"kind": "Status", "code": status, "message": f"injected error {status}"}
    return web.json_response(body, status=status)


def _as_json(status, body):
    return lambda: web.Response(status=status, body=body, content_type="application/json")


ODD_ANSWERS = [
    *(_as_json(status, body) for status in (200, 503) for body in (b"", b"null", b"[]", b"{}")),
    _as_json(502, b'"bad gateway"'),
    lambda: web.Response(text="<html>Please log in</html>", content_type="text/html"),
]
"""What a gateway in front of the API server may send in its place."""


class ApiProxy:
    def __init__(self, target):
        self.interfere = None
        """An async function of the request, run first. It may wait, or answer in our place."""
        self.watches_are_frozen = False
        """The guard's watches stay open, and deliver nothing."""
        self._target, self._port, self._watches = target, free_port(), {}
        self.url = f"http://127.0.0.1:{self._port}"

    async def start(self, stack):
        self._session = await stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=False, limit=0), timeout=aiohttp.ClientTimeout()
            )
        )
        server = web.Server(self._forward, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", self._port).start()

    @property
    def guards_long_watches(self):
        """How many are open, not counting the short ones by which the guard tries a connection."""
        requests = filter(is_from_guard, self._watches.values())
        return sum(int(request.query["timeoutSeconds"]) > 10 for request in requests)

    async def break_watches(self, expired):
        """Drop every watch, or end the guard's as the server does when a version has expired."""
        gone = {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
        for response, request in list(self._watches.items()):
            if expired and is_from_guard(request):
                with contextlib.suppress(ConnectionError):
                    await response.write(json.dumps(gone).encode() + b"\n")
            if request.transport:
                request.transport.close()

    async def _forward(self, request):
        body = await request.read()
        if self.interfere and (answer := await self.interfere(request)) is not None:
            return answer
        names = ("Authorization", "Content-Type", "Accept", "User-Agent")
        headers = {name: request.headers[name] for name in names if name in request.headers}
        url = self._target + request.raw_path
        async with self._session.request(request.method, url, headers=headers, data=body) as real:
            kept = {
                h: real.headers[h] for h in ("Content-Type", "Retry-After") if h in real.headers
            }
            if "watch" not in request.query:
                return web.Response(status=real.status, body=await real.read(), headers=kept)
            response = web.StreamResponse(status=real.status, headers=kept)
            self._watches[response] = request
            try:
                with contextlib.suppress(ConnectionError):
                    await response.prepare(request)
                    async for line in real.content:
                        while self.watches_are_frozen and is_from_guard(request):
                            await asyncio.sleep(0.1)
                        await response.write(line)
            finally:
                del self._watches[response]
            return response
