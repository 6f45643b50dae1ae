from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from cxr_models.classes import CLASSES, labels_of
from cxr_models.examples import Example
from cxr_models.reading import Reading
from cxr_models.validation import bootstrap
from cxr_models.validation.metrics import Outcomes
from cxr_models.validation.three_classes import class_results
from cxr_models.version import format1


def outcomes(images=120, seed=0, signal=1.5, decimals=9):
    present = np.arange(images) % 3 > 0
    odds = np.random.default_rng(seed).normal(size=images) + signal * (present - 0.5)
    score = (1 / (1 + np.exp(-odds))).round(decimals)
    return Outcomes(np.arange(images), present, score, score > 0.5, score > 0.8)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(images=st.integers(6, 80), seed=st.integers(0, 999), decimals=st.sampled_from([1, 9]))
def test_weighted_figures_agree_with_scikit_learn_even_with_ties(images, seed, decimals):
    o = outcomes(images, seed, decimals=decimals)
    weight = np.random.default_rng(seed).integers(0, 4, images).astype(float)
    weight[:3] = 1
    ours = {name: values[0] for name, values in o.measure(weight[None]).items()}
    weighted = {"sample_weight": weight}
    expected = {
        "auc": metrics.roc_auc_score(o.present, o.score, **weighted),
        "sensitivity": metrics.recall_score(o.present, o.flagged, **weighted),
        "specificity": metrics.recall_score(~o.present, ~o.flagged, **weighted),
        "f1": metrics.f1_score(o.present, o.flagged, **weighted),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


def calibration_error(happened, score):
    observed, predicted = calibration_curve(happened, score, n_bins=10, strategy="uniform")
    counts = np.histogram(score, np.linspace(0, 1, 11))[0]
    return np.average(abs(observed - predicted), weights=counts[counts > 0])


def test_the_calibration_error_agrees_with_scikit_learns_curve():
    o = outcomes(300)
    ours = bootstrap.estimate(o, 0.1).calibration_error
    assert ours.value == pytest.approx(calibration_error(o.present, o.score))


def test_the_figures_of_the_likeliest_class_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    label = random.choice(3, 200, p=[0.6, 0.3, 0.1])
    shares = np.array([random.dirichlet(1 + np.eye(3)[each]) for each in label])
    answers = [
        (
            Example(Path(), labels_of(CLASSES[each]), ""),
            Reading("", format1.findings(0.5, 0.5), {"pneumonia": b + c, "covid19": c}, {}),
        )
        for each, (_, b, c) in zip(label, shares, strict=True)
    ]
    ours, likeliest = class_results(answers).ensemble, shares.argmax(1)
    assert (ours.balanced_accuracy.value, ours.calibration_error.value) == pytest.approx(
        (
            metrics.balanced_accuracy_score(label, likeliest),
            calibration_error(likeliest == label, shares.max(1)),
        )
    )


def test_predictive_values_at_the_sets_own_prevalence_are_its_precisions():
    o = outcomes()
    figures = bootstrap.estimate(o, o.present.mean())
    assert figures.ppv.value == pytest.approx(metrics.precision_score(o.present, o.flagged))
    assert figures.npv.value == pytest.approx(metrics.precision_score(~o.present, ~o.flagged))
    assert bootstrap.estimate(o, 0.02).ppv.value < figures.ppv.value / 2


def test_an_interval_is_near_the_binomial_one_when_patients_have_one_image():
    o = outcomes(900)
    exact = stats.binomtest(int(o.flagged[o.present].sum()), 600).proportion_ci(method="wilson")
    ours = bootstrap.estimate(o, 0.1).sensitivity
    assert (ours.low, ours.high) == pytest.approx(tuple(exact), abs=0.006)


def test_more_images_of_the_same_patients_do_not_narrow_an_interval():
    once = outcomes()
    repeated = once.take(np.tile(np.arange(120), 12))
    expected = bootstrap.estimate(once, 0.1).auc
    assert bootstrap.estimate(repeated, 0.1).auc.model_dump() == pytest.approx(
        expected.model_dump()
    )


def test_a_perfect_score_on_few_patients_does_not_claim_certainty():
    figures = bootstrap.estimate(outcomes(30, signal=30), 0.1)
    assert figures.sensitivity.low == pytest.approx(
        stats.binomtest(20, 20).proportion_ci().low, abs=0.005
    )
    o = outcomes(30)
    missed = bootstrap.estimate(replace(o, flagged=~o.present), 0.1).sensitivity
    assert missed.high == pytest.approx(stats.binomtest(0, 20).proportion_ci().high, abs=0.005)
    assert figures.ppv.low < 0.4
    assert (figures.auc.value, figures.auc.low) == (1, None)


def test_a_handful_of_patients_gives_a_figure_without_an_interval():
    auc = bootstrap.estimate(outcomes(27, signal=0.5), 0.1).auc
    assert 0 < auc.value < 1
    assert (auc.patients, auc.low, auc.high) == (9, None, None)


def test_figures_that_one_class_cannot_define_are_null():
    o = outcomes()
    figures = bootstrap.estimate(o.take(~o.present), 0.1)
    defined = {name for name, estimate in figures if estimate is not None}
    assert defined == {"specificity", "calibration_error"}


def test_a_difference_has_the_interval_of_scipys_paired_bootstrap():
    first, second = outcomes(300, signal=1.5), outcomes(300, signal=1.0)
    sick = first.present
    reference = stats.bootstrap(
        (first.flagged[sick], second.flagged[sick]),
        lambda a, b, axis: a.mean(axis) - b.mean(axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    change = bootstrap.paired(first, second, 0.1)[2].sensitivity
    assert (change.low, change.high) == pytest.approx(reference.confidence_interval, abs=0.006)
