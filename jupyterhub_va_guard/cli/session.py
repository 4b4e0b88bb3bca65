"""One command's connection to the cluster."""

import asyncio
import shlex
from argparse import Namespace
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from kubernetes_asyncio.client import ApiClient, Configuration

from ..kube.api import Api, ApiError
from ..kube.watch import OddObject
from . import kubeconfig
from .terminal import Exit, Failure, age, print_data

T = TypeVar("T")
_PAGE_SIZE = 500


@dataclass
class Session:
    args: Namespace
    api: Api
    configuration: Configuration
    context: kubeconfig.Context
    began: datetime
    """On the API server's clock, since this machine's may be wrong."""

    @property
    def namespace(self) -> str:
        return self.args.namespace or self.context.namespace

    @property
    def cluster(self) -> str:
        context = f" (context {self.context.name})" if self.context.name else ""
        return f"the cluster at {self.configuration.host}{context}"

    @property
    def wants_data(self) -> bool:
        return self.args.output in ("json", "yaml")

    def print_data(self, value: object, *, one_of_many: bool = False) -> None:
        print_data(value, self.args.output, one_of_many=one_of_many)

    def age(self, since: datetime) -> str:
        return age(self.began - since)

    def to_paste(self, command: Sequence[str]) -> str:
        """A kubectl or va-guard command, with the flags that make it reach this cluster."""
        given = {"--kubeconfig": self.args.kubeconfig, "--context": self.args.context}
        flags = (word for flag, value in given.items() if value for word in (flag, value))
        return shlex.join([*command, *flags])

    async def renew_credentials(self) -> None:
        """The client asks a kubeconfig's credential plugin only once, and its tokens expire."""
        # The context is named, since the current one may be another cluster's by now.
        await kubeconfig.load(self.configuration, self.args.kubeconfig, self.context.name)


def run(command: Callable[[Session], Awaitable[Exit]], args: Namespace) -> Exit:
    """Raises Failure for a bad kubeconfig, and for any request that the command lets fail."""
    return asyncio.run(_run(command, args))


async def _run(command: Callable[[Session], Awaitable[Exit]], args: Namespace) -> Exit:
    configuration = Configuration()
    context = await kubeconfig.load(configuration, args.kubeconfig, args.context)
    async with ApiClient(configuration) as client:
        api = Api(client, page_size=_PAGE_SIZE)
        try:
            return await command(Session(args, api, configuration, context, await api.time()))
        except OddObject as error:
            raise Failure(Exit.NOT_DONE, str(error)) from None
        except ApiError as error:
            line = {
                None: f"cannot reach the cluster at {configuration.host}: {error.cause}",
                401: f"the cluster at {configuration.host} does not accept your credentials",
                403: f"missing right: {error.cause} (run this as a cluster admin)",
            }.get(error.status, str(error))
            raise Failure(Exit.NO_ACCESS, line) from None


async def unless_forbidden(request: Awaitable[T]) -> T | None:
    """Returns None if the request is refused. Use it for data that a command can do without."""
    try:
        return await request
    except ApiError as error:
        if error.status != 403:
            raise
        return None
