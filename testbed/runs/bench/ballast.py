"""Objects that only make the cluster large. The simulated driver does not see them."""

import asyncio
from itertools import cycle

from testbed.cluster.events import timestamp
from testbed.cluster.truth import Disk, Driver

DRIVER = Driver("ballast.csi.example.com")
_NODES = 200
_LABELS = {"testbed/ballast": ""}


def _disk(number):
    return Disk(DRIVER, f"vol-{number:017}", f"pvc-{number:036}")


async def _for_each(numbers, create):
    numbers = iter(numbers)

    async def work():
        for number in numbers:
            await create(number, _disk(number))

    await asyncio.gather(*(work() for _ in range(16)))


async def add_attachments(client, numbers):
    async def create(number, disk):
        node = f"ballast-{number % _NODES}"
        metadata = {
            "name": disk.attachment_name(node),
            "labels": _LABELS,
            "annotations": {"csi.alpha.kubernetes.io/node-id": f"vm-{node}"},
            "finalizers": ["external-attacher/ballast-csi-example-com"],
        }
        source = {"persistentVolumeName": disk.volume}
        spec = {"attacher": DRIVER.name, "nodeName": node, "source": source}
        await client.create("volumeattachments", {"metadata": metadata, "spec": spec})
        status = {"attached": True, "attachmentMetadata": {"devicePath": "/dev/xvdba"}}
        await client.patch("volumeattachments", f"{metadata['name']}/status", {"status": status})

    await _for_each(numbers, create)


async def add_nodes(client, attachments):
    """Each lists the volumes of its attachments. They report nothing, and so go NotReady."""
    for first in range(_NODES):
        entries = [_disk(number).entry for number in range(first, attachments, _NODES)]
        attached = [{"name": entry, "devicePath": ""} for entry in entries]
        status = {"volumesInUse": entries, "volumesAttached": attached}
        metadata = {"name": f"ballast-{first}", "labels": _LABELS}
        await client.create("nodes", {"metadata": metadata, "status": status})


async def add_live_nodes(bed, count, attachments):
    """Cordoned, and kept Ready by a Lease that each renews every 10 s."""
    names = [f"ballast-{number}" for number in range(count)]
    images = [{"names": [f"registry.example/image-{n}@sha256:{n:064}"]} for n in range(30)]

    async def create(number, _):
        named = {"metadata": {"name": names[number], "labels": _LABELS}}
        entries = [_disk(n).entry for n in range(number, attachments, count)]
        status = {
            "conditions": [{"type": "Ready", "status": "True"}],
            "volumesInUse": entries,
            "volumesAttached": [{"name": entry, "devicePath": ""} for entry in entries],
            "images": images,
        }
        spec = {"drivers": [{"name": DRIVER.name, "nodeID": f"vm-{names[number]}"}]}
        await bed.client.create("csinodes", named | {"spec": spec})
        await bed.client.create("leases", named | {"spec": {}}, "kube-node-lease")
        await bed.client.create(
            "nodes", named | {"spec": {"unschedulable": True}, "status": status}
        )

    async def renew():
        for name in cycle(names):
            renewal = {"spec": {"renewTime": timestamp(micro=True)}}
            patch = bed.client.patch("leases", name, renewal, "kube-node-lease")
            await asyncio.gather(patch, asyncio.sleep(10 / count))

    await _for_each(range(count), create)
    bed.cluster.run_in_background(renew())


async def add_claims(client, namespace, numbers):
    """Bound to the volumes of the attachments with the same numbers."""

    async def create(number, disk):
        name, size = f"claim-user-{number}", {"storage": "1Gi"}
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        annotations = {"hub.jupyter.org/username": f"user-{number}"}
        claim = {
            "metadata": {"name": name, "labels": _LABELS, "annotations": annotations},
            "spec": {**common, "resources": {"requests": size}, "volumeName": disk.volume},
        }
        uid = (await client.create("persistentvolumeclaims", claim, namespace))["metadata"]["uid"]
        spec = {
            **common,
            "capacity": size,
            "claimRef": {"namespace": namespace, "name": name, "uid": uid},
            "csi": {"driver": DRIVER.name, "volumeHandle": disk.handle},
        }
        await client.create("persistentvolumes", {"metadata": {"name": disk.volume}, "spec": spec})

    await _for_each(numbers, create)


async def add_servers(client, namespace, numbers):
    """Pods of a real server's size, each on the node that has the claim of the same number."""
    environment = [{"name": f"COURSE_SETTING_{n}", "value": "x" * 40} for n in range(45)]

    async def create(number, _):
        user = {"hub.jupyter.org/username": f"user-{number}"}
        labels = _LABELS | user | {"hub.jupyter.org/servername": ""}
        metadata = {"name": f"jupyter-user-{number}", "labels": labels, "annotations": user}
        claim = {"claimName": f"claim-user-{number}"}
        spec = {
            "nodeName": f"ballast-{number % _NODES}",
            "containers": [{"name": "notebook", "image": "server", "env": environment}],
            "volumes": [{"name": "home", "persistentVolumeClaim": claim}],
        }
        await client.create("pods", {"metadata": metadata, "spec": spec}, namespace)
        running = {"status": {"phase": "Running"}}
        await client.patch("pods", f"{metadata['name']}/status", running, namespace)

    await _for_each(numbers, create)
