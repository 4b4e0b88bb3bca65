"""The objects that `va-guard rbac` prints."""

import pytest

from jupyterhub_va_guard.cli import manifests
from jupyterhub_va_guard.kube.rights import Grant


def test_sweep_cannot_be_given_the_hubs_account():
    with pytest.raises(ValueError, match="its own account"):
        Grant("jhub", "hub", "pin", sweep_account="hub")


def test_hub_in_the_default_namespace_gets_no_two_objects_of_one_name():
    objects = manifests.objects(Grant("default", "hub", "repair", sweep_account="sweep"))
    names = [(item["kind"], *item["metadata"].values()) for item in objects]
    assert len(set(names)) == len(names)
