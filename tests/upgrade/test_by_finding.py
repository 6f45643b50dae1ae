"""What release 0.1.0 stored by class reads the same by finding."""

import pytest
from sqlalchemy import text

from cxr_admin_ui.cases import case_list
from cxr_models.classes import class_scores
from cxr_models.version import ModelVersion
from cxr_node.store import policies, reviews
from cxr_node.store.database import Database
from cxr_node.store.tables import Label, Score, ValidationRecord
from cxr_worker.analysis.case_records import heat_of, reading_of
from cxr_worker.versions.registry import Registry
from tests.upgrade.test_from_0_1_0 import CASES, SEEN, assert_holds, unpack

pytestmark = pytest.mark.filterwarnings("ignore:Skipped unsupported reflection")  # Of an index.


@pytest.fixture(params=["sqlite", "postgresql"])
def old(request, tmp_path):
    site = unpack(request, tmp_path)
    yield site
    site.store.db.engine.dispose()


def test_each_case_reads_as_it_did_and_keeps_what_its_label_said(old):
    registry = Registry(old.settings, old.store)
    with old.store.db.read() as session:
        for case in old.rows():
            seen = SEEN["answers"][f"/api/cases/{case.id}"]
            if seen["status"] != "analysed":
                assert (case.child, old.scores(case)) == (None, {})
                continue
            reading = reading_of(session, case, registry.findings(case.model_version))
            now = {
                "finding": reading.finding,
                "model_scores": reading.as_json()["models"],
                **{f"{name}_score": n for name, n in class_scores(reading.scores).items()},
            }
            assert_holds(now, {key: seen[key] for key in now.keys() & seen}, f"case {case.id}")
            bands = {each.finding: each.band for each in old.rows(Score, Score.case_id == case.id)}
            assert bands == dict.fromkeys(reading.scores) | {
                key: each.band for key, each in reading.assessments.items()
            }
            assert case.child == (case.id == CASES["child"])
            heat = heat_of(session, case.id)
            assert (heat.finding, {*heat.by_network}) == ("pneumonia", {*case.model_scores})
        history = [each.labels for each in reviews.reviews_of(session, CASES["child"])]
    assert history == [
        {"pneumonia": None, "covid19": None},
        {"pneumonia": "present", "covid19": "absent"},
    ]
    labels = {
        (each.case_id, each.finding): (each.presence, each.source) for each in old.rows(Label)
    }
    assert labels == {
        (CASES[name], key): (presence, source)
        for name, source, *presences in [
            ("unflagged", "review", "absent", "absent"),
            ("flagged", "review", "present", "absent"),
            ("covid19", "import", "present", "present"),
            ("missed", "review", "present", "absent"),
        ]
        for key, presence in zip(("pneumonia", "covid19"), presences, strict=True)
    }


def test_a_likely_covid19_that_went_unnamed_shows_that_the_pixels_were_a_childs(old):
    before = Database(old.settings)
    with before.write() as session:
        session.execute(text("UPDATE cases SET age_years = NULL"))
    before.engine.dispose()
    assert [case.id for case in old.rows() if case.child] == [CASES["child"]]


def test_the_site_keeps_its_version_is_offered_the_shipped_one_and_can_roll_back(old):
    registry = Registry(old.settings, old.store)
    registry.initialise()
    assert registry.active().id == SEEN["answers"]["/api/policy"]["model_version"]
    assert ModelVersion.shipped().id in registry.ids()
    baselines = [each.baseline_thresholds["pneumonia"].flag for each in old.rows(ValidationRecord)]
    assert baselines == [0.42, 0.47]
    assert registry.roll_back("someone", "a test") == SEEN["first_version"]
    with old.store.db.read() as session:
        flags = {key: each.flag for key, each in policies.current(session).thresholds.items()}
    assert flags == {"pneumonia": 0.42, "covid19": 1}


def test_old_cases_are_counted_filtered_and_found_by_name(old):
    named = next(case for case in old.rows() if case.patient_name)
    with old.store.db.read() as session:

        def listed(**fields):
            page = case_list.page(session, case_list.CaseFilter(**fields), 100)
            assert page.total == len(page.cases)
            return {case.id for case in page.cases}

        assert listed() == {case.id for case in old.rows()}
        assert listed(reviewed="disagreed") == {CASES["missed"]}
        assert listed(outcome="covid19") == {c.id for c in old.rows() if c.finding == "covid19"}
        day = named.received_at.astimezone().date()
        assert named.id in listed(search=named.patient_name, since=day, until=day)
