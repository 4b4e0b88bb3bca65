"""`make demo`: the main situations, each with plain KubeSpawner and with the guard."""

import asyncio
import textwrap
from dataclasses import dataclass

from testbed import situations as s
from testbed.bed import Bed
from testbed.cluster.truth import CLOUD_DIRECTOR, EBS, NFS, RBD, Driver
from testbed.hub.process import PLAIN
from testbed.processes import main

START_TIMEOUT = 120


@dataclass
class Scene:
    title: str
    arrange: object
    driver: Driver
    starts_on: str | None
    """Where the docs say that the guard starts the server; None if it must fail."""
    says: str | None
    """None for nothing at all, and empty if a repair can be over before the guard speaks."""


SCENES = [
    Scene("A healthy restart", s.clean_stop, EBS, "new", None),
    Scene("The unmount is stuck on a healthy node", s.stuck_unmount, EBS, "old", "starting there"),
    Scene("The same, NFS, and the node is full", s.stuck_unmount_on_full_node, NFS, "new", "moved"),
    Scene(
        "The same, a block device, and the node is full",
        s.stuck_unmount_on_full_node,
        EBS,
        None,
        "could damage them",
    ),
    Scene("A file viewer has the claim open", s.open_in_viewer, EBS, "old", "the program"),
    Scene("The controller forgot an attachment", s.forgotten_attachment, EBS, "old", "there"),
    Scene("The old node has no pod address left", s.no_pod_address_left, EBS, "new", "another"),
    Scene("The node was powered off", s.node_powered_off, EBS, "new", ""),
    Scene("The cloud deleted the node", s.node_deleted, EBS, "new", "moved"),
    Scene(
        "The node was deleted, and the detach fails", s.node_deleted, CLOUD_DIRECTOR, "new", "moved"
    ),
    Scene("The node is cut off, and still writing", s.node_cut_off, RBD, None, "not responding"),
]


async def play(bed, hub, scene, is_pinned=False):
    student = await bed.student(hub, scene.driver)
    await scene.arrange(student)
    # A simulated container starts at once, so a pinned spawn can end before its page is open.
    student.a.starts_pods = not is_pinned
    spawn = await student.begin_spawn(start_timeout=START_TIMEOUT)
    if is_pinned:
        await spawn.until_it_says(scene.says)
        student.a.starts_pods = True
    await spawn
    where = ("old" if student.node() is student.a else "new") if spawn.succeeded else None
    return student, spawn, where


def show(label, text):
    indent = " " * 11
    print(textwrap.fill(text, 100, initial_indent=f"  {label:>7}  ", subsequent_indent=indent))


def report(name, spawn, where):
    ending = f"started on the {where} node in" if where else "FAILED after"
    print(f"  {name}: {ending} {spawn.seconds:.1f} s")
    warnings = [e for e in spawn.events if e.get("raw_event", {}).get("type") == "Warning"]
    shown = [e for e in spawn.events if e["message"] in spawn.guard_messages] or warnings[-1:]
    first_times = {e.get("raw_event", e)["message"]: e["at"] for e in reversed(shown)}
    for message, at in sorted(first_times.items(), key=lambda item: item[1]):
        show(f"{at:.1f} s", message)
    if spawn.failure:
        show("end", spawn.failure)


async def demo():
    print(
        "Starting a real Kubernetes control plane and two real hubs. Nodes and disks are simulated."
    )
    async with Bed(default_timers=True) as bed:
        plain = await bed.start_hub(PLAIN + "c.Spawner.consecutive_failure_limit = 0", rights=None)
        guarded = await bed.start_hub()
        print(
            f"Playing {len(SCENES)} situations at once. A spawn gets {START_TIMEOUT} s.", flush=True
        )
        plays = [
            asyncio.gather(play(bed, plain, x), play(bed, guarded, x, x.starts_on == "old"))
            for x in SCENES
        ]
        faults = []
        for scene, both in zip(SCENES, plays, strict=True):
            (_, without, plain_where), (student, spawn, where) = await both
            print(f"\n{scene.title} ({scene.driver.name})")
            report("Plain KubeSpawner", without, plain_where)
            report("With the guard", spawn, where)
            for line in student.log()[-1:]:
                print(f"  {'log':>7}  {line.partition('] ')[2]}", flush=True)
            said = " ".join(spawn.guard_messages)
            if where != scene.starts_on or not (
                not said if scene.says is None else scene.says in said
            ):
                faults.append(f"not as documented: {scene.title}")
        faults += map(str, bed.cluster.truth.take_harms() + bed.cluster.crashes)
    print("", *faults or ["The guard did what the docs say, and no disk came to harm."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    main(demo())
