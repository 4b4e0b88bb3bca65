"""What keeps a pod from running, from its status, its Events and its attachments."""

from datetime import timedelta

import pytest
from cases import ATTACHED_AT, attachment

from jupyterhub_va_guard.rules.starts import Event, PodStatus, node_named_in, obstacle

BOUND, ATTACHED = PodStatus("pod", "a"), [attachment()]
MOUNT = 'MountVolume.MountDevice failed for volume "pv-1" : rpc error: code = '
BROKEN, SLOW = MOUNT + "Internal desc = device not found", MOUNT + "DeadlineExceeded desc = late"
BUSY = MOUNT + "Aborted desc = an operation is in progress"
SECRET = 'MountVolume.SetUp failed for volume "config" : secret "x" not found'


def event(message, first, last, reason="FailedMount", pod="pod"):
    first, last = (ATTACHED_AT + timedelta(seconds=at) for at in (first, last))
    return Event(message, pod, reason, message, first, last)


def attaching(error=None):
    return [attachment(attached=False, attach_error=error)]


def crashed(output):
    return PodStatus("pod", "a", pending=False, last_output=output, claim_mounts=("/home/jovyan",))


TABLE = {
    "mount keeps failing": (BOUND, ATTACHED, [event(BROKEN, 0, 8)], ("mount-failing", 8)),
    "under changing names": (
        BOUND,
        ATTACHED,
        [event(BROKEN + "2", 9, 9), event(BROKEN, 0, 0)],
        ("mount-failing", 9),
    ),
    "timeouts are slowness": (BOUND, ATTACHED, [event(SLOW, 0, 600)], ("mounting", 600)),
    "failed, and now at work": (
        BOUND,
        ATTACHED,
        [event(BROKEN, 0, 8), event(BUSY, 130, 500)],
        ("mounting", 370),
    ),
    "an earlier pod's": (BOUND, ATTACHED, [event(BROKEN, 0, 99, pod="old")], ("mounting", 0)),
    "late, and over": (
        BOUND,
        ATTACHED,
        [event(BROKEN, 0, 99), event("", 0, 0, "Pulling")],
        None,
    ),
    "over by the status": (
        PodStatus("pod", "a", has_sandbox=True),
        ATTACHED,
        [event(BROKEN, 0, 99)],
        None,
    ),
    "a missing Secret": (BOUND, ATTACHED, [event(SECRET, 0, 99)], ("container-failing", 99)),
    "a warning that nobody knows": (
        BOUND,
        ATTACHED,
        [event("?", 0, 9, "New")],
        ("container-failing", 9),
    ),
    "a harmless warning": (
        BOUND,
        ATTACHED,
        [event("dns", 0, 99, "DNSConfigForming")],
        ("mounting", 0),
    ),
    "an error that has ended hides no later one": (
        BOUND,
        ATTACHED,
        [event("cni", 0, 20, "NetworkNotReady"), event(BROKEN, 22, 30)],
        ("mount-failing", 8),
    ),
    "nor an attach error": (
        BOUND,
        attaching("code = Internal desc = x"),
        [event("cni", 0, 20, "NetworkNotReady")],
        ("attach-failing", 0),
    ),
    "a subPath, after the sandbox": (
        PodStatus(
            "pod", "a", has_sandbox=True, container_error=("CreateContainerConfigError", "subPath")
        ),
        ATTACHED,
        [event(BROKEN, 0, 3), event("subPath", 5, 17, "Failed")],
        ("container-failing", 12),
    ),
    "a full home": (
        crashed("OSError: [Errno 28] No space left on device: '/home/jovyan/x'"),
        ATTACHED,
        [],
        ("home-full", 0),
    ),
    "a full database": (
        crashed("sqlite3.OperationalError: database or disk is full"),
        ATTACHED,
        [],
        ("home-full", 0),
    ),
    "a read-only home": (
        crashed("mkdir: '/home/jovyan': Read-only file system"),
        ATTACHED,
        [],
        ("home-read-only", 0),
    ),
    "a read-only image": (
        crashed("mkdir: '/home/jovyan2/x': Read-only file system"),
        ATTACHED,
        [],
        None,
    ),
    "a script's relative path": (
        crashed("/bin/start.sh: line 9: can't create x: Read-only file system"),
        ATTACHED,
        [],
        ("home-read-only", 0),
    ),
    "a full /tmp": (crashed("/tmp/x: No space left on device"), ATTACHED, [], None),
    "another crash": (crashed("ImportError"), ATTACHED, [], None),
    "no Events to go by": (BOUND, ATTACHED, None, None),
    "no address": (
        BOUND,
        ATTACHED,
        [event(BROKEN, 0, 3), event("no IP", 4, 17, "FailedCreatePodSandBox")],
        ("sandbox-failing", 13),
    ),
    "attach fails": (BOUND, attaching("code = Internal desc = x"), [], ("attach-failing", 0)),
    "attach is slow": (BOUND, attaching("code = DeadlineExceeded desc"), [], ("attaching", 0)),
    "bad image": (
        PodStatus("pod", "a", container_error=("ErrImagePull", "no")),
        ATTACHED,
        [],
        ("pull-failing", 0),
    ),
    "wrong zone": (
        PodStatus(
            "pod", None, unschedulable="1 node(s) didn't match PersistentVolume's node affinity"
        ),
        [],
        [],
        ("unschedulable", 0),
    ),
    "no room": (
        PodStatus("pod", None, unschedulable="1 Insufficient ephemeral-storage"),
        [],
        [],
        None,
    ),
}


@pytest.mark.parametrize(("start", "attachments", "events", "expected"), TABLE.values(), ids=TABLE)
def test_errors_count_and_slowness_does_not(start, attachments, events, expected):
    found = obstacle(start, attachments, ["pv-1"], events)
    assert (found and (found.reason, found.failing_for)) == expected


ALIASES = {
    **{name: name for name in ("worker-1", "worker-10", "b.internal")},
    "i-0abc": "worker-1",
    "projects/p/zones/z/instances/vm7": "worker-10",
}


@pytest.mark.parametrize(
    ("error", "node"),
    [
        ('cannot attach to "b.internal": already attached to "worker-1"', "worker-1"),
        ("volume is attached to worker-10.", "worker-10"),
        ("vol-1 is already attached to an instance (i-0abc)", "worker-1"),
        ("in use by 'projects/p/zones/z/instances/vm7'", "worker-10"),
        ("in use by 'projects/p/zones/z/instances/vm77'", None),
        ("attached to worker-100", None),
        ("cannot attach to b.internal", None),
        ("replicas on worker-1 and worker-10 are degraded", None),
    ],
)
def test_error_points_to_one_other_node_or_to_none(error, node):
    assert node_named_in(error, ALIASES, "b.internal") == node
