"""The preview's arithmetic, changes and their history, and silent mode."""

import pytest
from scipy.stats import binomtest

from cxr_admin_ui.monitoring.figures import Proportion
from cxr_node.status import Status
from cxr_node.store.tables import Delivery, Job, Policy
from cxr_worker.service import receiving, working
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.ui.client import CALLER, words
from tests.ui.findings import add_cases, use_four_findings


def change(web, **fields):
    return web.program().post("/api/policy", json={"replaces": web.policy.id} | fields)


def test_the_preview_of_a_few_cases_by_hand(web):
    web.add_cases(
        [
            {"score": 0.9, "label": "pneumonia", "days_ago": 40},  # Labelled, but not recent.
            {"score": 0.6, "label": "covid19", "days_ago": 3},
            {"score": 0.25, "label": "pneumonia"},  # At the threshold, which flags.
            {"score": 0.1, "label": "pneumonia"},
            {"score": 0.4, "label": "normal"},
            {"score": 0.2, "label": "normal"},
            {"score": 0.7},
            {"score": 0.1, "label": "normal", "backfilled": True},  # Nor is this a day's work.
            {"score": 0.9, "label": "normal", "model_version": "earlier"},
            {"status": Status.DECLINED, "label": "pneumonia"},
        ]
    )
    change(web, flag_threshold=0.5, reason="To start from")
    page = words(web.user("viewer").get("/thresholds?rows.pneumonia.flag=25"))
    assert "Flags a day 0.5 1.0 6 cases in 4 days" in page
    assert "Share flagged 33.3% 66.7%" in page
    assert "Sensitivity 50.0% 15 to 85% 75.0% 30 to 95% 4 labelled present" in page
    assert "Specificity 100.0% 44 to 100% 66.7% 21 to 94% 3 labelled absent" in page
    assert web.program().get("/api/policy").json["flag_threshold"] == 0.5


def test_the_api_previews_by_finding_and_in_its_documented_fields(web, monkeypatch):
    use_four_findings(web.site.store, monkeypatch)
    add_cases(
        web.site.store,
        [
            {"scores": {"pneumonia": 0.9, "covid19": 0.8}, "labels": {"covid19": "present"}},
            {"scores": {"pneumonia": 0.7, "covid19": 0.6}, "labels": {"pneumonia": "absent"}},
            {"scores": {"pneumonia": 0.9, "covid19": 0.8}, "child": True},
            {"scores": {"effusion": 0.2}},
        ],
    )
    query = {"covid19_threshold": 0.5, "thresholds.effusion.flag": 0.1}
    answer = web.program().get("/api/policy/preview", query_string=query).json
    current, proposed = answer["current"], answer["proposed"]
    assert proposed["thresholds"] == {"flag": 0.35, "covid19": 0.5}
    assert (current["flags_a_day"], proposed["flags_a_day"]) == (3, 4)
    assert (current["covid19_a_day"], proposed["covid19_a_day"]) == (0, 2)
    assert proposed["findings"]["effusion"]["flagged"] == {"count": 1, "of": 3}
    assert proposed["sensitivity"] == proposed["false_covid19"] == {"count": 1, "of": 1}
    assert answer["roc"] == answer["roc_by_finding"]["pneumonia"] != []


def test_a_site_with_no_labels_is_offered_a_threshold_and_warned_of_odd_scores(web, monkeypatch):
    use_four_findings(web.site.store, monkeypatch)
    viewer, path = web.user("viewer"), "/thresholds?finding=effusion&share=5"
    web.node.registry.manifest("").expected_scores["effusion"] = [n / 100 for n in range(19)]
    assert "So far there are 0." in words(viewer.get(path))
    add_cases(web.site.store, ({"scores": {"effusion": 0.5 + n / 500}} for n in range(200)))
    page = words(viewer.get(path))
    assert "A threshold of 87.81% flags at most 5% of the latest 200 studies" in page
    assert "Pleural effusion scores far higher here" in page


def test_thresholds_that_make_no_sense_are_refused_with_the_reason(web):
    all_off = {key: {"enabled": False} for key in web.policy.thresholds}
    for thresholds, reason in [
        ({"efusion": {"flag": 0.5}}, "has no 'efusion'"),
        ({"pneumonia": {"flag": 0.5, "high": 0.4}}, "cannot start below its flag threshold"),
        ({"pneumonia": {"flag": 50}}, "thresholds.pneumonia.flag must be at most 1"),
        (all_off, "at least one finding must stay on"),
    ]:
        assert reason in change(web, thresholds=thresholds, reason="Why not").json["error"]
    page = web.user("admin").get("/thresholds?rows.pneumonia.high=0")
    assert "cannot start below its flag threshold" in words(page)
    assert web.policy.id == 1


@pytest.mark.parametrize(("count", "of"), [(0, 10), (7, 20), (999, 1000)])
def test_intervals_are_wilsons(count, of):
    expected = binomtest(count, of).proportion_ci(method="wilson")
    assert Proportion(count, of).interval == pytest.approx(tuple(expected), abs=1e-4)


def test_a_change_needs_a_reason_and_the_current_revision_and_can_be_reverted(stored_web):
    web, first = stored_web, stored_web.policy
    flag = first.thresholds["pneumonia"].flag
    for fields, status in [
        ({"flag_threshold": 0.123}, 400),
        ({"flag_threshold": 0.123, "reason": " "}, 400),
        ({"flag_threshold": 30, "reason": "In percent"}, 400),
        ({"flag_threshold": 1, "reason": "Flags nothing"}, 409),
        ({"flag_threshold": flag, "reason": "The same"}, 409),
        ({"flag_threshold": 0.123, "reason": "Misses too many"}, 200),
        ({"flag_threshold": 0.4, "reason": "Unaware of that", "replaces": first.id}, 409),
    ]:
        assert change(web, **fields).status_code == status, fields
    ((_, entry),) = web.trail("thresholds changed")
    assert entry["reason"] == "Misses too many"
    assert entry["before"]["thresholds"]["pneumonia"]["flag"] == flag
    assert entry["after"]["thresholds"]["pneumonia"]["flag"] == 0.123

    revert = f"/thresholds/{first.id}/revert"
    web.user("admin").submit(revert, replaces=web.policy.id, reason="Flags too many")
    history = [policy.thresholds["pneumonia"].flag for policy in web.site.rows(Policy)]
    assert history == [flag, 0.123, flag]


def test_silent_mode_analyses_and_sends_nothing(used):
    site, admin = used.site, used.user("admin")
    admin.submit("/thresholds", replaces=used.policy.id, silent="True", reason="A trial")
    before, broken = len(site.rows(Delivery)), radiograph(PixelData=b"\0" * 100)
    with working(site.settings, site.store) as wake, receiving(site.settings, site.store, wake):
        assert send(site.port, radiograph(), broken, caller=CALLER) == [0x0000, 0x0000]
        wait_until(lambda: not site.rows(Job), "the analyses")
    assert [(case.status, case.flagged) for case in site.rows()[2:]] == [
        (Status.ANALYSED, True),
        (Status.FAILED, None),
    ]
    assert len(site.rows(Delivery)) == before
    assert "Nothing was sent: silent mode was on" in words(admin.get("/cases/3"))
    assert "Silent mode." in words(admin.get("/"))
    assert "Silent mode is on, so nothing is sent" in words(admin.submit("/cases/1/resend"))
    admin.submit("/thresholds", replaces=used.policy.id, silent="False", reason="It went well")
    assert [entry["after"]["silent"] for _, entry in used.trail("silent mode changed")] == [
        True,
        False,
    ]
