"""`va-guard doctor`: check that the guard runs, and its chart, rights, policies and drivers."""

from dataclasses import asdict

from ..kube.api import CLAIMS, ApiError
from ..rules.for_admins import printable
from .chart import read_chart
from .checks import Finding, access, drivers, guards
from .checks import chart as chart_check
from .hubs import Hub, hubs_to_show, wrong_namespace
from .session import Session, unless_forbidden
from .terminal import GREEN, RED, YELLOW, Exit, coloured

OLDEST_KUBERNETES = (1, 30)
_FIX_COLUMN = 18


async def doctor(session: Session) -> Exit:
    hubs, version = await hubs_to_show(session), await _version(session)
    found = {hub.scope.namespace: [version, *await _examine(hub)] for hub in hubs}
    if session.wants_data:
        items = [{"namespace": name, **asdict(f)} for name, each in found.items() for f in each]
        running = [guard.as_json() for hub in hubs for guard in hub.guards or ()]
        session.print_data({"items": items, "guards": running})
    else:
        for number, (namespace, findings) in enumerate(found.items()):
            print("\n" * bool(number) + printable(f"Namespace {namespace} of {session.cluster}"))
            for finding in findings:
                colour = {"ok": GREEN, "problem": RED}.get(finding.level, YELLOW)
                level = coloured(f"{finding.level:8}", colour)
                print(level, f"{finding.check:9}", printable(finding.text))
                if finding.fix:
                    lines = finding.fix.replace("\n", "\n" + " " * (_FIX_COLUMN + 1))
                    print("fix:".rjust(_FIX_COLUMN), lines)
    has_problem = any(finding.level == "problem" for each in found.values() for finding in each)
    return Exit.NOT_DONE if has_problem else Exit.OK


async def _examine(hub: Hub) -> list[Finding]:
    chart = await read_chart(hub)
    grant = await access.grant_of(hub, chart)
    findings = [*guards.check(hub, chart), *(chart_check.check(hub, chart, grant) if chart else ())]
    read = hub.session.api.read(CLAIMS.path(hub.scope.namespace), {"limit": "1"})
    claims = await unless_forbidden(read)
    if claims and not claims["items"] and (line := await wrong_namespace(hub)):
        text = f"This may be the wrong namespace: {line}"
        findings.insert(0, Finding("note", "guard", text, "Check --namespace first."))
    for name, check in (
        ("rights", access.check_rights(hub, grant, chart)),
        ("policies", access.check_policies(hub, grant, chart)),
        ("drivers", drivers.check(hub)),
    ):
        try:
            async for finding in check:
                findings.append(finding)
        except ApiError as error:
            if error.status != 403:
                raise
            fix = "To check this too, run doctor as a cluster admin."
            findings.append(Finding("skipped", name, error.cause, fix))
    return findings


async def _version(session: Session) -> Finding:
    version = await session.api.read("/version")
    text = f"Kubernetes {version['gitVersion']}"
    if (int(version["major"]), int(version["minor"].rstrip("+"))) >= OLDEST_KUBERNETES:
        return Finding("ok", "version", text)
    oldest = "{}.{}".format(*OLDEST_KUBERNETES)
    return Finding("problem", "version", f"{text} is too old.", f"Upgrade to {oldest} or later.")
