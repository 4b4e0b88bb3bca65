"""Start JupyterHub servers whose volume is still attached to another node."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .hub.options import VAGuard
    from .hub.spawner import VAGuardSpawner, post_stop_hook, pre_spawn_hook

__version__ = "0.3.0"
__all__ = ["VAGuard", "VAGuardSpawner", "post_stop_hook", "pre_spawn_hook"]


def __getattr__(name: str) -> object:
    # On first use, so that the va-guard command starts without importing JupyterHub.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "VAGuard":
        return import_module(".hub.options", __name__).VAGuard
    spawner = import_module(".hub.spawner", __name__)
    spawner.note_use_in_config()
    return getattr(spawner, name)
