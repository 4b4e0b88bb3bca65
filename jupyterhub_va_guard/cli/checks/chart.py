"""Does the hub run what the va-guard chart has installed?"""

from collections.abc import Iterator

from ...kube.rights import Grant
from ..chart import Chart
from ..guards import Guard
from ..hubs import Hub
from . import Finding, option_text


def check(hub: Hub, chart: Chart, grant: Grant) -> Iterator[Finding]:
    if chart.error:
        text = f"The guard refuses the chart's options, and stays off: {chart.error}."
        yield Finding("problem", "chart", text, f"Correct the chart's values, and {chart.upgrade}.")
    guard = hub.running("hub")
    if guard is None or chart.mode is None:
        return
    findings = list(_wrong_values(guard, chart, grant))
    if guard.chart_revision and guard.chart_revision != chart.revision:
        findings.append(_outdated(hub, chart))
    elif guard.chart_revision:
        findings += _overrides(guard, chart)
    else:
        findings.append(_not_loaded(guard, chart))
    yield from findings or [Finding("ok", "chart", "The hub runs the chart's current revision.")]


def _wrong_values(guard: Guard, chart: Chart, grant: Grant) -> Iterator[Finding]:
    """The chart cannot see the hub's values, so the admin has to repeat these two."""
    if chart.service_account not in (None, grant.service_account):
        yield Finding(
            "problem",
            "chart",
            f"The hub runs as the service account {grant.service_account}, "
            f"but the chart grants the rights to {chart.service_account}.",
            _set_value("serviceAccount", grant.service_account, chart),
        )
    if chart.revision and guard.user_namespace_prefix and not chart.user_namespace_prefix:
        yield Finding(
            "problem",
            "chart",
            "The hub gives each user a namespace, but the chart grants no rights there.",
            _set_value("userNamespacePrefix", guard.user_namespace_prefix, chart),
        )


def _outdated(hub: Hub, chart: Chart) -> Finding:
    text = "The hub runs an older revision of the chart's code or options"
    restart = hub.session.to_paste(
        ["kubectl", "rollout", "restart", "--namespace", hub.scope.namespace, "deploy/hub"]
    )
    if not chart.restarts_hub:
        return Finding("problem", "chart", f"{text}, and restartHub is false.", restart)
    fix = f"The hub should restart itself within two minutes. If it does not, run: {restart}"
    return Finding("note", "chart", f"{text}.", fix)


def _overrides(guard: Guard, chart: Chart) -> Iterator[Finding]:
    in_chart = {"mode": chart.mode, **(chart.options or {})}
    in_hub = {"mode": guard.mode, "timeout": guard.timeout, **guard.options}
    for name, value in in_chart.items():
        if in_hub[name] != value:
            yield Finding(
                # Only the mode decides the rights.
                "problem" if name == "mode" else "note",
                "chart",
                f"Your hub's config overrides the chart: {name} is {option_text(in_hub[name])} "
                f"in the hub, and {option_text(value)} in the chart.",
                f"Remove VAGuard.{name} from the hub's config, and upgrade the hub. "
                "If you want the hub's value, set it in the va-guard chart's values first.",
            )


def _not_loaded(guard: Guard, chart: Chart) -> Finding:
    """The hub has the guard from pip, or from a chart that was too old to state a revision."""
    text = (
        "The hub does not say that it has loaded this chart. "
        f"It runs in mode {guard.mode}, and the chart grants the rights of mode {chart.mode}."
    )
    fix = (
        "If the chart was upgraded, restart the hub. Otherwise add the lines from the chart's "
        "README to the hub's values, and remove the VAGuard options from the hub's config."
    )
    return Finding("note" if guard.mode is chart.mode else "problem", "chart", text, fix)


def _set_value(name: str, value: str, chart: Chart) -> str:
    return f"Set `{name}: {value}` in the chart's values, and {chart.upgrade}."
