"""The hub's clean-up after dead servers, while its proxy is slow, as it is in a crowd."""

import asyncio

import pytest

from jupyterhub_va_guard.hub.cleanup import CONCURRENT_ROUTE_DELETIONS
from testbed.hub.process import SPAWNER
from testbed.processes import until

GATES = """
import asyncio, os
from jupyterhub.proxy import ConfigurableHTTPProxy
from kubespawner import KubeSpawner

async def wait_at(gate, log):
    log.info("waiting at the gate %s", gate)
    while not os.path.exists(os.path.join(FOLDER, gate)):
        await asyncio.sleep(0.1)

class SlowProxy(ConfigurableHTTPProxy):
    async def delete_user(self, *args, **kwargs):
        await wait_at("route", self.log)
        await super().delete_user(*args, **kwargs)

async def logged_poll(self, poll=KubeSpawner.poll):
    if (status := await poll(self)) is not None:
        self.log.info("the poll of %s found no pod", self.user.name)
    return status

KubeSpawner.poll = logged_poll
c.JupyterHub.proxy_class = SlowProxy
c.Spawner.poll_interval = 1
"""


@pytest.fixture
def gated_hub(own_hub, tmp_path):
    return lambda config: own_hub(f"FOLDER = {str(tmp_path)!r}\n{GATES}\n{config}")


def arrivals(hub, gate):
    return hub.log.count(f"waiting at the gate {gate}")


async def test_start_waits_for_the_cleanup_of_the_old_server(bed, gated_hub, entry_point, tmp_path):
    hub = await gated_hub(entry_point)
    student = await bed.student(hub)
    await hub.restart()
    await bed.student(hub)  # The hooks come to life with the first spawn.
    await student.a.shut_down()
    await until(lambda: arrivals(hub, "route"), "a poll to find the server dead")

    starting = asyncio.create_task(student.begin_spawn())

    async def is_asked_for():
        return (await hub.server(student.name))["pending"] == "spawn"

    await until(is_asked_for, "the hub to have the request")
    (tmp_path / "route").touch()
    assert (await (await starting)).succeeded and student.node() is student.b


async def test_poll_leaves_a_server_to_the_stop_that_is_pending(bed, gated_hub, tmp_path):
    hub = await gated_hub(SPAWNER)
    student = await bed.student(hub)
    stopping = asyncio.create_task(student.stop())
    await until(lambda: arrivals(hub, "route"), "the stop to begin")

    await student.a.shut_down()

    await until(lambda: hub.log.count("found no pod") >= 2, "polls to notice the removal")
    (tmp_path / "route").touch()
    await stopping
    assert (await student.spawn()).succeeded
    assert arrivals(hub, "route") == 1


async def test_crowd_reaches_the_proxy_in_turns_and_no_hook_holds_up_another(
    bed, gated_hub, tmp_path
):
    hook = 'c.Spawner.post_stop_hook = lambda spawner: wait_at("hook", spawner.log)'
    hub = await gated_hub(SPAWNER + hook)
    users = [f"user-{number}" for number in range(CONCURRENT_ROUTE_DELETIONS + 3)]
    node = await bed.cluster.add_node("old")
    await hub.add_users(*users)
    await asyncio.gather(*await asyncio.gather(*map(hub.begin_spawn, users)))

    await node.shut_down()

    await until(lambda: arrivals(hub, "route") >= CONCURRENT_ROUTE_DELETIONS, "the first turn")
    await until(lambda: not bed.cluster.attachments, "the volumes to be free")
    assert arrivals(hub, "route") == CONCURRENT_ROUTE_DELETIONS
    (tmp_path / "route").touch()
    await until(lambda: arrivals(hub, "hook") == len(users), "all hooks to run at once")
    (tmp_path / "hook").touch()
