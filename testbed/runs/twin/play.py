"""Plays one situation on one hub, with a user and three nodes that nothing else uses."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial

from testbed import situations as s
from testbed.cluster import error_texts
from testbed.cluster.cluster import HIGH_PRIORITY
from testbed.cluster.csi import LONGEST_RETRY_SECONDS
from testbed.cluster.node import GPU
from testbed.cluster.truth import DRIVERS
from testbed.hub.student import WITH_SUBPATH
from testbed.simulated.kubelet import CPUS, Pace
from testbed.simulated.node import DEVICE_NOT_FOUND

from .situation import GPU_NODE, KUBELET_REPORT, NODES, OLD_NODE, Kind, LastStop, Room
from .story import Story
from .witness import PodWitness

_LAST_STOPS = {
    LastStop.CLEAN: s.clean_stop,
    LastStop.JUST_STOPPED: s.just_stopped,
    LastStop.STUCK_UNMOUNT: s.stuck_unmount,
    LastStop.VIEWER: s.open_in_viewer,
    LastStop.DETACH_FAILING: s.detach_failing,
    LastStop.DETACH_NOT_MADE: s.detach_not_made,
    LastStop.FORGOTTEN_ATTACHMENT: s.forgotten_attachment,
    LastStop.CUT_OFF: s.node_cut_off,
    LastStop.POWERED_OFF: s.node_powered_off,
    LastStop.DELETED: s.node_deleted,
}
# The attribute that acts out each fault, and its value while the fault lasts.
_OF_A_NODE = {
    Kind.ATTACH_ERROR: ("attach_error", error_texts.ATTACHMENT_LIMIT),
    Kind.MOUNT_ERROR: ("mount_error", DEVICE_NOT_FOUND),
    Kind.PLUGIN_DEAD: ("plugin_is_dead", True),
    Kind.SUBPATH: ("subpath_fails", True),
    Kind.NO_SANDBOX: ("is_out_of_addresses", True),
    Kind.PULL_ERROR: ("pull_error", "failed to extract layer: no space left on device"),
    Kind.NOT_READY: ("runtime_is_down", True),
}
_OF_THE_DISK = {
    Kind.ONE_ATTACH_ERROR: ("next_attach_error", error_texts.ATTACHMENT_LIMIT),
    Kind.ABORTED: ("attach_error", error_texts.NOT_READY_FOR_WORKLOADS),
    Kind.CORRUPT: ("mount_error", error_texts.CORRUPT_FILESYSTEM),
    Kind.HOME_FULL: ("write_error", error_texts.HOME_FULL),
    Kind.HOME_OVER_QUOTA: ("write_error", error_texts.HOME_OVER_QUOTA),
    Kind.HOME_READ_ONLY: ("write_error", error_texts.HOME_READ_ONLY),
}
_SET_UP_REPORT_SECONDS = 0.5
_LATE_SECONDS = 3
_LEAVING_PODS, _SECONDS_BETWEEN_LEAVING_PODS = 8, 7
_SECONDS_PAST_THE_TIMEOUT = 60
"""For the hub's probe of the server, and for the stop that follows a failure."""


