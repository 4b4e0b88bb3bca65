"""The spawn page in a real browser."""

import os

from playwright.async_api import async_playwright, expect

from testbed import situations as s

MARKUP = '<img src=x onerror="document.title=1337"><b id="injected">50%s</b>'


async def test_page_shows_a_pin_a_wait_and_a_failure_as_text(bed, own_hub, need):
    chromium = need("chromium")
    hub = await own_hub('c.JupyterHub.spawner_class = "va-guard"\nc.VAGuard.timeout = 8')
    student = await bed.student(hub, name="ada")
    await s.stuck_unmount(student)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(viewport={"width": 900, "height": 420})
        headline = page.locator("#progress-message")

        async def shows(locator, text, picture):
            await expect(locator).to_contain_text(text, timeout=60_000)
            assert await page.locator("#injected, img[src=x]").count() == 0
            if folder := os.environ.get("SCREENSHOTS"):
                await page.screenshot(path=f"{folder}/{picture}.png")

        student.a.starts_pods = False
        await page.goto(f"{hub.url}/hub/login")
        await page.fill("#username_input", "ada")
        await page.fill("#password_input", "anything")
        await page.click("#login_submit")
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
        await browser.close()
