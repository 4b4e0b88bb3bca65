"""The options under `c.VAGuard`."""

from difflib import get_close_matches
from typing import Any

from traitlets import CaselessStrEnum, TraitError, TraitType, Unicode
from traitlets.config import Configurable

from ..rules.decision import Mode, Policy
from ..rules.values import (
    parse_drivers,
    parse_exclusive_drivers,
    parse_seconds,
    parse_share_drivers,
)


class _Parsed(TraitType[Any, Any]):
    """A trait that shares its parser with the command line."""

    def validate(self, obj: object, value: object) -> object:
        try:
            return self.metadata["parse"](value)
        except ValueError as error:
            raise TraitError(f"VAGuard.{self.name} {error}") from None


class VAGuard(Configurable):
    """Raises TraitError, naming the option, for a bad value or an unknown name."""

    mode = CaselessStrEnum(
        [mode.value for mode in Mode],
        default_value="repair",
        help="""
        How far the guard may go. `repair` pins servers and releases volumes. `pin` never
        releases a volume or removes a dead server, and writes only Events. `observe` changes
        nothing and logs what it would have done. `va-guard rbac --mode` prints the rights for each.
        """,
    ).tag(config=True)

    timeout = _Parsed(
        None,
        allow_none=True,
        help="""
        Time (`90`, `90s`, `2m`) from the start of a spawn until a volume that is still held fails
        it, with the cause. The default, which is also the most, is just under `start_timeout`.
        """,
    ).tag(config=True, parse=parse_seconds)

    exclusive_drivers = _Parsed(
        frozenset(),
        help="""
        CSI drivers to add to the built-in list of those whose detach really unplugs the disk from
        the machine. Their volumes are released from nodes that the cloud has stopped. A driver that
        is known not to cut a running machine off, such as Ceph RBD's, is refused.
        """,
    ).tag(config=True, parse=parse_exclusive_drivers)

    share_drivers = _Parsed(
        frozenset(),
        help="""
        CSI drivers to add to the built-in list of network filesystems, which several machines can
        mount at once without damage. Their servers do not wait for a silent node. A driver that is
        known to serve block devices is refused.
        """,
    ).tag(config=True, parse=parse_share_drivers)

    force_drivers = _Parsed(
        frozenset(),
        help="""
        CSI drivers whose volumes are released without proof, once they have been stuck for
        `force_after`, and whose old pods are forced off a silent node. This can corrupt a volume.
        One that a pod uses is never forced.
        """,
    ).tag(config=True, parse=parse_drivers)

    force_after = _Parsed(
        Policy().force_after,
        help="""
        Time that a volume of one of the `force_drivers` must stay stuck, unchanged, before it
        is released.
        """,
    ).tag(config=True, parse=parse_seconds)

    contact = Unicode(
        "",
        help="""
        Whom users should tell when their files are stuck, as it fits after "please tell", such as
        `the help desk (help@uni.edu)`. It is shown as plain text, in place of "your administrator".
        """,
    ).tag(config=True)

    def __init__(self, **kwargs: Any) -> None:
        known, config = self.class_trait_names(config=True), kwargs.get("config", {})
        # traitlets only warns, and a misspelt `mode: observe` must not leave the guard repairing.
        for name in set(config.get("VAGuard", ())) - set(known):
            near = get_close_matches(name.lower(), known, n=1) or known
            raise TraitError(f"VAGuard.{name} is not an option; try {' or '.join(near)}")
        for section, values in config.items():
            if section != "VAGuard" and isinstance(values, dict) and _looks_like_ours(section):
                for name in set(values) & set(known):
                    raise TraitError(f"{section}.{name} is not an option; try VAGuard.{name}")
        super().__init__(**kwargs)

    @property
    def policy(self) -> Policy:
        return Policy(
            self.exclusive_drivers,
            self.force_drivers,
            self.force_after,
            share_drivers=self.share_drivers,
        )


def _looks_like_ours(section: str) -> bool:
    name = section.lower()
    return "vaguard" in name or bool(get_close_matches(name, ["vaguard"], cutoff=0.7))
