"""The real programs, fetched from conda-forge into the user's cache folder."""

import asyncio
import fcntl
import hashlib
import os
import sys
from pathlib import Path

KUBERNETES = os.environ.get("TESTBED_KUBERNETES", "1.34")
SPECS = [
    f"kubernetes-server={KUBERNETES}",
    f"kubernetes-client={KUBERNETES}",
    "etcd",
    "configurable-http-proxy",
]
HELM_SPECS = ["kubernetes-helm"]
# This release's kube-controller-manager still has the AWS provider built in.
CLOUD_CONTROLLER_SPECS = ["kubernetes-server=1.25.3"]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jupyterhub-va-guard"


def _prefix(name, specs):
    return CACHE / f"{name}-{hashlib.sha256(str(specs).encode()).hexdigest()[:8]}"


PREFIX = _prefix(f"kubernetes-{KUBERNETES}", SPECS)
BIN = PREFIX / "bin"
# Helm has a folder of its own, so that the tests of the chart need no Kubernetes.
HELM_PREFIX = _prefix("helm", HELM_SPECS)


async def fetch():
    await _install(f"Kubernetes {KUBERNETES}", SPECS, PREFIX, CACHE / "lock")
    await fetch_helm()


async def fetch_helm():
    await _install("Helm", HELM_SPECS, HELM_PREFIX, CACHE / "helm-lock")


async def fetch_cloud_controller():
    """Returns the program. It has a lock of its own, so that other test beds can start."""
    prefix = _prefix("cloud-controller", CLOUD_CONTROLLER_SPECS)
    await _install("a cloud controller", CLOUD_CONTROLLER_SPECS, prefix, CACHE / "cloud-lock")
    return prefix / "bin/kube-controller-manager"


async def _install(what, specs, prefix, lock_file):
    CACHE.mkdir(parents=True, exist_ok=True)
    with lock_file.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test workers start together
        if (prefix / "complete").exists():
            return
        import rattler

        print(f"Fetching {what} into {prefix}", file=sys.stderr)
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(records, target_prefix=prefix, show_progress=False)
        (prefix / "complete").touch()


def environment(kubeconfig):
    """For a child process: our programs, and no way to any cluster but the test bed."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KUBERNETES_", "JUPYTERHUB_", "HELM_", "AWS_"))
        and not name.lower().endswith("_proxy")
    }
    folders = [Path(sys.executable).parent, BIN, HELM_PREFIX / "bin", os.environ["PATH"]]
    path = os.pathsep.join(map(str, folders))
    return {**inherited, "PATH": path, "KUBECONFIG": str(kubeconfig)}


if __name__ == "__main__":
    asyncio.run(fetch())
    # rattler's thread is still inside Python just after it has delivered its result. If the
    # interpreter shuts down at that moment, it aborts with "Fatal Python error".
    os._exit(0)
