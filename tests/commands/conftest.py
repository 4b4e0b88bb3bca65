"""The va-guard command, as a subprocess against the test bed."""

import asyncio
import json

import pytest

from testbed.cluster.truth import EBS
from testbed.hub.process import PLAIN
from testbed.processes import Process


@pytest.fixture
async def hub(own_hub):
    """Plain, so that every repair is the command's."""
    return await own_hub(PLAIN)


@pytest.fixture
def admin(bed):
    """Runs as the cluster's admin. With `code=None` any exit code will do."""

    async def va_guard(*arguments, code=0):
        result = await bed.control_plane.run("va-guard", *arguments, check=False)
        assert code in (None, result.returncode), result.stdout + result.stderr
        assert "Traceback" not in result.stderr and "\033" not in result.stdout + result.stderr
        if "json" in arguments:
            result.data = json.loads(result.stdout)
            result.items = result.data["items"]
        return result

    return va_guard


@pytest.fixture
def command(admin, hub):
    """Runs as the hub's account, whose kubeconfig names its namespace."""
    return lambda *arguments, code=0: admin(*arguments, "--kubeconfig", hub.kubeconfig, code=code)


@pytest.fixture
def paste(bed):
    async def into_a_shell(line):
        """`yes` stands for the admin's answer to `release`."""
        answer = " --yes" if line.lstrip().startswith("va-guard release") else ""
        return await bed.control_plane.run("sh", "-c", line + answer)

    return into_a_shell


@pytest.fixture
def arrange(bed, hub):
    async def one(situation, driver=EBS, name=None):
        student = await bed.student(hub, driver, name)
        if situation:
            await situation(student)
        return student

    return lambda *stories: asyncio.gather(*(one(*story) for story in stories))


@pytest.fixture
def roommates(bed, hub):
    async def on_one_node(*drivers):
        """Students whose servers all run on the first one's node A."""
        students = [await bed.new_student(hub, driver) for driver in drivers]
        zone = students[0].zone
        node = await bed.cluster.add_node(f"{zone}-a", zone)
        for student, driver in zip(students, drivers, strict=True):
            student.a, bed.cluster.homes[student.name] = node, (driver, zone)
        spawns = await asyncio.gather(*(student.spawn() for student in students))
        assert all(spawn.succeeded for spawn in spawns)
        return students

    return on_one_node


@pytest.fixture
def start_sweep(bed):
    async def start(hub, *arguments, kubeconfig=None):
        words = ["va-guard", "sweep", *arguments, f"--kubeconfig={kubeconfig or hub.kubeconfig}"]
        sweep = Process(words, hub.folder / "sweep.log", bed.control_plane.env)
        hub.stack.callback(sweep.kill)

        async def says_so():
            return "Sweeping" in sweep.log.read_text()

        await sweep.until_ready(says_so)
        return sweep

    return start
