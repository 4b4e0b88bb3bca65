"""`make playground`: a guarded hub to open in a browser, with a few troubles under way."""

import argparse
import asyncio
import shutil

from testbed import situations as s
from testbed.bed import Bed
from testbed.cluster.truth import EBS, RBD
from testbed.control_plane.programs import BIN
from testbed.hub.process import SCHOOL, SPAWNER
from testbed.hub.roommates import roommates
from testbed.processes import main, until

CONFIG = SPAWNER + SCHOOL + 'c.VAGuard.contact = "the help desk (help@school.example)"'
STORIES = {
    "admin": "sees everyone, under Volumes",
    "teacher": "sees the group `class` alone: ada, dee and eve",
    "ada": "is locked out: the node is cut off, and may still be writing",
    "bob": "has a server on that node, which the hub shows as running",
    "cy": "starts on the node where the volume is stuck",
    "dee": "could not start a second server beside the first",
    "eve": "waits: the storage system cannot detach the volume",
    "fay": "was saved: the guard freed the volume from a node that was switched off",
}


async def arrange(bed):
    """The hub, once each story has come about."""
    hub = await bed.start_hub(CONFIG, namespace=await bed.new_namespace("jhub"))
    for name in ("worker-1", "worker-2"):
        await bed.cluster.add_node(name)

    async def lost_node():
        ada, _ = await roommates(bed, hub, {"ada": RBD, "bob": RBD})
        await bed.cluster.add_node(f"{ada.zone}-b", ada.zone)
        await s.node_cut_off(ada)

    async def stuck_unmount():
        await s.stuck_unmount(await bed.student(hub, EBS, "cy"))

    async def second_server():
        dee = await bed.student(hub, EBS, "dee")
        await dee.a.fill()
        await dee.spawn("gpu", start_timeout=20)

    async def failing_detach():
        eve = await bed.student(hub, EBS, "eve")
        await s.detach_failing(eve)
        await eve.begin_spawn()

    async def rescue():
        fay = await bed.student(hub, EBS, "fay")
        await s.node_powered_off(fay)
        await fay.spawn()

    async def shows_every_trouble():
        return len((await hub.api("GET", "/va-guard"))[1]["now"] or ()) == 4

    await asyncio.gather(lost_node(), stuck_unmount(), second_server(), failing_detach(), rescue())
    await hub.api("POST", "/groups/class/users", {"users": ["ada", "dee", "eve"]})
    await until(shows_every_trouble, "the hub's page to show every trouble")
    return hub


async def playground(screenshot):
    async with Bed() as bed:
        print("Getting some volumes stuck, which takes about a minute...", flush=True)
        hub = await arrange(bed)
        if screenshot:
            return await _photograph(hub, screenshot)
        print(f"\nOpen {hub.url}/hub/va-guard as admin. Any password will do. The users:")
        for name, story in STORIES.items():
            print(f"  {name:8} {story}")
        print(f"\nexport KUBECONFIG={bed.control_plane.kubeconfig} PATH={BIN}:$PATH")
        print(f"The namespace is jhub, and the hub's log is {hub.process.log}")
        print("Ctrl-C ends it all.", flush=True)
        await asyncio.Future()


async def _photograph(hub, file):
    from testbed.hub.browser import open_browser

    async with open_browser(shutil.which("chromium")) as browser:
        page = await browser.logged_in(hub, "admin", "va-guard", width=1200)
        await page.screenshot(path=file, full_page=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make playground ARGS=")
    parser.add_argument("--screenshot", metavar="FILE", help="save the admin's page, and end")
    main(playground(parser.parse_args().screenshot))
