"""What the chart makes of its values. These need Helm, and no cluster."""

import json
import re
import runpy
import tarfile

import pytest
import yaml
from traitlets import TraitError
from traitlets.config import Config

from jupyterhub_va_guard import VAGuard
from jupyterhub_va_guard.cli import arguments, manifests
from testbed.control_plane.helm import CHART, helm, render, rendered

EVERYTHING = {
    "sweep": {"enabled": True},
    "monitoring": {"prometheusOperator": True, "dashboard": True},
}


def one(objects, kind, name=None):
    (item,) = (x for x in objects if x["kind"] == kind and name in (None, x["metadata"]["name"]))
    return item


def in_the_chart(option):
    return re.sub("_(.)", lambda match: match[1].upper(), option)


def test_generated_files_are_made_from_todays_code():
    for file, text in runpy.run_path(CHART / "make_rights.py")["files"]().items():
        assert file.read_text() == text, f"run `make reference` to rewrite {file.name}"


@pytest.mark.parametrize("mode", ["observe", "pin", "repair"])
async def test_chart_grants_what_the_command_does(mode):
    def by_name(objects):
        kept = [x for x in objects if x["kind"] not in ("ConfigMap", "Deployment", "NetworkPolicy")]
        return {
            (x["kind"], x["metadata"]["name"], x["metadata"].get("namespace")): x | {"metadata": 0}
            for x in kept
        }

    for prefix, sweep in ((None, None), ("hub-user-", None), (None, "7"), ("hub-user-", "7")):
        values = {"mode": mode, "serviceAccount": "my-hub", "userNamespacePrefix": prefix or ""}
        values["sweep"] = {"enabled": bool(sweep), "serviceAccount": "7"}
        objects = await rendered(values, "123")

        printed = manifests.objects(manifests.Grant("123", "my-hub", mode, prefix, sweep))
        assert by_name(objects) == by_name(printed)
        if sweep:
            pod = one(objects, "Deployment")["spec"]["template"]["spec"]
            verbs = {v for x in objects for rule in x.get("rules", ()) for v in rule["verbs"]}
            repairs = mode != "observe"
            assert ("--apply" in pod["containers"][0]["args"]) == ("delete" in verbs) == repairs


async def test_revision_changes_only_with_what_the_hub_loads():
    async def revision(**values):
        data = one(await rendered(values), "ConfigMap")["data"]
        return json.loads(data["release.json"])["revision"]

    unchanged = await revision(restartHub=False, commonLabels={"a": "b"}, sweep={"enabled": True})
    assert await revision() == unchanged != await revision(mode="pin")


async def test_every_object_has_the_usual_labels_and_the_common_ones():
    common = {"commonLabels": {"team": "a"}, "commonAnnotations": {"owner": "b"}}
    objects = await rendered(EVERYTHING | common)

    pod = one(objects, "Deployment")["spec"]["template"]
    assert len({item["kind"] for item in objects}) == 12
    for item in (*objects, pod):
        labels = item["metadata"]["labels"]
        usual = {
            f"app.kubernetes.io/{key}" for key in ("name", "instance", "version", "managed-by")
        }
        assert labels.keys() >= usual | {"helm.sh/chart"} and labels["team"] == "a"
        assert item["metadata"]["annotations"]["owner"] == "b"


async def test_sweeps_pod_takes_labels_annotations_and_affinity_and_keeps_its_selector():
    affinity = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}}
    sweep = {
        "enabled": True,
        "podLabels": {"mesh": "off", "app.kubernetes.io/name": "mine"},
        "podAnnotations": {"prometheus.io/scrape": "false"},
        "affinity": affinity,
        "resources": None,
    }

    spec = one(await rendered({"sweep": sweep}), "Deployment")["spec"]

    metadata, pod = spec["template"]["metadata"], spec["template"]["spec"]
    selector = {"app.kubernetes.io/name": "va-guard-sweep", "app.kubernetes.io/instance": "x"}
    assert spec["selector"]["matchLabels"] == selector
    assert metadata["labels"].items() >= (selector | {"mesh": "off"}).items()
    assert metadata["annotations"]["prometheus.io/scrape"] == "false"
    assert pod["affinity"] == affinity and pod["containers"][0]["resources"] == {}


