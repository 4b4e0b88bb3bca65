"""A real browser on a hub's pages, for the tests and the screenshots."""

import os
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from testbed.processes import PATIENCE

expect.set_options(timeout=1000 * PATIENCE)


class Browser:
    def __init__(self, browser):
        self._browser = browser
        self.script_errors = []

    async def logged_in(self, hub, name, path="home", width=1100, height=800, **options):
        """A window of its own, in which that user has logged in and opened /hub/PATH."""
        size = {"width": width, "height": height}
        page = await self._browser.new_page(viewport=size, **options)
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: self.script_errors.append(str(error)))
        await page.goto(f"{hub.url}/hub/login?next=/hub/{path}")
        await page.fill("#username_input", name)
        await page.fill("#password_input", "anything")
        await page.click("#login_submit")
        await page.wait_for_url(lambda url: "/hub/login" not in url)
        return page


@asynccontextmanager
async def open_browser(chromium):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        yield Browser(browser)
        await browser.close()


async def photograph(page, name, **options):
    """Into the folder that SCREENSHOTS names, if it is set."""
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=f"{folder}/{name}.png", **options)
