"""The figures and alerts of the overview and of monitoring."""

import html
import re
from datetime import timedelta

import numpy as np
import pytest
from sqlalchemy import insert

from cxr_node.status import Status
from cxr_node.store.tables import Case, Job, Label, Score, now
from tests.ui import findings
from tests.ui.browser import browsing
from tests.ui.client import words


def history(device, caller="PACS", until_days_ago=0, this_week=lambda case, n: case):
    """Five weeks of 20 images a day, all labelled, in which the models are always right."""
    chance = np.random.default_rng(list(device.encode()))
    for n in range(700):
        days_ago, score = (699 - n) / 20, chance.random() ** 2
        label = "present" if score >= 0.5 else "absent"
        case = {"days_ago": days_ago, "score": score, "label": label}
        case |= {"device": device, "caller": caller}
        if days_ago >= until_days_ago:
            yield this_week(case, n) if days_ago < 6 else case


def add_history(web, cases):
    """In bulk, with a score for one finding of the version."""
    key, version = web.node.known_findings()[0].key, web.policy.model_version
    rows, scores, labels = [], [], []
    for number, case in enumerate(cases, start=1):
        own = {"status": Status.ANALYSED, "model_version": version, "backfilled": False} | case
        score, label, days_ago = map(own.pop, ("score", "label", "days_ago"))
        analysed = own["status"] is Status.ANALYSED
        own |= {"received_at": now() - timedelta(days_ago), "flagged": analysed and score >= 0.5}
        uids = dict.fromkeys(("content_hash", "sop_class_uid", "sop_instance_uid"), str(number))
        rows.append({"id": number} | uids | own)
        of_it = {"case_id": number, "finding": key}
        if analysed:
            scores.append(of_it | {"score": score, "band": "high" if score >= 0.5 else "low"})
        if label:
            labels.append(of_it | {"presence": label, "source": "review"})
    with web.db.write(durable=False) as session:
        for kind, values in ((Case, rows), (Score, scores), (Label, labels)):
            session.execute(insert(kind), values)


def alerts(web):
    """Those that do not come of there being no node behind the UI."""
    listed = web.program().get("/api/status").json["alerts"]
    return [f"{a['title']}: {a['text']}" for a in listed if a["link"]]


@pytest.mark.parametrize(
    ("this_week", "alert"),
    [
        (lambda case, n: case, None),
        (lambda case, n: case | {"score": case["score"] ** 0.3, "label": None}, "scores have"),
        (lambda case, n: case | {"score": 0.9, "model_version": "another", "label": None}, None),
        (lambda case, n: case | {"score": 0.9, "backfilled": n < 690, "label": None}, None),
        (lambda case, n: case if n % 4 else case | {"status": Status.DECLINED}, "More images"),
        (lambda case, n: case if n % 50 else case | {"status": Status.DECLINED}, None),
        (lambda case, n: case | {"label": "absent"}, "Reviewers agree less"),
    ],
    ids=["steady", "scores", "other version", "backfill", "declines", "few declines", "reviews"],
)
def test_drift_is_laid_at_the_door_of_its_device(web, this_week, alert):
    add_history(web, [*history("Room 1"), *history("Mobile", this_week=this_week)])
    if alert:
        (found,) = alerts(web)
        assert found.startswith("Drift on Mobile: ")
        assert alert in found
        assert found.replace(":", "", 1) in words(web.user("viewer").get("/monitoring"))
    else:
        assert alerts(web) == []


@pytest.mark.parametrize(("caller", "named"), [("WARD", "WARD"), ("PACS", "Mobile")])
def test_a_sender_or_a_device_that_has_gone_quiet_is_named_once(web, caller, named):
    add_history(web, [*history("Mobile", caller, until_days_ago=1), *history("Room 1")])
    assert alerts(web) == [
        f"No images from {named}: Nothing for 24 h; its longest pause before was 72 min."
    ]


def test_a_device_is_still_missed_after_fifteen_days(web):
    add_history(web, [*history("Mobile", until_days_ago=15), *history("Room 1")])
    assert "No images from Mobile Nothing for 15 days" in words(
        web.user("viewer").get("/monitoring")
    )


def test_a_new_device_whose_every_image_failed_is_named(stored_web):
    failure = {"device": "Mobile", "caller": "PACS", "status": Status.FAILED}
    failures = [failure | {"days_ago": 3, "score": 0, "label": None}] * 4
    add_history(stored_web, [*failures, *list(history("Room 1"))[::4]])
    page = words(stored_web.user("viewer").get("/monitoring?period=year"))
    assert "Nothing is analysed from Mobile All 4 chests" in page
    assert "No alerts" not in page


