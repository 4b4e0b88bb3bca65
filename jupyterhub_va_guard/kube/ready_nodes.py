"""Which nodes were Ready a moment ago, so that one read serves all of a node's servers.

An answer from here can only put off a look. It never justifies a write.
"""

import asyncio

from . import read
from .api import Api

_MEMORY_SECONDS = 3.0
_READERS = 2


class ReadyNodes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._names: set[str] = set()
        self._turn = asyncio.Semaphore(_READERS)

    async def has(self, name: str) -> bool:
        if name in self._names:
            return True
        async with self._turn:
            if name not in self._names:  # unless an earlier caller has read it meanwhile
                node = await read.node(self._api, name)
                if node is None or not node.ready:
                    return False
                self._names.add(name)
                asyncio.get_running_loop().call_later(_MEMORY_SECONDS, self._names.discard, name)
        return True
