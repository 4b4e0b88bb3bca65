"""A site's own class, profiles, hooks and settings work as they do without the guard."""

import re

import pytest
from spawn_helpers import required_terms

from testbed import situations as s
from testbed.cluster.truth import NFS
from testbed.hub.process import SPAWNER
from testbed.processes import until

SITE = """
from kubespawner import KubeSpawner
from jupyterhub_va_guard import VAGuardSpawner
import jupyterhub_va_guard

class SiteSpawner(KubeSpawner):
    async def start(self):
        self.log.info("site: start")
        self.volumes = [*self.volumes, {"name": "site", "emptyDir": {}}]
        return await super().start()

    async def load_user_options(self):
        await super().load_user_options()
        self.volumes = [*self.volumes, {"name": "options", "emptyDir": {}}]

    async def progress(self):
        yield {"message": "site: progress", "progress": 1}
        async for event in super().progress():
            yield event

def modify(spawner, pod):
    spawner.log.info("site: modify")
    pod.metadata.labels["modified"] = "yes"
    return pod

def zone_term(operator):
    return {"matchExpressions": [{"key": "testbed/zone", "operator": operator}]}

c.KubeSpawner.profile_list = [{
    "display_name": "Big",
    "kubespawner_override": {
        "modify_pod_hook": lambda spawner: modify,
        "extra_pod_config": {"affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution":
                {"nodeSelectorTerms": [zone_term("DoesNotExist"), zone_term("Exists")]},
        }}},
    },
}]
c.KubeSpawner.services_enabled = True
c.KubeSpawner.get_pod_url = lambda spawner, pod: f"http://127.0.0.1:{spawner.port}"
c.KubeSpawner.after_pod_created_hook = (
    lambda spawner, pod: spawner.log.info("site: created %s", pod["metadata"]["uid"])
)
"""
AS_SUBCLASS = """
class Mine(VAGuardSpawner, SiteSpawner):
    pass
c.JupyterHub.spawner_class = Mine
"""
AS_HOOKS = """
c.JupyterHub.spawner_class = SiteSpawner
c.Spawner.pre_spawn_hook = jupyterhub_va_guard.pre_spawn_hook
c.Spawner.post_stop_hook = jupyterhub_va_guard.post_stop_hook
"""


@pytest.mark.smoke
@pytest.mark.parametrize(
    "entry", [AS_SUBCLASS, AS_HOOKS, AS_HOOKS + AS_SUBCLASS], ids=["subclass", "hooks", "both"]
)
async def test_sites_class_profile_hooks_and_affinity_apply_once_each(bed, own_hub, entry):
    hub = await own_hub(SITE + entry)
    student = await bed.student(hub)

    async def check_spawn(spawn, log_position):
        assert (await spawn).succeeded
        pod, log = student.pod(), hub.log[log_position:]
        assert pod["metadata"]["labels"]["modified"] == "yes"
        assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["home", "site", "options"]
        assert (log.count("site: start"), log.count("site: modify")) == (1, 1)
        assert log.count("va-guard: pin") == 1
        assert re.findall(r"site: created (\S+)", log)[-1] == pod["metadata"]["uid"]
        service = await bed.client.get("services", pod["metadata"]["name"], hub.namespace)
        assert service["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]
        return required_terms(pod)

    await s.stuck_unmount(student)
    position = len(hub.log)
    terms = await check_spawn(await student.begin_spawn(), position)
    on_a = [{"key": "metadata.name", "operator": "In", "values": [student.a.name]}]
    assert [(t["matchExpressions"][0]["operator"], t["matchFields"]) for t in terms] == [
        ("DoesNotExist", on_a),
        ("Exists", on_a),
    ]

    await s.stuck_unmount_on_full_node(student)
    position = len(hub.log)
    spawn = await student.begin_spawn()
    await spawn.until_it_says("cannot run your server now")
    student.a.stick_unmounts(False)
    terms = await check_spawn(spawn, position)
    assert [list(term) for term in terms] == [["matchExpressions"]] * 2
    assert "site: progress" in spawn.messages


INTERNAL_SSL = """
c.JupyterHub.internal_ssl = True
c.ConfigurableHTTPProxy.should_start = True
c.ConfigurableHTTPProxy.command = ["setpriv", "--pdeathsig", "KILL", "configurable-http-proxy"]
c.ConfigurableHTTPProxy.api_url = c.ConfigurableHTTPProxy.api_url.replace("http:", "https:")
c.KubeSpawner.get_pod_url = lambda spawner, pod: f"http://127.0.0.1:{spawner.port}"
"""


async def test_secret_and_service_of_internal_ssl_follow_a_withdrawn_pod(bed, own_hub):
    hub = await own_hub(SPAWNER + INTERNAL_SSL, own_proxy=True)
    student = await bed.student(hub)
    student.a.stick_unmounts()
    await s.node_cut_off(student)

    async def owners():
        items = await bed.client.list("secrets", hub.namespace)
        items += await bed.client.list("services", hub.namespace)
        return [item["metadata"]["ownerReferences"][0]["uid"] for item in items]

    async def belong_to_the_pod():
        return student.pod() and await owners() == [student.pod()["metadata"]["uid"]] * 2

    spawn = await student.begin_spawn()
    await until(belong_to_the_pod, "the first pod's Secret and Service")
    student.a.come_back()

    assert (await spawn).succeeded
    assert student.log("va-guard: withdraw") and student.node() is student.a
    assert await belong_to_the_pod()


async def test_node_chosen_by_the_admin_is_kept(bed, hub):
    student = await bed.student(hub, NFS)
    await s.stuck_unmount(student)

    spawn = await student.spawn(extra_pod_config={"nodeName": student.b.name})

    assert spawn.succeeded
    assert student.node() is student.b
    assert not student.log("va-guard: pin")
