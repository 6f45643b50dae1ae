import io
import subprocess
import sys

import cv2
import highdicom as hd
import numpy as np
import pytest

from cxr_models.reading import Heat
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.results import ResultKind, build_not_analysed, templates, warm_up
from tests.pixels.pictures import CHEST, rendered
from tests.results.objects import (
    content_items,
    every_kind,
    not_analysed,
    parsed,
    received,
    run_on,
    validator_errors,
)
from tests.support.radiographs import radiograph
from tests.support.readings import FORMAT_1, FOUR, HOT_SPOT, MODELS, SCORES, TWENTY, reading

OUTCOMES = [*SCORES, "twenty", "all off", None]


def results_for(outcome, source):
    if outcome == "twenty":
        return every_kind(source, "covid19", findings=TWENTY, scores={"effusion": 1, "tb": 0.5})
    if outcome == "all off":
        return every_kind(source, off=["pneumonia"])
    return not_analysed(source) if outcome is None else every_kind(source, outcome)


def group_of(result):
    content = hd.sr.srread(io.BytesIO(result.data)).content
    (group,) = content.get_planar_roi_measurement_groups() + content.get_image_measurement_groups()
    return group


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_every_object_is_valid_and_says_what_it_is(outcome):
    source = received()
    for result in results_for(outcome, source):
        dataset = parsed(result)
        assert validator_errors(result) == []
        assert dataset.SOPClassUID == result.sop_class_uid == RESULT_CLASSES[result.kind]
        assert dataset.SOPInstanceUID == result.sop_instance_uid
        assert dataset.file_meta.MediaStorageSOPInstanceUID == result.sop_instance_uid
        assert dataset.ContributingEquipmentSequence[0].SoftwareVersions == "made-up-1"
        assert source.SOPInstanceUID.encode() in result.data
        assert b"not from a cleared medical device" in result.data
        if dataset.Modality == "SR":
            dump = run_on(result, "dsrdump")
            assert (dump.returncode, dump.stderr) == (0, "")
            assert (dataset.VerificationFlag, dataset.CompletionFlag) == ("UNVERIFIED", "COMPLETE")


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_no_marker_of_a_stencil_is_left_in_a_result(outcome):
    for result in results_for(outcome, received()):
        for element in parsed(result).iterall():
            value = element.value[0] if element.VM > 1 else element.value
            if isinstance(value, float):
                assert value <= 100
            elif isinstance(value, str):
                assert not value.startswith(("<", "["))
                assert not (value.startswith("2.25.") and len(value) < 20)


def test_each_object_has_a_series_and_an_instance_of_its_own():
    source = received()
    datasets = [source, *map(parsed, every_kind(source) + every_kind(source))]
    assert len({uid for ds in datasets for uid in (ds.SeriesInstanceUID, ds.SOPInstanceUID)}) == 14


@pytest.mark.parametrize(
    ("outcome", "start"),
    [
        ("none", "No pneumonia pattern found"),
        ("pneumonia", "FLAGGED: Pneumonia pattern found"),
        ("covid19", "FLAGGED: Pneumonia pattern, possibly COVID-19"),
        (None, "Not analysed: pixel data is truncated"),
    ],
)
def test_the_series_description_starts_with_the_verdict(outcome, start):
    for result in results_for(outcome, received()):
        assert parsed(result).SeriesDescription.startswith(start)
        assert b"normal" not in result.data.lower()


@pytest.mark.parametrize(
    ("finding", "code"),
    [("none", "NOT.FLAGGED"), ("pneumonia", "233604007"), ("covid19", "882784691000119100")],
)
def test_highdicom_reads_back_the_finding_and_every_score(finding, code):
    group, said = group_of(every_kind(received(), finding)[0]), reading(finding)
    assert group.finding_type.value == code
    expected = {"SCORE": said.scores["pneumonia"], "THRESHOLD": 0.35, "THRESHOLD.COV": 0.9}
    for name, scores in {"ENSEMBLE": said.scores, **said.network_scores}.items():
        either, covid19 = scores["pneumonia"], scores["covid19"]
        for suffix, share in {"NONE": 1 - either, "PNEU": either - covid19, "COV": covid19}.items():
            expected[f"{name.upper()}.{suffix}"] = share
    read = {each.name.value: each.value / 100 for each in group.get_measurements()}
    assert read == pytest.approx(expected)


