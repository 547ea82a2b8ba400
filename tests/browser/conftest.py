import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

expect.set_options(timeout=20_000)


@pytest.fixture
async def page(proxy):
    """Chromium at the real server, not yet signed in. An error in its console fails the test."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Chromium is not on PATH")
    errors = []

    def note(message):
        # The browser itself logs the status of the page that asks for the token.
        if message.type in ("error", "warning") and "status of 401" not in message.text:
            errors.append(message.text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        page = await browser.new_page(base_url=proxy.addresses.dashboard_url)
        page.on("console", note)
        page.on("pageerror", errors.append)
        yield page
        await browser.close()
    assert errors == []
