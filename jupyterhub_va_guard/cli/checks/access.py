"""Do the accounts have the rights of their mode, and are the hub's writes confined?"""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from ...kube import rights
from ...kube.api import PODS, VOLUMES, Json, Kind
from ...kube.rights import Grant, Right
from ...rules.decision import Mode
from .. import manifests, names
from ..chart import Chart
from ..hubs import Hub
from ..rbac import checked_grant
from ..session import unless_forbidden
from . import Finding

_POLICY_KINDS = {
    "ValidatingAdmissionPolicy": Kind(manifests.ADMISSION, "validatingadmissionpolicies"),
    "ValidatingAdmissionPolicyBinding": Kind(
        manifests.ADMISSION, "validatingadmissionpolicybindings"
    ),
}


async def grant_of(hub: Hub, chart: Chart | None) -> Grant:
    """What the accounts should have: by the flags, or the chart, or else the running guards.

    If nothing shows the mode, it is the one that needs the fewest rights.
    """
    args, scope, chart = hub.session.args, hub.scope, chart or Chart()
    last = next((guard for guard in hub.guards or () if guard.place == "hub"), None)
    account = args.service_account or await _account_of_the_hubs_pod(hub)
    account = account or chart.service_account or "hub"
    sweep_account = chart.sweep_account or _account_of_the_sweep(hub)
    least = Mode.PIN if hub.running("sweep") else Mode.OBSERVE
    return checked_grant(
        scope.namespace,
        account,
        args.mode or chart.mode or (last.mode if last else least),
        args.user_namespace_prefix or chart.user_namespace_prefix or scope.user_namespace_prefix,
        args.sweep_account or (None if sweep_account == account else sweep_account),
    )


async def _account_of_the_hubs_pod(hub: Hub) -> str | None:
    with suppress(ValueError):
        if guard := hub.running("hub"):
            read = hub.session.api.get(PODS, names.subdomain(guard.holder), guard.namespace)
            pod = await unless_forbidden(read)
            return pod["spec"].get("serviceAccountName") if pod else None
    return None


def _account_of_the_sweep(hub: Hub) -> str | None:
    sweep = hub.running("sweep")
    match ((sweep and sweep.user_name) or "").split(":"):
        case ["system", "serviceaccount", hub.scope.namespace, name]:
            with suppress(ValueError):
                return names.label(name)
    return None


async def check_rights(hub: Hub, grant: Grant, chart: Chart | None) -> AsyncIterator[Finding]:
    session, apply = hub.session, _how_to_apply(grant, hub, chart)
    caller = await rights.own_user_name(session.api)

    async def missing(account: str, needed: Iterable[Right]) -> str:
        group = "system:serviceaccounts"
        groups = [group, f"{group}:{grant.namespace}", "system:authenticated"]
        user = f"system:serviceaccount:{grant.namespace}:{account}"
        # An account may always ask about itself.
        subject: Json | None = None if user == caller else {"user": user, "groups": groups}
        return await rights.missing(session.api, needed, grant.namespace, subject)

    async def check(account: str, needed: Iterable[Right], purpose: str, fix: str) -> Finding:
        who = f"The account {grant.namespace}/{account}"
        if lacking := await missing(account, needed):
            text = f"{who} lacks some of {purpose}. It may not: {lacking}."
            return Finding("problem", "rights", text, fix)
        return Finding("ok", "rights", f"{who} has {purpose}.")

    account, mode = grant.service_account, grant.mode
    hub_fix = "Check --namespace and --service-account, and rbac.create in the hub's own values."
    yield await check(account, rights.FROM_KUBESPAWNER, "KubeSpawner's rights", hub_fix)
    yield await check(account, rights.FOR_MODE[mode], f"the rights of mode {mode}", apply)
    repairs = [r for r in rights.FOR_MODE[Mode.REPAIR] if r not in rights.FOR_MODE[Mode.PIN]]
    is_mode_known = hub.running("hub") or (chart and chart.mode)
    if mode != Mode.REPAIR and is_mode_known and not await missing(account, repairs):
        text = (
            f"The account {grant.namespace}/{account} may release volumes, "
            f"which mode {mode} does not need."
        )
        yield Finding("note", "rights", text, apply)
    if grant.sweep_account:
        needed = rights.READS if mode == Mode.OBSERVE else rights.FOR_SWEEP
        yield await check(grant.sweep_account, needed, "the rights of the sweep", apply)
    elif sweep := hub.running("sweep"):
        user = sweep.user_name or "an unknown user"
        text = f"The sweep's rights are not checked, because it runs as {user}."
        fix = "If it has its own service account in this namespace, give --sweep-account."
        yield Finding("skipped", "rights", text, fix)


async def check_policies(hub: Hub, grant: Grant, chart: Chart | None) -> AsyncIterator[Finding]:
    api = hub.session.api
    if grant.mode == Mode.REPAIR:
        page = await api.read(VOLUMES.path(), {"limit": "1"})
        volumes = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
        if volumes > (most := manifests.MOST_VOLUMES_FOR_POLICIES):
            text = (
                f"The hub releases volumes itself, in a cluster with {volumes} PVs. The API server "
                f"checks each of its writes once for every PV, which is slow beyond {most}."
            )
            fix = "Let the sweep release volumes: set `mode: pin` and `sweep.enabled: true`."
            yield Finding("note", "policies", text, fix)
    for wanted in manifests.policies(grant):
        name = wanted["metadata"]["name"]
        found = await api.get(_POLICY_KINDS[wanted["kind"]], name)
        title = f"{wanted['kind']} {name}"
        if found and _includes(found["spec"], wanted["spec"]):
            yield Finding("ok", "policies", f"{title} is in place.")
        else:
            fault = "differs from what this version and mode need" if found else "is missing"
            text = f"{title} {fault}. The hub may be able to do more than it should."
            yield Finding("problem", "policies", text, _how_to_apply(grant, hub, chart))


def _how_to_apply(grant: Grant, hub: Hub, chart: Chart | None) -> str:
    """After `kubectl apply` on a chart's objects, Helm 4 refuses to upgrade or to roll back."""
    if chart:
        return chart.restore
    return f"{grant.command} | {hub.session.to_paste(['kubectl', 'apply', '-f', '-'])}"


def _includes(found: object, wanted: object) -> bool:
    """Whether they are equal, apart from the defaults that the API server fills in."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        return all(_includes(found.get(key), value) for key, value in wanted.items())
    if isinstance(found, list) and isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(_includes, found, wanted))
    return found == wanted
