"""The preview's arithmetic, changes and their history, and silent mode."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from cxr_admin_ui.monitoring.figures import Proportion
from cxr_models.scoring import decide
from cxr_models.version import Thresholds
from cxr_node.status import Status
from cxr_node.store.tables import Delivery, Job, Policy
from cxr_worker.service import receiving, working
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.ui.client import CALLER, words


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
    page = words(web.user("viewer").get("/thresholds?flag=25"))
    assert "Flags a day 0.5 1.0 6 cases in 4 days" in page
    assert "Share flagged 33.3% 66.7%" in page
    assert "Sensitivity 50.0% 15 to 85% 75.0% 30 to 95% 4 with pneumonia" in page
    assert "Specificity 100.0% 44 to 100% 66.7% 21 to 94% 3 without pneumonia" in page
    assert web.policy.flag_threshold == 0.5


@pytest.mark.parametrize(("flag", "covid19"), [(0.3, 0.4), (0.7, 0.1), (0.2, 1), (0.5, 0)])
def test_the_preview_decides_as_the_node_does(web, flag, covid19):
    chance = np.random.default_rng(0)
    cases = [
        {
            "score": (score := chance.random()),
            "covid19_score": score * chance.random() * (n % 7 > 0),
            "age_years": 5 if n % 5 == 0 else 50,
            "label": ("normal", "pneumonia", "covid19")[int((score + chance.random()) * 1.5)],
        }
        for n in range(300)
    ]
    web.add_cases(cases)
    thresholds = Thresholds(flag=flag, covid19=covid19)
    findings = [
        decide(
            {"pneumonia": c.pneumonia_score, "covid19": c.covid19_score},
            thresholds,
            c.age_years < 18,
        )
        for c in web.site.rows()
    ]
    pairs = list(zip(findings, (case["label"] for case in cases), strict=True))
    query = {"flag_threshold": flag, "covid19_threshold": covid19}
    answer = web.program().get("/api/policy/preview", query_string=query).json
    effect = answer["proposed"]
    assert effect["flags_a_day"] == 300 - findings.count("none")
    assert effect["covid19_a_day"] == findings.count("covid19")
    assert effect["sensitivity"]["count"] == sum(f != "none" and t != "normal" for f, t in pairs)
    assert effect["specificity"]["count"] == pairs.count(("none", "normal"))
    assert effect["false_covid19"]["count"] == sum(f == "covid19" != t for f, t in pairs)
    false_alarms, hits = np.transpose(answer["roc"])
    area = roc_auc_score([c["label"] != "normal" for c in cases], [c["score"] for c in cases])
    assert np.trapezoid(hits, false_alarms) == pytest.approx(area)


@pytest.mark.parametrize(("count", "of"), [(0, 10), (7, 20), (999, 1000)])
def test_intervals_are_wilsons(count, of):
    expected = binomtest(count, of).proportion_ci(method="wilson")
    assert Proportion(count, of).interval == pytest.approx(tuple(expected), abs=1e-4)


def test_a_change_needs_a_reason_and_the_current_revision_and_can_be_reverted(stored_web):
    web, first = stored_web, stored_web.policy
    for fields, status in [
        ({"flag_threshold": 0.123}, 400),
        ({"flag_threshold": 0.123, "reason": " "}, 400),
        ({"flag_threshold": 30, "reason": "In percent"}, 400),
        ({"flag_threshold": 1, "reason": "Flags nothing"}, 409),
        ({"flag_threshold": first.flag_threshold, "reason": "The same"}, 409),
        ({"flag_threshold": 0.123, "reason": "Misses too many"}, 200),
        ({"flag_threshold": 0.4, "reason": "Unaware of that", "replaces": first.id}, 409),
    ]:
        assert change(web, **fields).status_code == status, fields
    ((_, entry),) = web.trail("thresholds changed")
    assert entry["reason"] == "Misses too many"
    assert entry["before"]["flag_threshold"] == first.flag_threshold
    assert entry["after"]["flag_threshold"] == 0.123

    revert = f"/thresholds/{first.id}/revert"
    web.user("admin").submit(revert, replaces=web.policy.id, reason="Flags too many")
    history = [policy.flag_threshold for policy in web.site.rows(Policy)]
    assert history == [first.flag_threshold, 0.123, first.flag_threshold]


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