def test_a_flagged_report_outlines_the_hottest_region_in_the_sources_own_pixels():
    source = received(Rows=3000, Columns=2000)
    region = group_of(every_kind(source)[0]).roi
    outline = region.value.astype(np.float32)
    assert (outline[0] == outline[-1]).all()
    assert (outline.min(0) + outline.max(0)) / 2 == pytest.approx(
        np.multiply(HOT_SPOT, (2000, 3000)), abs=15
    )
    assert cv2.pointPolygonTest(outline, (0.72 * 2000, 0.35 * 3000), False) < 0
    assert region.ContentSequence[0].referenced_sop_instance_uid == source.SOPInstanceUID


@pytest.mark.parametrize(
    "changes",
    [
        {"finding": "none"},
        {"heat": Heat("pneumonia", np.zeros((8, 8), np.float32))},
        {"heat": None},
    ],
    ids=["grey", "flat", "no heat"],
)
def test_with_no_region_the_only_coordinates_are_at_the_left_edge(changes):
    report = parsed(every_kind(received(), **changes)[0])
    (mark,) = (item for item in content_items(report) if item.ValueType == "SCOORD")
    assert max(mark.GraphicData[::2]) < 1


@pytest.mark.parametrize("finding", ["none", "pneumonia"])
def test_a_childs_results_never_mention_covid19(finding):
    for result in every_kind(received(), finding, findings=FOUR, child=True):
        assert b"COVID" not in result.data.replace(b"FOCUSCOVID", b"")
        assert validator_errors(result) == []


@pytest.mark.parametrize("changes", [{"findings": FORMAT_1[:1]}, {"off": ["covid19"]}])
def test_results_never_mention_covid19_unless_it_was_looked_for(changes):
    networks = {"cresnext": {"pneumonia": 0.75, "covid19": 0.5}}
    report, *others = every_kind(received(), network_scores=networks, **changes)
    assert not any(b"COVID" in result.data for result in (report, *others))
    read = {each.name.value: each.value for each in group_of(report).get_measurements()}
    assert read == {"SCORE": 92, "THRESHOLD": 35, "CRESNEXT.ANY": 75}


def test_a_reading_that_makes_no_sense_cannot_be_made():
    with pytest.raises(ValueError, match="between 0 and 1"):
        reading(scores={"pneumonia": float("nan")})
    with pytest.raises(ValueError, match="finite"):
        Heat("pneumonia", np.full((4, 4), np.nan, np.float32))


def test_a_long_or_foreign_reason_survives_in_the_report():
    reason = "size ≥ limit \\ " + "very " * 30 + "large"
    for result in not_analysed(received(SpecificCharacterSet="ISO_IR 100"), reason):
        assert validator_errors(result) == []
        texts = [item.get("TextValue") for item in content_items(parsed(result))]
        assert f"Not analysed: {reason}".replace("≥", "&#8805;") in texts


def test_there_is_no_heatmap_of_an_image_that_was_not_analysed():
    with pytest.raises(ValueError, match="no heatmap"):
        build_not_analysed(ResultKind.HEATMAP, received(), "blank image", "v1")


def test_after_warming_up_no_stencil_is_built():
    cached = (each for each in vars(templates).values() if hasattr(each, "cache_clear"))
    stencils = [each for each in cached if each.__module__ == templates.__name__]
    for each in stencils:
        each.cache_clear()
    warm_up(FOUR, dict.fromkeys(MODELS, tuple(each.key for each in FOUR)))
    misses = [each.cache_info().misses for each in stencils]
    for outcome in OUTCOMES:
        results_for(outcome, received())
    every_kind(received(), findings=FOUR, child=True, heat=None)
    assert [each.cache_info().misses for each in stencils] == misses


def test_the_kinds_load_without_the_heavy_libraries():
    check = "import sys, cxr_node.results.kinds; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_the_outline_goes_by_the_pixels_where_they_refute_rows_and_columns():
    rows, columns = CHEST.shape
    outlines = []
    for size in ({}, {"Rows": columns, "Columns": rows}):
        source = rendered(radiograph(CHEST, **size)).dataset
        outlines.append(group_of(every_kind(source)[0]).roi.value)
    assert rows != columns
    assert outlines[1] == pytest.approx(outlines[0])
