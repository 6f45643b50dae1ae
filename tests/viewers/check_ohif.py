"""Open the results in the real OHIF viewer, over Orthanc's DICOMweb, in Chromium.

    python -m tests.viewers.check_ohif [CHEST.dcm ...]

With no files it shows made-up readings of the sample chest: flagged and not flagged, with
the report in both its classes, and not analysed. Files are put through `cxr-triage analyse`.
Screenshots go to .tools/ohif/screenshots.
Needs npm, Orthanc with its DICOMweb plugin, and Chromium.
"""

import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pydicom
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from cxr_node.results import ResultKind, build_not_analysed, build_result
from tests.pixels.pictures import picture_of
from tests.results.objects import content_items
from tests.support.node import cli
from tests.support.orthanc import DICOMWEB_PLUGIN, Orthanc
from tests.support.processes import ROOT, wait_until
from tests.support.programs import require
from tests.support.radiographs import chest_pixels, file_bytes, radiograph
from tests.support.readings import FOUR, reading

VERSION = "3.13.2"
FOLDER = ROOT / ".tools" / "ohif"
SCREENSHOTS = FOLDER / "screenshots"
VIEWPORT = "[data-cy=viewport-pane]"
CONFIG = {
    "routerBasename": None,
    "extensions": [],
    "modes": [],
    "showStudyList": True,
    "investigationalUseDialog": {"option": "never"},
    "defaultDataSourceName": "orthanc",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "orthanc",
            "configuration": {
                "qidoRoot": "/dicom-web",
                "wadoRoot": "/dicom-web",
                "imageRendering": "wadors",
                "thumbnailRendering": "wadors",
                "omitQuotationForMultipartRequest": True,
            },
        }
    ],
}


def install_ohif():
    """The package holds the built viewer, so its dependencies are not needed."""
    site = FOLDER / VERSION / "package" / "dist"
    if not site.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        subprocess.run(["npm", "pack", "--silent", f"@ohif/app@{VERSION}"], cwd=FOLDER, check=True)
        with tarfile.open(FOLDER / f"ohif-app-{VERSION}.tgz") as package:
            package.extractall(FOLDER / VERSION, filter="data")
    return site


def made_up_studies():
    for name, finding, kinds, sr_3d in (
        ("flagged-3d", "pneumonia", [ResultKind.SR], True),
        ("not-flagged-3d", "none", [ResultKind.SR], True),
        ("flagged", "pneumonia", ResultKind, False),
        ("not-flagged", "none", ResultKind, False),
    ):
        source = radiograph(chest_pixels(1400))
        read = picture_of(source), reading(finding, FOUR)
        results = [build_result(kind, source, *read, sr_3d=sr_3d) for kind in kinds]
        yield name, file_bytes(source), [each.data for each in results]
    source = radiograph()
    report = build_not_analysed(ResultKind.SR, source, "multi-frame image", "made-up-1")
    yield "not-analysed", file_bytes(source), [report.data]


def analysed_studies(paths):
    for path in map(Path, paths):
        with tempfile.TemporaryDirectory() as out:
            cli("analyse", "--json", "--out", out, path, check=True)
            results = [each.read_bytes() for each in Path(out).rglob("*.dcm")]
        assert results, f"{path} has no results"
        yield path.stem, path.read_bytes(), results


def serve(route, site, origin):
    """Serve the viewer from Orthanc's origin, and let nothing leave the machine."""
    url = urlsplit(route.request.url)
    file = site / url.path.lstrip("/")
    if f"{url.scheme}://{url.netloc}" != origin:
        route.abort()
    elif url.path.startswith("/dicom-web"):
        route.continue_()
    elif file.name == "app-config.js":
        route.fulfill(body=f"window.config = {json.dumps(CONFIG)}", content_type="text/javascript")
    else:
        route.fulfill(path=file if file.is_file() else site / "index.html")


