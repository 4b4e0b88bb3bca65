"""The truth about real nodes' disks, from the kernel's mounts and from what is on them."""

import asyncio
import shutil
import tempfile
from itertools import combinations
from pathlib import Path

from testbed.cluster.truth import MOUNTED_TWICE, Truth


class KernelTruth(Truth):
    """A disk is a folder, since no namespace confines a block device.

    One that is pulled while it is mounted counts as harm, but its I/O does not fail. The next
    machine gets a copy, so what the old one writes from then on is lost.
    """

    def __init__(self, parent):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.acknowledged = self.folder / "acknowledged"
        self.acknowledged.mkdir()
        self.nodes = {}
        """By their machine."""
        self._latest, self._copies, self._mounted_twice = {}, {}, set()

    def plug(self, machine, disk):
        super().plug(machine, disk)
        self._forget_unplugged_copies()
        if (machine, disk) not in self._copies:
            if disk not in self._latest:
                self._latest[disk] = self._format(disk)
            elif any(other is disk for _, other in self._copies):
                copy = self._new_folder()
                self._latest[disk] = shutil.copytree(self._latest[disk], copy, dirs_exist_ok=True)
            self._copies[machine, disk] = self._latest[disk]
        self._device(machine, disk).unlink(missing_ok=True)
        self._device(machine, disk).symlink_to(f"/disks/{self._copies[machine, disk].name}")

    def unplug(self, machine, disk, named=None):
        super().unplug(machine, disk, named)
        self._device(machine, disk).unlink(missing_ok=True)
        self._forget_unplugged_copies()

    def is_mounted(self, machine, disk):
        copy = self._copies.get((machine, disk))
        return bool(copy) and copy.name in self.nodes[machine].disk_mounts().values()

    async def watch_for_double_mounts(self):
        """A server runs for far longer than this pause."""
        while True:
            self._find_double_mounts()
            await asyncio.sleep(0.1)

    def take_harms(self):
        self._find_double_mounts()
        return super().take_harms()

    def inspect(self):
        """The acknowledged records that disks lack. Every machine must be off; the disks go."""
        latest, self._latest, self._copies = self._latest, {}, {}
        return [fault for disk, copy in latest.items() for fault in self._faults(disk, copy)]

    def _faults(self, disk, copy):
        stored = (copy / "records").read_text()
        acknowledged = (self.acknowledged / disk.volume).read_text()
        if lost := set(acknowledged.splitlines()) - set(stored.splitlines()):
            yield f"acknowledged records are lost: {len(lost)} from {disk.volume}"

    def _find_double_mounts(self):
        live = [
            (machine, disk)
            for machine, disk in self._copies
            # A machine whose disk was unplugged would get only errors from it.
            if (machine in disk.plugged_into or not disk.driver.unplugs)
            and self.is_mounted(machine, disk)
        ]
        for (first, disk), (second, same) in combinations(live, 2):
            if disk is same and (first, second, disk) not in self._mounted_twice:
                self._mounted_twice.add((first, second, disk))
                self._harm(MOUNTED_TWICE, disk, first)

    def _forget_unplugged_copies(self):
        for machine, disk in list(self._copies):
            if machine not in disk.plugged_into and not self.is_mounted(machine, disk):
                del self._copies[machine, disk]

    def _device(self, machine, disk):
        return self.nodes[machine].root / "dev/disks" / disk.handle

    def _new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def _format(self, disk):
        """It holds its own name, by which a server acknowledges its records."""
        folder = self._new_folder()
        (folder / "volume").write_text(f"{disk.volume}\n")
        (folder / "records").touch()
        (self.acknowledged / disk.volume).touch()
        return folder
