"""The ways to install: a release, the chart, the guide's commands, and the monitoring."""

import json
import re
import runpy
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import aiohttp
import pytest
import yaml
from aiohttp import web

from jupyterhub_va_guard import __version__ as VERSION
from jupyterhub_va_guard.cli import manifests
from testbed import situations as s
from testbed.hub import PLAIN, ROOT, SPAWNER
from testbed.processes import Process, free_port, run, until
from testbed.truth import NFS, RBD

VALUES = ROOT / "examples/zero-to-jupyterhub"
GUIDE = (ROOT / "docs/install.md").read_text()
GITHUB, MOUNT = "https://github.com", "/opt/va-guard"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.M | re.S)


async def assert_spawn_is_guarded(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    assert (await student.spawn()).succeeded
    assert student.node() is student.a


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
async def repository(shell, tmp_path):
    """A copy of what a release is built from."""
    copy = tmp_path / "repository"
    for name in ("jupyterhub_va_guard", "chart"):
        shutil.copytree(ROOT / name, copy / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = "git -c user.name=test -c user.email=test@example.com"
    await shell(f"git init; git add .; {git} commit --no-gpg-sign -m copy", copy)
    return copy


class Releases:
    """Builds them as the workflow does, and serves them on loopback as GitHub would."""

    PATH = "/OWNER/jupyterhub-va-guard/releases/download"

    def __init__(self, shell, repository, folder):
        self._shell, self._repository, self.folder = shell, repository, folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    async def build(self, version):
        workflow = yaml.safe_load((ROOT / ".github/workflows/release.yaml").read_text())
        (step,) = (x for x in workflow["jobs"]["release"]["steps"] if x.get("name") == "build")
        result = await self._shell(
            step["run"],
            self._repository,
            check=False,
            GITHUB_REF_NAME=f"v{version}",
            GITHUB_SERVER_URL=self.url,
            GITHUB_REPOSITORY="OWNER/jupyterhub-va-guard",
        )
        (self._repository / "dist").rename(self.folder / f"v{version}")
        return result

    async def build_another(self, version):
        for name in ("jupyterhub_va_guard/__init__.py", "chart/Chart.yaml"):
            file = self._repository / name
            file.write_text(file.read_text().replace(VERSION, version))
        assert (await self.build(version)).returncode == 0


@pytest.fixture
async def releases(shell, repository, tmp_path):
    releases = Releases(shell, repository, tmp_path / "releases")
    releases.folder.mkdir()
    built = await releases.build(VERSION)
    assert built.returncode == 0, built.stderr
    site = web.Application()
    site.router.add_static(Releases.PATH, releases.folder)
    runner = web.AppRunner(site, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", releases.port).start()
    yield releases
    await runner.cleanup()


async def stock_image(bed, folder):
    """The Python of a hub's image: JupyterHub and KubeSpawner are there, and the guard is not."""
    await bed.control_plane.run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "va_guard" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    (folder / "share").symlink_to(Path(sys.prefix) / "share")
    return folder / "bin/python"


def config_from(values):
    """As zero-to-jupyterhub's own jupyterhub_config.py applies them."""
    hub = yaml.safe_load(values)["hub"]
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


@pytest.fixture
async def containers(bed, shell, tmp_path):
    namespace = await bed.new_namespace()
    python = await stock_image(bed, tmp_path / "image")
    containers = Containers(bed, namespace, python, tmp_path)
    yield containers
    containers.stop_sweep()
    await shell(f"helm uninstall va-guard --namespace {namespace} --ignore-not-found")


async def test_guide_from_the_first_command_to_the_last(
    bed, own_hub, shell, releases, containers, tmp_path
):
    namespace, steps = containers.namespace, iter(blocks("sh"))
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
    values = blocks("yaml")[0]
    assert yaml.safe_load(values)["hub"]["extraVolumeMounts"][0]["mountPath"] == MOUNT
    config = config_from(values.replace(MOUNT, str(containers.mount)))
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
    (dependency,) = (block for block in blocks("yaml") if "dependencies:" in block)
    wrapper = tmp_path / "wrapper"
    wrapper.mkdir()
    header = "apiVersion: v2\nname: wrapper\nversion: 1.0.0\n"
    (wrapper / "Chart.yaml").write_text(header + dependency.replace(GITHUB, releases.url))
    values = {"mode": "pin", "forceDrivers": [RBD.name], "forceAfter": "2m"}
    values["contact"] = 'the "help desk" <help@uni.edu>'
    values["sweep"] = {"enabled": True, "exclusiveDrivers": ["disk.example.com"]}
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


async def test_release_needs_one_version_everywhere(releases):
    chart = yaml.safe_load((ROOT / "chart/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == VERSION
    refused = await releases.build("99.0.0")
    assert refused.returncode == 1 and "the tag's version, 99.0.0" in refused.stderr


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
    config += config_from(blocks("yaml")[0].replace(MOUNT, str(containers.mount)))

    hub = await own_hub(config, None, namespace=containers.namespace, python=sys.executable)

    await hub.until_it_logs("started", "mode=observe")
    assert "remove it to use the chart's" in hub.log


async def render(bed, values, namespace="jhub", check=True):
    helm = ["helm", "template", "x", ROOT / "chart", "-n", namespace, "--kube-version=1.30.0"]
    return await bed.control_plane.run(*helm, "-f", "-", stdin=json.dumps(values), check=check)


async def rendered(bed, values, namespace="jhub"):
    text = (await render(bed, values, namespace)).stdout
    return list(yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def test_charts_rights_are_made_from_todays_code():
    maker = runpy.run_path(ROOT / "chart/make_rights.py")
    assert maker["template"]() == maker["TEMPLATE"].read_text()


@pytest.mark.parametrize("mode", ["observe", "pin", "repair"])
async def test_chart_grants_what_the_command_does(bed, mode):
    def by_name(objects):
        kept = (x for x in objects if x["kind"] not in ("ConfigMap", "Deployment", "NetworkPolicy"))
        return {(item["kind"], *item["metadata"].values()): item for item in kept}

    for prefix, sweep in ((None, None), ("hub-user-", None), (None, "7"), ("hub-user-", "7")):
        values = {"mode": mode, "serviceAccount": "my-hub", "userNamespacePrefix": prefix or ""}
        values["sweep"] = {"enabled": bool(sweep), "serviceAccount": "7"}
        objects = await rendered(bed, values, "123")

        printed = manifests.objects(manifests.Grant("123", "my-hub", mode, prefix, sweep))
        assert by_name(objects) == by_name(printed)
        if sweep:
            (pod,) = (x["spec"]["template"]["spec"] for x in objects if x["kind"] == "Deployment")
            verbs = {v for x in objects for rule in x.get("rules", ()) for v in rule["verbs"]}
            repairs = mode != "observe"
            assert ("--apply" in pod["containers"][0]["args"]) == ("delete" in verbs) == repairs


async def test_hub_is_restarted_only_for_what_it_loads(bed):
    async def revision(**values):
        (code,) = (x for x in await rendered(bed, values) if x["kind"] == "ConfigMap")
        return code["data"]["revision"]

    assert await revision() == await revision(sweep={"enabled": True}) != await revision(mode="pin")
    assert await revision(restartHub=False) == await revision(restartHub=False, mode="pin")


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({"mode": "fix"}, "mode"),
        ({"mdoe": "pin"}, "mdoe"),
        ({"confineNodeEdits": True}, "confineNodeEdits"),
        ({"forceAfter": "soon"}, "forceAfter"),
        ({"sweep": {"enabled": True, "serviceAccount": "hub"}}, "must differ"),
    ],
)
async def test_chart_refuses_bad_values(bed, values, error):
    result = await render(bed, values, check=False)
    assert result.returncode != 0 and error in result.stderr


def scraped(text, instance):
    """Each series and its value, with the labels that Prometheus adds."""
    lines = re.findall(r"^(jupyterhub_(?:va_guard|running)_\w+)\{?(.*?)\}? (\S+)$", text, re.M)
    target = f'namespace="jhub",instance="{instance}"'
    return {f"{name}{{{target},{labels}}}": float(value) for name, labels, value in lines}


def series(before, after):
    """An hour of samples, which change after the first 5 minutes."""

    def repeated(scrape, name, count):
        return " ".join([str(scrape.get(name, "_"))] * count)

    return [
        {"series": name, "values": f"{repeated(before, name, 5)} {repeated(after, name, 55)}"}
        for name in before | after
    ]


async def test_alerts_and_dashboard_on_the_series_that_are_served(
    bed, own_hub, shell, containers, need, tmp_path
):
    promtool, namespace = need("promtool"), containers.namespace
    chart = f"{ROOT}/chart --namespace {namespace} --set mode=pin,sweep.enabled=true"
    await shell(f"helm install va-guard {chart}")
    await containers.follow_the_chart()
    hub = await own_hub(SPAWNER + 'c.VAGuard.mode = "pin"', None, namespace=namespace)

    async def scrape_hub():
        return scraped(await hub.metrics_text(), "hub")

    async def scrape_sweep():
        return scraped(await containers.ask_the_sweep("/metrics"), "sweep")

    def total(scrape, name):
        return sum(v for k, v in scrape.items() if k.startswith(f"jupyterhub_va_guard_{name}{{"))

    async def once_both_count(name):
        async def do():
            both = await scrape_hub() | await scrape_sweep()
            return total(both, name) == 2 and both

        return await until(do, f"the hub and the sweep to count {name}")

    well = await once_both_count("up")
    saved, stuck = await bed.student(hub), await bed.student(hub, RBD)
    await s.stuck_unmount_on_full_node(stuck)
    await s.open_in_viewer(saved)
    assert (await saved.spawn()).succeeded
    troubled = await once_both_count("stuck_volumes")
    (reason,) = {
        re.search('reason="(.*)"', k)[1] for k, v in troubled.items() if v and "stuck_v" in k
    }
    sweep, variants = await scrape_sweep(), {}
    sweep = {name: well[name] for name in sweep if name in well}
    for name, config in (
        ("off", SPAWNER + 'c.VAGuard.mode = "fix"'),
        ("replaced", SPAWNER + 'c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"'),
    ):
        hub.configure(config)
        await hub.restart()
        variants[name] = await scrape_hub() | sweep

    monitoring = {"prometheusOperator": True, "dashboard": True}
    objects = await rendered(bed, {"monitoring": monitoring, "sweep": {"enabled": True}})
    (spec,) = (x["spec"] for x in objects if x["kind"] == "PrometheusRule")
    (board,) = (x["data"] for x in objects if x["metadata"]["name"] == "va-guard-dashboard")
    queries = {
        panel["title"]: target["expr"].replace("$namespace", "jhub").replace("$__range", "1h")
        for panel in json.loads(board["va-guard.json"])["panels"]
        for target in panel["targets"]
    }

    def holds(expr, value=1):
        samples = [{"labels": "{}", "value": value}]
        return {"expr": expr, "eval_time": "20m", "exp_samples": samples}

    def scenario(before, after, *alerts, **panels):
        firing = 'ALERTS{alertstate="firing"}'
        checks = [holds(f"count({firing}) or vector(0)", len(alerts))]
        checks += [holds(f'count({firing[:-1]},alertname="VAGuard{name}"}})') for name in alerts]
        checks += [holds(queries[k.replace("_", " ")], v) for k, v in panels.items()]
        return {"interval": "1m", "input_series": series(before, after), "promql_expr_test": checks}

    def raised(*parts):
        (name,) = (k for k in well if 'instance="hub"' in k and all(p in k for p in parts))
        return well | {name: well[name] + 1}

    without_sweep = {name: value for name, value in well.items() if name not in sweep}
    without_code = {k: v for k, v in well.items() if k in sweep or "va_guard" not in k}
    busy = {name: value + 1 for name, value in troubled.items()}
    every_panel = scenario(well, busy)
    every_panel["promql_expr_test"] = [
        holds(f"count(({q}) > 0) > bool 0") for q in queries.values()
    ]
    trouble = scenario(well, troubled, "VolumesStuck", Running=1, Stuck_volumes=1, Spawns_saved=1)
    trouble["promql_expr_test"].append(holds(f'count(ALERTS{{reason="{reason}"}})'))
    tests = [
        scenario(well, well, Running=1, Stuck_volumes=0, Spawns_waiting=0, Spawns_saved=0),
        trouble,
        scenario(well, variants["off"], "Off", "Errors", Running=0),
        scenario(well, variants["replaced"], "Off", Running=0),
        scenario(well, without_code, "Absent", Running=0),
        scenario(well, sweep, "Absent"),
        scenario(well, without_sweep, "SweepAbsent"),
        scenario(well, raised("held_spawns"), "SpawnsHeld", Spawns_waiting=1),
        scenario(well, raised("troubled_spawns_total", "failed"), "SpawnFailed"),
        scenario(well, raised("errors_total", "spawn"), "Errors"),
        every_panel,
    ]
    (tmp_path / "rules.json").write_text(json.dumps(spec))
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": tests}))

    checked = await shell(f"{promtool} check rules {ROOT}/examples/alerts.yaml")
    tested = await shell(f"{promtool} test rules test.json")

    assert "SUCCESS" in checked.stdout and "SUCCESS" in tested.stdout
