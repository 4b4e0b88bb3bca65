"""Plays a situation against the pure `step`, in virtual time. It shares the twin run's judge."""

from collections import deque
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from jupyterhub_va_guard.rules import facts, starts, timings
from jupyterhub_va_guard.rules.decide import decide
from jupyterhub_va_guard.rules.decision import Policy
from jupyterhub_va_guard.rules.spawn.state import (
    Create,
    Fail,
    HeldVolume,
    Phase,
    Snapshot,
    State,
    Withdraw,
)
from jupyterhub_va_guard.rules.spawn.step import step

from .judge import judge
from .situation import GPU_NODE, OLD_NODE, Kind, LastStop, from_seed
from .story import PodStory, Story
from .virtual_cluster import TICK, VOLUME, VirtualCluster

_EPOCH, _POLICY = datetime(2026, 1, 1, tzinfo=UTC), Policy()
_HTTP_TIMEOUT, _LATE_WATCH, _SLOW_REQUEST = 30, 3, 2
_VIEWER = facts.Pod("jhub", "viewer", "viewer", _EPOCH, OLD_NODE, ("claim",), running=True)


def _time(seconds):
    """Kubernetes keeps whole seconds."""
    return None if seconds is None else _EPOCH + timedelta(seconds=int(seconds))


class VirtualPlay:
    def __init__(self, situation, *, guarded):
        self.actions = []
        """(time, action) for each action that differs from the one before."""
        self._situation, self._is_guarded = situation, guarded
        self._cluster, self._state, self._pods = VirtualCluster(situation), State("ada"), []
        driver = situation.storage.driver
        claim = facts.Claim("jhub", "claim", "claim", VOLUME)
        attributes = {"node_attach_driver": "nfs"} if "nfs" in driver else {}
        self._volume = facts.Volume(VOLUME, claim, driver, "disk", attributes=attributes)
        self._changes, self._watched = {}, deque()
        self._busy_until = 0

    def run(self):
        cluster, failure = self._cluster, None
        while not (failure or (cluster.pod and cluster.pod.answers)):
            ran_at = cluster.pod and cluster.pod.running_at
            deadline = ran_at + _HTTP_TIMEOUT if ran_at else self._situation.start_timeout
            if self._is_guarded:
                failure = self._guard(
                    deadline - (not ran_at) * timings.TIMEOUT_MARGIN - cluster.now
                )
            elif not cluster.pod:
                self._create()
            failure = failure or ("Timeout" if cluster.now >= deadline else None)
            cluster.tick()
        return Story(
            seconds=cluster.now,
            failure=failure,
            pods=tuple(
                PodStory(pod.created_at, pod.node, bool(pod.pin or pod.avoid), pod.running_at)
                for pod in self._pods
            ),
            neighbour_ended_at=cluster.neighbour_ended_at,
            volume_is_on_old_node=OLD_NODE in {*cluster.attachments, *cluster.plugged_into},
            lines=tuple(f"{at:5.1f} s  {text}" for at, text in self._reported()),
        )

    @property
    def notices(self):
        notices = (getattr(action, "notice", None) for _, action in self.actions)
        return list(dict.fromkeys(notice.while_waiting for notice in notices if notice))

    def _reported(self):
        texts = {}
        for at, action in self.actions:
            notice = getattr(action, "notice", None)
            texts.setdefault(getattr(action, "why", None) or (notice and notice.cause), at)
        return [(at, text) for text, at in texts.items() if text]

    def _create(self, *placement):
        self._pods.append(self._cluster.create_pod(*placement))
        self._watched.clear()

    def _guard(self, time_left):
        cluster = self._cluster
        held = tuple(map(self._held, cluster.attachments))
        cache_is_current = not cluster.has(Kind.GUARD_REFUSED)
        for each in held if cache_is_current else ():
            pod, node = cluster.pod, each.attachment.node
            if each.decision.write and not (pod and node in (pod.node, pod.pin)):
                cluster.release(node)
        self._state, action = step(self._state, self._snapshot(time_left, held, cache_is_current))
        if not self.actions or action != self.actions[-1][1]:
            self.actions.append((cluster.now, action))
        if isinstance(action, Create):
            self._create(action.placement.pin, action.placement.avoid)
        elif isinstance(action, Withdraw):
            requests = 3 * _SLOW_REQUEST * cluster.has(Kind.SLOW_API)
            self._busy_until, cluster.pod = cluster.now + 2 * TICK + requests, None
        return action.text if isinstance(action, Fail) else None

    def _snapshot(self, time_left, held, cache_is_current):
        cluster, situation, pod = self._cluster, self._situation, self._watched_pod()
        seen = Snapshot(cluster.now, time_left, pod, has_old_pod=cluster.now < self._busy_until)
        if not cache_is_current:
            obstacle = starts.obstacle(pod, (), (), None) if pod and pod.node else None
            return replace(
                seen, obstacle=obstacle, cache_is_current=False, events_are_current=False
            )
        obstacle = pod and starts.obstacle(
            pod,
            [each.attachment for each in held if each.attachment.node == pod.node],
            [VOLUME] * cluster.is_bound,
            _events(pod.uid, cluster.pod.events),
            _events("claim", cluster.claim_events * (not cluster.is_bound)),
        )
        is_open = cluster.is_ready(OLD_NODE) and not cluster.is_cordoned(OLD_NODE)
        has_run = situation.last_stop is not LastStop.NEVER_RAN
        return replace(
            seen,
            obstacle=obstacle,
            volumes=(self._volume,) * cluster.is_bound,
            held=held,
            host=self._host(pod.node) if pod and pod.node else None,
            last_node=OLD_NODE if has_run and is_open else None,
            could_preempt_on=frozenset(cluster.attachments if situation.high_priority else ()),
        )

    def _watched_pod(self):
        cluster, pod = self._cluster, self._cluster.pod
        if pod is None or self._state.phase is Phase.CLEARING:
            return None
        start = starts.PodStatus(
            pod.uid,
            pod.node,
            pending=pod.running_at is None,
            unschedulable=pod.unschedulable,
            has_sandbox=pod.has_sandbox,
            container_error=pod.container_error,
            last_output=pod.last_output,
            claim_mounts=("/home/jovyan",),
        )
        self._watched.append((cluster.now, start))
        shown = cluster.now - _LATE_WATCH * cluster.has(Kind.LATE_WATCH)
        while len(self._watched) > 1 and self._watched[1][0] <= shown:
            self._watched.popleft()
        return self._watched[0][1] if self._watched[0][0] <= shown else None

    def _host(self, name):
        cluster, last_stop = self._cluster, self._situation.last_stop
        entry = (f"kubernetes.io/csi/{self._volume.driver}^disk",)
        item, is_lost = cluster.attachments.get(name), cluster.is_lost(name)
        node = facts.Node(
            name,
            name,
            "1",
            _EPOCH,
            cluster.is_ready(name),
            unreachable=is_lost,
            cordoned=cluster.is_cordoned(name),
            devices=frozenset(["nvidia.com/gpu"] * (name == GPU_NODE)),
            volumes_in_use=entry * (name in cluster.listed),
            volumes_attached=entry * bool(item and item.attached and not item.is_forgotten),
        )
        kubelet = facts.Kubelet.SILENT if is_lost else facts.Kubelet.LIVE
        host = facts.Host(name, node, kubelet=kubelet)
        if is_lost and last_stop is LastStop.POWERED_OFF:
            return replace(host, evidence=frozenset([facts.Evidence.SHUTDOWN_SEEN]))
        if is_lost and last_stop is LastStop.DELETED:
            last = replace(host, evidence=frozenset([facts.Evidence.CLOUD_DELETION]))
            return facts.Host(name, None, last_seen=last)
        return host

    def _held(self, node):
        cluster, driver = self._cluster, self._volume.driver
        item, host = cluster.attachments[node], self._host(node)
        errors = {"attach_error": item.error, "attach_error_at": _time(item.error_at)}
        attachment = facts.Attachment(
            facts.attachment_name(driver, "disk", node),
            item.uid,
            "1",
            VOLUME,
            driver,
            node,
            _EPOCH,
            attached=item.attached,
            deleting=item.deleting,
            **({"detach_error": item.error} if item.deleting else errors),
        )
        holders = (_VIEWER,) * (node == OLD_NODE and cluster.is_still(LastStop.VIEWER))
        has_our_pod = bool(cluster.pod and cluster.pod.node == node)
        gist = item.attached, host.ready, node in cluster.listed, holders, has_our_pod
        if self._changes.get(item.uid, (None,))[0] != gist:
            self._changes[item.uid] = gist, cluster.now
        lasted = cluster.now - self._changes[item.uid][1]
        case = facts.Case(self._volume, attachment, host, holders, unchanged_for=lasted)
        soon = decide(replace(case, unchanged_for=lasted + timings.RELEASE_LEAD), _POLICY)
        return HeldVolume(case, decide(case, _POLICY), bool(soon.write) and not has_our_pod)


def violations(seeds):
    """A report for each."""
    for situation in map(from_seed, seeds):
        plain, guarded = (VirtualPlay(situation, guarded=g).run() for g in (False, True))
        for violation in judge(situation, plain, guarded):
            yield f"Seed {situation.seed}: {violation}\n{situation}\n{plain}\n{guarded}\n"


def _events(uid, recorded):
    return [
        starts.Event(str(at), uid, reason, message, _time(at), _time(at))
        for reason, message, at in recorded
    ]
