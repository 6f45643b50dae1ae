import json
import os
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cxr_models.classes import CLASSES, MODEL_NAMES
from cxr_models.examples import Example, identified, patient_key
from cxr_models.reader import NotAChest, Reading
from cxr_models.scoring import decide
from cxr_models.validation import CannotValidate, Validation, Verdict, validate, write_report
from cxr_models.version import Thresholds

LUNGS = np.s_[16:48, 16:48]
CORNER = np.s_[:4, :4]


class BrightnessReader:
    """Scores a region's brightness, so that a test decides every score through the pixels."""

    def __init__(self, name="candidate", *, region=LUNGS, flag=0.5, seen=(), declines=range(0)):
        self.region, self.declines = region, declines
        manifest = SimpleNamespace(
            seen_patients=tuple(map(patient_key, seen)),
            thresholds=Thresholds(flag=flag, covid19=0.6),
        )
        self.version = SimpleNamespace(id=name, manifest=manifest)

    def read(self, picture, *, child=False, check=True):
        score = picture[self.region].mean() / 250
        if check and picture[32, 32] in self.declines:
            raise NotAChest("lateral view")
        scores = {"normal": 1 - score, "pneumonia": score / 3, "covid19": 2 * score / 3}
        thresholds = self.version.manifest.thresholds
        finding = decide(scores, thresholds, child)
        heat, models = np.zeros((8, 8), np.float32), dict.fromkeys(MODEL_NAMES, scores)
        return Reading(scores, models, finding != "none", finding, heat, {}, thresholds, "", child)

    def lungs(self, picture):
        mask = np.zeros(picture.shape, bool)
        mask[LUNGS] = True
        return mask


class Site:
    def __init__(self):
        self.examples, self.pictures = [], {}

    def add(self, label, score, *, corner=0.0, **facts):
        number = len(self.examples)
        picture = np.random.default_rng(number).integers(0, 250, (64, 64), np.uint8)
        picture[LUNGS], picture[CORNER] = round(250 * score), round(250 * corner)
        facts = {"path": Path(f"/site/{number}.png"), "patient": f"MRN{number}"} | facts
        self.examples.append(Example(label=label, **facts))
        self.pictures[facts["path"]] = picture
        return self.examples[-1]

    def fill(self, each, normal=(0.1, 0.4), diseased=(0.6, 0.8), **facts):
        for label, scores in (("normal", normal), ("pneumonia", diseased)):
            for score in np.linspace(*scores, each):
                self.add(label, score, **facts)
        return self

    def load(self, path):
        if path not in self.pictures:
            raise OSError("pixel data is truncated")
        return self.pictures[path]

    def validate(self, reader=None, prevalence=0.1, **options):
        reader = reader or BrightnessReader()
        return validate(self.examples, self.load, reader, prevalence=prevalence, **options)


def test_figures_follow_from_what_the_reader_reported():
    site = Site()
    for label, score in zip(CLASSES * 2, (0.1, 0.7, 0.95, 0.96, 0.2, 0.8), strict=True):
        site.add(label, score)
    result = site.validate()
    figures = result.ensemble.figures
    assert (figures.sensitivity.value, figures.specificity.value) == (0.75, 0.5)
    assert (figures.covid_sensitivity.value, figures.false_covid_rate.value) == (0.5, 0.25)
    assert result.reported == [[1, 0, 1], [1, 1, 0], [0, 1, 1]]
    assert tuple(result.models) == MODEL_NAMES
    assert [miss.case.file for miss in result.misses] == ["4.png", "3.png"]


def test_the_reader_is_told_of_a_child():
    site = Site()
    site.add("pneumonia", 0.99, age_group="child")
    assert site.validate().cases[0].finding == "pneumonia"


