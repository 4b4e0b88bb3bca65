"""Options as people type them."""

import pytest
from traitlets import TraitError
from traitlets.config import Config

from jupyterhub_va_guard import VAGuard


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("mode", "Observe", "observe"),
        ("timeout", None, None),
        ("timeout", 0, 0),
        ("timeout", "90", 90),
        ("force_after", "45s", 45),
        ("force_after", "2m", 120),
        ("force_after", "1h30m", 5400),
        ("timeout", " 5 minutes", 300),
        ("force_drivers", None, set()),
        ("force_drivers", "a.io", {"a.io"}),
        ("exclusive_drivers", "a.io, b.io", {"a.io", "b.io"}),
        ("exclusive_drivers", [" a.io", "b.io"], {"a.io", "b.io"}),
    ],
)
def test_option_as_people_type_it(name, typed, value):
    assert getattr(VAGuard(config=Config({"VAGuard": {name: typed}})), name) == value


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("mode", "fix"),
        ("timeout", -1),
        ("timeout", "5 parsecs"),
        ("timeout", True),
        ("force_after", float("nan")),
        ("force_after", None),
        ("force_drivers", "*"),
        ("force_drivers", True),
        ("exclusive_drivers", [1]),
        ("share_drivers", "rook-ceph.rbd.csi.ceph.com"),
        ("share_drivers", "ebs.csi.aws.com"),
        ("exclusiveDrivers", []),
    ],
)
def test_bad_option_is_named(name, typed):
    with pytest.raises(TraitError, match=name):
        VAGuard(config=Config({"VAGuard": {name: typed}}))


@pytest.mark.parametrize(
    "driver", ["rbd.csi.ceph.com", "rook-ceph.rbd.csi.ceph.com", "iscsi.csi.k8s.io"]
)
def test_driver_that_is_known_not_to_fence_cannot_be_listed_as_exclusive(driver):
    with pytest.raises(TraitError, match=f"{driver}.*force_drivers"):
        VAGuard(config=Config({"VAGuard": {"exclusive_drivers": [driver]}}))


@pytest.mark.parametrize("section", ["VaGuard", "VAGaurd", "VA-Guard", "VAGuardSpawner", "Guard"])
def test_misspelt_section_is_named(section):
    with pytest.raises(TraitError, match=f"{section}.mode.*VAGuard.mode"):
        VAGuard(config=Config({section: {"mode": "observe"}}))


def test_other_sections_are_left_alone():
    config = {
        "VAGuardSpawner": {"start_timeout": 5},
        "Proxy": {"timeout": 1},
        "CourseGuard": {"timeout": 1},
    }
    assert VAGuard(config=Config(config)).mode == "repair"
