import json
import os
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cxr_models.classes import CLASSES, labels_of
from cxr_models.examples import Example, identified, patient_key
from cxr_models.findings import Finding, Threshold, with_thresholds
from cxr_models.reader import NotAChest
from cxr_models.reading import Heat, Reading
from cxr_models.validation import CannotValidate, Conclusion, Validation, validate, write_report
from cxr_models.version import format1

LUNGS = np.s_[16:48, 16:48]
CORNER = np.s_[:4, :4]
EFFUSION = Finding(key="effusion", title="Effusion", snomed="60046008", threshold=Threshold.at(0.5))


class BrightnessReader:
    """Scores a region's brightness, so that a test decides every score through the pixels."""

    def __init__(
        self, name="candidate", *, region=LUNGS, effusion=None, flag=0.5, seen=(), declines=range(0)
    ):
        self.region, self.effusion, self.declines = region, effusion, declines
        manifest = SimpleNamespace(
            seen_patients=tuple(map(patient_key, seen)),
            findings=format1.findings(flag, 0.6) + ((EFFUSION,) if effusion else ()),
        )
        self.version = SimpleNamespace(id=name, manifest=manifest)

    def read(self, picture, *, child, thresholds, check):
        score = picture[self.region].mean() / 250
        if check and picture[32, 32] in self.declines:
            raise NotAChest("lateral view")
        scores = {"pneumonia": score, "covid19": 2 * score / 3}
        networks = {"same": scores, "half": {key: each / 2 for key, each in scores.items()}}
        if self.effusion:
            networks["acme"] = {"effusion": picture[self.effusion].mean() / 250}
        findings = with_thresholds(self.version.manifest.findings, thresholds)
        heat = Heat("pneumonia", np.zeros((8, 8), np.float32))
        return Reading("", findings, scores | networks.get("acme", {}), networks, child, heat)

    def lungs(self, picture):
        mask = np.zeros(picture.shape, bool)
        mask[LUNGS] = True
        return mask


class Site:
    def __init__(self):
        self.examples, self.pictures = [], {}

    def add(self, label, score, *, corner=0.0, effusion=None, **facts):
        number = len(self.examples)
        picture = np.random.default_rng(number).integers(0, 250, (64, 64), np.uint8)
        picture[LUNGS], picture[CORNER] = round(250 * score), round(250 * corner)
        facts = {"path": Path(f"/site/{number}.png"), "patient": f"MRN{number}"} | facts
        labels = labels_of(label) if label else {}
        labels |= {} if effusion is None else {"effusion": effusion}
        self.examples.append(Example(labels=labels, **facts))
        self.pictures[facts["path"]] = picture
        return self.examples[-1]

    def fill(self, each, normal=(0.1, 0.4), diseased=(0.6, 0.8), **facts):
        for label, scores in (("normal", normal), ("pneumonia", diseased)):
            for score in np.linspace(*scores, each):
                self.add(label, score, **facts)
        return self

    def fill_effusion(self, each):
        for score in np.linspace(0.1, 0.4, each):
            self.add(None, score, effusion=False, corner=score)
            self.add(None, score, effusion=True, corner=1 - score)
        return self

    def load(self, path):
        if path not in self.pictures:
            raise OSError("pixel data is truncated")
        return self.pictures[path]

    def validate(self, reader=None, prevalence=0.1, **options):
        reader = reader or BrightnessReader()
        return validate(self.examples, self.load, reader, prevalence=prevalence, **options)


def rates(figures):
    return figures.sensitivity.value, figures.specificity.value


def test_figures_follow_from_what_the_reader_reported():
    site = Site()
    for label, score in zip(CLASSES * 2, (0.1, 0.7, 0.95, 0.96, 0.2, 0.8), strict=True):
        site.add(label, score)
    result = site.validate()
    pneumonia, covid19 = result.findings.values()
    assert rates(pneumonia.ensemble.figures) == (0.75, 0.5)
    assert rates(pneumonia.high_band) == (0.5, 0.5)
    assert rates(pneumonia.networks["half"].figures) == (0, 1)
    assert rates(covid19.ensemble.figures) == (0.5, 0.75)
    assert [(c.present.images, c.absent.images) for c in pneumonia.bands.values()] == [
        (1, 1),
        (1, 0),
        (2, 1),
    ]
    assert [miss.file for miss in pneumonia.misses] == ["4.png", "3.png"]
    assert result.classes.ensemble.balanced_accuracy.value == pytest.approx((0.5 + 0 + 1) / 3)


