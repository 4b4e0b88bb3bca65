"""The rules against every short sequence of events. `make search` goes deeper."""

import pytest

from testbed.hub.process import ROOT
from testbed.runs.search.explore import BLOCK, SUBJECTS, Search
from testbed.runs.search.sabotage import SABOTAGES
from testbed.runs.search.world import ASSUMPTIONS

DEPTH = 2


@pytest.mark.parametrize(("driver", "provider"), SUBJECTS)
def test_no_sequence_ends_in_harm_or_without_a_promised_repair(driver, provider):
    result = Search(driver, provider).run(DEPTH)

    assert not result.findings, str(result)
    assert result.repairs_promised or (driver, provider) == (BLOCK, "aws")


@pytest.mark.parametrize("sabotage", [each for each in SABOTAGES if each.depth <= DEPTH], ids=str)
def test_search_finds_a_rule_that_is_weakened(sabotage):
    assert sabotage.is_noticed()


def test_limits_are_the_assumptions_of_the_model():
    limits = " ".join((ROOT / "docs/rules.md").read_text().partition("## Limits")[2].split())
    assert [text for text in ASSUMPTIONS.values() if text not in limits] == []
