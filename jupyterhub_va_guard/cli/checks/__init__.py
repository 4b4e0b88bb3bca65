"""What `va-guard doctor` checks, one subject a file."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "skipped", "note", "problem"]
    check: str
    text: str
    fix: str | None = None
    """A command to paste, or whole sentences."""


def option_text(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value) or "empty"
    return f"{value:g}" if isinstance(value, float) else str(value or "unset")
