import os
import shutil
from contextlib import AsyncExitStack
from itertools import pairwise

import pytest
from hypothesis import settings

from testbed.bed import Bed
from testbed.hub.process import HOOKS, SPAWNER
from testbed.real import sandbox
from testbed.real.bed import RealBed

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=600)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name != "test_soak.py")  # the longest goes first
    for item in items:
        if item.get_closest_marker("real") and not sandbox.is_inside():
            item.add_marker(pytest.mark.skip("on real kubelets: run `make real`, as root"))


@pytest.fixture(scope="session")
async def _session_bed():
    async with AsyncExitStack() as stack:
        beds = {}

        async def get(kind):
            if kind not in beds:
                beds[kind] = await stack.enter_async_context(kind(fork_hubs=True))
            return beds[kind]

        yield get


@pytest.fixture
async def bed(request, _session_bed):
    """An empty cluster, simulated unless the test asks. It fails if a disk comes to harm."""
    bed = await _session_bed(getattr(request, "param", Bed))
    cluster = bed.cluster
    yield bed
    harms, crashes = cluster.truth.take_harms(), cluster.crashes[:]
    if isinstance(bed, RealBed):
        print(bed.node_logs())
        harms += bed.inspect_disks()
    await bed.clear()
    cluster.truth.take_harms()
    cluster.crashes.clear()
    assert [str(harm) for harm in harms] == []
    assert crashes == []


@pytest.fixture(scope="session")
def _shared_hubs():
    return {}


@pytest.fixture
def shared_hub(bed, _shared_hubs):
    """A hub that other tests have used, since starting one takes seconds."""
    used = []

    async def get(config=SPAWNER):
        if (bed, config) not in _shared_hubs:
            _shared_hubs[bed, config] = await bed.start_hub(config)
        hub = _shared_hubs[bed, config]
        used.append((hub, len(hub.log)))
        return hub

    yield get
    for hub, position in used:
        _check_log(hub.log[position:])


@pytest.fixture
async def hub(shared_hub):
    return await shared_hub()


@pytest.fixture(params=[SPAWNER, HOOKS], ids=["spawner", "hooks"])
def entry_point(request):
    return request.param


@pytest.fixture
async def either_hub(shared_hub, entry_point):
    """Runs the test once through the spawner class, and once through the hooks."""
    return await shared_hub(entry_point)


@pytest.fixture
async def own_hub(bed):
    """Starts hubs for this test alone."""
    hubs = []

    async def start(*args, **kwargs):
        hubs.append(await bed.start_hub(*args, **kwargs))
        return hubs[-1]

    yield start
    for hub in hubs:
        await hub.stack.aclose()
        await bed.grant(hub.namespace, verb="delete")
        _check_log(hub.log)


def _check_log(log):
    print("\n".join(line for line in log.splitlines() if " log:" not in line)[-20000:])
    assert "exception was never retrieved" not in log
    assert "was never awaited" not in log
    lines = log.splitlines()
    bugs = [a for a, b in pairwise(lines) if "va-guard: " in a and "Traceback" in b]
    assert bugs == []


@pytest.fixture
def need():
    """The path of a program that the test bed does not fetch. CI has to have it."""

    def find(program):
        if path := shutil.which(program):
            return path
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"this test needs {program} on the PATH")

    return find
