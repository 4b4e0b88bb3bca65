import yaml

from jupyterhub_va_guard import __version__ as VERSION
from testbed.control_plane.helm import CHART
from testbed.control_plane.releases import Releases, copy_sources


def test_chart_has_the_version_of_the_package():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == VERSION


async def test_release_refuses_a_tag_with_another_version(tmp_path):
    releases = Releases(copy_sources(tmp_path / "sources"), tmp_path / "releases")

    refused = await releases.build("99.0.0")

    assert refused.returncode == 1 and "the tag's version, 99.0.0" in refused.stderr
