"""A few seeded pairs of the twin run. `make twin` plays 500."""

from testbed.runs.twin.pairs import Twins
from testbed.runs.twin.situation import from_seed

# Short ones: faults of the old node, a neighbour, a full home, a late watch and a cut-off node.
SEEDS = (1, 5, 24, 33, 84, 140, 192, 256)


async def test_guard_is_no_worse_than_plain_kubespawner(bed, own_hub):
    twins = await Twins.start(bed, own_hub)

    pairs = await twins.play(map(from_seed, SEEDS), at_once=len(SEEDS))

    report = "\n\n".join(str(pair) for pair in pairs if not pair.is_clean)
    assert not report, report
    assert {pair.guarded.started for pair in pairs} == {True, False}
