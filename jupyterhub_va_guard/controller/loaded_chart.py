"""What the hub loaded from the va-guard chart, if its config calls the chart's loader."""

import sys
from typing import Any


def revision() -> str | None:
    """The checksum of the chart's code and options when the hub started."""
    return _loaded().get("revision")


def mode() -> str | None:
    """The mode that the chart grants the rights of. The hub's own config may override it."""
    options: dict[str, str] = _loaded().get("options", {})
    return options.get("mode")


def _loaded() -> dict[str, Any]:
    return getattr(sys.modules.get("va_guard_chart"), "LOADED", {})
