"""What drivers and servers say when they fail, shaped as the real ones' messages are.

In a driver's text, `fill_in` gives $handle, $volume, $machine and a new $request each time.
"""

import errno
import os
import uuid
from string import Template

_ATTACH = 'attach volume "$handle" to node "$machine"'
_EC2 = "operation error EC2: {}, https response error StatusCode: 400, RequestID: $request"
_EBS_ATTACH = (
    f"rpc error: code = Internal desc = Could not {_ATTACH}: could not {_ATTACH}: "
    + _EC2.format("AttachVolume")
)

VOLUME_IN_USE = f"{_EBS_ATTACH}, api error VolumeInUse: $handle is already attached to an instance"
"""The EBS driver's. It never names the instance that has the disk."""
ATTACHMENT_LIMIT = (
    f"{_EBS_ATTACH}, api error AttachmentLimitExceeded: the instance has no free slot for a volume"
)
NOT_READY_FOR_WORKLOADS = (
    "rpc error: code = Aborted desc = volume $volume is not ready for workloads"
)
"""Longhorn's, for as long as the volume has no usable replica."""
VOLUME_QUOTA = (
    'rpc error: code = Internal desc = Could not create volume "$volume": could not create volume '
    f"in EC2: {_EC2.format('CreateVolume')}, api error VolumeLimitExceeded: You have exceeded "
    "your maximum gp3 storage limit of 50 TiB in this region."
)
CORRUPT_FILESYSTEM = (
    'rpc error: code = Internal desc = could not format "/dev/nvme1n1" and mount it at '
    f'"/var/lib/kubelet/plugins/kubernetes.io/csi/ebs.csi.aws.com/{"5e" * 32}/globalmount": '
    "'fsck' found errors on device /dev/nvme1n1 but could not correct them: fsck from util-linux "
    "2.37.4\n/dev/nvme1n1 contains a file system with errors, check forced.\n/dev/nvme1n1: "
    "UNEXPECTED INCONSISTENCY; RUN fsck MANUALLY.\n\t(i.e., without -a or -p options)\n"
)

HOME_FULL, HOME_OVER_QUOTA, HOME_READ_ONLY = errno.ENOSPC, errno.EDQUOT, errno.EROFS


def fill_in(text, handle="", volume="", machine=""):
    names = {"handle": handle, "volume": volume, "machine": machine, "request": uuid.uuid4()}
    return Template(text).safe_substitute(names)


def last_output_of_server(error_number):
    """The end of the log of a Jupyter server that cannot write to its home."""
    packages = "/opt/conda/lib/python3.12/site-packages"
    file = "/home/jovyan/.local/share/jupyter/runtime/jpserver-7-open.html"
    return (
        "[I ServerApp] jupyterlab | extension was successfully loaded.\n"
        "Traceback (most recent call last):\n"
        '  File "/opt/conda/bin/jupyterhub-singleuser", line 10, in <module>\n'
        "    sys.exit(main())\n"
        f'  File "{packages}/jupyter_server/serverapp.py", line 3049, in start_app\n'
        "    self.write_browser_open_files()\n"
        f"OSError: {OSError(error_number, os.strerror(error_number), file)}\n"
    )
