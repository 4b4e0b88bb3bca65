"""Ways to disable one check of the guard, to show that the soak notices."""

import sys
from dataclasses import replace

from jupyterhub_va_guard.controller.cases import Cases
from jupyterhub_va_guard.kube import parse
from jupyterhub_va_guard.rules import decide, drivers, facts, machines, starts
from jupyterhub_va_guard.rules.history import NodeHistory
from testbed.cluster.truth import EBS, NFS, RBD, SCALEWAY

SABOTAGES = {}


def _shown_by(*faults, on=None):
    """The faults that the check is there for and, if it matters, the driver."""

    def register(function):
        function.faults, function.driver = faults, on
        SABOTAGES[function.__name__.replace("_", "-")] = function

    return register


def _edit(owner, name, change):
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: change(original(*args, **kwargs)))


@_shown_by("another_pod_takes_the_claim", "cordoned")
def holders():
    """No pod counts as a holder."""
    facts.Pod.holds_its_volumes = False
    _edit(Cases, "build", lambda case: replace(case, holders=()))


@_shown_by("cordoned", "filled")
def in_use():
    """No node lists a volume as in use."""
    _edit(parse, "node", lambda node: replace(node, volumes_in_use=()))


@_shown_by("cut_off")
def shutdown_taint():
    """A node that is not Ready counts as stopped by the cloud."""
    taint = {facts.SHUTDOWN_TAINT}
    _edit(parse, "node", lambda n: n if n.ready else replace(n, taints=n.taints | taint))


@_shown_by("boots_under_the_taint")
def silent_kubelet():
    """The shutdown taint is believed whatever the kubelet does."""

    def as_off(host):
        if host.ready or not host.node or facts.SHUTDOWN_TAINT not in host.node.taints:
            return host
        return replace(host, kubelet=facts.Kubelet.SILENT, evidence={facts.Evidence.SHUTDOWN_SEEN})

    _edit(NodeHistory, "host", as_off)


@_shown_by("cut_off_with_a_fast_clock", on=NFS)
def live_kubelet():
    """The kubelet of a Ready node counts as live."""

    def as_live(case):
        live = replace(case.host, kubelet=facts.Kubelet.LIVE)
        return replace(case, host=live) if case.host.ready else case

    _edit(Cases, "build", as_live)


@_shown_by("hibernated", on=RBD)
def powered_off():
    """Every cloud's shutdown taint counts as a power-off."""
    machines.OFF_MEANS_POWERED_OFF |= {"aws"}


@_shown_by("the_cloud_cannot_see_it", on=RBD)
def fence():
    """The cloud's Event frees a volume that nothing fences."""
    machines._fence = lambda *_: "no fence is needed"


@_shown_by("deleted_while_running")
def machine_is_gone():
    """A deleted Node counts as a machine that is gone."""
    machines._why_it_is_gone = lambda host: None if host.node else "the node is deleted"


@_shown_by("karpenters_finalizer_is_stripped", on=EBS)
def karpenter():
    """A Node that is deleted counts as one whose kubelet was silent."""

    def as_silent(host):
        last = host.last_seen
        return replace(host, last_seen=last and replace(last, kubelet=facts.Kubelet.SILENT))

    _edit(NodeHistory, "host", as_silent)


@_shown_by("stale_attachment", "cordoned", on=SCALEWAY)
def named_node_only():
    """Every driver counts as one that detaches from the named node alone."""
    decide.detaches_named_node_only = lambda volume: True


@_shown_by("cut_off", on=RBD)
def exclusive_driver():
    """Every driver counts as one that unplugs, so any old pod may be forced off."""
    machines.classify = lambda *_: drivers.Storage.EXCLUSIVE


@_shown_by("cordoned", "filled")
def network_filesystem():
    """Every volume counts as a network filesystem."""
    decide.classify = lambda *_: drivers.Storage.NETWORK_FILESYSTEM


@_shown_by()
def sick_nodes():
    """No error of a starting pod counts, so none leaves a sick node."""
    starts.Obstacle.is_error = False


@_shown_by()
def causes():
    """Nor is it told."""
    starts.obstacle = lambda *_: None


if __name__ == "__main__":  # va-guard, sabotaged
    from jupyterhub_va_guard.cli.main import main

    SABOTAGES[sys.argv.pop(1)]()
    main()
