"""Two clouds that stop, start and terminate a node's machine: the test bed's own, and a real one.

Each method returns once the cloud's controller has done its part in the cluster.
"""

import os
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from xml.etree import ElementTree

import aiohttp

from testbed.processes import Process, free_port, is_listening, until
from testbed.simulated.kubelet import SHUTDOWN_TAINT

from . import programs

_REGION = "us-east-1"
_ZONE = f"{_REGION}a"
# With these, an AWS SDK reads none of the user's files and never asks a metadata address.
_AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testbed",
    "AWS_SECRET_ACCESS_KEY": "testbed",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
}
# Given the zone, VPC, subnet and cluster, the provider does not look for the instance it runs on.
_CLOUD_CONFIG = """\
[Global]
Zone = {zone}
VPC = vpc-testbed
SubnetID = subnet-testbed
KubernetesClusterID = testbed

[ServiceOverride "1"]
Service = ec2
Region = {region}
SigningRegion = {region}
URL = {url}
"""
# moto checks no signature, but reads the service and the region from it.
_AUTHORIZATION = (
    f"AWS4-HMAC-SHA256 Credential=testbed/20260101/{_REGION}/ec2/aws4_request, "
    "SignedHeaders=host, Signature=0"
)


class SimulatedCloud:
    """What the other tests use: the methods of `Node`."""

    async def student(self, bed, hub):
        return await bed.student(hub)

    async def stop(self, node):
        await node.shut_down()

    async def start(self, node):
        node.come_back()
        await until(lambda: node.is_ready, f"{node.name} to be Ready")
        await node.taint(SHUTDOWN_TAINT, on=False)

    async def terminate(self, node):
        await node.destroy()


class AwsCloud:
    """Kubernetes' own cloud node lifecycle controller with the AWS provider, against moto's EC2.

    Only the controller taints and deletes Nodes. It leaves alone those that are no instance here.
    """

    def __init__(self, cluster, ec2):
        self._cluster, self._ec2 = cluster, ec2
        self._instances = {}

    async def student(self, bed, hub):
        """One whose two nodes are instances."""
        student = await bed.student(hub, nodes={"provider": None})
        for node in (student.a, student.b):
            answer = await self._call("RunInstances", ImageId="ami-1", MinCount=1, MaxCount=1)
            instance = self._instances[node] = answer.findtext(".//{*}instanceId")
            node.provider_id = f"aws:///{_ZONE}/{instance}"
            await bed.client.patch("nodes", node.name, {"spec": {"providerID": node.provider_id}})
        return student

    async def stop(self, node):
        node.power_off()
        await self._call_on(node, "StopInstances")
        await until(lambda: self._is_tainted(node), f"the controller to taint {node.name}")

    async def start(self, node):
        await self._call_on(node, "StartInstances")
        node.come_back()
        await until(lambda: not self._is_tainted(node), f"the controller to untaint {node.name}")

    async def terminate(self, node):
        node.power_off()
        await self._call_on(node, "TerminateInstances")
        nodes = self._cluster.node_objects
        await until(lambda: node.name not in nodes, f"the controller to delete {node.name}")
        # This frees the disks, and removes the CSINode and the Lease as garbage collection would.
        await node.destroy(event=False)

    def _is_tainted(self, node):
        taints = self._cluster.node_objects[node.name]["spec"].get("taints", [])
        return any(taint["key"] == SHUTDOWN_TAINT for taint in taints)

    async def _call_on(self, node, action):
        await self._call(action, **{"InstanceId.1": self._instances[node]})

    async def _call(self, action, **parameters):
        form = {"Action": action, "Version": "2016-11-15", **parameters}
        async with self._ec2.post("/", data=form) as response:
            text = await response.text()
            assert response.ok, f"{action}: {text}"
            return ElementTree.fromstring(text)


@asynccontextmanager
async def simulated_cloud(bed):
    yield SimulatedCloud()


@asynccontextmanager
async def aws_cloud(bed):
    """The controller runs only for as long as this lasts, since tests share the bed."""
    program = await programs.fetch_cloud_controller()
    folder = Path(tempfile.mkdtemp(prefix="cloud-", dir=bed.folder))
    env, port = bed.control_plane.env | _AWS_ENVIRONMENT, free_port()
    url = f"http://127.0.0.1:{port}"
    config = folder / "cloud.conf"
    config.write_text(_CLOUD_CONFIG.format(zone=_ZONE, region=_REGION, url=url))
    moto_command = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]
    controller_command = [
        program,
        f"--kubeconfig={bed.control_plane.kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
        "--cloud-provider=aws",
        f"--cloud-config={config}",
        "--controllers=cloud-node-lifecycle",
        "--configure-cloud-routes=false",
        "--node-monitor-period=1s",
    ]
    async with AsyncExitStack() as stack:
        moto = Process(moto_command, folder / "moto.log", env)
        stack.callback(moto.kill)
        await moto.until_ready(lambda: is_listening(port))
        controller = Process(controller_command, folder / "controller.log", env)
        stack.callback(lambda: print(controller.log.read_text()[-3000:]))
        stack.callback(controller.kill)

        async def has_started():
            return 'Started "cloud-node-lifecycle"' in controller.log.read_text()

        await controller.until_ready(has_started)
        ec2 = aiohttp.ClientSession(url, headers={"Authorization": _AUTHORIZATION})
        yield AwsCloud(bed.cluster, await stack.enter_async_context(ec2))
