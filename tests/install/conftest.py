import pytest

from testbed.control_plane.helm import Containers, stock_image
from testbed.processes import run


@pytest.fixture
def shell(bed, tmp_path):
    """Runs a script as the cluster's admin, outside the checkout."""

    async def call(script, folder=tmp_path, check=True, **more):
        helm = {f"HELM_{kind}_HOME": str(tmp_path / "helm") for kind in ("CACHE", "CONFIG", "DATA")}
        env = bed.control_plane.env | helm | {"KUBECACHEDIR": str(tmp_path / "kubectl")} | more
        result = await run(["bash", "-ec", f"cd {folder}\n{script}"], env)
        assert result.returncode == 0 or not check, f"{script}\n{result.stdout}\n{result.stderr}"
        return result

    return call


@pytest.fixture
async def containers(bed, shell, tmp_path):
    namespace = await bed.new_namespace()
    python = await stock_image(bed, tmp_path / "image")
    containers = Containers(bed, namespace, python, tmp_path)
    yield containers
    containers.stop_sweep()
    await shell(f"helm uninstall va-guard --namespace {namespace} --ignore-not-found")