def test_an_image_counts_only_for_the_findings_that_it_is_labelled_for_and_that_apply():
    site = Site()
    site.add("covid19", 0.99, age_group="child")
    site.add("normal", 0.1, effusion=True, corner=0.9)
    site.add(None, 0.9, effusion=False)
    result = site.validate(BrightnessReader(effusion=CORNER))
    assert result.cases[0].finding == "pneumonia"
    assert {
        key: (each.counts.present.images, each.counts.absent.images, *each.networks)
        for key, each in result.findings.items()
    } == {
        "pneumonia": (1, 1, "same", "half"),
        "covid19": (0, 1, "same", "half"),
        "effusion": (1, 1, "acme"),
    }


def test_each_reader_is_measured_at_the_thresholds_given_and_they_are_recorded():
    ours = {"pneumonia": Threshold.at(0.7), "covid19": Threshold(flag=1, high=1, enabled=False)}
    theirs = {"pneumonia": Threshold.at(0.2)}
    result = (
        Site()
        .fill(2)
        .validate(thresholds=ours, baseline=BrightnessReader(), baseline_thresholds=theirs)
    )
    [compared] = result.comparison.findings.values()
    assert (rates(compared.candidate), rates(compared.baseline)) == ((0.5, 1), (1, 0.5))
    assert result.thresholds == ours
    assert result.comparison.baseline_thresholds == theirs | {"covid19": Threshold.at(0.6)}
    assert "No longer looked for: COVID-19." in result.comparison.summary


def test_copies_of_an_image_pool_labels_that_agree():
    site = Site()
    first, copy = site.add("normal", 0.1), site.add(None, 0.1, effusion=True)
    site.pictures[copy.path] = site.pictures[first.path]
    assert site.validate().cases[0].labels == first.labels | copy.labels


def test_labels_for_no_finding_of_the_version_are_a_clear_error():
    site = Site()
    site.add(None, 0.1, effusion=True)
    with pytest.raises(CannotValidate, match="looks for: pneumonia, covid19"):
        site.validate()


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
        "2.png": ("conflicting_labels", "copies differ in covid19, pneumonia"),
        "9.png": ("conflicting_labels", "copies differ in covid19, pneumonia"),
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
    assert result.findings["pneumonia"].misses[0].file == "case 7"
    assert [(e.file, e.detail) for e in result.left_out] == [("1.png", "the same pixels as case 7")]


def test_a_subgroup_has_its_own_figures_and_a_weak_one_is_pointed_out():
    site = Site().fill(40, source="A").fill(20, diseased=(0.2, 0.55), source="B")
    site.add("normal", 0.2)
    result = site.validate().findings["pneumonia"]
    a, b, unrecorded = result.subgroups["source"]
    assert (a.figures.sensitivity.value, b.figures.sensitivity.value) == (1, 0.15)
    assert (unrecorded.name, unrecorded.figures.sensitivity) == ("", None)
    assert result.cautions == [
        "At this threshold, sensitivity is 71.7%, short of the 80% aimed for.",
        "For source “B”, sensitivity is 15%, against 72% overall.",
    ]


@pytest.mark.parametrize(("region", "auc"), [(LUNGS, 0.5), (CORNER, 1)])
def test_the_probe_exposes_a_reader_that_looks_outside_the_lungs(region, auc):
    site = Site()
    for _ in range(10):
        site.add("normal", 0.2, corner=0.1, source="clinic")
        site.add("covid19", 0.8, corner=0.9, source="ward")
    result = site.validate(BrightnessReader(region=region)).findings["pneumonia"]
    assert (result.shortcut.intact.auc.value, result.shortcut.lungs_hidden.auc.value) == (1, auc)
    assert any("lungs hidden" in caution for caution in result.cautions) == (region is CORNER)
    assert any("source alone" in caution for caution in result.cautions)


