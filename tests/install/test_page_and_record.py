"""Each way to install brings the page's templates, and the record outlives the chart's changes."""

import sys

import aiohttp

from testbed import situations as s
from testbed.control_plane.helm import CHART, config_from, guide_blocks, stock_image
from testbed.hub.process import ROOT, SCHOOL, SPAWNER
from testbed.processes import until


async def test_chart_brings_the_page_and_keeps_the_record(bed, own_hub, shell, containers):
    where = f"--namespace {containers.namespace}"
    await shell(f"helm install va-guard {CHART} {where} --set contact='Ms <Lovelace>'")
    await containers.follow_the_chart()
    config = config_from(guide_blocks("yaml")[0], containers.mount) + SCHOOL
    hub = await own_hub(config, None, namespace=containers.namespace, python=containers.python)
    student = await bed.student(hub, name="ada")
    await s.detach_failing(student)
    before = await hub.until_recorded(bool, "the stuck volume")

    assert "Still stuck" in await hub.page_of("admin", "va-guard")
    assert "tell Ms &lt;Lovelace&gt;" in await hub.page_of("ada", "home")
    hub.process.kill()
    await shell(f"helm upgrade va-guard {CHART} {where} --set mode=pin")
    await shell(f"helm rollback va-guard {where}")
    assert (await hub.history())["items"] == before["items"]


async def test_page_is_served_from_a_zipped_wheel_under_a_base_url(bed, own_hub, shell, tmp_path):
    await shell(f"{sys.executable} -m hatchling build -t wheel -d {tmp_path}", ROOT)
    python = await stock_image(bed, tmp_path / "image")
    (wheel,), (packages,) = tmp_path.glob("*.whl"), tmp_path.glob("image/lib/*/site-packages")
    (packages / "mounted.pth").write_text(str(wheel))
    hub = await own_hub(SPAWNER + SCHOOL, python=python)
    assert "is locked out or waiting" in await hub.page_of("admin", "va-guard")

    hub.configure(SPAWNER + 'c.JupyterHub.base_url = "/school/"')
    hub.process.kill()
    hub.process.start()

    async def answers():
        try:
            async with hub.session.get("/school/hub/api/va-guard") as response:
                return response.ok and await response.json()
        except aiohttp.ClientError:
            return None

    assert (await until(answers, "the JSON under the base URL"))["guard"]["running"]
