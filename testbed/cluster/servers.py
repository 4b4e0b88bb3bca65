"""Stands in for every user's server, so that the hub's probe of a simulated pod has an answer."""

from ipaddress import ip_address
from itertools import count

import jupyterhub
from aiohttp import web

from testbed.processes import free_port

SHARED_ADDRESS = "127.0.0.1"
"""That of every pod whose server works from the start."""


class Servers:
    def __init__(self):
        self.port = free_port()
        self._serial = count(1)
        self._runner = web.ServerRunner(web.Server(_answer, access_log=None), shutdown_timeout=0.1)

    async def start(self):
        await self._runner.setup()
        await self.listen_on(SHARED_ADDRESS)

    async def stop(self):
        await self._runner.cleanup()

    def silent_address(self):
        """A loopback address for one pod, which refuses connections until `listen_on`."""
        return str(ip_address("127.1.0.0") + next(self._serial))

    async def listen_on(self, address):
        await web.TCPSite(self._runner, address, self.port).start()


async def _answer(request):
    headers = {"X-JupyterHub-Version": jupyterhub.__version__}
    return web.Response(text="This is your (simulated) server.", headers=headers)
