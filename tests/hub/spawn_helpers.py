"""What the tests of a whole spawn share."""

from testbed.hub.process import SPAWNER
from testbed.runs.twin.witness import PodWitness

# What the guard does after a minute is the same after ten seconds.
IMPATIENT = f"""{SPAWNER}
from jupyterhub_va_guard.rules import timings
timings.FAILING_WHEN_UNPINNED = 10
timings.SLOW_STEP = timings.MOVE = 5
c.Spawner.consecutive_failure_limit = 0
"""


async def spawn_and_watch(bed, student, **traits):
    """Returns the spawn, once it has ended, and the story of each pod that it made."""
    witness = PodWitness(bed.cluster, student)
    return await student.spawn(**traits), witness.pods


def warnings(student, containing):
    return [line for line in student.log(containing) if line.startswith("[W ")]


def required_terms(pod):
    node_affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = node_affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    return required.get("nodeSelectorTerms", [])
