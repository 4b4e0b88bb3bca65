"""A Helm release through upgrades and rollbacks, with the guard's advice on the way."""

import asyncio
import json

import pytest

from testbed import situations as s
from testbed.cluster.truth import NFS
from testbed.control_plane.helm import CHART, config_from, guide_blocks
from testbed.hub.process import ROOT
from testbed.processes import until

RELEASES = {"0.1.0": "c949044", "0.2.0": "952a66c"}
LAST_RELEASE = "0.2.0"
PRODUCTION = "--set mode=pin,sweep.enabled=true"


class Site:
    """One hub that has the guard from the chart, and its admin."""

    def __init__(self, bed, shell, containers, own_hub):
        self.namespace, self.containers, self.shell = containers.namespace, containers, shell
        self._bed, self._own_hub = bed, own_hub
        self.config = config_from(guide_blocks("yaml")[0], containers.mount)

    async def helm(self, words):
        return await self.shell(f"helm {words} --namespace {self.namespace}")

    async def upgrade(self, flags, chart=CHART):
        """The change also reaches the pods."""
        await self.helm(f"upgrade --install va-guard {chart} {flags}")
        await self.containers.follow_the_chart()

    async def start_hub(self, more_config=""):
        containers = self.containers
        containers.hub = await self._own_hub(
            self.config + more_config, None, namespace=self.namespace, python=containers.python
        )
        return containers.hub

    async def doctor(self, until_it_says=""):
        """The findings that are not ok."""

        async def says_it():
            words = ("va-guard", "doctor", "--namespace", self.namespace, "-o", "json")
            result = await self._bed.control_plane.run(*words, check=False)
            if until_it_says in result.stdout:
                return result
            await asyncio.sleep(2)  # each run takes a second of a core

        result = await until(says_it, f"doctor to say {until_it_says!r}")
        assert "kubectl apply" not in result.stdout
        return [item for item in json.loads(result.stdout)["items"] if item["level"] != "ok"]

    async def hub_may_release(self):
        account = f"--as=system:serviceaccount:{self.namespace}:hub"
        result = await self.shell(f"kubectl auth can-i delete volumeattachments {account} || true")
        return result.stdout.strip() == "yes"


@pytest.fixture
def site(bed, shell, containers, own_hub):
    return Site(bed, shell, containers, own_hub)


@pytest.fixture
def released_chart(shell, tmp_path):
    async def unpack(version):
        commit, folder = RELEASES[version], tmp_path / version
        if (await shell(f"git cat-file -e {commit}", ROOT, check=False)).returncode:
            pytest.skip(f"this checkout lacks the commit of {version}: fetch the whole history")
        folder.mkdir()
        await shell(f"git archive {commit} chart jupyterhub_va_guard | tar -x -C {folder}", ROOT)
        return folder / "chart"

    return unpack


async def test_upgrade_from_the_last_release_and_rollback_with_servers_running(
    bed, site, released_chart
):
    await site.upgrade(PRODUCTION, await released_chart(LAST_RELEASE))
    hub = await site.start_hub()
    working, stuck = await asyncio.gather(bed.student(hub), bed.student(hub))
    pod = working.pod()["metadata"]["uid"]

    async def guard_works():
        await hub.until_watching()
        await s.stuck_unmount(stuck)
        assert (await stuck.spawn()).succeeded and stuck.node() is stuck.a
        lost = await bed.student(hub, NFS)
        await lost.a.shut_down()
        await until(lambda: not lost.attachments, "the sweep to release the volume")
        assert (await hub.server(working.name))["ready"]
        assert working.pod()["metadata"]["uid"] == pod

    async def change_reaches_the_pods():
        await site.containers.follow_the_chart()
        await site.containers.restart_the_hub_once_it_stops_itself()

    # The rights change at once, and the code a minute or two later.
    await site.helm(f"upgrade va-guard {CHART} --reuse-values")
    await guard_works()
    await change_reaches_the_pods()
    found = await site.doctor(until_it_says="current revision")
    assert [item for item in found if item["level"] == "problem"] == []
    assert not hub.guard_lines("missing-rights")

    await site.helm("rollback va-guard")
    await guard_works()
    await change_reaches_the_pods()
    await guard_works()


