"""A site's whole life in a real Chromium."""

import re
from itertools import count, islice

from playwright.sync_api import expect

from cxr_models.examples import patient_key
from cxr_models.version import ModelVersion
from cxr_node.store.tables import Case, Label, Policy
from cxr_worker.versions.datasets import _SPLITS
from cxr_worker.versions.registry import Registry
from tests.support.cohort import as_accurate_as, patient
from tests.support.pacs import send
from tests.support.radiographs import radiograph
from tests.ui.browser import browsing, create_first_admin, set_up_link, with_its_jobs
from tests.ui.client import MARKUP, PASSWORD

JOB_MILLISECONDS = 400_000


def test_the_whole_life(site, pacs):
    shipped = ModelVersion.shipped().id
    site.configure(web={"datasets_dir": site.folder / "sets"})
    with with_its_jobs(site.process()) as node, browsing() as page:
        create_first_admin(page, set_up_link(node))
        page.get_by_role("button", name="Sign out").click()
        page.get_by_label("User name").fill("ada")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")

        see_studies_arrive(page, site)
        look_at_the_case(page)
        review_by_keyboard(page, site)
        import_labels(page, site)
        preview_and_change_the_threshold(page, site)
        trained = retrain(page)
        validate_on_too_few_cases(page)
        candidate = validate_on_a_data_set(page, site)

        confirm(page, "Promote", "Promote now", "Validated on our cases")
        expect(page.get_by_role("heading", name=f"{candidate} Active")).to_be_visible()
        image = radiograph()
        assert send(site.port, image) == [0x0000]
        pacs.wait_for([image])
        assert all(candidate in str(result) for result in pacs.results(image))
        confirm(page, "Roll back", "Roll back now", "Second thoughts")
        expect(page.get_by_role("heading", name=f"{shipped} Active")).to_be_visible()

        for name in ("Overview", "Monitoring", "Access"):
            go_to(page, name)
        read_the_trail(page, shipped, trained, candidate)


