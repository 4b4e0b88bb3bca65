"""A simulated kubelet's pods. A round looks only at those that changed or are on their way."""

import asyncio
import contextlib
import secrets
from dataclasses import dataclass
from time import monotonic

from testbed.cluster.error_texts import HOME_READ_ONLY
from testbed.cluster.events import Recorder, reference, timestamp
from testbed.cluster.servers import SHARED_ADDRESS
from testbed.control_plane.client import unless_overtaken

from .crash_loop import CrashLoop
from .volume_manager import MountFailed, VolumeManager

_WRITES_AT_ONCE = 32
_RESYNC_SECONDS = 12
"""A pod whose sandbox, image or container failed is tried again after 10 to 15 s."""


@dataclass
class _Progress:
    is_running: bool = False
    waiting_reason: str = "ContainerCreating"
    waiting_message: str | None = None
    retry_at: float = 0
    address: str | None = None
    """A pod has one as soon as it has a sandbox."""
    crash_loop: CrashLoop | None = None
    is_crashing: bool = False


class PodWorkers:
    def __init__(self, cluster, node):
        self.volumes = VolumeManager(cluster, node)
        self._cluster, self._client, self._node = cluster, cluster.client, node
        self._pods = cluster.pods_on[node.name]
        self._recorder = Recorder(cluster.client, "kubelet", node.name)
        self._wake, self._turns = asyncio.Event(), asyncio.Semaphore(_WRITES_AT_ONCE)
        self._writing, self._written_over = set(), {}
        self.forget_everything()

    def forget_everything(self):
        self.volumes.forget_everything()
        self._progress, self._unsettled = {}, set(self._pods)

    def notice(self, uid=None):
        if uid:
            self._unsettled.add(uid)
        self._wake.set()

    async def run(self):
        while self._cluster.nodes.get(self._node.name) is self._node:
            self._wake.clear()
            began = monotonic()
            if self._node.is_alive:
                self.volumes.read_node_status()
                for uid in self._unsettled - self._writing:
                    if self._sync(uid):
                        self._unsettled.discard(uid)
                self.volumes.unstage_unused()
            # However many pods there are, rounds take at most a tenth of the time.
            await asyncio.sleep(9 * (monotonic() - began))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.25 if self._unsettled else 1):
                    await self._wake.wait()

    def _sync(self, uid):
        """Whether the pod needs nothing more until it changes."""
        pod = self._pods.get(uid)
        if pod is None:
            self._progress.pop(uid, None)
            self._written_over.pop(uid, None)
            return self.volumes.unpublish(uid)
        if self._written_over.get(uid) == pod["metadata"]["resourceVersion"]:
            return False  # the watch has yet to show our last write
        if "deletionTimestamp" in pod["metadata"] or _has_ended(pod):
            return self._stop(uid, pod)
        progress = self._progress.setdefault(uid, _Progress())
        if not progress.is_running:
            self._start(uid, pod, progress)
        if progress.is_crashing and progress.crash_loop.is_due:
            self._go_on_crashing(pod, progress)
        if progress.is_running:
            self._report_running(pod, progress)
        return progress.is_running and not progress.is_crashing

    def _report_running(self, pod, progress):
        if loop := progress.crash_loop:
            history = {"lastState": loop.last_state, "restartCount": loop.restarts}
            if _state(pod) != loop.state or _is_ready(pod) != ("running" in loop.state):
                self._report(pod, _status(pod, "Running", loop.state, progress.address, **history))
        elif not _is_ready(pod):
            running = {"running": {"startedAt": self._now()}}
            self._report(pod, _status(pod, "Running", running, progress.address))

    def _go_on_crashing(self, pod, progress):
        loop, error = progress.crash_loop, self._write_error(pod)
        if "running" in loop.state and not error:
            progress.is_crashing = False
            self._cluster.run_in_background(self._cluster.servers.listen_on(progress.address))
            return
        loop.advance(error)
        if "waiting" in loop.state:
            name = pod["spec"]["containers"][0]["name"]
            message = f"Back-off restarting failed container {name} in pod {loop.pod_reference}"
            self._tell(pod, "Warning", "BackOff", message, **_in_first_container(pod))

    def _write_error(self, pod):
        mounts = pod["spec"]["containers"][0].get("volumeMounts", ())
        if any(mount["mountPath"] == "/home/jovyan" and mount.get("readOnly") for mount in mounts):
            return HOME_READ_ONLY
        return next(filter(None, (disk.write_error for disk in self._cluster.disks_of(pod))), None)

    def _stop(self, uid, pod):
        self._progress.pop(uid, None)
        is_unpublished = self.volumes.unpublish(uid)
        if not _has_ended(pod):
            has_run = pod["status"]["phase"] == "Running"
            ending = {
                "exitCode": 0 if has_run else 137,
                "reason": "Completed" if has_run else "ContainerStatusUnknown",
                "finishedAt": self._now(),
            }
            phase = "Succeeded" if has_run else "Failed"
            self._report(pod, _status(pod, phase, {"terminated": ending}))
        elif is_unpublished and "deletionTimestamp" in pod["metadata"]:
            name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            self._write(pod, lambda: self._client.delete("pods", name, namespace, **options))
        return is_unpublished

    def _start(self, uid, pod, progress):
        node = self._node
        self.volumes.want(uid, self._cluster.disks_of(pod))
        if node.rejects_pods:
            return self._report(pod, {"phase": "Failed", "reason": "OutOfcpu"})
        if not node.starts_pods:
            return None
        if self._mount(uid, pod) and node.can_start_containers and monotonic() >= progress.retry_at:
            progress.retry_at = monotonic() + _RESYNC_SECONDS
            if node.is_out_of_addresses and not progress.address:
                self._fail_sandbox(pod)
            else:
                self._start_container(pod, progress)
        is_news = _state(pod).get("waiting", {}).get("reason") != progress.waiting_reason
        if not progress.is_running and pod["status"]["phase"] == "Pending" and is_news:
            waiting = {"reason": progress.waiting_reason, "message": progress.waiting_message}
            self._report(pod, _status(pod, "Pending", {"waiting": waiting}, progress.address))

    def _start_container(self, pod, progress):
        if not progress.address:
            will_crash, servers = self._write_error(pod), self._cluster.servers
            progress.address = servers.silent_address() if will_crash else SHARED_ADDRESS
        mounts = pod["spec"]["containers"][0].get("volumeMounts", ())
        with_subpath = [mount for mount in mounts if "subPath" in mount]
        if self._node.pull_error:
            self._fail_pull(pod, progress)
        elif self._node.subpath_fails and with_subpath:
            self._fail_subpath(pod, progress, with_subpath[0])
        else:
            progress.is_running = True
            if progress.address != SHARED_ADDRESS:
                progress.crash_loop, progress.is_crashing = CrashLoop(pod, self._now), True

    def _mount(self, uid, pod):
        try:
            return self.volumes.mount(uid, _is_pinned(pod))
        except MountFailed as failure:
            self._tell(pod, "Warning", "FailedMount", str(failure))
            return False

    def _fail_sandbox(self, pod):
        """Each try has a new sandbox id, and so an Event of its own."""
        message = (
            "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup "
            f'network for sandbox "{secrets.token_hex(32)}": plugin type="bridge" failed (add): '
            "failed to allocate for range 0: no IP addresses available in range set: "
            "10.244.0.1-10.244.0.254"
        )
        self._tell(pod, "Warning", "FailedCreatePodSandBox", message)

    def _fail_pull(self, pod, progress):
        image, where = pod["spec"]["containers"][0]["image"], _in_first_container(pod)
        if progress.waiting_reason == "ErrImagePull":
            progress.waiting_reason = "ImagePullBackOff"
            self._tell(pod, "Normal", "BackOff", f'Back-off pulling image "{image}"', **where)
        else:
            progress.waiting_reason, progress.retry_at = "ErrImagePull", monotonic() + 1
            failure = f'Failed to pull image "{image}": {self._node.pull_error}'
            self._tell(pod, "Normal", "Pulling", f'Pulling image "{image}"', **where)
            self._tell(pod, "Warning", "Failed", failure, **where)
        self._tell(pod, "Warning", "Failed", f"Error: {progress.waiting_reason}", **where)

    def _fail_subpath(self, pod, progress, mount):
        """The kubelet keeps the cause to its own log, since it could tell of the node's files."""
        container, where = pod["spec"]["containers"][0], _in_first_container(pod)
        progress.waiting_reason = "CreateContainerConfigError"
        progress.waiting_message = (
            f'failed to prepare subPath for volumeMount "{mount["name"]}" '
            f'of container "{container["name"]}"'
        )
        present = f'Container image "{container["image"]}" already present on machine'
        self._tell(pod, "Normal", "Pulled", present, **where)
        self._tell(pod, "Warning", "Failed", f"Error: {progress.waiting_message}", **where)

    def _now(self):
        return timestamp(self._node.clock_skew)

    def _tell(self, pod, *event, **where):
        about = reference("Pod", pod["metadata"]) | where
        self._cluster.run_in_background(self._recorder.record(about, *event, self._node.clock_skew))

    def _report(self, pod, status):
        metadata = pod["metadata"]
        name, namespace = f"{metadata['name']}/status", metadata["namespace"]
        patch = {"metadata": {"uid": metadata["uid"]}, "status": status}
        self._write(pod, lambda: self._client.patch("pods", name, patch, namespace))

    def _write(self, pod, request):
        """One at a time for each pod, and beside those for other pods."""
        uid, version = pod["metadata"]["uid"], pod["metadata"]["resourceVersion"]

        async def write():
            async with self._turns:
                with unless_overtaken():
                    answer = self._node.is_alive and await request()
                    if answer and answer["metadata"].get("resourceVersion") != version:
                        self._written_over[uid] = version
            self._writing.remove(uid)
            self.notice(uid)

        self._writing.add(uid)
        self._cluster.run_in_background(write())


def _has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _is_ready(pod):
    conditions = pod["status"].get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def _is_pinned(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = required.get("nodeSelectorTerms", ())
    return any(field["operator"] == "In" for term in terms for field in term.get("matchFields", ()))


def _in_first_container(pod):
    return {"fieldPath": f"spec.containers{{{pod['spec']['containers'][0]['name']}}}"}


def _state(pod):
    containers = pod["status"].get("containerStatuses")
    return containers[0]["state"] if containers else {}


def _status(pod, phase, state, address=None, **history):
    """With no readiness probe, a container is ready for as long as it runs."""
    is_ready = "running" in state
    conditions = {
        "PodScheduled": True,
        "PodReadyToStartContainers": bool(address),
        "ContainersReady": is_ready,
        "Ready": is_ready,
    }
    common = {"state": state, "ready": is_ready, "restartCount": 0, "imageID": "", **history}
    return {
        "phase": phase,
        **({"podIP": address} if address else {}),
        "conditions": [{"type": kind, "status": str(holds)} for kind, holds in conditions.items()],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], **common}
            for container in pod["spec"]["containers"]
        ],
    }
