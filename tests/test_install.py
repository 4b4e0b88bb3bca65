"""The ways to install, and the files under examples/ and chart/."""

import json
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import yaml

from testbed import situations as s
from testbed.hub import PLAIN, ROOT, SPAWNER
from testbed.processes import Process, until
from testbed.truth import UNLISTED

VALUES = ROOT / "examples/zero-to-jupyterhub"


async def assert_spawn_is_guarded(bed, hub):
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    assert (await student.spawn()).succeeded
    assert student.node() is student.a


@pytest.fixture
async def repository(bed, tmp_path):
    """A copy of what a wheel is built from, outside the checkout."""
    copy = tmp_path / "repository"
    shutil.copytree(ROOT / "jupyterhub_va_guard", copy / "jupyterhub_va_guard")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "copy"]):
        await bed.control_plane.run("git", "-C", copy, *step)
    return copy


@pytest.mark.parametrize("route", ["wheel", "git-url", "mounted-wheel"])
async def test_installed_outside_the_checkout_it_guards_a_spawn(
    bed, own_hub, repository, tmp_path, route
):
    run, image = bed.control_plane.run, tmp_path / "image"
    # Like the hub's image: JupyterHub and KubeSpawner are there, and the guard is not.
    await run(sys.executable, "-m", "venv", "--without-pip", image)
    (packages,) = image.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "va_guard" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    (image / "share").symlink_to(Path(sys.prefix) / "share")
    python, pip = image / "bin/python", [sys.executable, "-m", "pip"]
    source = f"git+file://{repository}"
    if route != "git-url":
        await run(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, repository)
        (source,) = tmp_path.glob("*.whl")
        assert source.stat().st_size < 2**20 / 2  # a Secret holds 1 MiB
        assert all(n.startswith("jupyterhub_va_guard") for n in zipfile.ZipFile(source).namelist())
    if route == "mounted-wheel":
        values = yaml.safe_load((VALUES / "mounted-wheel.yaml").read_text())["hub"]
        assert values["extraEnv"]["PYTHONPATH"] == values["extraFiles"]["va-guard"]["mountPath"]
        mounted = source.rename(tmp_path / "va-guard.whl")
        (packages / "mounted.pth").write_text(str(mounted))
    else:
        await run(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", source)
        assert "usage" in (await run(image / "bin/va-guard", "--help")).stdout

    where = "import jupyterhub_va_guard as guard; print('guard from', guard.__file__, flush=True)"
    hub = await own_hub(SPAWNER + where, python=python)

    assert f"guard from {tmp_path}" in hub.log
    await assert_spawn_is_guarded(bed, hub)


def config_from(values_file):
    """As the chart's own jupyterhub_config.py applies `hub.config`."""
    values = yaml.safe_load((VALUES / values_file).read_text())
    return "".join(f"c[{k!r}].update({v!r})\n" for k, v in values["hub"]["config"].items())


async def test_roll_out_from_observe_to_repair_under_the_chart_and_roll_back(bed, own_hub):
    namespace = await bed.new_namespace()
    helm = ["helm", "upgrade", "--install", "va-guard", "chart", "--namespace", namespace]
    await bed.control_plane.run(*helm, "--set", "mode=observe")
    hub = await own_hub(config_from("observe.yaml"), rights=None, namespace=namespace)
    student = await bed.student(hub)
    await s.stuck_unmount(student)
    await student.begin_spawn()
    await student.until_logged("would-pin")
    await student.stop()

    await bed.control_plane.run(*helm, "--set", "mode=repair")
    hub.configure(config_from("production.yaml"))
    await hub.restart()
    assert (await student.spawn()).succeeded
    assert student.node() is student.a
    await bed.control_plane.run("va-guard", "doctor", "--namespace", namespace)
    assert not hub.guard_lines("missing-rights") and not hub.guard_lines("error")

    hub.configure(PLAIN)
    await hub.restart()
    await bed.control_plane.run("helm", "uninstall", "va-guard", "--namespace", namespace)
    assert (await hub.server(student.name))["ready"]
    production = yaml.safe_load((VALUES / "production.yaml").read_text())
    assert production["singleuser"]["startTimeout"] > 6 * 60


async def test_charts_sweep_runs_a_command_that_repairs(bed, own_hub):
    hub = await own_hub(PLAIN, rights=None)
    sweep = {"enabled": True, "image": "hub:1", "everySeconds": 1}
    values = json.dumps({"sweep": {**sweep, "exclusiveDrivers": [UNLISTED.name]}})
    release = ["va-guard", "--namespace", hub.namespace]
    await bed.control_plane.run("helm", "install", *release, "chart", "-f", "-", stdin=values)
    deployment = await bed.client.get("deployments", "va-guard-sweep", hub.namespace)
    pod = deployment["spec"]["template"]["spec"]
    assert pod["serviceAccountName"] == "hub"
    # No kubelet runs containers here, so the container's command runs as that account.
    words = pod["containers"][0]["command"] + pod["containers"][0]["args"]
    env = bed.control_plane.env | {"KUBECONFIG": str(hub.kubeconfig)}
    hub.stack.callback(Process(words, hub.folder / "sweep.log", env).kill)

    student = await bed.student(hub, UNLISTED)
    await s.node_deleted(student)

    await until(lambda: not student.attachments, "the sweep to repair it")
    await bed.control_plane.run("helm", "uninstall", *release)


@pytest.mark.parametrize(
    ("setting", "error"),
    [("mode=fix", "mode"), ("mdoe=pin", "mdoe"), ("sweep.enabled=true", "sweep.image")],
)
async def test_chart_refuses_bad_values(bed, setting, error):
    helm = ["helm", "template", "x", "chart", "--kube-version=1.30.0", "--set", setting]
    result = await bed.control_plane.run(*helm, check=False)
    assert result.returncode != 0 and error in result.stderr


async def test_alerts_fire_on_the_series_that_the_hub_serves(bed, own_hub, need, tmp_path):
    promtool, rules_file = need("promtool"), ROOT / "examples/alerts.yaml"
    rules = {r["alert"]: r for r in yaml.safe_load(rules_file.read_text())["groups"][0]["rules"]}
    hub = await own_hub()
    served = re.findall(r"^(jupyterhub_va_guard_\S+) 0.0$", await hub.metrics_text(), re.M)

    def scenario(changed, values, alert, labels):
        assert changed is None or f"jupyterhub_va_guard_{changed}" in served
        series = [
            {"series": name, "values": values if name.endswith(f"guard_{changed}") else "0x10"}
            for name in served
        ]

        def expected(name):
            firing = {
                "exp_labels": rules[name]["labels"] | labels,
                "exp_annotations": rules[name]["annotations"],
            }
            return {"alertname": name, "eval_time": "10m", "exp_alerts": [firing] * (name == alert)}

        checks = [expected(name) for name in rules]
        return {"interval": "1m", "input_series": series, "alert_rule_test": checks}

    rises, failed = "0x4 1x5", 'spawn_held_seconds_count{outcome="failed"}'
    tests = [
        scenario(None, None, None, {}),
        scenario("leaks_total", rises, "VAGuardVolumeLeaked", {}),
        scenario("held_spawns", rises, "VAGuardSpawnsHeld", {}),
        scenario("held_spawns", "0x8 1 1", None, {}),
        scenario(failed, rises, "VAGuardSpawnFailed", {"outcome": "failed"}),
        scenario('errors_total{stage="spawn"}', rises, "VAGuardErrors", {"stage": "spawn"}),
        scenario('errors_total{stage="options"}', "1x10", "VAGuardErrors", {"stage": "options"}),
    ]
    (tmp_path / "test.yaml").write_text(
        json.dumps({"rule_files": [str(rules_file)], "tests": tests})
    )

    result = await bed.control_plane.run(promtool, "test", "rules", tmp_path / "test.yaml")

    assert "SUCCESS" in result.stdout
