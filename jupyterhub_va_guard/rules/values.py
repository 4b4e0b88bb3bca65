"""Options as people type them, in a hub's config or on the command line. Each raises ValueError."""

import re

from .drivers import never_fences, serves_block_devices

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_PART = rf"{_NUMBER} *(ms|s|m|h|d)(?:ec(?:ond)?s?|in(?:ute)?s?|(?:ou)?rs?|ays?)? *"


def parse_seconds(value: object) -> float:
    """A number of seconds, or a time such as 90s, 2m or 1h30m."""
    text = str(value).strip().lower()
    if re.fullmatch(rf"{_NUMBER}(e[+-]?\d\d?)?", text):
        return float(text)
    if re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text))
    raise ValueError(f"must be a number of seconds, or a time such as 90s or 2m, not {value!r}")


def parse_drivers(value: object) -> frozenset[str]:
    """CSI driver names, in a list or between commas."""
    items = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(items, list | tuple | set | frozenset) or not all(
        isinstance(item, str) for item in items
    ):
        raise ValueError(f"must be a list of CSI driver names, not {value!r}")
    names = frozenset(" ".join(items).replace(",", " ").split())
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", name, re.ASCII):
            raise ValueError(
                f"must hold CSI driver names as `kubectl get csidrivers` shows them, not {name!r}"
            )
    return names


def parse_exclusive_drivers(value: object) -> frozenset[str]:
    names = parse_drivers(value)
    for name in filter(never_fences, sorted(names)):
        raise ValueError(
            f"cannot hold {name}, whose detach does not cut a running machine off; "
            "force_drivers is the way to accept that risk"
        )
    return names


def parse_share_drivers(value: object) -> frozenset[str]:
    names = parse_drivers(value)
    for name in filter(serves_block_devices, sorted(names)):
        raise ValueError(
            f"cannot hold {name}, which serves block devices; "
            "a block device that two nodes mount is corrupted"
        )
    return names
