"""A real node can reach nothing of the machine's."""

import os
from pathlib import Path

import pytest

from testbed.real import cgroups
from testbed.real.bed import RealBed

pytestmark = [pytest.mark.real, pytest.mark.parametrize("bed", [RealBed], indirect=True)]
WANTED_BY_KUBELET = ["vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops"]


def settings():
    return [Path("/proc/sys", name).read_text() for name in WANTED_BY_KUBELET]


async def test_node_has_its_own_namespaces_and_cgroups_and_changes_no_setting(bed):
    before = settings()

    node = await bed.cluster.add_node("apart")

    assert settings() == before
    for kind in ("mnt", "net", "pid", "uts", "ipc", "cgroup"):
        assert os.readlink(f"/proc/{node.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    places = Path(f"/proc/{node.pid}/cgroup").read_text().splitlines()
    assert sum("/va-guard-testbed/" in line for line in places) == (len(cgroups.hierarchies()) or 1)
    mounts = [line.split() for line in node.run("cat /proc/mounts").splitlines()]
    writable = {kind for _, _, kind, options, *_ in mounts if options.startswith("rw")}
    assert writable <= {"tmpfs", "proc", "cgroup", "cgroup2"}
    assert node.run("find /proc/sys -type f -writable; find /dev -type b") == ""