def test_every_image_is_scored_or_listed_with_its_reason():
    site = Site().fill(3)
    site.add("normal", 0.0)
    del site.pictures[site.add("normal", 0.3).path]
    site.pictures[site.add("normal", 0.3).path] = site.pictures[Path("/site/1.png")]
    site.pictures[site.add("covid19", 0.3).path] = site.pictures[Path("/site/2.png")]
    result = site.validate(BrightnessReader(seen=["MRN0"], declines=[0]))
    assert {image.file: (image.why, image.detail) for image in result.left_out} == {
        "0.png": ("trained_on", ""),
        "6.png": ("declined", "lateral view"),
        "7.png": ("unreadable", "pixel data is truncated"),
        "8.png": ("duplicate", "the same pixels as 1.png"),
        "2.png": ("conflicting_labels", "labelled covid19 and normal"),
        "9.png": ("conflicting_labels", "labelled covid19 and normal"),
    }
    assert [case.file for case in result.cases] == ["1.png", "3.png", "4.png", "5.png"]
    assert (result.images_given, result.patients_trained_on) == (10, 1)
    assert any("declined or unreadable" in caution for caution in result.cautions)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reader": BrightnessReader(seen=["MRN0", "MRN1"])}, "trained on every one"),
        ({"baseline": BrightnessReader(seen=["MRN0", "MRN1"])}, "left for the comparison"),
        ({"baseline": BrightnessReader(declines=range(256))}, "none in common"),
        ({"reader": BrightnessReader(declines=range(256))}, "commonest reason is: lateral view"),
        ({"prevalence": 5}, "between 0 and 1"),
        ({"prevalence": float("nan")}, "between 0 and 1"),
    ],
)
def test_nothing_to_measure_is_a_clear_error(options, message):
    with pytest.raises(CannotValidate, match=message):
        Site().fill(1).validate(**options)


def test_images_without_a_patient_are_scored_with_a_caution_and_never_compared():
    site = Site().fill(25, patient="").fill(2)
    result = site.validate(BrightnessReader(seen=[""]), baseline=BrightnessReader())
    assert (result.sample.images, result.images_without_patient) == (54, 50)
    assert "No patient ID for 50 of 54" in result.cautions[0]
    assert (result.comparison.sample.images, result.comparison.passed) == (4, False)


def test_an_image_that_was_trained_on_without_an_id_is_recognised_once_it_has_one(tmp_path):
    (file := tmp_path / "chest.png").write_bytes(b"the very same file")
    site = Site().fill(2)
    taught = replace(site.add("normal", 0.2, path=file, patient="MRN0"), patient="")
    reader = BrightnessReader(seen=[identified(taught).patient])
    result = site.validate(reader)
    assert (result.sample.images, result.patients_trained_on) == (3, 1)
    assert site.validate(baseline=reader).comparison.images_baseline_trained_on == 2


def test_an_image_goes_by_the_name_that_it_is_given():
    site = Site()
    missed, copy = site.add("pneumonia", 0.1), site.add("pneumonia", 0.1)
    site.pictures[copy.path] = site.pictures[missed.path]
    result = site.validate(names={missed.path: "case 7"})
    assert result.misses[0].case.file == "case 7"
    assert [(e.file, e.detail) for e in result.left_out] == [("1.png", "the same pixels as case 7")]


def test_a_subgroup_has_its_own_figures_and_a_weak_one_is_pointed_out():
    site = Site().fill(40, source="A").fill(20, diseased=(0.2, 0.55), source="B")
    site.add("normal", 0.2)
    result = site.validate()
    a, b, unrecorded = result.subgroups["source"]
    assert (a.figures.sensitivity.value, b.figures.sensitivity.value) == (1, 0.15)
    assert (unrecorded.name, unrecorded.figures.sensitivity) == ("", None)
    assert result.cautions == [
        "At this threshold, sensitivity is 71.7%, short of the 85% aimed for.",
        "For source “B”, sensitivity is 15%, against 72% overall.",
    ]


@pytest.mark.parametrize(("region", "auc"), [(LUNGS, 0.5), (CORNER, 1)])
def test_the_probe_exposes_a_reader_that_looks_outside_the_lungs(region, auc):
    site = Site()
    for _ in range(10):
        site.add("normal", 0.2, corner=0.1, source="clinic")
        site.add("covid19", 0.8, corner=0.9, source="ward")
    result = site.validate(BrightnessReader(region=region))
    assert (result.shortcut.intact.auc.value, result.shortcut.lungs_hidden.auc.value) == (1, auc)
    assert any("lungs hidden" in caution for caution in result.cautions) == (region is CORNER)
    assert any("source alone" in caution for caution in result.cautions)


