"""A real Chromium, which notes everything that a page gets wrong."""

import re
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import wait_until
from tests.support.programs import require
from tests.ui.client import PASSWORD

_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def browsing(width=1280, height=800):
    """Yield a page. Leaving fails if it logged an error, which a breach of its policy does."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"), args=_OFFLINE)
        page, errors = browser.new_page(viewport={"width": width, "height": height}), []
        page.set_default_timeout(60_000)
        page.on("console", lambda line: line.type in ("error", "warning") and errors.append(line))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert not errors, errors


def set_up_link(process):
    file = wait_until(lambda: re.search(r"the link in (.+)\n", process.log), "the link")[1]
    return Path(file).read_text().strip()


def create_first_admin(page, link, name="ada"):
    page.goto(link)
    page.get_by_label("User name").fill(name)
    page.get_by_label("New password", exact=True).fill(PASSWORD)
    page.get_by_label("New password again").fill(PASSWORD)
    page.get_by_role("button", name="Save and sign in").click()
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


@contextmanager
def with_its_jobs(process):
    """Run a node. A model job outlives it by design, so a test that fails has to end those too."""
    with process:
        try:
            yield process
        finally:
            for job in psutil.Process(process.popen.pid).children() if process.alive else ():
                job.kill()
