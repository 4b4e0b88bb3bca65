"""Events as client-go's recorder writes them: a repeat keeps its name, and its count rises."""

import asyncio
from datetime import UTC, datetime, timedelta
from time import time_ns


def timestamp(skew=0, micro=False):
    now = datetime.now(UTC) + timedelta(seconds=skew)
    return now.strftime("%Y-%m-%dT%H:%M:%S.%fZ" if micro else "%Y-%m-%dT%H:%M:%SZ")


def reference(kind, metadata):
    known = {key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata}
    return {"apiVersion": "v1", "kind": kind, **known}


class Recorder:
    def __init__(self, client, component, host=""):
        self._client, self._component, self._host = client, component, host
        self._recorded = {}
        self._in_order = asyncio.Lock()

    async def record(self, about, kind, reason, message, skew=0):
        now, namespace = timestamp(skew), about.get("namespace", "default")
        key = about["uid"], about.get("fieldPath"), reason, message
        async with self._in_order:
            event = self._recorded.get(key) or {
                "metadata": {"name": f"{about['name']}.{time_ns():x}"},
                "involvedObject": about,
                "type": kind,
                "reason": reason,
                "message": message,
                "source": {"component": self._component, "host": self._host},
                "reportingComponent": self._component,
                "reportingInstance": self._host,
                "firstTimestamp": now,
                "count": 0,
            }
            repeat = {"count": event["count"] + 1, "lastTimestamp": now}
            self._recorded[key] = event | repeat
            name = event["metadata"]["name"]
            if not (event["count"] and await self._client.patch("events", name, repeat, namespace)):
                await self._client.create("events", event | repeat, namespace)
