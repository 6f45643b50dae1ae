"""A site's own two-finding network on every page, in a real Chromium, with no change of code."""

import re
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from werkzeug.serving import make_server

from cxr_models.version.own_model import with_own_model
from cxr_node.store import policies
from cxr_node.store.admin_tables import Review
from cxr_node.store.tables import Job, Label
from cxr_worker.service import receiving, working
from cxr_worker.versions.registry import Registry, thresholds_for
from tests.support.cohort import patient
from tests.support.node import Site
from tests.support.own_model import own_graph, write_own_model
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.ui.browser import browsing
from tests.ui.client import PASSWORD, Web


@pytest.fixture
def web(tmp_path):
    """Three chests, which the site's network has flagged for pneumothorax and not for fracture."""
    site = Site(tmp_path)
    registry = Registry(site.settings, site.store)
    registry.initialise()
    description = write_own_model(tmp_path / "acme", own_graph(bias=(-5, 5)))
    version = registry.add(with_own_model(registry.active(), description, tmp_path / "new"), "test")
    with site.store.db.write() as session:
        fields = {"model_version": version.id, "thresholds": thresholds_for(version, {})}
        policies.change(session, "test", "promoted", "Our own network", **fields)
    with working(site.settings, site.store) as wake, receiving(site.settings, site.store, wake):
        assert set(send(site.port, *(patient(number)[1] for number in (1, 3, 5)))) == {0x0000}
        wait_until(lambda: not site.rows(Job), "the analyses")
    return Web(site)


@contextmanager
def signed_in(web):
    web.user("admin")
    server = make_server("127.0.0.1", web.site.web_port, web.app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        with browsing() as page:
            page.goto(f"http://127.0.0.1:{server.port}/login")
            page.get_by_label("User name").fill("admin")
            page.get_by_label("Password").fill(PASSWORD)
            page.keyboard.press("Enter")
            expect(page.get_by_role("heading", name="Overview")).to_be_visible()
            yield page
    finally:
        server.shutdown()
        server.server_close()


def visit(page, path):
    page.goto(re.match("http://[^/]+", page.url)[0] + path)


def test_its_findings_reach_the_case_page_review_and_threshold_preview(web):
    with signed_in(web) as page:
        review_by_keyboard(page, web)
        preview_a_threshold(page, web)
        fit_half_a_monitor(page)


def review_by_keyboard(page, web):
    def on_case(number):
        expect(page).to_have_title(re.compile(f"^Case {number} "))
        page.wait_for_load_state()
        expect(page.get_by_role("button", name="Agree A", exact=True)).to_be_enabled()

    visit(page, "/cases/3?reviewed=no")
    result, comment = page.get_by_role("region", name="Result"), page.get_by_label("Comment")
    expect(result.get_by_role("row", name="Pneumothorax")).to_contain_text(
        re.compile("High.*50.0%", re.S)
    )
    expect(result.get_by_role("row", name="Rib fracture")).to_contain_text("Low")
    expect(result).to_contain_text("Heat shows")
    page.keyboard.press("c")
    page.keyboard.type("a doubt, 1 of 2")  # Keys that would otherwise label the case.
    page.keyboard.press("Escape")
    page.keyboard.press("j")
    on_case(2)
    expect(comment).to_have_value("")
    page.keyboard.press("k")
    on_case(3)
    expect(comment).to_have_value("a doubt, 1 of 2")

    fracture = page.get_by_role("radiogroup", name="Rib fracture")
    page.keyboard.press(fracture.get_attribute("data-mark-key"))
    expect(fracture.get_by_label("Present")).to_be_checked()
    press = "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'a', bubbles: true}));"
    page.evaluate(f"{press} setTimeout(() => {{ {press} }})")
    on_case(2)
    (review,) = web.site.rows(Review)
    assert (review.case_id, review.comment) == (3, "a doubt, 1 of 2")
    assert {"pneumothorax": "present", "fracture": "present"}.items() <= review.labels.items()
    page.keyboard.press("d")
    on_case(1)
    page.keyboard.press("k")  # Back to a case that this list no longer holds.
    on_case(2)
    (label,) = web.site.rows(Label, Label.case_id == 2, Label.finding == "pneumothorax")
    assert label.presence == "absent"

    visit(page, "/cases/3")
    expect(comment).to_have_value("")
    web.add_cases([{"score": 0.9}] * 60)
    page.reload()
    page.keyboard.press("l")
    expect(page.locator("#case-3")).to_be_focused()
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).not_to_be_focused()


def preview_a_threshold(page, web):
    visit(page, "/thresholds")
    field = page.get_by_label("Flag threshold of Pneumothorax")
    save = page.get_by_role("button", name="Save these thresholds")
    field.fill("120")
    expect(page.get_by_role("alert")).to_contain_text("must be a number from 0.01 to 99.99")
    expect(save).to_be_disabled()

    other = {"replaces": web.policy.id, "thresholds": {"fracture": {"flag": 0.3}}, "reason": "Hers"}
    assert web.program().post("/api/policy", json=other).status_code == 200
    field.fill("99.99")
    expect(page.get_by_role("status")).to_contain_text("after you opened this page")
    figures = page.locator("#effects")
    expect(figures.get_by_role("heading")).to_have_text("Pneumothorax")
    for name, before, after in (
        ("Sensitivity", "100.0%", "0.0%"),
        ("Specificity", "0.0%", "100.0%"),
    ):
        cells = figures.get_by_role("row", name=name).get_by_role("cell")
        expect(cells).to_have_text(
            [name, *(re.compile(rf"^\s*{each}") for each in (before, after, "1 "))]
        )
    page.get_by_label("Look for Rib fracture").uncheck()
    expect(figures).to_contain_text("Off")
    save.click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Rib fracture: now switched off.")
    dialog.get_by_label("Reason").fill("Too many flags")
    dialog.get_by_role("button", name="Put in force").click()
    expect(page.get_by_role("row", name=re.compile("Too many flags In force"))).to_be_visible()
    saved = web.policy.thresholds
    assert (saved["pneumothorax"].flag, saved["fracture"].flag) == (0.9999, 0.3)
    assert not saved["fracture"].enabled


def fit_half_a_monitor(page):
    page.set_viewport_size({"width": 768, "height": 1024})
    for path in ("/thresholds", "/models", "/labels", "/audit", "/cases/3"):
        visit(page, path)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path
    assert page.locator(".stage").bounding_box()["width"] > 700
    cut_off = "cards => cards.filter(card => card.scrollHeight > card.clientHeight + 1).length"
    assert page.locator(".beside .card").evaluate_all(cut_off) == 0
