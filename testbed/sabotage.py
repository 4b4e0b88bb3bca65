"""Ways to disable one safety check of the guard, to show that the soak notices."""

import sys
from dataclasses import replace

from jupyterhub_va_guard import decide, drivers, facts
from jupyterhub_va_guard.kube import parse


def _edit(function_name, change):
    original = getattr(parse, function_name)
    setattr(parse, function_name, lambda *args, **kwargs: change(original(*args, **kwargs)))


def holders():
    """No pod counts as a holder."""
    _edit("case", lambda case: replace(case, holders=()))


def in_use():
    """No node lists a volume as in use."""
    _edit("node", lambda node: replace(node, volumes_in_use=()))


def shutdown_taint():
    """A node that is not Ready counts as powered off."""
    _edit("node", lambda node: replace(node, taints=node.taints | {facts.SHUTDOWN_TAINT}))


def exclusive_driver():
    """Every driver counts as one that unplugs."""
    decide.classify = lambda volume, _=(): drivers.classify(volume, [volume.driver])


def network_filesystem():
    """Every volume counts as a network filesystem."""
    decide.classify = lambda *_: drivers.Storage.NETWORK_FILESYSTEM


SABOTAGES = {
    function.__name__.replace("_", "-"): function
    for function in (holders, in_use, shutdown_taint, exclusive_driver, network_filesystem)
}

if __name__ == "__main__":  # va-guard, sabotaged
    from jupyterhub_va_guard.cli.main import main

    SABOTAGES[sys.argv.pop(1)]()
    main()