async def test_values_of_the_first_release_can_be_reused(site, released_chart):
    await site.helm(f"install va-guard {await released_chart('0.1.0')} --set mode=pin")

    await site.upgrade("--reuse-values --set sweep.enabled=true")

    assert json.loads((site.containers.mount / "options.json").read_text()) == {"mode": "pin"}
    assert site.containers.sweep.is_running


async def test_advice_for_a_hub_whose_config_overrides_the_chart_keeps_the_release_whole(site):
    await site.upgrade(PRODUCTION)
    hub = await site.start_hub("c.VAGuard.mode = 'repair'")

    line = await hub.until_it_logs("missing-rights")
    assert "Your hub's config overrides the chart" in line and "kubectl apply" not in line
    await site.doctor(until_it_says="in mode repair")
    told = await site.shell(json.loads(line.rpartition(" run=")[2]), check=False)
    assert told.returncode == 1 and "Remove VAGuard.mode from the hub's config" in told.stdout
    (problem,) = (item for item in await site.doctor() if item["level"] == "problem")
    assert "mode is repair in the hub, and pin in the chart" in problem["text"]

    hub.configure(site.config)
    await hub.restart()
    assert await site.doctor(until_it_says="current revision") == []
    await site.helm(f"upgrade va-guard {CHART} {PRODUCTION},timeout=90s")
    await site.helm("rollback va-guard")
    assert not await site.hub_may_release()


async def test_advice_for_rights_that_were_changed_behind_helms_back(site):
    await site.upgrade(PRODUCTION)
    await site.start_hub()
    await site.shell(f"va-guard rbac -n {site.namespace} --mode repair | kubectl apply -f -")
    await site.shell(f"kubectl delete clusterrolebinding va-guard.{site.namespace}.va-guard-sweep")

    found = await site.doctor(until_it_says="does not need")

    assert {item["level"] for item in found if item["check"] == "rights"} == {"note", "problem"}
    for item in found:
        assert "`helm upgrade` on the release va-guard" in item["fix"]
        assert "--force-conflicts" in item["fix"]
    await site.upgrade(f"{PRODUCTION} --force-conflicts")
    assert await site.doctor() == [] and not await site.hub_may_release()
    policies = (f"va-guard.{site.namespace}.hub.{x}" for x in ("narrow-edits", "own-volumes"))
    kinds = "validatingadmissionpolicy,validatingadmissionpolicybinding"
    await site.shell(f"kubectl delete {kinds} {' '.join(policies)}")


async def test_restart_hub_alone_restarts_nothing_and_doctor_sees_an_outdated_hub(site):
    await site.upgrade("")
    hub = await site.start_hub()

    for restart in ("false", "true", "false"):
        await site.upgrade(f"--set restartHub={restart}")
        await asyncio.sleep(2)  # the hub looks at the ConfigMap every second
        assert "the chart has new code or options" not in hub.log
    assert await site.doctor(until_it_says="current revision") == []

    await site.upgrade("--set restartHub=false,mode=observe")
    (problem,) = (item for item in await site.doctor() if item["check"] == "chart")
    assert problem["level"] == "problem" and "runs an older revision" in problem["text"]
    assert problem["fix"] == f"kubectl rollout restart --namespace {site.namespace} deploy/hub"
    assert hub.process.is_running
    await hub.restart()
    assert await site.doctor(until_it_says="current revision") == []


async def test_doctor_names_an_option_that_an_earlier_chart_let_through(site, released_chart):
    chart = await released_chart("0.2.0")
    await site.helm(f"install va-guard {chart} --set 'exclusiveDrivers={{rbd.csi.ceph.com}}'")

    (problem,) = (item for item in await site.doctor() if item["check"] == "chart")

    assert "exclusive_drivers cannot hold rbd.csi.ceph.com" in problem["text"]
