"""Spares the commands the import of kubernetes_asyncio's 800 or so generated modules.

That import is a third of a command's start, and the commands read raw JSON, so they use none of
those modules. Anything else that is asked of the package still works, by the ordinary import.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

_PACKAGES = ("kubernetes_asyncio", "kubernetes_asyncio.client", "kubernetes_asyncio.client.models")
_MODULE_OF = {"ApiClient": "api_client", "Configuration": "configuration"}


def defer_generated_code() -> None:
    """Call this before anything imports kubernetes_asyncio. Later, it does nothing."""
    for name in _PACKAGES:
        if name not in sys.modules:
            _defer(name)


def _defer(name: str) -> None:
    """Registers the package without running its __init__.py, which imports all that is in it."""
    spec = find_spec(name)
    if spec is None or (loader := spec.loader) is None:
        return
    package = sys.modules[name] = module_from_spec(spec)

    def on_missing_attribute(attribute: str) -> object:
        if attribute in _MODULE_OF and find_spec(module := f"{name}.{_MODULE_OF[attribute]}"):
            return getattr(import_module(module), attribute)
        if find_spec(f"{name}.{attribute}"):
            return import_module(f"{name}.{attribute}")
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = on_missing_attribute