def shares(viewport):
    """Return how much of a viewport is a light grey, and how much is a heat colour."""
    pixels = np.asarray(Image.open(io.BytesIO(viewport.screenshot())).convert("RGB")).astype(int)
    middle = pixels[len(pixels) // 6 : -len(pixels) // 6]  # clear of banner and legend
    warm = (middle[..., 0] - middle[..., 2] > 60) & (middle[..., 0] - middle[..., 1] > 20)
    return ((np.ptp(middle, axis=-1) < 8) & (middle[..., 0] > 60)).mean(), warm.mean()


def check_result(page, result):
    """Open one result's series as a reader does, and see that it says what it should."""
    description = result.SeriesDescription
    flagged = description.startswith("FLAGGED")
    headline = description.removeprefix("FLAGGED: ").split(" (AI")[0].removesuffix("...")
    headline = re.split(r";|, | \+", headline)[0]  # The rest may be worded more fully inside.
    page.locator("[data-cy^=study-browser-thumbnail]", has_text=description).first.dblclick()
    viewport = page.locator(VIEWPORT).first
    if result.Modality != "SR":
        expect(viewport).to_contain_text(description)
        wait_until(lambda: shares(viewport)[0] > 0.1, "the radiograph")
        wait_until(lambda: (shares(viewport)[1] > 0.001) == flagged, "heat only when flagged")
        return "heatmap"
    if result.ConceptNameCodeSequence[0].CodeValue != "126000":
        expect(viewport).to_contain_text(f"Impression: {headline}")
        expect(viewport).to_contain_text("not from a cleared medical device")
        return "text"
    numbers = (item for item in content_items(result) if item.ValueType == "NUM")
    names = (item.ConceptNameCodeSequence[0].CodeMeaning for item in numbers)
    labels = [viewport.locator("svg text", has_text=n) for n in names if n.endswith("AI score")]
    expect(viewport).not_to_contain_text("(AI heatmap)")
    wait_until(lambda: shares(viewport)[0] > 0.1, "the radiograph")
    # OHIF sometimes paints before it knows the annotations. Space resets the view and repaints.
    for label in labels:
        wait_until(lambda at=label: at.is_visible() or page.keyboard.press("Space"), "a label", 60)
        box, frame = label.bounding_box(), viewport.bounding_box()
        assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"], "it is cut off"
    return "report"


def check_study(context, orthanc, name, source, results):
    for each in (source, *results):
        orthanc.upload(each)
    datasets = [pydicom.dcmread(io.BytesIO(each)) for each in results]
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(f"{orthanc.url}/viewer?StudyInstanceUIDs={datasets[0].StudyInstanceUID}")
    try:
        # Opening another series sooner leaves it with the window of the first.
        wait_until(lambda: shares(page.locator(VIEWPORT).first)[0] > 0.1, "the source image")
        for result in sorted(datasets, key=lambda each: each.SeriesNumber):
            shown = check_result(page, result)
            page.screenshot(path=SCREENSHOTS / f"{name}-{shown}.png")
            print(f"ok  {name}: {result.SeriesDescription}", flush=True)
        assert not errors, errors
    except BaseException:
        page.screenshot(path=SCREENSHOTS / "failure.png")
        raise
    page.close()


def main(paths):
    site = install_ohif()
    expect.set_options(timeout=60_000)
    with (
        tempfile.TemporaryDirectory() as folder,
        Orthanc(Path(folder), Plugins=[DICOMWEB_PLUGIN]) as orthanc,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(
            executable_path=require("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        context = browser.new_context(
            viewport={"width": 1600, "height": 900}, service_workers="block"
        )
        context.set_default_timeout(120_000)
        context.route("**/*", lambda route: serve(route, site, orthanc.url))
        context.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
        for study in analysed_studies(paths) if paths else made_up_studies():
            check_study(context, orthanc, *study)
    print(f"Screenshots are in {SCREENSHOTS}")


if __name__ == "__main__":
    main(sys.argv[1:])
