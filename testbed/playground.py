"""`make playground`: a guarded hub to open in a browser, with users whose volumes are stuck."""

import asyncio

from . import situations as s
from .bed import Bed
from .processes import main
from .programs import BIN
from .truth import EBS, RBD

USERS = {
    "pinned": (s.stuck_unmount, EBS, "starts on the node where the volume is stuck"),
    "refused": (s.stuck_unmount_on_full_node, EBS, "waits: the disk is mounted on a full node"),
    "shared": (s.open_in_viewer_on_full_node, EBS, "waits until you delete the viewer's pod"),
    "stranded": (s.node_cut_off, RBD, "waits for a node that is cut off and still writing"),
}


async def playground():
    async with Bed() as bed:
        hub = await bed.start_hub(namespace=await bed.new_namespace("jhub"))
        for name in ("worker-1", "worker-2"):
            await bed.cluster.add_node(name)

        async def arrange(name, situation, driver, _):
            await situation(await bed.student(hub, driver, name))

        print("Getting some volumes stuck...", flush=True)
        await asyncio.gather(*(arrange(name, *how) for name, how in USERS.items()))
        print(f"\nThe hub is at {hub.url}/ and takes any name and password. Try these names:")
        for name, (*_, story) in USERS.items():
            print(f"  {name:9} {story}")
        print(f"\nexport KUBECONFIG={bed.control_plane.kubeconfig} PATH={BIN}:$PATH")
        print(f"The namespace is jhub, and the hub's log is {hub.process.log}")
        print("Ctrl-C ends it all.", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    main(playground())
