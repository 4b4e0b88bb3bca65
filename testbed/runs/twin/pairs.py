"""Plays many pairs at once, on one plain hub and one guarded hub."""

import asyncio
import textwrap
import traceback
from dataclasses import dataclass, replace
from time import monotonic

from testbed.hub.process import PLAIN, SPAWNER

from .api_faults import ApiFaults
from .judge import Violation, judge
from .play import Play
from .situation import Situation
from .story import Story

CONFIG = """
c.JupyterHub.concurrent_spawn_limit = 0
c.Spawner.consecutive_failure_limit = 0
# No DNS knows a Service's name here.
c.KubeSpawner.get_pod_url = lambda spawner, pod: f"http://{pod['status']['podIP']}:{spawner.port}"
"""
STALL_SECONDS = 3
"""A hub or the API that takes this long over a trivial request may have changed a story."""
_MOST_PLAYS = 3


@dataclass(frozen=True)
class Pair:
    situation: Situation
    plain: Story | None = None
    guarded: Story | None = None
    error: str | None = None
    """The test bed's own, which left it with no stories."""
    stall: float = 0
    """The slowest answer to a trivial request while the pair was played."""
    plays: int = 1

    @property
    def violations(self) -> list[Violation]:
        return [] if self.error else judge(self.situation, self.plain, self.guarded)

    @property
    def is_clean(self):
        return not (self.error or self.violations)

    def __str__(self):
        verdict = "the test bed failed" if self.error else "; ".join(self.violations)
        parts = {"Situation": self.situation, "Plain": self.plain, "Guard": self.guarded}
        if self.stall > STALL_SECONDS:
            parts["Note"] = f"The machine stalled for {self.stall:.0f} s meanwhile."
        sections = [
            f"  {title}:\n{textwrap.indent(str(part), '    ')}"
            for title, part in (parts | {"Error": self.error}).items()
            if part
        ]
        return "\n".join([f"Seed {self.situation.seed}: {verdict or 'no violation'}", *sections])


class Twins:
    def __init__(self, bed, plain_hub, guarded_hub):
        self._bed = bed
        self._hubs = {hub: ApiFaults(hub.proxy) for hub in (plain_hub, guarded_hub)}
        self._answers = []
        """When each trivial request was answered, and how long it took."""

    @classmethod
    async def start(cls, bed, start_hub=None):
        start_hub = start_hub or bed.start_hub
        plain, guarded = await asyncio.gather(
            start_hub(PLAIN + CONFIG, rights=None, proxied=True),
            start_hub(SPAWNER + CONFIG, proxied=True),
        )
        await guarded.until_watching()
        return cls(bed, plain, guarded)

    async def play(self, situations, at_once, on_pair=lambda pair: None):
        """A bad pair is played again only if the machine stalled under it, and never otherwise."""
        turns, entrance = asyncio.Semaphore(at_once), asyncio.Lock()

        async def play_until_undisturbed(situation):
            for plays in range(1, _MOST_PLAYS + 1):
                async with turns:
                    async with entrance:  # a set-up is the costly part, so they are spread out
                        await asyncio.sleep(1)
                    pair = replace(await self._play_pair(situation), plays=plays)
                if pair.is_clean or pair.stall <= STALL_SECONDS:
                    break
            on_pair(pair)
            return pair

        timing = asyncio.create_task(self._time_trivial_requests())
        try:
            return await asyncio.gather(*map(play_until_undisturbed, situations))
        finally:
            timing.cancel()

    async def _play_pair(self, situation):
        began = monotonic()
        plays = [Play(self._bed, hub, faults, situation) for hub, faults in self._hubs.items()]
        plain, guarded = await asyncio.gather(*(p.run() for p in plays), return_exceptions=True)
        stall = max((seconds for at, seconds in self._answers if at > began), default=0)
        for error in (plain, guarded):
            if isinstance(error, BaseException):
                text = "".join(traceback.format_exception(error))
                return Pair(situation, error=text, stall=stall)
        log = await asyncio.to_thread(plays[1].student.log)
        return Pair(situation, plain, replace(guarded, lines=(*guarded.lines, *log)), stall=stall)

    async def _time_trivial_requests(self):
        """The pause is timed too, since the simulated nodes share this event loop."""
        while True:
            began = monotonic()
            await asyncio.sleep(1)
            ping_api = self._bed.client.get("namespaces", "default")
            await asyncio.gather(ping_api, *(hub.api("GET", "/") for hub in self._hubs))
            self._answers.append((monotonic(), monotonic() - began - 1))
