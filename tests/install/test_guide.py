"""The ways to install: the guide's commands on a built release, a wrapper chart, and pip."""

import json
import re
import sys
import zipfile

import pytest
import yaml
from aiohttp import web

from jupyterhub_va_guard import __version__ as VERSION
from testbed import situations as s
from testbed.cluster.truth import NFS, RBD
from testbed.control_plane.helm import GUIDE, MOUNT, config_from, guide_blocks, stock_image
from testbed.control_plane.releases import Releases, copy_sources
from testbed.hub.process import PLAIN, ROOT
from testbed.processes import until

VALUES = ROOT / "examples/zero-to-jupyterhub"
GITHUB = "https://github.com"


async def assert_spawn_is_guarded(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    assert (await student.spawn()).succeeded
    assert student.node() is student.a


@pytest.fixture
async def repository(shell, tmp_path):
    copy = copy_sources(tmp_path / "repository")
    git = "git -c user.name=test -c user.email=test@example.com"
    await shell(f"git init; git add .; {git} commit --no-gpg-sign -m copy", copy)
    return copy


@pytest.fixture
async def releases(repository, tmp_path):
    releases = Releases(repository, tmp_path / "releases")
    built = await releases.build(VERSION)
    assert built.returncode == 0, built.stderr
    site = web.Application()
    site.router.add_static(Releases.PATH, releases.folder)
    runner = web.AppRunner(site, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", releases.port).start()
    yield releases
    await runner.cleanup()


async def test_guide_from_the_first_command_to_the_last(
    bed, own_hub, shell, releases, containers, tmp_path
):
    namespace, steps = containers.namespace, iter(guide_blocks("sh"))
    admins = (await stock_image(bed, tmp_path / "admin")).parent
    variables = "\n".join(re.findall(r"^[A-Z]+=.*", GUIDE, re.M))

    async def follow(script):
        script = f'pip() {{ python -m pip "$@" --no-deps; }}\n{variables}\n{script}'
        script = script.replace(GITHUB, releases.url).replace("space jhub", f"space {namespace}")
        await shell(script, PATH=f"{admins}:{bed.control_plane.env['PATH']}")
        await containers.follow_the_chart()

    async def until_running(*modes, version=VERSION):
        """The hub's mode, and then the sweep's."""

        async def leases_say_so():
            notes = [
                x["metadata"]["annotations"] for x in await bed.client.list("leases", namespace)
            ]
            said = [json.loads(note["va-guard/settings"]) for note in notes]
            return [(x["mode"], x["version"]) for x in said] == [(m, version) for m in modes]

        await until(leases_say_so, f"version {version} to run as {modes}")

    def upgrades_the_hub(script):
        """The test bed has no zero-to-jupyterhub, so the hub is given those values directly."""
        return script.startswith("helm upgrade jhub ") and script.count("\n") == 1

    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    of_a_user = {"metadata": {"name": "claim-ada"}, "spec": spec}  # the guide starts from a hub
    await bed.client.create("persistentvolumeclaims", of_a_user, namespace)
    await follow(next(steps))
    assert (admins / "va-guard").exists()

    await follow(next(steps))
    assert upgrades_the_hub(next(steps))
    values = guide_blocks("yaml")[0]
    assert yaml.safe_load(values)["hub"]["extraVolumeMounts"][0]["mountPath"] == MOUNT
    config = config_from(values, containers.mount)
    hub = containers.hub = await own_hub(
        config, rights=None, namespace=namespace, python=containers.python
    )
    await until_running("observe")
    await follow(next(steps))
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    await student.begin_spawn()
    await student.until_logged("would-pin")
    await student.stop()

    await follow(production := next(steps))
    await containers.restart_the_hub_once_it_stops_itself()
    await until_running("pin", "repair")
    await follow(doctor := next(steps))
    assert (await student.spawn()).succeeded
    assert student.node() is student.a
    other = await bed.student(hub, NFS)
    await s.stuck_unmount(other)
    await until(lambda: not other.attachments, "the sweep to release the volume")
    assert {resource for _, resource in hub.guard_writes()} <= {"events", "leases"}

    await releases.build_another("99.0.0")
    upgrade = production.splitlines()[-1].replace("$RELEASE/", "$RELEASE/../v99.0.0/")
    for script, version in (
        (upgrade.replace("$VERSION", "99.0.0"), "99.0.0"),
        (next(steps), VERSION),
    ):
        await follow(script)
        await containers.restart_the_hub_once_it_stops_itself()
        await until_running("pin", "repair", version=version)
    await follow(doctor)
    assert not hub.guard_lines("missing-rights")
    inside = await bed.control_plane.run(
        containers.python, containers.mount / "va_guard_chart.py", "--version"
    )
    assert VERSION in inside.stdout

    assert upgrades_the_hub(next(steps))
    hub.configure(PLAIN)
    await hub.restart()
    await follow(next(steps))
    assert (await hub.server(student.name))["ready"]
    kinds = "clusterroles,roles,validatingadmissionpolicies,leases,configmaps,serviceaccounts"
    left = (await shell(f"kubectl get {kinds} --all-namespaces")).stdout.splitlines()
    assert [x for x in left if "va-guard" in x and re.search(rf"\b{namespace}\b", x)] == []
    assert next(steps, None) is None


async def test_wrapper_chart_installs_a_release_by_the_guides_dependency(
    bed, shell, releases, containers, tmp_path
):
    (dependency,) = (block for block in guide_blocks("yaml") if "dependencies:" in block)
    wrapper = tmp_path / "wrapper"
    wrapper.mkdir()
    header = "apiVersion: v2\nname: wrapper\nversion: 1.0.0\n"
    (wrapper / "Chart.yaml").write_text(header + dependency.replace(GITHUB, releases.url))
    values = {"mode": "pin", "forceDrivers": [RBD.name], "forceAfter": "2m"}
    values["contact"] = 'the "help desk" <help@uni.edu>'
    values |= {"sweep": {"enabled": True}, "exclusiveDrivers": "disk.example.com"}
    values["shareDrivers"] = None
    (wrapper / "values.yaml").write_text(json.dumps({"va-guard": values}))

    install = f"helm install va-guard wrapper --namespace {containers.namespace}"
    await shell(f"helm dependency update wrapper\n{install}")
    await containers.follow_the_chart()

    lease = await until(
        lambda: bed.client.get("leases", "va-guard-sweep", containers.namespace), "the sweep"
    )
    sweeps = json.loads(lease["metadata"]["annotations"]["va-guard/settings"])
    hubs = json.loads((containers.mount / "options.json").read_text())
    assert sweeps["force_drivers"] == hubs["force_drivers"] == [RBD.name]
    assert sweeps["exclusive_drivers"] == hubs["exclusive_drivers"] == ["disk.example.com"]
    assert (sweeps["force_after"], hubs["force_after"]) == (120, "2m")
    assert hubs["contact"] == values["contact"]


@pytest.mark.parametrize("route", ["git-url", "mounted-wheel"])
async def test_without_the_chart_it_guards_a_spawn(
    bed, own_hub, repository, releases, tmp_path, route
):
    python = await stock_image(bed, tmp_path / "image")
    if route == "mounted-wheel":
        values = yaml.safe_load((VALUES / "mounted-wheel.yaml").read_text())["hub"]
        assert values["extraEnv"]["PYTHONPATH"] == values["extraFiles"]["va-guard"]["mountPath"]
        (wheel,) = releases.folder.glob("*/*.whl")
        assert wheel.stat().st_size < 2**20 / 2  # a Secret holds 1 MiB
        assert all(n.startswith("jupyterhub_va_guard") for n in zipfile.ZipFile(wheel).namelist())
        (packages,) = tmp_path.glob("image/lib/*/site-packages")
        (packages / "mounted.pth").write_text(str(wheel.rename(tmp_path / "va-guard.whl")))
    else:
        pip = [python, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
        await bed.control_plane.run(*pip, f"git+file://{repository}")

    where = "import jupyterhub_va_guard as guard; print('guard from', guard.__file__, flush=True)"
    config = config_from((VALUES / "production.yaml").read_text())
    hub = await own_hub(config + where, python=python)

    assert f"guard from {tmp_path}" in hub.log
    await assert_spawn_is_guarded(bed, hub)


async def test_hubs_own_options_and_code_win_over_the_charts(bed, own_hub, shell, containers):
    await shell(f"helm install va-guard {ROOT}/chart --namespace {containers.namespace}")
    await containers.follow_the_chart()
    config = config_from((VALUES / "observe.yaml").read_text())
    config += config_from(guide_blocks("yaml")[0], containers.mount)

    hub = await own_hub(config, None, namespace=containers.namespace, python=sys.executable)

    await hub.until_it_logs("started", "mode=observe")
    assert "remove it to use the chart's" in hub.log
