"""What the admission policies cost the hub, and everyone else, as the cluster's PVs grow."""

import asyncio
from collections import defaultdict
from statistics import median
from time import monotonic

from jupyterhub_va_guard.kube.rights import LABEL_VALUE, label_key
from testbed.bed import Bed
from testbed.control_plane.client import Client, Refused, path
from testbed.processes import main, until

from .ballast import DRIVER
from .report import table, target

SIZES, ON_THE_NODE = (200, 2000, 10000), 30
ROUNDS, OTHERS_WRITES, HUBS_WRITES = 3, 100, 3
_ENTRIES = [f"kubernetes.io/csi/{DRIVER.name}^vol-{number}" for number in range(ON_THE_NODE)]


async def _add_volumes(client, numbers, namespace):
    numbers = iter(numbers)

    async def work():
        for number in numbers:
            spec = {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "1Gi"},
                "claimRef": {"namespace": namespace, "name": f"claim-{number}"},
                "csi": {"driver": DRIVER.name, "volumeHandle": f"vol-{number}"},
            }
            metadata = {"name": f"pv-{number}", "labels": {"testbed/ballast": ""}}
            await client.create("persistentvolumes", {"metadata": metadata, "spec": spec})

    await asyncio.gather(*(work() for _ in range(16)))


def _writes(metadata):
    """The hub has the first PV alone, since the policy takes longer over other people's."""
    return {
        "attachment": (path("volumeattachments", "timed"), {"metadata": metadata}),
        "node": (
            path("nodes", "timed/status"),
            {"metadata": metadata, "status": {"volumesInUse": _ENTRIES[1:]}},
        ),
    }


async def _milliseconds(client, write):
    began = monotonic()
    await client.request("PATCH", *write, dryRun="All")
    return 1000 * (monotonic() - began)


async def _measure_size(bed, hub, namespace):
    """Medians by (who, policies on, kind). On and off alternate, so that drift hits both."""
    plain = _writes({"finalizers": []})
    labelled = _writes({"finalizers": [], "labels": {label_key(namespace): LABEL_VALUE}})
    times = defaultdict(list)

    async def refusal():
        try:
            await _milliseconds(hub, plain["node"])
        except Refused as error:
            return str(error)
        return ""

    for policies_on in (True, False) * ROUNDS:
        await bed.grant(namespace)
        if not policies_on:
            await bed.client.delete("validatingadmissionpolicybindings", None)

        async def is_in_force(policies_on=policies_on):
            said = await refusal()
            return label_key(namespace) in said if policies_on else not said

        await until(is_in_force, "the API server to reload its policies")
        for kind in plain:
            for who, client, write, count in (
                ("others", bed.client, plain[kind], OTHERS_WRITES),
                ("hub", hub, labelled[kind], HUBS_WRITES),
            ):
                samples = [await _milliseconds(client, write) for _ in range(count)]
                times[who, policies_on, kind] += samples
    return {key: median(samples) for key, samples in times.items()}


async def measure():
    async with Bed(default_timers=True) as bed:
        namespace = await bed.new_namespace()
        hub = Client(bed.control_plane.url, await bed.control_plane.token(namespace, "hub"))
        rows, kinds = [], ("attachment", "node")
        # It would spend the time looking for the claims of these PVs.
        with bed.control_plane.controller_manager.paused():
            metadata = {"name": "timed", "labels": {"testbed/ballast": ""}}
            attached = [{"name": entry, "devicePath": ""} for entry in _ENTRIES]
            status = {"volumesInUse": _ENTRIES, "volumesAttached": attached}
            await bed.client.create("nodes", {"metadata": metadata, "status": status})
            source = {"persistentVolumeName": "pv-0"}
            spec = {"attacher": DRIVER.name, "nodeName": "timed", "source": source}
            metadata["finalizers"] = ["external-attacher/ballast"]
            await bed.client.create("volumeattachments", {"metadata": metadata, "spec": spec})
            await _add_volumes(bed.client, [0], namespace)
            for had, size in zip((1, *SIZES), SIZES, strict=False):
                await _add_volumes(bed.client, range(had, size), "others")
                ms = await _measure_size(bed, hub, namespace)
                cells = [
                    f"{ms[who, False, kind]:.1f} to {ms[who, True, kind]:.1f}"
                    for who in ("others", "hub")
                    for kind in kinds
                ]
                rows.append([f"{size:,}", *cells])
        await hub.session.close()
    header = [f"{who}: {kind}" for who in ("Others", "Hub") for kind in kinds]
    table("Milliseconds a write, without and with the policies", ["PVs", *header], rows)
    print()
    extra = max(ms["others", True, kind] - ms["others", False, kind] for kind in kinds)
    target(f"others pay at most 1 ms more among {SIZES[-1]:,} PVs ({extra:.2f})", extra <= 1)


if __name__ == "__main__":
    main(measure())
