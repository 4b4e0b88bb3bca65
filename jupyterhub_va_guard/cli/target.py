"""From what an admin typed, or pasted from an error, to the claims and attachments meant."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ..kube import parse
from ..kube.api import VOLUMES
from ..rules.facts import Attachment, Claim
from .names import SPELLINGS, split_kind, suggestion
from .session import unless_forbidden
from .survey import Entry, Survey
from .terminal import Exit, Failure, note
from .verdict import Verdict

_NAMES: dict[str, Callable[[Entry], Iterable[str]]] = {
    "claim": lambda entry: [entry.claim.name],
    "pv": lambda entry: [entry.volume.name] if entry.volume else [],
    "pod": lambda entry: (pod.name for pod in entry.pods),
    "attachment": lambda entry: (v.case.attachment.name for v in entry.verdicts),
    "node": lambda entry: (v.case.attachment.node for v in entry.verdicts),
}


@dataclass(frozen=True)
class Target:
    entries: list[Entry]
    """For a user, the home comes first. For a node or an attachment, only its verdicts are kept."""
    node: str | None = None
    user: str | None = None
    shared: list[Entry] = field(default_factory=list)
    """Claims that the user's servers mount, and that are not that user's own."""

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for entry in self.entries for verdict in entry.verdicts]


def usual_pod_name(claim: Claim) -> str:
    """The name by KubeSpawner's default templates. Nothing else ties a deleted pod to its claim."""
    return f"jupyter-{claim.name.removeprefix('claim-')}"


async def find(seen: Survey, typed: str) -> Target:
    """Raises Failure if nothing fits."""
    kind, name = split_kind(typed)
    typed = typed.strip().strip("\"'")
    first, _, rest = typed.partition("/")
    found = _of_kind(seen, kind, name) if kind else _of_any_kind(seen, typed)
    if found:
        return found
    # A user may be called "node", but a misspelt node must not be taken for that user.
    if found := _of_user(seen.entries, first, rest) if kind else _of_server(seen.entries, typed):
        return found
    await _fail_if_in_another_namespace(seen, rest if kind else typed)
    await seen.check_namespace()
    if kind:
        names = {name for entry in seen.entries for name in _NAMES[kind](entry)}
        line = f"no {kind} {rest!r} among the volumes of {seen.where}{suggestion(rest, names)}"
        raise Failure(Exit.NOT_FOUND, line)
    names = {name for e in seen.entries for name in (e.claim.name, *dict(_owners(e)))}
    hint = suggestion(typed, names) if names else "; it has no claims at all, so check --namespace"
    raise Failure(Exit.NOT_FOUND, f"no user, claim or volume {typed!r} in {seen.where}{hint}")


def _of_any_kind(seen: Survey, typed: str) -> Target | None:
    of_user = _of_user(seen.entries, typed)
    for kind in _NAMES:
        if found := _of_kind(seen, kind, typed):
            if of_user and _claims(of_user) != _claims(found):
                spelt = f"{SPELLINGS[kind][0]}/{typed}"
                line = f"{typed!r} is both a user and a {kind}: write {typed}/ or {spelt}"
                raise Failure(Exit.USAGE, line)
            return found
    return of_user


def _claims(target: Target) -> set[Claim]:
    return {entry.claim for entry in target.entries}


def _of_kind(seen: Survey, kind: str, typed: str) -> Target | None:
    namespace, slash, name = typed.rpartition("/")  # the log writes NAMESPACE/NAME
    near = [e for e in seen.entries if not slash or e.claim.namespace == namespace]
    found = [entry for entry in near if name in _NAMES[kind](entry)]
    if kind == "node" and (found or seen.parts.cache.nodes.get(typed)):
        return Target(_only(found, lambda attachment: attachment.node == name), name)
    if kind == "attachment":
        found = _only(found, lambda attachment: attachment.name == name)
    if kind == "pod" and not found:
        found = [entry for entry in near if usual_pod_name(entry.claim) == name]
        for entry in found:
            note(f"There is no pod {name} now. By its name, it used {entry.claim.name}.")
    return Target(found) if found else None


