"""The two container images, made from busybox: a pod's sandbox, and a user's server."""

import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

from testbed.hub.process import IMAGE

from . import runtime

PAUSE_IMAGE = "localhost/testbed/pause:1"
_COMMANDS = {
    PAUSE_IMAGE: ["/bin/sleep", "2147483647"],
    IMAGE: ["/bin/sh", "/bin/server.sh"],
}


def archive():
    """In the format of `docker save`."""
    programs = {
        "bin/busybox": next(runtime.PREFIX.glob("**/bin/busybox")).read_bytes(),
        "bin/server.sh": Path(__file__).with_name("server.sh").read_bytes(),
    }
    layer = _tar(programs, applets=("sh", "sleep", "httpd", "sync"))
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    common = {
        "os": "linux",
        "architecture": architecture,
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    files, manifest = {"layer.tar": layer}, []
    for number, (name, command) in enumerate(_COMMANDS.items()):
        config = common | {"config": {"Cmd": command, "Env": ["PATH=/bin"]}}
        files[f"{number}.json"] = json.dumps(config).encode()
        manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    return _tar(files | {"manifest.json": json.dumps(manifest).encode()})


def _tar(files, applets=()):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for name in applets:
            entry = tarfile.TarInfo(f"bin/{name}")
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(entry)
    return output.getvalue()
