"""What results say of any findings, from none to twenty."""

import io

import highdicom as hd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_node.results import ResultKind, build_result, wording
from tests.results.objects import (
    PICTURE,
    content_items,
    every_kind,
    parsed,
    received,
    run_on,
    validator_errors,
)
from tests.support.readings import FOUR, MODELS, TWENTY, finding_of, heat_of, reading

SOURCE = received()
KEYS = [each.key for each in TWENTY]


def report_of(said):
    return build_result(ResultKind.SR, SOURCE, PICTURE, said)


def groups_of(said):
    content = hd.sr.srread(io.BytesIO(report_of(said).data)).content
    return content.get_planar_roi_measurement_groups(), content.get_image_measurement_groups()


@pytest.mark.parametrize(
    ("findings", "found", "description"),
    [
        (FOUR, "effusion", "FLAGGED: Pleural effusion found"),
        (FOUR, "effusion pneumonia", "FLAGGED: Lung opacity and pleural effusion found"),
        (FOUR, "effusion covid19 pneumonia", "FLAGGED: Lung opacity, possibly COVID-19 +1 more"),
        (FOUR, "cardiomegaly effusion", "FLAGGED: Pleural effusion and cardiomegaly found"),
        (TWENTY, "", "Not flagged for lung opacity +18 more"),
        (TWENTY, "cardiomegaly", "Cardiomegaly found"),
        (TWENTY, "tb pneumonia pneumothorax", "FLAGGED: Pneumothorax, lung opacity and TB found"),
    ],
)
def test_the_series_list(findings, found, description):
    scores = dict.fromkeys(found.split(), 0.95)
    for result in every_kind(SOURCE, "none", findings=findings, scores=scores):
        assert parsed(result).SeriesDescription.startswith(f"{description} (AI ")


@settings(max_examples=50)
@given(st.sets(st.sampled_from(KEYS)), st.sets(st.sampled_from(KEYS)), st.booleans())
def test_any_reading_says_what_was_looked_for_and_no_more(found, off, child):
    said = reading("none", TWENTY, dict.fromkeys(found, 0.95), off, child=child)
    description, scope = wording.series_description(said, "heatmap"), wording.scope(said)
    assert len(description) <= 64
    assert description.startswith("FLAGGED") == said.flagged
    looked_for, not_excluded = scope.lower().split(" was looked for: ")
    for each in TWENTY:
        if not each.parent:
            assert (each.title.lower() in looked_for) == (each.key in said.assessments)
    for word, key in {"nodules": "nodule_mass", "pneumothorax": "pneumothorax"}.items():
        assert (word in not_excluded) == (key not in said.assessments)
    for kind in (ResultKind.SR, ResultKind.TEXT_SR):
        data = build_result(kind, SOURCE, PICTURE, said).data
        assert scope.encode() in data
        assert b"normal" not in data.lower()


def test_a_further_finding_has_its_own_group_with_the_outline_and_zones():
    zones = {"effusion": "right lower and left middle zones"}
    said = reading("none", FOUR, {"effusion": 0.5}, heat=heat_of("effusion"), zones=zones)
    (effusion,), (opacity, heart) = groups_of(said)
    assert [each.finding_type.value for each in (effusion, opacity, heart)] == [
        "60046008",
        "NOT.FOUND",
        "NOT.FOUND",
    ]
    assert [
        (site.laterality.meaning, site.value.meaning) for site in effusion.finding_sites[1:]
    ] == [
        ("Right", "Lower zone of lung"),
        ("Left", "Middle zone of lung"),
    ]
    assert {each.name.value: each.value for each in effusion.get_measurements()} == {
        "SCORE-EFFUSION": 50,
        "THRESH-EFFUSION": 35,
        **{f"SCORE-EFFUSION-{name.upper()}": 50 - n for n, name in enumerate(MODELS)},
    }
    evaluations = {e.name.value: e.value.value for e in effusion.get_qualitative_evaluations()}
    assert evaluations == {"111017": "111242", "BAND-EFFUSION": "BORDERLINE"}
    assert (opacity.get_measurements()[0].name.value, opacity.get_measurements()[0].value) == (
        "SCORE",
        7,
    )


def test_the_group_that_raises_priority_comes_first():
    _, groups = groups_of(reading("none", TWENTY, {"cardiomegaly": 1, "effusion": 1, "tb": 1}))
    assert [each.tracking_identifier for each in groups[:3]] == ["effusion", "tb", "Whole image"]


def test_codes_stay_valid_and_distinct_for_any_names():
    names = ["ensemble", "cov", "a_b", "a", "b", "x" * 32, "x" * 31 + "y"]
    findings = [*FOUR, *(finding_of(name, "W" * 40) for name in names)]
    scores = {each.key: 0.95 for each in findings}
    networks = dict.fromkeys([*MODELS, *names], scores)
    results = every_kind(SOURCE, findings=findings, scores=scores, network_scores=networks)
    for result in results:
        assert validator_errors(result) == []
    assert run_on(results[0], "dsrdump").stderr == ""
    numbers = (item for item in content_items(parsed(results[0])) if item.ValueType == "NUM")
    codes = [hd.sr.CodedConcept.from_dataset(n.ConceptNameCodeSequence[0]).value for n in numbers]
    assert len(codes) == len(set(codes)) > len(names) ** 2


def test_with_everything_switched_off_no_result_reads_as_a_negative():
    for result in every_kind(SOURCE, findings=FOUR, off=KEYS):
        assert parsed(result).SeriesDescription.startswith("Not analysed: nothing was looked for")
        assert b"masses, nodules, pneumothorax and all else are not excluded" in result.data
        assert b"without findings" not in result.data
