"""A short run of `make soak`."""

import pytest

from testbed.runs.soak.soak import Soak


@pytest.mark.timeout(900)
async def test_random_faults_do_no_harm_and_then_everyone_can_start(bed):
    soak = Soak(bed, seed=1, students=10, nodes=5, longest_run=25)

    violations = await soak.run(spawns=60)

    await soak.hub.stack.aclose()
    bed.cluster.truth.take_harms()  # the guard's are among the violations
    assert violations + soak.find_bugs() == []
    assert soak.spawns["started"] and len(soak.faults.played) >= 5
