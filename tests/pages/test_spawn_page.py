"""The spawn page in a real browser."""

from playwright.async_api import expect

from testbed import situations as s
from testbed.hub.browser import open_browser, photograph

MARKUP = '<img src=x onerror="document.title=1337"><b id="injected">50%s</b>'


async def test_page_shows_a_pin_a_wait_and_a_failure_as_text(bed, own_hub, need):
    chromium = need("chromium")
    hub = await own_hub('c.JupyterHub.spawner_class = "va-guard"\nc.VAGuard.timeout = 8')
    student = await bed.student(hub, name="ada")
    await s.stuck_unmount(student)

    async with open_browser(chromium) as browser:
        student.a.starts_pods = False
        page = await browser.logged_in(hub, "ada", "spawn", width=900, height=420)
        headline = page.locator("#progress-message")

        async def shows(locator, text, picture):
            await expect(locator).to_contain_text(text)
            assert await page.locator("#injected, img[src=x]").count() == 0
            await photograph(page, picture)

        await shows(page.locator("#progress-log"), "so your server is starting there", "pin")
        student.a.starts_pods = True
        await page.wait_for_url("**/user/ada/**")

        await student.a.fill()
        await page.goto(f"{hub.url}/hub/spawn/ada/second")
        await shows(headline, "your default server, on a machine with no room", "wait")
        await student.stop("second")

        student.a.stick_unmounts(False)
        await s.detach_failing(student, MARKUP)
        await page.goto(f"{hub.url}/hub/spawn")
        await shows(headline, MARKUP, "driver-error")
        await shows(page.locator("body"), "Your server could not start in time", "failure")
        await page.reload()
        await shows(page.locator("body"), MARKUP, "reloaded")
        assert "Relaunch Server" in await page.inner_text("body")
