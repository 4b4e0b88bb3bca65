"""Reading and changing a pod's manifest, which mixes the client's models with camelCase dicts."""

from copy import copy
from typing import Any

from ..kube import parse
from ..rules.placement import Placement


def claim_names(pod: Any, api: Any) -> tuple[str, ...]:
    return parse.claim_names(api.api_client.sanitize_for_serialization(pod.spec.volumes))


def placed(pod: Any, placement: Placement, api: Any) -> Any:
    """A copy, unless there is nothing to change."""
    if not placement:
        return pod
    changed = copy(pod)
    changed.spec = copy(pod.spec)
    original = api.api_client.sanitize_for_serialization(pod.spec.affinity)
    changed.spec.affinity = placement.affinity(original)
    return changed


def keep_last_output(pod: Any) -> None:
    """If the server crashes, its last lines are then in its status, and can show a full home."""
    for container in pod.spec.containers:
        if getattr(container, "name", None) == "notebook":
            policy = container.termination_message_policy
            container.termination_message_policy = policy or "FallbackToLogsOnError"
