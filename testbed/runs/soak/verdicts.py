"""How the soak judges harm and timeouts, from the test bed's truth and the audit log."""

from datetime import datetime


def guards_part_in(harm, guards_requests, in_use_at):
    """The pin or the write that it follows, in words; None if it is Kubernetes' harm alone."""
    if harm.by_a_pin:
        return "a pin"
    for write in guards_requests:
        if write["verb"] in ("patch", "delete") and _led_to(write, harm, in_use_at):
            what = "{resource}/{name}".format_map(write["objectRef"])
            return f"{write['verb']} {what} at {write['requestReceivedTimestamp']}"
    return None


def _led_to(write, harm, in_use_at):
    at, target = datetime.fromisoformat(write["requestReceivedTimestamp"]), write["objectRef"]
    if write["responseStatus"]["code"] >= 300 or not harm.since <= at <= harm.at:
        return False
    patch, entry = write.get("requestObject", {}), harm.disk.entry
    if target["resource"] == "nodes":
        if target["name"] != harm.machine.name or "status" not in patch:
            return False
        # A node that was rebuilt does not list what the old machine has mounted.
        listed = in_use_at.get(patch["metadata"]["resourceVersion"], [entry])
        return entry in listed and entry not in patch["status"]["volumesInUse"]
    if write["verb"] == "patch" and "finalizers" not in patch.get("metadata", {}):
        return False  # only a label
    return target.get("name") == harm.disk.attachment_name(harm.detached_from or harm.machine.name)


class SpawnWitness:
    """Notes, all through a spawn, whether anything but one sick node stood in its way."""

    def __init__(self, cluster, faults, student):
        self._cluster, self._faults, self._student = cluster, faults, student
        self._had_a_safe_node = True
        self._waits_for_a_volume = self._was_plain = False

    def look(self):
        pod = self._student.pod()
        self._was_plain |= self._faults.guard_is_blind
        self._had_a_safe_node &= self._could_move(pod)
        if pod and "deletionTimestamp" not in pod["metadata"]:
            # A simulated node starts a pod the moment that it has its volumes.
            is_bound = "nodeName" in pod["spec"]
            self._waits_for_a_volume = is_bound and pod["status"]["phase"] == "Pending"

    def judge_timeout(self, spawn):
        story = f"{self._student.name}: {spawn.messages}"
        if self._was_plain or not self._waits_for_a_volume:
            return []
        if "could not start in time" not in spawn.failure:
            return [f"a spawn failed for a volume's sake without its cause, for {story}"]
        if self._had_a_safe_node:
            return [f"a spawn timed out while a safe node could have run it, for {story}"]
        return []

    def _could_move(self, pod):
        cluster, student, disk = self._cluster, self._student, self._student.disk
        if self._faults.control_is_down or not disk or student.has_a_stale_attachment:
            return False
        if disk.detach_error or (student.namespace, f"viewer-{student.zone}") in cluster.pods:
            return False
        names = {*student.attachments, *filter(None, [pod and pod["spec"].get("nodeName")])}
        nodes = [cluster.nodes[name] for name in names]
        machines = {m for m in cluster.truth.machines.values() if disk in m.mounts}
        ids = {node.machine.id for node in nodes}
        recorded = (
            a["metadata"].get("annotations", {}).values() for a in student.attachments.values()
        )
        return (
            all(map(_is_well, nodes))
            and all(machine.id in ids for machine in machines | disk.plugged_into)
            and all(set(values) <= ids for values in recorded)
            and sum(_has_room(cluster, node) for node in cluster.nodes.values()) >= 2
        )


def _is_well(node):
    return node.is_alive and node.is_ready and node.machine.in_cluster and not node.unstage_fails


def _has_room(cluster, node):
    is_open = not cluster.node_objects.get(node.name, {}).get("spec", {}).get("taints")
    return _is_well(node) and is_open and ("default", f"filler-{node.name}") not in cluster.pods
