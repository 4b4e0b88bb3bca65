"""How one spawn went, as it is seen from outside. Times are seconds after the user's click."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PodStory:
    created_at: float
    node: str | None = None
    is_steered: bool = False
    """Its affinity names a node, to go there or to keep away."""
    running_at: float | None = None

    def __str__(self) -> str:
        steered = ", steered" if self.is_steered else ""
        running = "" if self.running_at is None else f", running at {self.running_at:.0f} s"
        return f"created at {self.created_at:.0f} s{steered}, on {self.node or 'no node'}{running}"


@dataclass(frozen=True)
class Story:
    seconds: float
    failure: str | None = None
    """The page's last word, if the user got no server."""
    pods: tuple[PodStory, ...] = ()
    neighbour_ended_at: float | None = None
    """When another user's server was ended."""
    volume_is_on_old_node: bool = False
    """At the end, in truth or by an attachment."""
    harms: tuple[str, ...] = ()
    """To the user's disk: it was mounted twice, or pulled from a live mount."""
    lines: tuple[str, ...] = ()
    """The page and the log, for a reader. The judge does not look at them."""

    @property
    def started(self) -> bool:
        return self.failure is None

    def __str__(self) -> str:
        outcome = "Started" if self.started else "Failed"
        lines = [f"{outcome} after {self.seconds:.0f} s. {self.failure or ''}".strip()]
        lines += [f"Pod {number}: {pod}." for number, pod in enumerate(self.pods, 1)]
        if self.neighbour_ended_at is not None:
            lines.append(f"Another user's server ended at {self.neighbour_ended_at:.0f} s.")
        return "\n".join([*lines, *self.harms, *(" ".join(x.splitlines()) for x in self.lines)])
