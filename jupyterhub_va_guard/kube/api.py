"""Requests to the API server: raw JSON, a deadline on each, and one type of error.

The client's generated methods decode into models, which blocks the hub's only event loop five
times as long, and they do not raise on a 403 when asked for raw JSON.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import aiohttp

from ..rules import timings

# The client is slow to import, and `va-guard rbac` does not need it.
if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient

Json = dict[str, Any]
T = TypeVar("T")

USER_AGENT = "va-guard"
_READ_ATTEMPTS = 3
_JSON = "application/json"
_TABLE = f"{_JSON};as=Table;g=meta.k8s.io;v=v1"
_METADATA = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_BRIEF_PAGE_SIZE = 10_000


@dataclass(frozen=True, slots=True)
class Kind:
    group: str
    resource: str
    namespaced: bool = False

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        parts = ["apis", self.group, "v1"] if self.group else ["api", "v1"]
        if namespace:
            parts += ["namespaces", namespace]
        parts += [self.resource, name] if name else [self.resource]
        return "".join(f"/{quote(part, safe='')}" for part in parts)


CLAIMS = Kind("", "persistentvolumeclaims", namespaced=True)
PODS = Kind("", "pods", namespaced=True)
EVENTS = Kind("", "events", namespaced=True)
VOLUMES = Kind("", "persistentvolumes")
NODES = Kind("", "nodes")
ATTACHMENTS = Kind("storage.k8s.io", "volumeattachments")
CSI_NODES = Kind("storage.k8s.io", "csinodes")
CSI_DRIVERS = Kind("storage.k8s.io", "csidrivers")
LEASES = Kind("coordination.k8s.io", "leases", namespaced=True)
LEASE_NAMESPACE = "kube-node-lease"


class ApiError(Exception):
    """A request failed. With no `status`, there was no answer."""

    def __init__(
        self,
        request: str,
        cause: str,
        status: int | None = None,
        details: Json | None = None,
        retry_after: float = 0.0,
    ) -> None:
        super().__init__(f"{request}: {cause}")
        self.cause, self.status, self.details = cause, status, details or {}
        self.retry_after = retry_after

    @property
    def is_refusal(self) -> bool:
        """Whether RBAC or an admission policy refused the request."""
        return self.status in (403, 422)

    @property
    def may_have_happened(self) -> bool:
        return self.status is None or self.status >= 500


async def together(requests: Iterable[Awaitable[T]]) -> list[T]:
    """Like gather, but the first error also cancels the others."""
    tasks = [asyncio.ensure_future(request) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class Api:
    def __init__(self, client: "ApiClient", *, page_size: int) -> None:
        client.user_agent = USER_AGENT
        self._client, self._page_size = client, page_size

    async def get(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        """None only if the API server itself says that this very object does not exist."""
        try:
            return await self.read(kind.path(namespace, name))
        except ApiError as error:
            if error.status == 404 and error.details.get("name") == name:
                return None
            raise

    async def find(self, kind: Kind, name: str, namespace: str | None = None) -> Json | None:
        """Like `get`, but it needs only the right to list."""
        named = self.items(kind, namespace, fieldSelector=f"metadata.name={name}")
        return next(iter([item async for item in named]), None)

    async def time(self) -> datetime:
        """The time on the API server's clock, which also sets creationTimestamp."""
        async with self._response("GET", "/version", {}, timings.REQUEST_TIMEOUT) as response:
            await response.read()
            return parsedate_to_datetime(response.headers["Date"])

    def pages(self, kind: Kind, namespace: str | None = None, **query: str) -> AsyncIterator[Json]:
        return self._pages(kind, namespace, query, _JSON)

    async def metadata(self, kind: Kind, namespace: str | None) -> list[Json]:
        """Only the metadata of each object."""
        pages = self._pages(kind, namespace, {}, _METADATA)
        return [item["metadata"] async for page in pages for item in page["items"]]

    async def table(self, kind: Kind) -> list[Json]:
        """The rows that `kubectl get` shows, each by the names of its columns."""
        rows = []
        async for page in self._pages(kind, None, {"includeObject": "None"}, _TABLE):
            columns = [column["name"] for column in page["columnDefinitions"]]
            rows += [dict(zip(columns, row["cells"], strict=True)) for row in page["rows"]]
        return rows

    async def _pages(
        self, kind: Kind, namespace: str | None, query: dict[str, str], accept: str
    ) -> AsyncIterator[Json]:
        query["limit"] = str(self._page_size if accept == _JSON else _BRIEF_PAGE_SIZE)
        key = "rows" if accept == _TABLE else "items"
        while True:
            page = await self.read(kind.path(namespace), query, accept)
            if accept != _JSON and page.get(key, ()) is None:
                page[key] = []  # The brief forms have null for an empty list.
            if not (isinstance(page.get(key), list) and isinstance(page.get("metadata"), dict)):
                raise ApiError(f"list {kind.resource}", "the answer is not a list")
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def items(
        self, kind: Kind, namespace: str | None = None, **query: str
    ) -> AsyncIterator[Json]:
        async for page in self.pages(kind, namespace, **query):
            for item in page["items"]:
                yield item

    async def watch(
        self, kind: Kind, namespace: str | None, version: str, seconds: int, **query: str
    ) -> AsyncGenerator[Json | None, None]:
        """Yields None once the watch is open, and then its events.

        If it expires, that raises a 410.
        """
        query |= {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        path = kind.path(namespace)
        async with self._response("GET", path, query, seconds + 10) as response:
            yield None
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    status = event["object"]
                    raise ApiError(f"watch {kind.resource}", status["message"], status["code"])
                yield event

    async def read(
        self, path: str, query: dict[str, str] | None = None, accept: str = _JSON
    ) -> Json:
        """A GET, tried again while the server is busy or failing."""
        for attempt in range(1, _READ_ATTEMPTS):
            try:
                return await self.request("GET", path, query=query, accept=accept)
            except ApiError as error:
                if error.status not in (429, 500, 502, 503):
                    raise
                await asyncio.sleep(error.retry_after or timings.FIRST_RETRY * attempt)
        return await self.request("GET", path, query=query, accept=accept)

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        query: dict[str, str] | None = None,
        accept: str = _JSON,
    ) -> Json:
        """One attempt. Writes are never repeated, because their evidence ages."""
        async with self._response(
            method, path, query or {}, timings.REQUEST_TIMEOUT, body, accept
        ) as response:
            answer = json.loads(await response.read())
            if not (isinstance(answer, dict) and answer):
                raise ValueError("the answer is not a Kubernetes object")
            return answer

    @asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        query: dict[str, str],
        seconds: float,
        body: Json | None = None,
        accept: str = _JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        request = f"{method} {path}"
        content_type = _JSON
        if method == "PATCH":
            content_type = "application/merge-patch+json"
        if "fieldManager" in query:
            content_type = "application/apply-patch+yaml"
        try:
            async with await self._client.call_api(
                path,
                method,
                query_params=list(query.items()),
                header_params={"Accept": accept, "Content-Type": content_type},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=seconds,
            ) as response:
                if not response.ok:
                    raise await _error_in(response, request)
                yield response
        except TimeoutError:
            raise ApiError(request, f"no answer in {seconds:g} s") from None
        except ApiError:
            raise
        except Exception as error:
            # A gateway can answer anything, and the client reads its token from a file each time.
            raise ApiError(request, str(error) or type(error).__name__) from error


async def _error_in(response: aiohttp.ClientResponse, request: str) -> ApiError:
    """The API server's own errors come as a Status object. Throttling and gateways send others."""
    status: Json = {}
    with suppress(ValueError, TypeError):
        status = dict(json.loads(await response.read()))
    cause = str(status.get("message") or f"{response.status} {response.reason}")
    wait, details = response.headers.get("Retry-After", ""), status.get("details")
    pause = float(wait) if wait.isdecimal() else 0.0
    return ApiError(
        request, cause, response.status, details if isinstance(details, dict) else None, pause
    )
