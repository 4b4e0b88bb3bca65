"""containerd, runc and the CNI plugins, unpacked from the system's packages and not installed."""

import subprocess
import sys
import tempfile
from pathlib import Path

from testbed.control_plane.programs import CACHE

PACKAGES = ["containerd", "runc", "containernetworking-plugins", "busybox-static"]
PREFIX = CACHE / "container-runtime"


def fetch():
    if PREFIX.exists():
        return
    print(f"Fetching {', '.join(PACKAGES)} into {PREFIX}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        folder = Path(name)
        as_root = "-oAPT::Sandbox::User=root"  # apt's own user cannot write to the cache
        subprocess.run(["apt-get", "download", "-qq", as_root, *PACKAGES], cwd=folder, check=True)
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, folder / "files"], check=True)
        (folder / "files").rename(PREFIX)