def test_every_option_of_the_guard_is_a_value():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    assert set(map(in_the_chart, VAGuard.class_trait_names(config=True))) <= values.keys()


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "Repair", "contact": 'the "help" desk: <a@b.c>', "timeout": 0},
        {"exclusive_drivers": "a.io, b.io", "share_drivers": ["c.io,d.io", "e.io"]},
        {"exclusive_drivers": None, "share_drivers": "", "force_drivers": [], "timeout": None},
        {"force_drivers": "rbd.csi.ceph.com", "force_after": "1h 30m", "timeout": "2 Minutes"},
        {"exclusive_drivers": "notrbd.csi.ceph.com", "force_after": 1e6, "timeout": " .5 "},
    ],
    ids=str,
)
async def test_what_the_hubs_config_accepts_the_chart_accepts_with_the_same_meaning(options):
    values = {in_the_chart(name): value for name, value in options.items()}
    objects = await rendered(values | {"sweep": {"enabled": True}})

    direct = VAGuard(config=Config(VAGuard=options))
    passed_on = json.loads(one(objects, "ConfigMap")["data"]["options.json"])
    in_hub = VAGuard(config=Config(VAGuard=passed_on))
    for name in VAGuard.class_trait_names(config=True):
        assert getattr(in_hub, name) == getattr(direct, name), name
    (container,) = one(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    in_sweep = arguments.parse(["sweep", *container["args"]])
    for name in ("exclusive_drivers", "share_drivers", "force_drivers"):
        assert frozenset().union(*getattr(in_sweep, name) or ()) == getattr(direct, name)
    assert in_sweep.force_after == (direct.force_after if "force_after" in options else None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mode", "fix"),
        ("mode", ""),
        ("exclusive_drivers", "rbd.csi.ceph.com"),
        ("exclusive_drivers", "rook-ceph.rbd.csi.ceph.com"),
        ("share_drivers", "ebs.csi.aws.com"),
        ("force_drivers", "a/b"),
        ("force_after", "soon"),
        ("timeout", "5x"),
    ],
)
async def test_what_the_hubs_config_refuses_the_chart_refuses_by_name(name, value):
    with pytest.raises(TraitError):
        VAGuard(config=Config(VAGuard={name: value}))

    result = await render({in_the_chart(name): value})

    assert result.returncode != 0
    assert f": {in_the_chart(name)} " in result.stderr and value in result.stderr


@pytest.mark.parametrize(
    ("values", "error"),
    [
        ({"mode": None}, "mode must be observe, pin or repair"),
        ({"mdoe": "pin"}, "mdoe"),
        ({"confineNodeEdits": True}, "confineNodeEdits has been removed"),
        ({"sweep": {"forceDrivers": ["a.io"]}}, "sweep.forceDrivers has been removed. Move it"),
        ({"sweep": {"exclusiveDrivers": ["a.io"]}}, "sweep.exclusiveDrivers has been removed"),
        ({"sweep": {"forceAfter": "2m"}}, "sweep.forceAfter has been removed"),
        ({"sweep": {"enabled": True, "serviceAccount": "hub"}}, "must differ"),
    ],
    ids=str,
)
async def test_chart_refuses_bad_values(values, error):
    result = await render(values)
    assert result.returncode != 0 and error in result.stderr


async def test_package_has_a_readme_that_names_every_value(tmp_path):
    assert (await helm("package", CHART, "--destination", tmp_path)).returncode == 0
    (file,) = tmp_path.glob("*.tgz")
    with tarfile.open(file) as package:
        readme = package.extractfile("va-guard/README.md").read().decode()
    for name in yaml.safe_load((CHART / "values.yaml").read_text()):
        assert f"`{name}`" in readme
