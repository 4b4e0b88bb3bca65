"""Kubernetes names, from a flag or a Lease. Checked ones are safe in CEL, selectors and shells."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
SPELLINGS = {
    "claim": ("pvc", "pvcs", "persistentvolumeclaim", "persistentvolumeclaims"),
    "pv": ("pv", "pvs", "persistentvolume", "persistentvolumes"),
    "pod": ("pod", "pods", "po"),
    "attachment": ("va", "volumeattachment", "volumeattachments"),
    "node": ("node", "nodes", "no"),
}
_KINDS = {spelling: kind for kind, spellings in SPELLINGS.items() for spelling in spellings}


def split_kind(typed: str) -> tuple[str | None, str]:
    """The kind, if one of kubectl's spellings names it, and the rest without quotes."""
    typed = typed.strip().strip("\"'")
    first, _, rest = typed.partition("/")
    kind = _KINDS.get(first.lower().removesuffix(".storage.k8s.io")) if rest else None
    return kind, rest.strip("\"'") if kind else typed


def is_valid(text: str) -> bool:
    """Whether an object could have this name. That makes it safe in a path and in a selector."""
    return bool(re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", text))


def label(text: str) -> str:
    return _matching(_LABEL, text)


def subdomain(text: str) -> str:
    return _matching(rf"{_LABEL}(\.{_LABEL})*", text)


def prefix(text: str) -> str:
    return _matching(r"[a-z0-9][a-z0-9-]{0,61}", text)


def _matching(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(f"{text!r} is not a Kubernetes name (a-z, 0-9 and -)")
    return text


def suggestion(typed: str, known: Iterable[str]) -> str:
    """The end of an error line, or "" if nothing is near."""
    typed, names = typed.lower(), sorted(known)
    near = get_close_matches(typed, names) or [name for name in names if typed in name.lower()]
    return f"; did you mean {' or '.join(near[:3])}?" if near else ""