def test_a_promotion_does_not_hide_a_device_that_drifts(web):
    def shifted(case, n):
        return case | {"score": case["score"] ** 0.3, "label": None}

    before = history("Mobile", this_week=shifted)
    add_history(web, [case | {"model_version": "the one before"} for case in before])
    (found,) = alerts(web)
    assert re.match("Drift on Mobile: .* scores have shifted", found)


def test_each_finding_is_watched_and_counted(web, monkeypatch):
    findings.use_four_findings(web.site.store, monkeypatch)
    before = [{"days_ago": 10, "device": "Room 1", "labels": {"effusion": "absent"}}] * 50
    lately = [{"device": "Room 1", "scores": {"effusion": 0.8}}] * 50
    findings.add_cases(web.site.store, before + lately)
    page = words(web.user("viewer").get("/monitoring?finding=effusion"))
    assert alerts(web) == [
        "Drift on Room 1: Pleural effusion scores have shifted: "
        "median 80.0% this week, 4.0% before."
    ]
    assert re.search(r"Pleural effusion 50 50.0% 0 \S 50 100.0%", page)
    assert "100.0% scored 80% to 85%" in page


def test_a_pause_like_every_weekends_is_no_alert(web):
    add_history(web, [case for case in history("Clinic") if case["days_ago"] % 7 >= 2])
    assert alerts(web) == []


def test_the_overview_and_the_table_of_devices_add_up(web):
    web.add_cases(
        {"device": "Room 1"} | case
        for case in [
            {"days_ago": 2, "score": 0.9, "label": "normal"},
            {"score": 0.9, "label": "pneumonia"},
            {"label": "normal"},
            {},
            {"score": 0.9, "backfilled": True},
            *({"status": Status(name)} for name in ("declined", "failed", "ignored", "queued")),
        ]
    )
    with web.db.write() as session:
        session.add(Job(case_id=9, created_at=now() - timedelta(minutes=10)))
    viewer = web.user("viewer")
    overview = words(viewer.get("/"))
    assert "Received today 7 8 in 7 days" in overview
    assert "Flagged today 33.3% 1 of 3 analysed; 50.0% in 7 days" in overview
    assert "1 flagged, 2 not flagged, 2 not analysed" in overview
    assert "Backlog 1 oldest came 10 min ago" in overview
    for alert in ("Analysis is behind", "1 image could not be analysed", "Inference is failing"):
        assert alert in overview
    assert "Room 1 8 50.0% 16.7% 16.7% 3 66.7% 100.0% 50.0%" in words(viewer.get("/monitoring"))


def test_each_of_todays_figures_opens_a_list_of_just_those_cases(web):
    states = [{"status": Status(name)} for name in ("declined", "failed", "ignored", "queued")]
    day = [{"score": 0.9}, {"score": 0.9}, {}, *states]
    web.add_cases(
        case | other for case in day for other in ({}, {"days_ago": 2}, {"backfilled": True})
    )
    viewer = web.user("viewer")
    overview = viewer.get("/")
    parts = "2 flagged , 1 not flagged , 1 declined , 1 failed , 1 ignored , 1 waiting"
    assert f"Of today's 7: {parts}" in words(overview)
    links = re.findall(r'href="(/cases\?[^"]*since=[^"]*until[^"]*)"', overview.text)
    lengths = [viewer.get(html.unescape(link)).text.count('id="case-') for link in links]
    assert lengths == [7, 2, 2, 1, 1, 1, 1, 1]


def test_the_list_fits_a_tablet_and_the_overview_a_phone(web, monkeypatch):
    findings.use_four_findings(web.site.store, monkeypatch)
    scores = dict.fromkeys(("pneumonia", "covid19", "effusion", "cardiomegaly"), 0.95)
    findings.add_cases(
        web.site.store, [{"scores": scores, "patient_name": "Featherstone^Wilhelmina"}]
    )
    viewer = web.user("viewer")

    def answer(route):
        response = viewer.get(route.request.url.removeprefix("http://127.0.0.1"))
        route.fulfill(body=response.data, content_type=response.content_type)
        response.close()

    with browsing() as page:
        page.route("**/*", answer)
        for path, width in (("/cases", 768), ("/monitoring", 768), ("/", 375)):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(f"http://127.0.0.1{path}")
            widths = "each => each.map(box => box.scrollWidth - box.clientWidth)"
            assert not any(page.locator("html, .card").evaluate_all(widths)), path
        assert page.locator(".alerts span").first.bounding_box()["width"] > 200
        assert (
            page.get_by_role("link", name="Featherstone").locator("..").bounding_box()["width"]
            > 100
        )
