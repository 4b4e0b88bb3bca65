"""The chart's alerts and dashboard, on the series that a hub and a sweep really serve."""

import json
import re

from testbed import situations as s
from testbed.cluster.truth import RBD
from testbed.control_plane.helm import rendered
from testbed.hub.process import ROOT, SPAWNER
from testbed.processes import until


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
    objects = await rendered({"monitoring": monitoring, "sweep": {"enabled": True}})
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
