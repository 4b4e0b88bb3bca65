"""Watches put volumes on a queue, and `reconcile` decides for each from its state alone."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import islice

from ..kube.cache import Cache
from ..kube.read import Reader
from ..kube.store import Key
from ..kube.tasks import now
from ..rules import timings
from ..rules.decide import depends_on_the_lease
from ..rules.decision import Policy
from ..rules.facts import (
    Attachment,
    Case,
    Claim,
    CloudDeletion,
    Node,
    Pod,
    Volume,
    attachment_name_of,
)
from .cases import Cases
from .hints import PlacementHints
from .hosts import Hosts
from .queue import WorkQueue
from .reports import Reports
from .status import Status, shows_effect


class Controller:
    """It writes nothing itself: a node with something to repair goes on the queue `nodes`."""

    def __init__(self, cache: Cache, reader: Reader, policy: Policy, reports: Reports) -> None:
        self.cache, self.reports = cache, reports
        self.cases = Cases(cache, policy)
        self.hints = PlacementHints(cache)
        self.hosts = Hosts(cache, reader, self._enqueue_node, lambda e: reports.fault("repair", e))
        self.nodes = WorkQueue()
        self.repairs_happen: Callable[[str], bool] = lambda namespace: True
        """Whether this process or a sweep repairs there. If not, a due write is `not-permitted`."""
        self.pins: dict[object, Collection[str]] = {}
        """The volumes of each spawn whose pinned pod may not be visible yet."""
        self._volumes = WorkQueue()
        self._statuses: dict[str, dict[str, Status]] = {}
        self._freed_at: dict[str, float] = {}
        self._users: dict[str, str] = {}
        self._is_running = False
        self.has_synced = asyncio.Event()
        cache.attachments.on_change = self._on_attachment
        cache.pods.on_change = self._on_pod
        cache.nodes.on_change = self._on_node
        cache.nodes.on_list = self.hosts.saw_watch_gap
        cache.claims.on_change = self._on_claim
        cache.cloud_deletions.on_change = self._on_cloud_deletion
        cache.volumes.on_change = lambda name, *_: self.enqueue(str(name))
        cache.node_ids.on_change = lambda name, *_: self._enqueue_node(str(name))
        cache.attach_required.on_change = lambda *_: self._enqueue_all()

    async def run(self, resync: float = timings.RESYNC_INTERVAL) -> None:
        """Runs until it is cancelled. The cache must have been filled."""
        self._is_running = True
        async with asyncio.TaskGroup() as group:
            group.create_task(self._volumes.work(self._sync))
            group.create_task(self.hosts.run())
            while True:
                self._enqueue_all()
                await self.until_up_to_date()
                self.has_synced.set()
                await asyncio.sleep(resync)
                self._forget_what_is_over()

    def restart_timers(self) -> None:
        """For the end of an outage, in which any state may have changed and changed back."""
        for status in self.statuses():
            status.restart_timers(now())
        self._enqueue_all()

    async def until_up_to_date(self) -> None:
        await self._volumes.until_empty()

    def reconcile(self, name: str) -> None:
        """Updates the statuses of one volume's attachments, and queues the repairs that are due."""
        cases = {case.attachment.uid: case for case in self._cases_to_follow(name)}
        before = self._statuses.pop(name, {})
        statuses = {uid: before.get(uid) or self._new_status(cases[uid]) for uid in cases}
        if cases:
            self._statuses[name] = statuses
            waits = [self._update(statuses[uid], case) for uid, case in cases.items()]
            self._volumes.add_later(name, min(waits))
        else:
            self._users.pop(name, None)
        for uid, status in before.items():
            if uid in cases:
                continue
            # The watch can show a write's effect before its answer comes. The write is reported
            # first.
            if status.is_being_written:
                self._statuses.setdefault(name, {})[uid] = status
            else:
                self._close(status)

    # What spawns, stops, metrics and commands read

    def policy_in(self, namespace: str) -> Policy:
        """The policy for that namespace. It allows no writes if no controller repairs there."""
        full = self.cases.policy
        return full if self.repairs_happen(namespace) else replace(full, writes=frozenset())

    def statuses(self) -> Iterator[Status]:
        return (status for each in self._statuses.values() for status in each.values())

    def status_of(self, attachment: Attachment) -> Status | None:
        return self._statuses.get(attachment.volume or "", {}).get(attachment.uid)

    def lacks_a_right_on(self, node: str) -> bool:
        """A repair notes a missing right on all of a node's statuses, so one of them can tell."""
        statuses = filter(None, map(self.status_of, self.cache.attachments_on[node]))
        return any(status.lacks_right_to for status in islice(statuses, 1))

    def case_of(self, volume: Volume, attachment: Attachment) -> Case:
        """Builds the case from the cache, with the durations that its status has measured."""
        case, status = self._case(volume, attachment), self.status_of(attachment)
        return status.with_durations(case, now()) if status else case

    def was_just_freed(self, volume: str) -> bool:
        """Whether an attachment went so recently that Kubernetes may not have noticed."""
        freed_at = self._freed_at.get(volume)
        return (
            freed_at is not None
            and now() - freed_at < timings.CONTROLLER_CHECK + timings.ATTACH_START
        )

    def note_user(self, namespace: str, claim_name: str, user: str) -> None:
        """Remembers the user for reports, if the claim itself names no user."""
        volume = self.cache.volume_of(namespace, claim_name)
        if volume and not volume.claim.user and self.cache.attachments_of[volume.name]:
            self._users[volume.name] = user
            self.enqueue(volume.name)

    # One attachment

    async def _sync(self, name: str) -> float | None:
        volume = self.cache.volumes.get(name)
        if not self.cache.is_current(
            volume.claim.namespace if volume else self.cache.scope.namespace
        ):
            return 0
        try:
            self.reconcile(name)
        except Exception as error:
            self.reports.fault("repair", error)
            return 0
        return None

    def _cases_to_follow(self, name: str) -> Iterator[Case]:
        if (volume := self.cache.volume(name)) and volume.can_block_a_spawn:
            for attachment in self.cache.attachments_of[name]:
                if not self._is_in_use(volume, attachment):
                    yield self._case(volume, attachment)

    def _users_of(self, volume: Volume) -> tuple[Pod, ...]:
        return self.cache.pods_using[volume.claim.namespace, volume.claim.name]

    def _is_in_use(self, volume: Volume, attachment: Attachment) -> bool:
        """Whether a pod uses the attachment on a Ready node. Such an attachment needs no status."""
        node = self.cache.nodes.get(attachment.node)
        return bool(node and node.ready and not attachment.deleting) and any(
            pod.node == attachment.node and pod.holds_its_volumes for pod in self._users_of(volume)
        )

    def _case(self, volume: Volume, attachment: Attachment) -> Case:
        host, attachments = self.hosts.get(attachment.node), self.cache.attachments_of[volume.name]
        return self.cases.build(volume, attachment, host, self._users_of(volume), attachments)

    def _new_status(self, case: Case) -> Status:
        return Status(case, now(), began_with_a_stop=self.has_synced.is_set())

    def _update(self, status: Status, case: Case) -> float:
        """Returns the seconds until the volume must be reconciled again."""
        status.user = self._users.get(case.volume.name)
        if (sent := status.unconfirmed) and shows_effect(case, sent.write):
            status.note_write(sent, now())
            self.reports.wrote(status, sent, seen_by_watch=True)
        status.observe(case, now())
        status.intent = self.cases.judge.decide(status.case, self.cases.policy)
        status.decision = status.permitted(
            status.intent, self.policy_in(case.volume.claim.namespace)
        )
        node, wait = case.attachment.node, status.seconds_until_requeue(now(), self.cases.policy)
        if status.wants(status.intent, now()):
            self.nodes.add(node)
        self.hosts.follow_lease_before_deletion(node)
        if self._needs_the_lease(status):
            self.hosts.follow_lease(node, timings.LEASE_FOLLOWING + timings.LEASE_READ_INTERVAL)
            wait = min(wait, timings.LEASE_FOLLOWING)
        self.reports.review(status)
        return wait

    def _needs_the_lease(self, status: Status) -> bool:
        """False in the first seconds after a stop, so that an ordinary stop costs no request."""
        case = status.case
        is_urgent = (
            not status.began_with_a_stop
            or not case.host.ready
            or now() - status.since >= timings.KUBELET_REPORT
            or any(pod.holds_its_volumes for pod in self._users_of(case.volume))
        )
        return is_urgent and depends_on_the_lease(case, self.cases.policy)

    def _close(self, status: Status) -> None:
        attachment = status.case.attachment
        current = self.cache.attachments.get(attachment.name)
        is_detached = current is None or current.uid != attachment.uid
        if is_detached:
            self._freed_at[status.case.volume.name] = now()
            if status.unconfirmed:
                status.note_write(sent := status.unconfirmed, now())
                self.reports.wrote(status, sent, seen_by_watch=True)
        self.reports.closed(status, is_detached)

    # What puts a volume or a node on a queue

    def enqueue(self, volume: str | None) -> None:
        if not self._is_running or volume is None:
            return
        if volume in self._statuses or (
            self.cache.attachments_of[volume] and self.cache.volumes.get(volume)
        ):
            self._volumes.add(volume)

    def _enqueue_node(self, name: str) -> None:
        for attachment in self.cache.attachments_on[name]:
            self.enqueue(attachment.volume)
        self._look_for_dead_servers(name)

    def _enqueue_all(self) -> None:
        for name in self.cache.volumes.items if self._is_running else ():
            self.enqueue(str(name))
        for node in {pod.node for pod in self.cache.pods.items.values()}:
            self._look_for_dead_servers(node)

    def _look_for_dead_servers(self, name: str | None) -> None:
        if name and self._is_running:
            self.hosts.follow_lease_before_deletion(name)
            if not self.hosts.get(name).ready:
                self.nodes.add(name)

    def _on_attachment(
        self, _: Key, old: Attachment | None, new: Attachment | None, __: bool
    ) -> None:
        for attachment in filter(None, (old, new)):
            self.enqueue(attachment.volume)
        if old and old.attached and not (new and new.attached):
            self.hints.saw_detach(old)

    def _on_claim(self, _: Key, old: Claim | None, new: Claim | None, __: bool) -> None:
        for claim in filter(None, (old, new)):
            self.enqueue(claim.volume)

    def _on_pod(self, _: Key, old: Pod | None, new: Pod | None, __: bool) -> None:
        for pod in filter(None, (old, new)):
            for name in pod.claims:
                claim = self.cache.claims.get((pod.namespace, name))
                self.enqueue(claim.volume if claim else None)
        if new:
            self.hints.saw_pod(new)
        if old and (new is None or new.uid != old.uid):
            self.reports.pod_went(old)
        self._look_for_dead_servers(new.node if new else None)

    def _on_node(self, key: Key, old: Node | None, new: Node | None, from_watch: bool) -> None:
        name = str(key)
        self.hosts.saw_node(name, new, from_watch)
        if new and new.ready:
            self.reports.node_is_ready(name)
        if not (old and new and old.without_routine_changes() == new.without_routine_changes()):
            self._enqueue_node(name)
            return
        # Every start and stop changes the node's lists of volumes. Only those volumes are queued.
        changed = set(old.volumes_in_use) ^ set(new.volumes_in_use)
        for entry in changed | set(old.volumes_attached) ^ set(new.volumes_attached):
            attachment = self.cache.attachments.get(attachment_name_of(entry, name))
            self.enqueue(attachment.volume if attachment else None)

    def _on_cloud_deletion(
        self, _: Key, __: CloudDeletion | None, new: CloudDeletion | None, ___: bool
    ) -> None:
        if new:
            self.hosts.history(new.node).saw_cloud_deletion(new, now())
            self._enqueue_node(new.node)

    def _forget_what_is_over(self) -> None:
        self._freed_at = {v: at for v, at in self._freed_at.items() if self.was_just_freed(v)}
        self.hosts.forget_unused()
        self.hints.forget_what_is_over()
        self.reports.forget_nodes_but({status.case.host.name for status in self.statuses()})