def test_worst_misses_come_worst_first_and_once_a_patient():
    site = Site()
    for score, patient in ((0.3, "A"), (0.1, "B"), (0.2, "B"), (0.9, "C")):
        site.add("pneumonia", score, patient=patient)
    assert [miss.case.file for miss in site.validate().misses] == ["1.png", "0.png"]


@pytest.mark.parametrize(
    ("each", "candidate", "baseline", "verdict", "summary"),
    [
        (20, {}, {}, Verdict.NOT_SHOWN_WORSE, "neither"),
        (19, {}, {}, Verdict.TOO_FEW_CASES, "has 19 and 19"),
        (60, {}, {"region": CORNER}, Verdict.BETTER, "better in AUC"),
        (60, {"region": CORNER}, {}, Verdict.WORSE, "worse in AUC"),
        (60, {"flag": 0.7}, {}, Verdict.WORSE, "worse in sensitivity"),
        (20, {"flag": 0.615}, {}, Verdict.TOO_FEW_CASES, "loss of 0.10 in sensitivity"),
        (60, {"flag": 0.622}, {"flag": 0.2}, Verdict.BETTER, "at some cost in sensitivity"),
        (60, {"flag": 0.7}, {"flag": 0.2}, Verdict.WORSE, "worse in sensitivity"),
        (60, {"declines": range(150, 160)}, {}, Verdict.WORSE, "declines"),
    ],
)
def test_the_verdict_on_a_candidate(each, candidate, baseline, verdict, summary):
    result = (
        Site()
        .fill(each)
        .validate(BrightnessReader(**candidate), baseline=BrightnessReader(**baseline))
    )
    assert result.comparison.verdict is verdict
    assert result.comparison.passed == (verdict in (Verdict.BETTER, Verdict.NOT_SHOWN_WORSE))
    assert summary in result.comparison.summary


def test_the_baselines_patients_leave_the_comparison_but_not_the_figures():
    result = (
        Site().fill(5).validate(baseline=BrightnessReader(seen=["MRN0", "MRN7"], declines=[200]))
    )
    comparison = result.comparison
    assert (result.sample.images, comparison.sample.images) == (10, 7)
    assert (comparison.images_baseline_trained_on, comparison.images_only_candidate_read) == (2, 1)


def test_progress_counts_every_image():
    calls = []
    Site().fill(2).validate(progress=lambda *call: calls.append(call))
    assert calls == [(1, 4), (2, 4), (3, 4), (4, 4)]


def test_a_lost_inference_server_ends_the_run_instead_of_shrinking_the_set():
    class Disconnected(BrightnessReader):
        def read(self, picture, **options):
            raise ConnectionError

    with pytest.raises(ConnectionError):
        Site().fill(2).validate(Disconnected())


def test_the_same_images_give_the_same_results():
    site = Site().fill(10, normal=(0.1, 0.7))
    first, second = (site.validate().model_dump(exclude={"created"}) for _ in range(2))
    assert first == second


def test_the_report_stands_alone_and_keeps_users_text_as_text(tmp_path):
    markup = '"><script>alert(1)<img src=x>'
    site = Site().fill(20, diseased=(0.1, 0.3), source=markup, view=markup).fill(40, source="A")
    site.add("normal", 0.9, path=Path(f"/site/{markup}.png"))
    site.examples.append(replace(site.examples[0], path=Path(os.fsdecode(b"/site/\xff<script>"))))
    result = site.validate(baseline=BrightnessReader(markup))

    page = write_report(result, tmp_path / "new").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert all(re.match("#|data:", link) for link in re.findall(r'(?:src|href)="(.*?)"', page))
    saved = (tmp_path / "new/report.json").read_text()
    assert Validation.model_validate_json(saved) == result
    assert "MRN" not in saved + re.sub(r"base64,[^\"]*", "", page)


@pytest.mark.parametrize("label", CLASSES)
def test_one_image_makes_a_report_with_nulls(tmp_path, label):
    site = Site()
    site.add(label, 0.7)
    page = write_report(site.validate(baseline=BrightnessReader()), tmp_path).read_text()
    assert "A ROC curve needs" in page
    saved = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert saved["ensemble"]["figures"]["auc"] is None