def test_worst_misses_come_worst_first_and_once_a_patient():
    site = Site()
    for score, patient in ((0.3, "A"), (0.1, "B"), (0.2, "B"), (0.9, "C")):
        site.add("pneumonia", score, patient=patient)
    misses = site.validate().findings["pneumonia"].misses
    assert [miss.file for miss in misses] == ["1.png", "0.png"]


@pytest.mark.parametrize(
    ("each", "candidate", "baseline", "verdict", "summary"),
    [
        (20, {}, {}, Conclusion.NOT_SHOWN_WORSE, "neither"),
        (19, {}, {}, Conclusion.TOO_FEW_CASES, "has 19 and 19"),
        (60, {}, {"region": CORNER}, Conclusion.BETTER, "better in AUC"),
        (60, {"region": CORNER}, {}, Conclusion.WORSE, "worse in AUC"),
        (60, {"flag": 0.7}, {}, Conclusion.WORSE, "worse in sensitivity"),
        (20, {"flag": 0.615}, {}, Conclusion.TOO_FEW_CASES, "loss of 0.10 in sensitivity"),
        (60, {"flag": 0.622}, {"flag": 0.2}, Conclusion.BETTER, "at some cost in sensitivity"),
        (60, {"flag": 0.7}, {"flag": 0.2}, Conclusion.WORSE, "worse in sensitivity"),
        (60, {"declines": range(150, 160)}, {}, Conclusion.WORSE, "declines"),
    ],
)
def test_the_verdict_on_a_candidate(each, candidate, baseline, verdict, summary):
    result = (
        Site()
        .fill(each)
        .validate(BrightnessReader(**candidate), baseline=BrightnessReader(**baseline))
    )
    assert result.comparison.verdict is verdict
    assert result.comparison.passed == (verdict in (Conclusion.BETTER, Conclusion.NOT_SHOWN_WORSE))
    assert summary in result.comparison.summary


@pytest.mark.parametrize(
    ("classed", "effusions", "candidate", "baseline", "verdict", "summary"),
    [
        (20, 0, {}, {}, Conclusion.NOT_SHOWN_WORSE, "New, and not validated: Effusion."),
        (0, 20, {}, {}, Conclusion.NOT_SHOWN_WORSE, "New, with figures of its own: Effusion."),
        (0, 19, {}, {}, Conclusion.TOO_FEW_CASES, "with Effusion and 20 without, and has 19"),
        (0, 20, {"region": CORNER}, {}, Conclusion.TOO_FEW_CASES, "with Pneumonia"),
        (20, 20, {"effusion": LUNGS}, {"effusion": CORNER}, Conclusion.WORSE, "AUC for Effusion"),
        (0, 20, {}, {"effusion": LUNGS}, Conclusion.BETTER, "AUC for Effusion"),
        (20, 5, {}, {"effusion": LUNGS}, Conclusion.TOO_FEW_CASES, "with Effusion"),
        (
            20,
            5,
            {"flag": 0.3},
            {"flag": 0.2, "effusion": LUNGS},
            Conclusion.BETTER,
            "to compare: Eff",
        ),
    ],
)
def test_the_verdict_with_another_finding(
    classed, effusions, candidate, baseline, verdict, summary
):
    site = Site().fill(classed).fill_effusion(effusions)
    reader = BrightnessReader(**{"effusion": CORNER} | candidate)
    comparison = site.validate(reader, baseline=BrightnessReader(**baseline)).comparison
    assert comparison.verdict is verdict
    assert summary in comparison.summary


def test_naming_a_kind_wrongly_more_often_is_worse_even_with_no_case_of_it():
    result = (
        Site()
        .fill(20)
        .validate(thresholds={"covid19": Threshold.at(0.3)}, baseline=BrightnessReader())
    )
    assert result.comparison.summary.startswith(
        "The candidate is worse in specificity for COVID-19."
    )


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
    result = site.validate(BrightnessReader(effusion=CORNER), baseline=BrightnessReader(markup))

    page = write_report(result, tmp_path / "new").read_text()
    assert "Not validated" in page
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
    assert saved["findings"]["pneumonia"]["ensemble"]["figures"]["auc"] is None
