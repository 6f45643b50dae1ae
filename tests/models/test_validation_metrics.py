import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from cxr_models.validation import bootstrap
from cxr_models.validation.metrics import Outcomes, measure


def outcomes(images=120, seed=0, signal=1.5, decimals=9):
    random = np.random.default_rng(seed)
    label = np.arange(images) % 3
    odds = np.exp(random.normal(size=(images, 3)) + signal * np.eye(3)[label])
    scores = (odds / odds.sum(axis=1, keepdims=True)).round(decimals)
    return Outcomes(np.arange(images), label, scores, scores[:, 0] < 0.4, scores[:, 2] > 0.6)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(images=st.integers(6, 80), seed=st.integers(0, 999), decimals=st.sampled_from([1, 9]))
def test_weighted_figures_agree_with_scikit_learn_even_with_ties(images, seed, decimals):
    o = outcomes(images, seed, decimals=decimals)
    weight = np.random.default_rng(seed).integers(0, 4, images).astype(float)
    weight[:3] = 1
    ours = {name: values[0] for name, values in measure(o, weight[None]).items()}
    truth, weighted = o.label > 0, {"sample_weight": weight}
    expected = {
        "auc": metrics.roc_auc_score(truth, o.scores[:, 1] + o.scores[:, 2], **weighted),
        "sensitivity": metrics.recall_score(truth, o.flagged, **weighted),
        "specificity": metrics.recall_score(~truth, ~o.flagged, **weighted),
        "f1": metrics.f1_score(truth, o.flagged, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(
            o.label, o.scores.argmax(1), **weighted
        ),
        "covid_sensitivity": metrics.recall_score(o.label == 2, o.named_covid, **weighted),
        "false_covid_rate": 1 - metrics.recall_score(o.label != 2, ~o.named_covid, **weighted),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


def test_calibration_errors_agree_with_scikit_learns_curve():
    o = outcomes(300)
    figures = bootstrap.estimate(o, 0.1)
    for estimate, happened, score in (
        (figures.calibration_error, o.scores.argmax(1) == o.label, o.scores.max(1)),
        (figures.flag_calibration_error, o.label > 0, o.scores[:, 1:].sum(1)),
    ):
        observed, predicted = calibration_curve(happened, score, n_bins=10)
        counts = np.histogram(score, np.linspace(0, 1, 11))[0]
        expected = np.average(abs(observed - predicted), weights=counts[counts > 0])
        assert estimate.value == pytest.approx(expected)


def test_predictive_values_at_the_sets_own_prevalence_are_its_precisions():
    o = outcomes()
    figures = bootstrap.estimate(o, o.diseased.mean())
    assert figures.ppv.value == pytest.approx(metrics.precision_score(o.diseased, o.flagged))
    assert figures.npv.value == pytest.approx(metrics.precision_score(~o.diseased, ~o.flagged))
    assert bootstrap.estimate(o, 0.02).ppv.value < figures.ppv.value / 2


def test_an_interval_is_near_the_binomial_one_when_patients_have_one_image():
    o = outcomes(900)
    exact = stats.binomtest(int(o.flagged[o.diseased].sum()), 600).proportion_ci(method="wilson")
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
    assert figures.false_covid_rate.high == pytest.approx(
        stats.binomtest(0, 20).proportion_ci().high, abs=0.005
    )
    assert figures.ppv.low < 0.4
    assert (figures.auc.value, figures.auc.low) == (1, None)


def test_a_handful_of_patients_gives_a_figure_without_an_interval():
    auc = bootstrap.estimate(outcomes(27, signal=0.5), 0.1).auc
    assert 0 < auc.value < 1
    assert (auc.patients, auc.low, auc.high) == (9, None, None)


def test_figures_that_one_class_cannot_define_are_null():
    o = outcomes()
    figures = bootstrap.estimate(o.take(o.label == 0), 0.1)
    defined = {name for name, estimate in figures if estimate is not None}
    assert defined == {
        "specificity",
        "false_covid_rate",
        "calibration_error",
        "flag_calibration_error",
    }


def test_a_difference_has_the_interval_of_scipys_paired_bootstrap():
    first, second = outcomes(300, signal=1.5), outcomes(300, signal=1.0)
    sick = first.diseased
    reference = stats.bootstrap(
        (first.flagged[sick], second.flagged[sick]),
        lambda a, b, axis: a.mean(axis) - b.mean(axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    change = bootstrap.difference(first, second, 0.1).sensitivity
    assert (change.low, change.high) == pytest.approx(reference.confidence_interval, abs=0.006)
