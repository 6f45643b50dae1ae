"""The figures and alerts of the overview and of monitoring."""

from datetime import timedelta

import numpy as np
import pytest

from cxr_node.status import Status
from cxr_node.store.tables import Job, now
from tests.ui.client import words


def history(device, caller="PACS", until_days_ago=0, this_week=lambda case, n: case):
    """Five weeks of 20 images a day, all labelled, in which the models are always right."""
    chance = np.random.default_rng(list(device.encode()))
    for n in range(700):
        days_ago, score = (699 - n) / 20, chance.random() ** 2
        label = "pneumonia" if score >= 0.5 else "normal"
        case = {"days_ago": days_ago, "score": score, "label": label}
        case |= {"device": device, "caller": caller}
        if days_ago >= until_days_ago:
            yield this_week(case, n) if days_ago < 6 else case


def alerts(web):
    """Those that do not come of there being no node behind the UI."""
    listed = web.program().get("/api/status").json["alerts"]
    return [f"{a['title']}: {a['text']}" for a in listed if a["link"]]


@pytest.mark.parametrize(
    ("this_week", "alert"),
    [
        (lambda case, n: case, None),
        (lambda case, n: case | {"score": case["score"] ** 0.3, "label": None}, "Scores have"),
        (lambda case, n: case | {"score": 0.9, "model_version": "another"}, None),
        (lambda case, n: case | {"score": 0.9, "backfilled": n < 690, "label": None}, None),
        (lambda case, n: case if n % 4 else case | {"status": Status.DECLINED}, "More images"),
        (lambda case, n: case if n % 50 else case | {"status": Status.DECLINED}, None),
        (lambda case, n: case | {"label": "normal"}, "Reviewers agree less"),
    ],
    ids=["steady", "scores", "other version", "backfill", "declines", "few declines", "reviews"],
)
def test_drift_is_laid_at_the_door_of_its_device(web, this_week, alert):
    web.add_cases([*history("Room 1"), *history("Mobile", this_week=this_week)])
    if alert:
        (found,) = alerts(web)
        assert found.startswith(f"Drift on Mobile: {alert}")
        assert f"Drift on Mobile {alert}" in words(web.user("viewer").get("/monitoring"))
    else:
        assert alerts(web) == []


@pytest.mark.parametrize(("caller", "named"), [("WARD", "WARD"), ("PACS", "Mobile")])
def test_a_sender_or_a_device_that_has_gone_quiet_is_named_once(web, caller, named):
    web.add_cases([*history("Mobile", caller, until_days_ago=1), *history("Room 1")])
    assert alerts(web) == [
        f"No images from {named}: Nothing for 24 h; its longest pause before was 72 min."
    ]


def test_a_pause_like_every_weekends_is_no_alert(web):
    web.add_cases(case for case in history("Clinic") if case["days_ago"] % 7 >= 2)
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
