"""A real node, in namespaces and cgroups of its own. `boot.sh` is its process 1."""

import hashlib
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from testbed.cluster.node import Node
from testbed.cluster.truth import EBS, RBD
from testbed.control_plane import programs
from testbed.processes import Process, until

from . import cgroups, root, runtime, sandbox

_HERE = Path(__file__).parent
_JOIN_CGROUPS = (
    'echo "$CGROUPS" | while read -r c; do echo $$ >"$c/cgroup.procs" || exit; done && exec "$@"'
)
_POWERLESS = "--bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog"
_NAMESPACES = ["--mount", "--uts", "--ipc", "--pid", "--cgroup", "--fork", "--kill-child"]


class RealNode(Node):
    """It keeps the real pace, whichever it is given."""

    def __init__(self, bed, cluster, name, zone, provider, pace):
        super().__init__(cluster, name, zone, provider, pace, (EBS, RBD))
        self._link = bed.network.new_link()
        self.root = bed.folder / self._link.name
        self.log = self.root.with_suffix(".log")
        self._cgroups = [parent / self._link.name for parent in sandbox.own_cgroups()]
        self._process, self._busy = None, {"globalmount": [], "mount": []}
        kubeconfig = bed.control_plane.kubeconfig
        root.create(self.root, kubeconfig, bed.images, self.provider_id, self._link.pod_prefix)
        cluster.truth.nodes[self.machine] = self

    async def register(self):
        async def takes_pods():
            node = await self._client.get("nodes", self.name)
            self.uid = node and node["metadata"]["uid"]
            csi_node = await self._client.get("csinodes", self.name)
            drivers = (csi_node and csi_node["spec"].get("drivers")) or []
            return len(drivers) == len(self.drivers) and self._takes_pods()

        self.come_back()
        await self._process.until_ready(takes_pods)

    def notice(self, pod_uid=None):
        """A real kubelet has its own watches."""

    def stick_unmounts(self, on=True):
        self._keep_busy("globalmount", on)

    def keep_pod_mounts_busy(self, on=True):
        self._keep_busy("mount", on)

    def hang_unstages(self, on=True):
        fault = self.root / "faults/unstage-hangs"
        fault.touch() if on else fault.unlink()

    def kill_plugin(self, on=True):
        self.run("kill -KILL $(cat /run/plugin.pid)" if on else "echo >/run/revive-plugin")

    def run_out_of_addresses(self, on=True):
        root.configure_pod_network(self.root, self._link.pod_prefix, has_addresses=not on)

    def cut_off(self):
        self.machine.connected = False
        self._link.set(up=False)

    def power_off(self):
        """Every process is killed. The kernel lives on, so no write is lost."""
        self.machine.powered = False
        if self._process is None:
            return
        for name in self._busy:
            self._keep_busy(name, False)
        if self._process.is_running and (self.root / "pid").exists():
            with open(os.pidfd_open(self.pid)) as first:
                signal.pidfd_send_signal(first.fileno(), signal.SIGKILL)
                select.select([first], [], [])  # it ends last, and the mounts go with it
        self._process.kill()
        self._process = None
        (self.root / "pid").unlink(missing_ok=True)
        cgroups.remove(self._cgroups)

    def boot(self):
        root.remove_pod_network(self.root)
        self._power_on()

    def come_back(self):
        root.configure_pod_network(self.root, self._link.pod_prefix)
        self._power_on()

    async def until_next_report(self):
        def heartbeat():
            return self.ready_condition["lastHeartbeatTime"]

        last = heartbeat()
        await until(lambda: heartbeat() != last, f"{self.name}'s status tick")

    async def until_unmounted(self, disk):
        """And until the kubelet knows it, and has removed the mount point."""
        await super().until_unmounted(disk)
        folder = f"{disk.driver.name}/{hashlib.sha256(disk.handle.encode()).hexdigest()}"
        staging = self.root / "var/lib/kubelet/plugins/kubernetes.io/csi" / folder / "globalmount"
        await until(lambda: not staging.exists(), f"{self.name} to finish the unmount")

    @property
    def pid(self):
        return int((self.root / "pid").read_text())

    def disk_mounts(self):
        """From the kernel: each place where a disk is mounted, and that disk's folder."""
        if not (self.root / "pid").exists():
            return {}
        lines = Path(f"/proc/{self.pid}/mountinfo").read_text().splitlines()
        mounts = (line.split()[3:5] for line in lines if " - tmpfs disks " in line)
        return {Path(place): Path(source).name for source, place in mounts}

    def run(self, script):
        """Run shell commands in the node, and return their output."""
        command = ["nsenter", f"--target={self.pid}", "--all", "sh", "-c", script]
        return subprocess.check_output(command, text=True)

    async def _dismantle(self):
        if self._link:
            self._link.remove()
            self._link = None

    def _keep_busy(self, mount_name, on):
        """An open folder gives the kernel's own EBUSY, for the disks that are mounted now."""
        held = self._busy[mount_name]
        while held:
            os.close(held.pop())
        for place in self.disk_mounts() if on else ():
            if place.name == mount_name:
                held.append(os.open(f"/proc/{self.pid}/root{place}", os.O_RDONLY))

    def _power_on(self):
        self.machine.powered = self.machine.connected = True
        self._link.set(up=True)
        if self._process:
            return
        cgroups.create(self._cgroups)
        tools = [runtime.PREFIX / "usr/bin", runtime.PREFIX / "usr/sbin", programs.BIN]
        env = {
            "PATH": os.pathsep.join(map(str, [*tools, "/usr/sbin", "/usr/bin"])),
            "NAME": self.name,
            "ZONE": self.zone,
            "NODE_ID": self.machine.id,
            "ADDRESS": self._link.address,
            "DRIVERS": " ".join(driver.name for driver in self.drivers),
            "ROOT": self.root,
            "DISKS": self._cluster.truth.folder,
            "CGROUPS": cgroups.join(self._cgroups),
            "HIERARCHIES": " ".join(cgroups.hierarchies()),
            "PYTHON": sys.executable,
            "PLUGIN": _HERE / "plugin/serve.py",
        }
        shared = sorted({sys.base_prefix, sys.prefix, str(programs.CACHE), str(_HERE)} - {"/usr"})
        command = [
            *("sh", "-c", _JOIN_CGROUPS, "node"),
            *("nsenter", f"--net={self._link.namespace}"),
            *("setpriv", _POWERLESS),
            *("unshare", *_NAMESPACES),
            *("sh", _HERE / "boot.sh", *shared),
        ]
        self._process = Process(command, self.log, env)
