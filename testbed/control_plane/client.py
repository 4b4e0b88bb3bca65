"""The test bed's own Kubernetes client. It shares no code with the guard that it judges."""

import asyncio
import contextlib
import json

import aiohttp

_GROUPS = {
    "volumeattachments": "storage.k8s.io",
    "csinodes": "storage.k8s.io",
    "csidrivers": "storage.k8s.io",
    "storageclasses": "storage.k8s.io",
    "leases": "coordination.k8s.io",
    "priorityclasses": "scheduling.k8s.io",
    "deployments": "apps",
    **dict.fromkeys(
        ("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
        "rbac.authorization.k8s.io",
    ),
    **dict.fromkeys(
        ("validatingadmissionpolicies", "validatingadmissionpolicybindings"),
        "admissionregistration.k8s.io",
    ),
}


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


@contextlib.contextmanager
def unless_overtaken():
    """The object changed, or was replaced by another of its name; the next round sees that."""
    try:
        yield
    except Refused as refusal:
        if refusal.status not in (409, 422):
            raise


def path(resource, name=None, namespace=None):
    root = f"/apis/{_GROUPS[resource]}/v1" if resource in _GROUPS else "/api/v1"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{resource}" + (f"/{name}" if name else "")


class Client:
    """A `name` may end in a subresource, as in "worker-1/status"."""

    def __init__(self, url, token):
        self.session = aiohttp.ClientSession(
            url,
            headers={"Authorization": f"Bearer {token}"},
            connector=aiohttp.TCPConnector(ssl=False, limit=0),
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=2**21,
        )

    async def request(self, method, url, body=None, **params):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body)
        async with self.session.request(
            method, url, data=data, params=params, headers={"Content-Type": kind}
        ) as response:
            answer = await response.json()
            if not response.ok:
                raise Refused(response.status, answer.get("message"))
            return answer

    async def _unless_missing(self, *request):
        try:
            return await self.request(*request)
        except Refused as refusal:
            if refusal.status != 404:
                raise

    async def get(self, resource, name, namespace=None):
        return await self._unless_missing("GET", path(resource, name, namespace))

    async def list(self, resource, namespace=None, **params):
        return (await self.request("GET", path(resource, None, namespace), **params))["items"]

    async def create(self, resource, body, namespace=None):
        return await self.request("POST", path(resource, None, namespace), body)

    async def patch(self, resource, name, body, namespace=None):
        return await self._unless_missing("PATCH", path(resource, name, namespace), body)

    async def delete(self, resource, name, namespace=None, **options):
        return await self._unless_missing("DELETE", path(resource, name, namespace), options)


class Mirror(dict):
    """Every object of one kind, by name or by (namespace, name), kept up by a watch."""

    def __init__(self, client, resource, on_change):
        self._client, self._resource, self._on_change = client, resource, on_change

    async def follow(self):
        url, query = path(self._resource), {"labelSelector": "!testbed/ballast"}
        while True:
            listing = await self._client.request("GET", url, **query)
            listed = {_key(item): item for item in listing["items"]}
            for key in self.keys() - listed.keys():
                self._apply("DELETED", self[key])
            for item in listed.values():
                self._apply("ADDED", item)
            watch = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
            async with self._client.session.get(url, params=query | watch) as response:
                async for line in response.content:
                    event = json.loads(line)
                    if event.get("type", "ERROR") == "ERROR":
                        break
                    self._apply(event["type"], event["object"])
            await asyncio.sleep(0.1)

    def _apply(self, change, item):
        if change == "DELETED":
            self.pop(_key(item), None)
        else:
            self[_key(item)] = item
        self._on_change(item)


def _key(item):
    metadata = item["metadata"]
    return (
        (metadata["namespace"], metadata["name"]) if "namespace" in metadata else metadata["name"]
    )
