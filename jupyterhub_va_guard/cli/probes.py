"""/metrics and /healthz of the sweep."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from .terminal import Exit, Failure


@asynccontextmanager
async def serving(
    address: str | None, port: int, registry: CollectorRegistry, is_healthy: Callable[[], bool]
) -> AsyncIterator[None]:
    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok") if is_healthy() else web.Response(status=503)

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics), web.get("/healthz", health)])
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address, port).start()
        except (OSError, OverflowError) as error:
            raise Failure(Exit.USAGE, f"cannot serve on port {port}: {error}") from None
        yield
    finally:
        await runner.cleanup()