def _only(entries: Sequence[Entry], fits: Callable[[Attachment], bool]) -> list[Entry]:
    return [
        replace(entry, verdicts=tuple(v for v in entry.verdicts if fits(v.case.attachment)))
        for entry in entries
    ]


async def _fail_if_in_another_namespace(seen: Survey, name: str) -> None:
    """An error that names a PV or an attachment does not say whose it is."""
    attachment = seen.parts.cache.attachments.get(name)
    name = (attachment and attachment.volume) or name
    if name.strip(".") and not set(name) & set("/%"):  # the API server refuses those
        item = await unless_forbidden(seen.parts.api.get(VOLUMES, name))
        if volume := item and parse.volume(item):
            claim = volume.claim
            hint = f"use --namespace {claim.namespace}"
            if any(claim.namespace in hub.scope for hub in seen.hubs):
                hint = "that claim is deleted, and the volume is not attached"
            line = f"pv {name} belongs to the claim {claim.namespace}/{claim.name}; {hint}"
            raise Failure(Exit.NOT_FOUND, line)


def _owners(entry: Entry) -> list[tuple[str, str]]:
    """The (user, server) that the claim was made for, and that of each server which uses it."""
    named = [(entry.claim.user, entry.claim.server), *((p.user, p.server) for p in entry.pods)]
    return [(user, server) for user, server in named if user and server is not None]


def _of_user(entries: Sequence[Entry], typed: str, server: str | None = None) -> Target | None:
    # The hub lowers the case of names unless its authenticator says otherwise.
    for user in (typed, typed.lower()):
        found = [
            entry
            for entry in entries
            if any(u == user and server in (None, s) for u, s in _owners(entry))
        ]
        if found:
            found.sort(key=lambda entry: _home_first(entry.claim, user))
            own = [_seen_by(entry, user) for entry in found if _belongs_to(entry, user)]
            shared = [_seen_by(entry, user) for entry in found if not _belongs_to(entry, user)]
            return Target(own, user=user, shared=shared)
    return None


def _home_first(claim: Claim, user: str) -> tuple[bool, str, bool, str]:
    return claim.user != user, claim.server, not claim.name.startswith("claim-"), claim.name


def _belongs_to(entry: Entry, user: str) -> bool:
    """A claim that KubeSpawner did not make is the user's only if nobody else can be using it."""
    if entry.claim.user:
        return entry.claim.user == user
    is_for_many = entry.volume and entry.volume.multi_node
    return not is_for_many and all(owner == user for owner, _ in _owners(entry))


def _seen_by(entry: Entry, user: str) -> Entry:
    """Without other users' servers, unless they keep the volume from this user."""
    pods = tuple(pod for pod in entry.pods if pod.user in (None, user))
    if entry.volume is None or entry.volume.can_block_a_spawn:
        return replace(entry, pods=pods)
    verdicts = (
        replace(v, case=replace(v.case, holders=tuple(p for p in v.case.holders if p in pods)))
        for v in entry.verdicts
        if not v.case.holders or any(pod in pods for pod in v.case.holders)
    )
    return replace(entry, pods=pods, verdicts=tuple(verdicts))


def _of_server(entries: Sequence[Entry], typed: str) -> Target | None:
    user, _, server = typed.partition("/") if "/" in typed else typed.rpartition(":")
    found, of_user = _of_user(entries, user, server), _of_user(entries, user)
    # A user's servers may all use one claim, which is then marked for the first of them.
    if not (found and found.entries) and of_user and len(of_user.entries) == 1:
        name = of_user.entries[0].claim.name
        note(f"No claim is marked as this server's. The user has only one claim, {name}.")
        return of_user
    return found
