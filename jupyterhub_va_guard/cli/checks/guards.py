"""Does the guard run, and do the hub and the sweep agree?"""

from collections.abc import Iterator

from ...rules import timings
from ...rules.decision import Mode
from ..chart import Chart
from ..guards import Guard
from ..hubs import Hub
from ..terminal import age
from . import Finding, option_text

_WHY_IT_MAY_BE_OFF = """\
Search the hub's log for `va-guard:`.
- A line `off` names a bad option. Correct it, and restart the hub.
- A line `missing-rights` means that the guard runs, but may not write its Lease.
- With no such line, the hub is down, or lacks the guard's code, or other config has replaced \
spawner_class (extraConfig, jupyterhub_config.d, BinderHub, jhub-apps).
- If your own hooks call the guard's hooks, the guard starts only at the first spawn."""


def check(hub: Hub, chart: Chart | None) -> Iterator[Finding]:
    if hub.guards is None:
        yield Finding("problem", "guard", hub.who_repairs, "Run doctor as a cluster admin.")
        return
    in_hub, sweep = hub.running("hub"), hub.running("sweep")
    if in_hub:
        yield _running(in_hub)
    else:
        text = f"No guard runs in the hub in {hub.scope.namespace}.{_last_seen(hub, 'hub')}"
        yield Finding("problem", "guard", text, _WHY_IT_MAY_BE_OFF)
    if sweep:
        yield _running(sweep)
    elif in_hub and in_hub.mode is Mode.PIN:
        yield _no_sweep(hub, chart)
    if in_hub and sweep:
        yield from _differences(in_hub, sweep)
    if in_hub and (mode := hub.session.args.mode) not in (None, in_hub.mode):
        text = f"The hub is in mode {in_hub.mode}, but its rights are checked for mode {mode}."
        yield Finding("note", "guard", text, "Leave out --mode to check the mode that runs.")


def _no_sweep(hub: Hub, chart: Chart | None) -> Finding:
    last_seen = _last_seen(hub, "sweep")
    text = f"No sweep runs, and in mode pin the hub releases no volume.{last_seen}"
    if not (last_seen or hub.session.args.sweep_account or (chart and chart.sweep_account)):
        fix = "To have volumes released, run the sweep (sweep.enabled), or use mode repair."
        return Finding("note", "guard", text, fix)
    fix = (
        "Start the sweep (sweep.enabled), or read the log of its pod. "
        "If you have removed it on purpose, delete the Lease va-guard-sweep."
    )
    return Finding("problem", "guard", text, fix)


def _last_seen(hub: Hub, place: str) -> str:
    times = (age(guard.silent_for) for guard in hub.guards or () if guard.place == place)
    return next((f" One was last seen {time} ago." for time in times), "")


def _running(guard: Guard) -> Finding:
    options = guard.options | {"timeout": guard.timeout}
    shown = " ".join(
        f"{name}={option_text(value)}" for name, value in options.items() if value not in (None, [])
    )
    who = f"{guard.title.capitalize()} ({guard.holder})"
    text = f"{who} runs version {guard.version} in mode {guard.mode}, with {shown}."
    if not guard.sees_the_cluster:
        text += " It cannot read the cluster now, so it repairs nothing."
        return Finding("problem", "guard", text, "Search its log for `va-guard:` to see why.")
    if guard.silent_for.total_seconds() > 1.5 * timings.OWN_LEASE_RENEWAL:
        text += f" It has not renewed its Lease for {age(guard.silent_for)}."
        return Finding("note", "guard", text, "It may have just stopped. Check again in a minute.")
    return Finding("ok", "guard", text)


def _differences(in_hub: Guard, sweep: Guard) -> Iterator[Finding]:
    for name, value in in_hub.options.items():
        if (other := sweep.options[name]) != value:
            text = (
                f"{name} is {option_text(value)} in the hub, and {option_text(other)} in the sweep."
            )
            fix = (
                "Give both the same value. With the chart, set it only in the chart's values, "
                "and not in hub.config.VAGuard."
            )
            yield Finding("problem", "guard", text, fix)
    if in_hub.version != sweep.version:
        text = f"The hub runs version {in_hub.version}, and the sweep version {sweep.version}."
        yield Finding("note", "guard", text, "If no upgrade is under way, restart the older one.")
    if in_hub.mode is not Mode.PIN and sweep.mode is Mode.REPAIR:
        text = f"The sweep releases volumes, and the hub is in mode {in_hub.mode}."
        yield Finding("note", "guard", text, "With a sweep, the hub should be in mode pin.")
