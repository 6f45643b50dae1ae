"""`make demo`, run as a script would run it: with no terminal."""

import os
import re
import sys

import psutil
from PIL import Image
from playwright.sync_api import expect
from pydicom import dcmread

from tests.support.processes import Process, wait_until
from tests.ui.browser import browsing, create_first_admin


def demo(folder, *options):
    command = [sys.executable, "-m", "cxr_cli.demo", folder / "out", *options]
    log = folder / "demo.log"
    environment = os.environ | {"CXR_TRIAGE_DATA_DIR": str(folder / "real"), "PYTHONUNBUFFERED": ""}
    return Process(command, log, lambda: True, env=environment)


def test_it_prints_the_result_and_stays_up_for_whoever_uses_the_link(tmp_path):
    with demo(tmp_path) as run:
        with browsing() as page:  # Closed first, or it would see the node go.
            link = wait_until(lambda: re.search(r"http://\S+/welcome/\S+", run.log), "the link")[0]
            create_first_admin(page, link)
            report, heatmap = re.findall(r"/\S+(?:report.dcm|heatmap.png)", run.log)
            assert f"The PACS received: {dcmread(report).SeriesDescription}" in run.log
            assert "cannot tell a mass from an infection" in run.log
            assert Image.open(heatmap).mode == "RGB"
            page.get_by_role("link", name="Cases", exact=True).click()
            expect(page.locator("a.row")).to_have_count(2)
        wait_until(lambda: "stays up" in run.log, "the demo to notice")
        (node,) = psutil.Process(run.popen.pid).children()
        assert (run.terminate(), node.is_running()) == (0, False)
    assert not (tmp_path / "real").exists()


def test_it_ends_by_itself_if_nobody_comes(tmp_path):
    with demo(tmp_path, "--wait", "0") as run:
        assert run.popen.wait(240) == 0
    assert re.search("PACS received.*/welcome/.*To open the UI later", run.log, re.DOTALL)
