"""Builds releases of this checkout, with the commands of the GitHub workflow."""

import os
import shutil

import yaml

from jupyterhub_va_guard import __version__ as VERSION
from testbed.hub.process import ROOT
from testbed.processes import free_port, run

from . import programs


def copy_sources(folder):
    """Copies what a release is built from."""
    for name in ("jupyterhub_va_guard", "chart"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


class Releases:
    """Each release gets a folder, which a test can serve at `url` and `PATH` as GitHub would."""

    PATH = "/OWNER/jupyterhub-va-guard/releases/download"

    def __init__(self, sources, folder):
        self._sources, self.folder, self.port = sources, folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        folder.mkdir()

    async def build(self, version):
        await programs.fetch_helm()
        workflow = yaml.safe_load((ROOT / ".github/workflows/release.yaml").read_text())
        (step,) = (x for x in workflow["jobs"]["release"]["steps"] if x.get("name") == "build")
        env = programs.environment(os.devnull) | {
            "GITHUB_REF_NAME": f"v{version}",
            "GITHUB_SERVER_URL": self.url,
            "GITHUB_REPOSITORY": "OWNER/jupyterhub-va-guard",
        }
        result = await run(["bash", "-ec", f"cd {self._sources}\n{step['run']}"], env)
        (self._sources / "dist").rename(self.folder / f"v{version}")
        return result

    async def build_another(self, version):
        for name in ("jupyterhub_va_guard/__init__.py", "chart/Chart.yaml"):
            file = self._sources / name
            file.write_text(file.read_text().replace(VERSION, version))
        assert (await self.build(version)).returncode == 0
