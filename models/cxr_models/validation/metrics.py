"""Every figure, for many weightings of the same images at once.

A bootstrap resample is a row of weights, so a thousand resamples cost a few matrix products.
A figure that is undefined under a weighting is NaN here, and null once it is reported.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cxr_models.classes import CLASSES

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

NORMAL = CLASSES.index("normal")
PNEUMONIA = CLASSES.index("pneumonia")
COVID = CLASSES.index("covid19")
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Outcomes:
    """What one reader made of each image, beside the truth."""

    patient: Indices
    label: Indices
    scores: Values
    flagged: Mask
    named_covid: Mask

    @property
    def diseased(self) -> Mask:
        return np.not_equal(self.label, NORMAL)

    @property
    def flag_score(self) -> Values:
        return self.scores[:, PNEUMONIA] + self.scores[:, COVID]

    @property
    def likeliest(self) -> Indices:
        return np.asarray(self.scores.argmax(axis=1))

    @property
    def reported(self) -> Indices:
        return np.select([self.named_covid, self.flagged], [COVID, PNEUMONIA], NORMAL)

    def take(self, chosen: Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def patients(self, among: Mask) -> int:
        return len(np.unique(self.patient[among]))

    def proportions(self) -> dict[str, tuple[Mask, Mask]]:
        """The figures that are a plain share: which images count, and among which."""
        return {
            "sensitivity": (self.flagged, self.diseased),
            "specificity": (~self.flagged, ~self.diseased),
            "covid_sensitivity": (self.named_covid, self.label == COVID),
            "false_covid_rate": (self.named_covid, self.label != COVID),
        }


def measure(outcomes: Outcomes, weights: Values) -> dict[str, Values]:
    """One value of each figure for each row of `weights` (resamples by images)."""
    diseased, flagged = outcomes.diseased, outcomes.flagged
    right = outcomes.likeliest == outcomes.label
    recalls = [_share(weights, right, outcomes.label == at) for at in np.unique(outcomes.label)]
    undefined = np.full(len(weights), np.nan)
    f1 = ratio(2 * weights @ (flagged & diseased), weights @ flagged + weights @ diseased)
    return {
        **{name: _share(weights, *masks) for name, masks in outcomes.proportions().items()},
        "auc": _auc(weights, outcomes.flag_score, diseased),
        # With one side absent, F1 would only restate the sensitivity or be zero by construction.
        "f1": f1 if diseased.any() and not diseased.all() else undefined,
        "balanced_accuracy": np.mean(recalls, axis=0) if len(recalls) > 1 else undefined,
        "calibration_error": _calibration_error(weights, outcomes.scores.max(axis=1), right),
        "flag_calibration_error": _calibration_error(weights, outcomes.flag_score, diseased),
    }


def support(outcomes: Outcomes) -> dict[str, int]:
    """For each figure, the number of patients of the scarcest kind that it needs."""
    patients, label = outcomes.patients, outcomes.label
    either_side = min(patients(outcomes.diseased), patients(~outcomes.diseased))
    everyone = len(np.unique(outcomes.patient))
    return {
        **{name: patients(among) for name, (_, among) in outcomes.proportions().items()},
        **dict.fromkeys(("auc", "f1", "ppv", "npv"), either_side),
        **dict.fromkeys(("calibration_error", "flag_calibration_error"), everyone),
        "balanced_accuracy": min(patients(label == at) for at in np.unique(label)),
    }


def predictive_values(figures: dict[str, Values], prevalence: float) -> dict[str, Values]:
    """PPV and NPV by Bayes' rule, since a data set's own mix is rarely the clinic's."""
    true_positive = figures["sensitivity"] * prevalence
    true_negative = figures["specificity"] * (1 - prevalence)
    false_negative = prevalence - true_positive
    false_positive = (1 - prevalence) - true_negative
    return {
        "ppv": ratio(true_positive, true_positive + false_positive),
        "npv": ratio(true_negative, true_negative + false_negative),
    }


def calibration_bin(probability: Values) -> Indices:
    edges = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
    return np.searchsorted(edges, probability)


def ratio(numerator: NDArray[Any], denominator: NDArray[Any]) -> Values:
    quotient = np.full(len(numerator), np.nan)
    np.divide(numerator, denominator, out=quotient, where=denominator > 0)
    return quotient


def _share(weights: Values, hit: Mask, among: Mask) -> Values:
    return ratio(weights @ (hit & among), weights @ among)


def _auc(weights: Values, score: Values, diseased: Mask) -> Values:
    """The Mann-Whitney statistic: the share of pairs in the right order, ties counting half."""
    normals = np.flatnonzero(~diseased)
    normals = normals[np.argsort(score[normals])]
    normals_up_to = np.pad(np.cumsum(weights[:, normals], axis=1), ((0, 0), (1, 0)))
    below = normals_up_to[:, np.searchsorted(score[normals], score[diseased], side="left")]
    not_above = normals_up_to[:, np.searchsorted(score[normals], score[diseased], side="right")]
    ordered = (weights[:, diseased] * (below + not_above)).sum(axis=1) / 2
    return ratio(ordered, (weights @ diseased) * normals_up_to[:, -1])


def _calibration_error(weights: Values, probability: Values, happened: Mask) -> Values:
    gaps = (
        np.eye(CALIBRATION_BINS)[calibration_bin(probability)] * (probability - happened)[:, None]
    )
    return ratio(np.abs(weights @ gaps).sum(axis=1), weights.sum(axis=1))