class Play:
    def __init__(self, bed, hub, api_faults, situation):
        self._bed, self._cluster, self._hub = bed, bed.cluster, hub
        self._api_faults, self._situation = api_faults, situation
        self._nodes, self._leaving_pods = {}, []
        self.student = self._neighbour = None

    async def run(self):
        self.student = await self._bed.new_student(
            self._hub, DRIVERS[self._situation.storage.driver]
        )
        try:
            await self._set_up()
            return await self._spawn()
        finally:
            await self._clear()

    async def _set_up(self):
        situation, student = self._situation, self.student
        student.a = await self._add_node(OLD_NODE)
        if situation.last_stop is not LastStop.NEVER_RAN:
            first = await student.spawn(**self._volumes())
            assert first.succeeded, first.messages
        await asyncio.gather(*(self._add_node(letter) for letter in NODES if letter != OLD_NODE))
        await self._nodes[GPU_NODE].add_gpu()
        for rank, letter in enumerate(situation.preference):
            for number in range(rank):
                await self._nodes[letter].taint(f"testbed/worse-{number}", "PreferNoSchedule")
        if situation.room is Room.FULL:
            self._neighbour = await self._bed.neighbour(self._hub, student.a, cpus=CPUS - 0.5)
        elif situation.room is not Room.FREE:
            await student.a.cordon()
        if situation.room is Room.DRAINING:
            self._leaving_pods = await student.crowd(student.a, _LEAVING_PODS)
        if situation.last_stop in _LAST_STOPS:
            await _LAST_STOPS[situation.last_stop](student)
        storage = situation.storage
        self._set_on_disk(
            attach_seconds=storage.attach_seconds,
            detach_seconds=storage.detach_seconds,
            mount_seconds=storage.mount_seconds,
            longest_retry=LONGEST_RETRY_SECONDS,
            attach_timeout=60,  # as the EBS driver's chart sets it
        )

    async def _add_node(self, letter):
        zone, pace = self.student.zone, self._pace(_SET_UP_REPORT_SECONDS)
        self._nodes[letter] = await self._cluster.add_node(f"{zone}-{letter}", zone, pace=pace)
        return self._nodes[letter]

    def _pace(self, status_seconds):
        return Pace(status_seconds, self._bed.pace.lease_seconds)

    def _volumes(self):
        situation = self._situation
        ephemeral = self.student.with_ephemeral_volume if situation.ephemeral_volume else {}
        return ephemeral | (WITH_SUBPATH if situation.subpath else {})

    def _traits(self):
        situation = self._situation
        return self._volumes() | {
            "start_timeout": situation.start_timeout,
            "cpu_guarantee": 1.0,
            "services_enabled": situation.services_enabled,
            "priority_class_name": HIGH_PRIORITY if situation.high_priority else "",
            "extra_resource_limits": {GPU: "1"} if situation.needs_gpu else {},
        }

    async def _spawn(self):
        situation, student = self._situation, self.student
        await asyncio.gather(*map(self._report_as_a_real_kubelet, self._nodes.values()))
        for fault in situation.faults:
            if not fault.begins:
                await self._switch(fault, on=True)
        witness = PodWitness(self._cluster, student)
        next_door = self._neighbour and PodWitness(self._cluster, self._neighbour)
        async with asyncio.TaskGroup() as group:
            timeline = [group.create_task(_at(time, act)) for time, act in self._timeline()]
            spawn = await student.begin_spawn(**self._traits())
            patience = situation.start_timeout + _SECONDS_PAST_THE_TIMEOUT
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(spawn, patience)
            for task in timeline:
                task.cancel()
        story = Story(
            seconds=spawn.seconds or patience,
            failure=await self._failure(spawn),
            pods=witness.pods,
            volume_is_on_old_node=self._volume_is_on_old_node(),
            harms=tuple(str(h) for h in self._cluster.truth.harms if h.disk is student.disk),
            lines=tuple(f"{event['at']:5.0f} s  {event['message']}" for event in spawn.events),
        )
        witness.close()
        if next_door:
            story = replace(story, neighbour_ended_at=next_door.ended_at)
            next_door.close()
        return story

    async def _report_as_a_real_kubelet(self, node):
        """From now on, and at the same moments for both twins."""
        if node.pace.status_seconds == _SET_UP_REPORT_SECONDS and node.machine.in_cluster:
            node.pace = self._pace(self._situation.first_report)
            await node.until_next_report()
            node.pace = self._pace(KUBELET_REPORT)

    def _timeline(self):
        situation = self._situation
        for fault in situation.faults:
            if fault.begins:
                yield fault.begins, partial(self._switch, fault, on=True)
            if fault.ends:
                yield fault.ends, partial(self._switch, fault, on=False)
        if situation.mended_at:
            yield situation.mended_at, self._mend_the_last_stop
        for number, name in enumerate(self._leaving_pods, 1):
            leave = partial(self._bed.client.delete, "pods", name, self.student.namespace)
            yield number * _SECONDS_BETWEEN_LEAVING_PODS, leave

    async def _switch(self, fault, on):
        kind, student, api = fault.kind, self.student, self._api_faults
        nodes = [self._nodes[letter] for letter in fault.nodes]
        if kind in _OF_A_NODE:
            name, value = _OF_A_NODE[kind]
            for node in nodes:
                setattr(node, name, value if on else None)
        elif kind in _OF_THE_DISK:
            name, value = _OF_THE_DISK[kind]
            self._set_on_disk(**{name: value if on else None})
        elif kind is Kind.NO_ROOM:
            await asyncio.gather(*(node.fill() if on else node.empty() for node in nodes))
        elif kind is Kind.VOLUME_QUOTA:
            self._cluster.provisioning_errors[student.name] = on and error_texts.VOLUME_QUOTA
        elif kind is Kind.LATE_WATCH:
            api.late_watch.delays[student.pod_name] = _LATE_SECONDS * on
        else:
            zones = {Kind.SLOW_API: api.slow_zones, Kind.GUARD_REFUSED: api.refused_zones}[kind]
            (zones.add if on else zones.discard)(student.zone)

    def _set_on_disk(self, **settings):
        self._cluster.new_disks[self.student.claim] |= settings
        if disk := self.student.disk:
            vars(disk).update(settings)

    async def _mend_the_last_stop(self):
        student = self.student
        match self._situation.last_stop:
            case LastStop.STUCK_UNMOUNT:
                student.a.stick_unmounts(False)
            case LastStop.VIEWER:
                await student.close_viewer()
            case LastStop.DETACH_FAILING:
                student.disk.detach_error = None
            case LastStop.CUT_OFF:
                student.a.come_back()

    async def _failure(self, spawn):
        """One address answers for every simulated server, so the hub's word is not enough."""
        if not spawn.succeeded:
            return spawn.failure or "The spawn did not end."
        pod = self.student.pod()
        if not pod or pod["status"]["phase"] != "Running" or "deletionTimestamp" in pod["metadata"]:
            return "The hub calls the server ready, but its pod does not run."
        if self._situation.services_enabled and not await self.student.service_is_the_pods():
            return "The hub calls the server ready, but its pod has no Service."
        return None

    def _volume_is_on_old_node(self):
        student = self.student
        return bool(student.disk) and (
            student.a.name in student.attachments or student.a.machine in student.disk.plugged_into
        )

    async def _clear(self):
        for fault in self._situation.faults:
            if not fault.nodes:
                await self._switch(fault, on=False)
        if self._neighbour:
            await self._bed.remove(self._neighbour)
        await self._bed.remove(self.student)


async def _at(seconds, act):
    await asyncio.sleep(seconds)
    await act()
