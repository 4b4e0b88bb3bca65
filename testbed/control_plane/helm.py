"""Helm, the install guide, and the processes that the chart's objects would start."""

import json
import os
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import aiohttp
import yaml

from testbed.hub.process import ROOT
from testbed.processes import Process, free_port, run, until

from . import programs

CHART = ROOT / "chart"
GUIDE = (ROOT / "docs/install.md").read_text()
MOUNT = "/opt/va-guard"


def guide_blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.M | re.S)


async def helm(*words, stdin=""):
    """For the commands that need no cluster."""
    await programs.fetch_helm()
    return await run(["helm", *words], programs.environment(os.devnull), stdin)


async def render(values, namespace="jhub"):
    words = ("template", "x", CHART, "-n", namespace, "--kube-version=1.30.0", "-f", "-")
    return await helm(*words, stdin=json.dumps(values))


async def rendered(values, namespace="jhub"):
    result = await render(values, namespace)
    assert result.returncode == 0, result.stderr
    return list(yaml.load_all(result.stdout, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


async def stock_image(bed, folder):
    """The Python of a hub's image: JupyterHub and KubeSpawner are there, and the guard is not."""
    await bed.control_plane.run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "va_guard" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    (folder / "share").symlink_to(Path(sys.prefix) / "share")
    return folder / "bin/python"


def config_from(values, mount=MOUNT):
    """As zero-to-jupyterhub's own jupyterhub_config.py applies them."""
    hub = yaml.safe_load(values.replace(MOUNT, str(mount)))["hub"]
    sections = [f"c[{name!r}].update({options!r})" for name, options in hub["config"].items()]
    return "\n".join([*sections, *hub.get("extraConfig", {}).values(), ""])


class Containers:
    """No kubelet runs containers here, so this mounts the ConfigMap and runs the processes."""

    def __init__(self, bed, namespace, python, folder):
        self._bed, self.namespace, self.python, self._folder = bed, namespace, python, folder
        self.mount, self.metrics_port = folder / "mount", free_port()
        self.mount.mkdir()
        self.hub = self.sweep = self._template = None

    async def follow_the_chart(self):
        client = self._bed.client
        data = (await client.get("configmaps", "va-guard", self.namespace) or {}).get("data", {})
        for file in self.mount.iterdir():
            if file.is_file() and file.name not in data:
                file.unlink()
        for key in sorted(data, key="revision".__eq__):
            (self.mount / key).write_text(data[key])
        deployment = await client.get("deployments", "va-guard-sweep", self.namespace)
        template = deployment and deployment["spec"]["template"]
        if template != self._template:
            self._template = template
            self.stop_sweep()
            if template:
                await self._start_sweep(template["spec"], data)

    async def restart_the_hub_once_it_stops_itself(self):
        await until(lambda: not self.hub.process.is_running, "the hub to notice the change")
        await self.hub.restart()

    def stop_sweep(self):
        if self.sweep:
            self.sweep.kill()
        self.sweep = None

    async def ask_the_sweep(self, path):
        url = f"http://127.0.0.1:{self.metrics_port}{path}"
        try:
            async with aiohttp.request("GET", url) as response:
                return await response.text() if response.ok else None
        except aiohttp.ClientError:
            return None

    async def _start_sweep(self, pod, data):
        plane, (container,), (volume,) = self._bed.control_plane, pod["containers"], pod["volumes"]
        code = self._folder / "code"
        shutil.rmtree(code, ignore_errors=True)
        for item in volume["configMap"]["items"]:
            (code / item["path"]).parent.mkdir(parents=True, exist_ok=True)
            (code / item["path"]).write_text(data[item["key"]])
        mounted_at = container["volumeMounts"][0]["mountPath"]
        env = {x["name"]: x["value"].replace(mounted_at, str(code)) for x in container["env"]}
        token = await plane.token(self.namespace, pod["serviceAccountName"])
        env["KUBECONFIG"] = str(plane.write_kubeconfig(f"{self.namespace}-sweep", token))
        python, *words = container["command"] + container["args"]
        port = f"--metrics-port={container['ports'][0]['containerPort']}"
        words[words.index(port)] = f"--metrics-port={self.metrics_port}"
        command = [self.python.with_name(python), *words, "--metrics-address=127.0.0.1"]
        self.sweep = Process(command, self._folder / "sweep.log", plane.env | env)
        health = container["readinessProbe"]["httpGet"]["path"]

        async def is_healthy():
            return await self.ask_the_sweep(health) is not None

        await self.sweep.until_ready(is_healthy)