def go_to(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", name=name, level=1)).to_be_visible()
    page.wait_for_load_state()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def confirm(page, button, confirmation, reason):
    page.get_by_role("button", name=button, exact=True).click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Reason").fill(reason)
    dialog.get_by_role("button", name=confirmation).click()


def see_studies_arrive(page, site):
    go_to(page, "Cases")
    expect(page.get_by_text("No cases yet")).to_be_visible()
    images = radiograph(PatientID="FIRST"), radiograph(PatientName=MARKUP, PatientID="SECOND")
    assert send(site.port, *images) == [0x0000, 0x0000]
    expect(page.get_by_role("cell", name=re.compile("^(Not f|F)lagged"))).to_have_count(2)
    page.keyboard.press("j")
    expect(page.get_by_role("link", name=MARKUP)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()
    page.wait_for_load_state()


def look_at_the_case(page):
    film, picture, heat = map(page.locator, (".film", ".radiograph", ".heat"))
    expect(picture).to_have_js_property("naturalHeight", 512)
    expect(heat).to_have_css("opacity", "0.5")
    page.get_by_role("slider", name="Heat").fill("0.8")
    expect(heat).to_have_css("opacity", "0.8")
    page.keyboard.press("m")
    expect(heat).to_have_attribute("src", re.compile("cresnext"))
    page.keyboard.press("+")
    expect(film).to_have_attribute("style", re.compile(r"scale\(1.25\)"))
    page.keyboard.press("h")
    before = page.locator(".stage").screenshot()
    page.get_by_label("Width").fill("0.3")
    assert page.locator(".stage").screenshot() != before
    expect(page.get_by_text("Delivered", exact=True).locator("visible=true")).to_have_count(4)


def review_by_keyboard(page, site):
    page.keyboard.press("c")
    page.keyboard.type("a doubt, 1 of 2")  # Keys that would otherwise label the case.
    page.keyboard.press("Escape")
    page.keyboard.press("d")
    expect(page.get_by_text("ID FIRST")).to_be_visible()
    page.wait_for_load_state()
    expect(page.get_by_role("button", name="Agree A", exact=True)).to_be_enabled()
    page.keyboard.press("a")
    expect(page.get_by_text("Nothing in this list is left to review")).to_be_visible()
    agreed, disagreed = site.rows(Case)
    assert (agreed.labelled_as, disagreed.labelled_as) == ("present", "absent")
    # The two are one picture with opposite labels, which is nothing to train on.
    for number in (1, 2):
        page.locator(f"#case-{number}").click()
        expect(page.get_by_text("a doubt, 1 of 2")).to_have_count(number - 1)
        page.get_by_role("button", name="Withdraw the labels").click()
        expect(page.get_by_text("Not reviewed")).to_be_visible()
        go_to(page, "Cases")


def import_labels(page, site):
    """A few patients, chosen for the split that their IDs put them in."""
    images, sheet = [], "accession,label\n"
    for split, of_each_class in {"train": 4, "val": 2, "test": 2}.items():
        for diseased in (0, 1):
            numbers = (
                n
                for n in count(diseased, 2)
                if _SPLITS[int(patient_key(f"P{n}"), 16) % len(_SPLITS)] == split
            )
            for label, image in map(patient, islice(numbers, of_each_class)):
                image.AccessionNumber, image.Manufacturer = f"A{len(images)}", MARKUP
                images.append(image)
                sheet += f"{image.AccessionNumber},{label}\n"
    assert set(send(site.port, *images)) == {0x0000}
    site.wait_until_idle()
    page.get_by_role("link", name="Import labels").click()
    file = {"name": "labels.csv", "mimeType": "text/csv", "buffer": sheet.encode()}
    page.get_by_label("CSV file").set_input_files(file)
    page.get_by_role("button", name="Import").click()
    expect(page.get_by_role("status")).to_contain_text("Cases labelled: 16")


def preview_and_change_the_threshold(page, site):
    """To one that flags next to nothing."""
    go_to(page, "Thresholds")
    expect(page.get_by_role("button", name="Save these thresholds")).to_be_disabled()
    page.get_by_role("spinbutton", name="Flag threshold").first.fill("99.99")
    expect(page.locator("#effects").get_by_role("row", name="Flag threshold")).to_contain_text(
        "99.99%"
    )
    specificity = page.get_by_role("row", name="Specificity").get_by_role("cell")
    normal = site.rows(Label, Label.finding == "pneumonia", Label.presence == "absent")
    cases = site.rows(Case, Case.id.in_([label.case_id for label in normal]))
    passed = sum(site.scores(case)["pneumonia"] < 0.9999 for case in cases)
    expect(specificity.nth(2)).to_contain_text(f"{passed / len(normal):.1%}")
    expect(specificity.nth(3)).to_have_text("8 labelled absent")
    expect(page.get_by_role("img", name="ROC curve")).to_be_visible()
    confirm(page, "Save these thresholds", "Put in force", "Too many flags")
    expect(
        page.get_by_role("row", name=re.compile("99.99%.*Too many flags In force"))
    ).to_be_visible()


def wait_for_the_job(page, heading):
    expect(page.get_by_role("heading", name=heading, level=1)).to_be_visible()
    ending = page.locator("#job .notice")
    ending.wait_for(timeout=JOB_MILLISECONDS)
    assert page.locator("#job .badge").inner_text() == "Done", ending.inner_text()
    return ending.inner_text()


def retrain(page):
    go_to(page, "Models")
    form = page.get_by_role("form", name="Retrain")
    for model in ("CResNeXt", "2Scale", "FocusCovid"):
        form.get_by_label(model).uncheck()
    form.get_by_label("Epochs").fill("1")
    form.get_by_role("button", name="Start retraining").click()
    trained = re.search(r"version (\w+)", wait_for_the_job(page, "Training 1"))[1]
    expect(page.get_by_role("img", name="Loss while training")).to_be_visible()
    return trained


def validate_on_too_few_cases(page):
    page.get_by_role("button", name="Validate this version").click()
    assert re.match("Too few cases.*cannot be promoted", wait_for_the_job(page, "Validation 2"))
    page.get_by_role("link", name="Read the report").click()
    expect(page.get_by_text("Too few cases").first).to_be_visible()
    expect(page.get_by_text(MARKUP).first).to_be_attached()
    page.go_back()
    go_to(page, "Models")
    expect(page.get_by_text("labelled cases: 4 images")).to_have_count(2)
    expect(page.get_by_role("button", name="Promote")).to_have_count(0)


def validate_on_a_data_set(page, site):
    """Whether a few cases improve a model depends on its weights, so this one is another."""
    registry, in_force = Registry(site.settings, site.store), site.rows(Policy)[-1].thresholds
    folder = site.folder / "sets"
    version, cases = as_accurate_as(registry.active(), folder, range(900, 944), in_force)
    candidate = registry.add(version, "test").id
    page.reload()
    form = page.get_by_role("form", name="Validate")
    form.get_by_label("Data").select_option(cases.name)
    expect(form.locator("[name=version]")).to_have_value(candidate)
    form.get_by_role("button", name="Start validation").click()
    assert wait_for_the_job(page, "Validation 3").startswith("The candidate is shown to be neither")
    page.get_by_role("link", name="Go to promotion").click()
    page.wait_for_url("**/models")
    return candidate


def read_the_trail(page, shipped, trained, candidate):
    go_to(page, "Audit trail")
    for action, who, details in [
        ("signed in", "user:ada", "127.0.0.1"),
        ("received", "PACS", "queued"),
        ("analysed", "node", candidate),
        ("delivered", "node", "pacs"),
        ("case viewed", "user:ada", ""),
        ("reviewed", "user:ada", "pneumonia none → present"),
        ("labels imported", "user:ada", "labelled 16"),
        ("thresholds changed", "user:ada", "→ 0.9999"),
        ("training requested", "user:ada", "inasnet"),
        ("training done", "node", trained),
        ("validated", "user:ada", "passed yes"),
        ("report viewed", "user:ada", "validation 1"),
        ("promoted", "user:ada", f"{shipped} → {candidate}"),
        ("rolled back", "user:ada", f"{candidate} → {shipped}"),
    ]:
        with page.expect_navigation():
            page.get_by_label("What").select_option(action)
        newest = page.get_by_role("row").nth(1)
        for text in (action.capitalize(), who, details):
            expect(newest).to_contain_text(text)
    page.get_by_role("button", name="Verify the chain").click()
    expect(page.get_by_role("status")).to_contain_text("entries are intact")
