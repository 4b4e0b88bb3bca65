"""Repairs one node at a time: it reads afresh, decides again, and then writes."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from ..kube.api import ApiError, together
from ..kube.read import NodeRead, Reader
from ..kube.tasks import now
from ..kube.write import Writer
from ..rules import for_admins, timings
from ..rules.decision import Decision, Write
from ..rules.drivers import detaches_named_node_only
from ..rules.facts import Attachment, Case, Host, Node, Pod
from .controller import Controller
from .status import Status

_CONCURRENT_NODES = 4


@dataclass(frozen=True)
class Repair:
    status: Status
    case: Case
    """Built from fresh reads, and not from the cache."""
    decision: Decision


class Repairer:
    """Works through the controller's queue of nodes.

    This base class, for mode `pin`, does nothing.
    """

    def __init__(self, controller: Controller) -> None:
        self._controller, self._reports = controller, controller.reports

    async def run(self) -> None:
        await together(self._controller.nodes.work(self._sync) for _ in range(_CONCURRENT_NODES))

    async def _sync(self, node: str) -> float | None:
        # With every volume reconciled first, one round of reads serves all of the node's volumes.
        await self._controller.until_up_to_date()
        if not self._is_current(self._controller.cache.scope.namespace):
            return 0
        try:
            return None if await self._repair(node) else 0
        except Exception as error:
            self._reports.fault("repair", error, node=node)
            for status in self._wanting_a_write(node):
                status.error = str(error)
            return getattr(error, "retry_after", 0)

    async def _repair(self, node: str) -> bool:
        """Returns False if the node should be tried again after a back-off."""
        return True

    def _is_current(self, namespace: str) -> bool:
        return self._controller.cache.is_current(namespace)

    def _statuses_on(self, node: str) -> list[Status]:
        attachments = self._controller.cache.attachments_on[node]
        statuses = filter(None, map(self._controller.status_of, attachments))
        return [each for each in statuses if self._is_current(each.case.volume.claim.namespace)]

    def _wanting_a_write(self, node: str) -> list[Status]:
        return [status for status in self._statuses_on(node) if status.wants(status.intent, now())]

    def _dead_servers(self, host: Host, pods: Sequence[Pod]) -> list[tuple[Pod, Decision]]:
        pods = [pod for pod in pods if self._is_current(pod.namespace)]
        verdicts = ((pod, self._controller.cases.dead_server(pod, host)) for pod in pods)
        return [(pod, why) for pod, why in verdicts if why and not self._reports.has_removed(pod)]

    def _cached_dead_servers(self, node: str) -> list[tuple[Pod, Decision]]:
        controller = self._controller
        return self._dead_servers(controller.hosts.get(node), controller.cache.pods_on[node])


class DryRun(Repairer):
    """Says what it would have done, for mode `observe`."""

    async def _repair(self, node: str) -> bool:
        for pod, decision in self._cached_dead_servers(node):
            self._reports.removed_server(pod, decision)
        for status in self._wanting_a_write(node):
            if status.intent.write is not Write.REMOVE_SERVER:
                self._reports.would_write(status)
        return True


class Writing(Repairer):
    def __init__(
        self, controller: Controller, reader: Reader, writer: Writer, rate: float | None = None
    ) -> None:
        super().__init__(controller)
        self._reader, self._writer, self._rate = reader, writer, rate
        self._rate_lock = asyncio.Lock()

    async def run(self) -> None:
        await together([super().run(), self._remove_labels_that_are_left()])

    async def _repair(self, node: str) -> bool:
        writes = {status.intent.write for status in self._wanting_a_write(node)}
        # Dead servers are found by pod, and not by attachment.
        writes.discard(Write.REMOVE_SERVER)
        dead = self._cached_dead_servers(node)
        if not (writes := writes | {decision.write for _, decision in dead}):
            return True
        statuses = self._statuses_on(node)
        namespaces = {status.case.volume.claim.namespace for status in statuses}
        namespaces |= {pod.namespace for pod, _ in dead}
        may = _Rights(self._writer, min(namespaces), statuses, self._controller.enqueue)
        if not any([await may(write) for write in writes]):
            return False
        async with self._paced():
            written = await self._one_round(node, statuses, namespaces, may)
        if any(written):
            # A round may leave work for the next one.
            self._controller.nodes.add(node)
        return any(written)

    @asynccontextmanager
    async def _paced(self) -> AsyncIterator[None]:
        if self._rate is None:
            yield
            return
        async with self._rate_lock:
            yield
            await asyncio.sleep(1 / self._rate)

    async def _one_round(
        self, node: str, statuses: Sequence[Status], namespaces: Collection[str], may: "_Rights"
    ) -> list[bool]:
        """Returns whether each write went through."""
        controller, most = self._controller, 1 if self._rate else None
        attachments = await self._attachments_of(statuses)
        where = [None] if controller.cache.scope.cluster_wide else namespaces
        fresh = await self._reader.node(node, where)
        host, pods = controller.hosts.confirm(node, fresh), fresh.pods

        removed = []
        if (dead := self._dead_servers(host, pods)[:most]) and await may(Write.REMOVE_SERVER):
            is_fresh = partial(self._node_is_unchanged, host, fresh)
            gone: set[str] = set()
            removed = await _gather_all(self._remove(pod, why, is_fresh, gone) for pod, why in dead)
            pods = [pod for pod in pods if pod.uid not in gone]
            if most:
                return removed

        repairs = self._decide_again(statuses, host, pods, attachments)
        repairs = [repair for repair in repairs if await may(repair.decision.write)]
        # The most recently refused repair goes last, so that it cannot starve the others.
        repairs.sort(key=lambda repair: repair.status.refused_at)
        return removed + await _gather_all(self._writes_for(repairs[:most], fresh))

    async def _attachments_of(self, statuses: Sequence[Status]) -> dict[str, Sequence[Attachment]]:
        """Each volume's attachments.

        They are listed afresh if the driver's detach could hit another node, because the watch may
        have missed an attachment there.
        """
        cache = self._controller.cache
        volumes = {status.case.volume.name: status.case.volume for status in statuses}
        found: dict[str, Sequence[Attachment]] = {v: cache.attachments_of[v] for v in volumes}
        if risky := {name for name, v in volumes.items() if not detaches_named_node_only(v)}:
            for item in await self._reader.attachments():
                if item.volume in risky and all(a.name != item.name for a in found[item.volume]):
                    found[item.volume] = (*found[item.volume], item)
        return found

    def _decide_again(
        self,
        statuses: Sequence[Status],
        host: Host,
        pods: Sequence[Pod],
        attachments: dict[str, Sequence[Attachment]],
    ) -> list[Repair]:
        cases, users = self._controller.cases, defaultdict(list)
        for pod in pods:
            for name in pod.claims:
                users[pod.namespace, name].append(pod)
        repairs = []
        for status in statuses:
            volume, uid = status.case.volume, status.case.attachment.uid
            current = next((item for item in attachments[volume.name] if item.uid == uid), None)
            if current is None or self._controller.status_of(current) is not status:
                continue
            holders = users[volume.claim.namespace, volume.claim.name]
            case = cases.build(volume, current, host, holders, attachments[volume.name])
            case = status.with_durations(case, now())
            decision = cases.judge.decide(case, cases.policy)
            if decision.write is not Write.REMOVE_SERVER and status.wants(decision, now()):
                repairs.append(Repair(status, case, decision))
        return repairs

    def _writes_for(self, repairs: Sequence[Repair], fresh: NodeRead) -> list[Awaitable[bool]]:
        writer = self._writer
        writes: list[Awaitable[bool]] = []
        edits = [repair for repair in repairs if repair.decision.write is Write.REMOVE_IN_USE_ENTRY]
        if edits:
            writes.append(self._remove_entries(edits, fresh))
        for repair in repairs:
            attachment, is_fresh = (
                repair.case.attachment,
                partial(self._evidence_still_holds, [repair], fresh),
            )
            if repair.decision.write is Write.DELETE_ATTACHMENT:
                send = partial(writer.delete_attachment, attachment)
                writes.append(self._write([repair], send, is_fresh))
            elif repair.decision.write is Write.DROP_FINALIZER:
                writes.append(self._drop_finalizer(repair, is_fresh))
        return writes

    async def _remove_entries(self, edits: Sequence[Repair], fresh: NodeRead) -> bool:
        """Removes all entries in one patch.

        Entries that a policy has refused are tried one by one.
        """
        assert fresh.node is not None
        edits = [edit for edit in edits if not edit.status.refused] or edits[:1]
        entries = {edit.case.in_use_entry or "" for edit in edits}
        send = partial(self._writer.remove_entries, fresh.node, entries)
        return await self._write(edits, send, partial(self._evidence_still_holds, edits, fresh))

    async def _drop_finalizer(self, repair: Repair, is_fresh: Callable[[], bool]) -> bool:
        # The Event must be written first, because afterwards nothing else shows that the attachment
        # existed.
        case = repair.case
        text = for_admins.event_about("Dropping the finalizer of", case, repair.decision)
        await self._writer.record_event(
            case.volume.claim, "FinalizerDropped", case.attachment.uid, text
        )
        return await self._write(
            [repair], partial(self._writer.drop_finalizer, case.attachment), is_fresh
        )

    def _node_is_unchanged(self, host: Host, fresh: NodeRead) -> bool:
        """Whether the evidence is recent, and the watch has shown no sign of life since."""
        has_woken = self._controller.hosts.get(host.name).shows_life_since(host)
        return _is_younger_than(timings.EVIDENCE_LIFETIME, fresh.began) and not has_woken

    def _evidence_still_holds(self, repairs: Sequence[Repair], fresh: NodeRead) -> bool:
        """This is asked just before each request is sent."""
        host = repairs[0].case.host
        if not self._node_is_unchanged(host, fresh):
            return False
        if not host.ready:
            return True
        # A pod can arrive on a Ready node, and no precondition covers that.
        controller = self._controller
        pinned = {volume for volumes in controller.pins.values() for volume in volumes}
        return all(
            repair.case.volume.name not in pinned
            and not controller.case_of(repair.case.volume, repair.case.attachment).holders
            and (
                repair.decision.write is not Write.DELETE_ATTACHMENT
                or _is_younger_than(timings.EVIDENCE_LIFETIME_ON_A_READY_NODE, fresh.pods_asked)
            )
            for repair in repairs
        )

    async def _write(
        self,
        repairs: Sequence[Repair],
        send: Callable[[Callable[[], bool]], Awaitable[bool]],
        is_fresh: Callable[[], bool],
    ) -> bool:
        for repair in repairs:
            repair.status.is_being_written = True
        try:
            written = await send(is_fresh)
        except ApiError as error:
            for repair in repairs:
                if error.is_refusal:
                    repair.status.refused, repair.status.refused_at = repair.decision.write, now()
                elif error.may_have_happened:
                    repair.status.unconfirmed = repair.decision
                    self._reports.unconfirmed(repair.status, repair.decision, error)
            raise
        finally:
            for repair in repairs:
                repair.status.is_being_written = False
                self._controller.enqueue(repair.case.volume.name)
        for repair in repairs if written else ():
            repair.status.note_write(repair.decision, now())
            self._reports.wrote(repair.status, repair.decision, repair.case)
        return written

    async def _remove(
        self, pod: Pod, decision: Decision, is_fresh: Callable[[], bool], gone: set[str]
    ) -> bool:
        was_unconfirmed = self._reports.may_have_removed(pod)
        try:
            removed = await self._writer.remove_server(pod, is_fresh)
        except ApiError as error:
            if error.may_have_happened:
                self._reports.unconfirmed_removal(pod, decision, error)
            raise
        was_reported_by_the_watch = was_unconfirmed and not self._reports.may_have_removed(pod)
        if removed and not was_reported_by_the_watch:
            self._reports.removed_server(pod, decision)
        if removed is not False:
            gone.add(pod.uid)
        return bool(removed)

    async def _remove_labels_that_are_left(self) -> None:
        """A crash during a write leaves the label, which slows all writes to that object."""
        cache, label = self._controller.cache, self._writer.label
        while True:
            left: list[Attachment | Node] = []
            left += (a for a in cache.attachments.items.values() if label in a.write_labels)
            left += (node for node in cache.nodes.items.values() if label in node.write_labels)
            for subject in left:
                try:
                    await self._writer.remove_label(subject)
                except ApiError as error:
                    self._reports.fault("repair", error)
            await asyncio.sleep(timings.LONGEST_RETRY)


class _Rights:
    """Asks about each kind of write once a round, and tells the statuses that want it."""

    def __init__(
        self,
        writer: Writer,
        namespace: str,
        statuses: Sequence[Status],
        enqueue: Callable[[str], None],
    ) -> None:
        self._writer, self._namespace, self._statuses, self._enqueue = (
            writer,
            namespace,
            statuses,
            enqueue,
        )
        self._answers: dict[Write, bool] = {}

    async def __call__(self, write: Write | None) -> bool:
        assert write is not None
        if write not in self._answers:
            is_allowed = self._answers[write] = await self._writer.may(write, self._namespace)
            for status in self._statuses:
                if is_allowed == (write in status.lacks_right_to):
                    status.lacks_right_to ^= {write}
                    self._enqueue(status.case.volume.name)
        return self._answers[write]


def _is_younger_than(seconds: float, moment: float) -> bool:
    return now() - moment <= seconds


async def _gather_all(writes: Iterable[Awaitable[bool]]) -> list[bool]:
    """Waits for every write, so that each is reported, and then raises the first error."""
    results = await asyncio.gather(*writes, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [bool(result) for result in results]
