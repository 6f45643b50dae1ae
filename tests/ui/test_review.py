"""The case page, reviews by finding, and the import of labels."""

import io
import json

import pytest

from cxr_admin_ui.web import formats
from cxr_node.store.admin_tables import Review
from cxr_node.store.tables import Label
from tests.ui.client import words
from tests.ui.findings import add_cases, use_four_findings

P, A, U = "present", "absent", "uncertain"
KEYS = ("pneumonia", "covid19", "effusion", "cardiomegaly")


@pytest.fixture
def web(web, monkeypatch):
    use_four_findings(web.site.store, monkeypatch)
    return web


def labels(web, case=1):
    return {each.finding: each.presence for each in web.site.rows(Label, Label.case_id == case)}


def marks(**by_finding):
    return {f"labels.{key}": value for key, value in by_finding.items()}


def test_a_case_shows_one_score_a_finding_and_a_child_only_what_applies(web):
    scores = {"pneumonia": 0.9968, "covid19": 0.9958, "effusion": 0.4}
    add_cases(web.site.store, [{"scores": scores}, {"scores": scores, "child": True}])
    adult, child = (words(web.user("viewer").get(f"/cases/{case}")) for case in (1, 2))
    assert "Lung opacity High 99.7% 35.0% COVID-19 High 99.6% 90.0%" in adult
    assert "Pleural effusion Borderline 40.0% 35.0% Cardiomegaly Low 4.0% 35.0%" in adult
    assert "There is no heat map" in adult
    assert "Lung opacity High 99.7%" in child
    assert not [text for text in ("COVID", "99.6", "effusion", "100%") if text in child]

    adult, child = (web.program().get(f"/api/cases/{case}").json for case in (1, 2))
    assert adult["findings"]["effusion"] == {"score": 0.4, "flagged": True, "band": "borderline"}
    assert adult["thresholds"]["covid19"]["flag"] == 0.9
    assert list(child["findings"]) == list(child["thresholds"]) == ["pneumonia"]
    for case in (adult, child):
        assert case["pneumonia_score"] + case["covid19_score"] == pytest.approx(0.9968)


def test_the_timeline_adds_up_the_two_scores_that_release_0_1_0_wrote():
    entry = json.dumps({"pneumonia_score": 0.00096, "covid19_score": 0.997})
    assert formats.details(entry) == [("scores", "pneumonia 0.998")]


@pytest.mark.parametrize(
    ("scores", "do", "marked", "expected"),
    [
        ({"pneumonia": 0.9}, "agree", {}, (P, A, A, A)),
        ({"pneumonia": 0.9}, "agree", {"effusion": U}, (P, A, U, A)),
        ({"pneumonia": 0.99, "covid19": 0.95}, "agree", {"pneumonia": A}, (A, A, A, A)),
        ({"pneumonia": 0.99, "covid19": 0.95}, "agree", {"pneumonia": U}, (U, None, A, A)),
        ({}, "agree", {"covid19": P}, (P, P, A, A)),
        ({"effusion": 0.9, "cardiomegaly": 0.9}, "disagree", {}, (None, None, A, None)),
        ({}, "disagree", {"effusion": P}, (None, None, P, None)),
        ({}, "disagree", {}, (None,) * 4),  # Nobody has said which finding was missed.
        ({"pneumonia": 0.9}, "save", {"cardiomegaly": P}, (None, None, None, P)),
    ],
)
def test_what_each_button_labels(web, scores, do, marked, expected):
    add_cases(web.site.store, [{"scores": scores}])
    form = marks(**dict.fromkeys(KEYS, "none") | marked)
    web.user("reviewer").submit("/cases/1/review", do=do, replaces=0, **form)
    assert tuple(map(labels(web).get, KEYS)) == expected


def test_a_reviewer_cannot_overwrite_a_label_that_they_never_saw(web):
    add_cases(web.site.store, [{"scores": {"pneumonia": 0.9}}])
    first, second = web.user("reviewer", "ann"), web.user("reviewer", "bob")
    first.submit("/cases/1/review", do="agree", replaces=0)
    refusal = second.submit("/cases/1/review", do="disagree", replaces=0)
    assert "Ann reviewed this case meanwhile" in words(refusal)
    assert (labels(web)["pneumonia"], len(web.site.rows(Review))) == (P, 1)
    second.submit("/cases/1/review", do="disagree", replaces=1)
    assert labels(web)["pneumonia"] == A


def test_the_api_labels_by_finding_and_by_class(web):
    add_cases(web.site.store, [{}])
    program = web.program()

    def review(**body):
        return program.post("/api/cases/1/review", json=body)

    assert review(labels={"effusion": U}).json == {
        "id": 1,
        "label": None,
        "labels": {"effusion": U},
    }
    assert review(label="covid19").json["labels"] == {"effusion": U, "pneumonia": P, "covid19": P}
    case = program.get("/api/cases/1").json
    assert case["label"] == case["reviews"][0]["label"] == "covid19"
    assert case["labels"]["effusion"] == {"presence": U, "source": "review"}
    assert review(label=None).json["labels"] == {"effusion": U}
    assert "'efusion' is not one of the findings" in review(labels={"efusion": P}).json["error"]
    assert "labels.effusion must be 'present'" in review(labels={"effusion": 1}).json["error"]
    assert review(comment="No label").json["error"] == "a review needs labels or label"


def upload(web, text):
    return words(web.user("reviewer").submit("/labels", file=(io.BytesIO(text.encode()), "a.csv")))


def test_a_partly_labelled_export_can_be_imported_again(web):
    stated = {"pneumonia": A, "covid19": A, "effusion": U}
    add_cases(web.site.store, [{"accession": "A1", "labels": stated}, {"accession": "A2"}])
    reviewer = web.user("reviewer")
    export = reviewer.get("/cases.csv").text
    reviewer.submit("/cases/1/review", do="withdraw")
    assert labels(web) == {}
    assert "Cases labelled: 1" in upload(web, export)
    assert (labels(web), labels(web, 2)) == (stated, {})
    assert "Pleural effusion by import" in words(reviewer.get("/cases/1"))


def test_a_number_that_a_spreadsheet_changed_is_skipped_with_a_hint(web):
    add_cases(web.site.store, [{"accession": "00417"}, {"accession": "48213"}])
    page = upload(web, "accession,Pleural effusion\n417,1\n48213.0,0\n999,1\n")
    assert "417 No frontal chest has this accession number, but 00417 is one" in page
    assert "48213.0 No frontal chest has this accession number, but 48213 is one" in page
    assert "999 No frontal chest has this accession number." in page
    assert not web.site.rows(Label)
