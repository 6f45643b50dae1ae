"""Every figure, for many weightings of the same images at once.

A bootstrap resample is a row of weights, so a thousand resamples cost a few matrix products.
A figure that is undefined under a weighting is NaN here, and null once it is reported.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cxr_models.validation.results import Counts, Sample

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Outcomes:
    """What one reader made of one finding in each image, beside the truth."""

    patient: Indices
    present: Mask
    score: Values
    flagged: Mask
    high: Mask

    def take(self, chosen: Mask) -> Self:
        """Those of some of the images."""
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def counts(self) -> Counts:
        """How many have the finding, and how many do not."""
        return Counts(
            present=sample_of(self.patient[self.present]),
            absent=sample_of(self.patient[~self.present]),
        )

    def measure(self, weights: Values) -> dict[str, Values]:
        """One value of each figure for each row of `weights` (resamples by images)."""
        present, flagged = self.present, self.flagged
        f1 = ratio(2 * (weights @ (flagged & present)), weights @ flagged + weights @ present)
        return {
            "auc": _auc(weights, self.score, present),
            "sensitivity": share(weights, flagged, present),
            "specificity": share(weights, ~flagged, ~present),
            # With one side absent, F1 would only restate the sensitivity or be zero.
            "f1": f1 if present.any() and not present.all() else np.full_like(f1, np.nan),
            "calibration_error": calibration_error(weights, self.score, present),
        }

    def support(self) -> dict[str, int]:
        """For each figure, the number of patients of the scarcest kind that it needs."""
        counts = self.counts()
        present, absent = counts.present.patients, counts.absent.patients
        return dict.fromkeys(("auc", "f1", "ppv", "npv"), min(present, absent)) | {
            "sensitivity": present,
            "specificity": absent,
            "calibration_error": sample_of(self.patient).patients,
        }


def sample_of(patient: Indices) -> Sample:
    """The size of a set, given each image's patient."""
    return Sample(images=len(patient), patients=len(np.unique(patient)))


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
    """Which of the equal bins each probability falls in."""
    edges = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
    return np.searchsorted(edges, probability)


def ratio(numerator: NDArray[Any], denominator: NDArray[Any]) -> Values:
    """A quotient that is NaN where the denominator is zero."""
    quotient = np.full(len(numerator), np.nan)
    np.divide(numerator, denominator, out=quotient, where=denominator > 0)
    return quotient


def share(weights: Values, hit: Mask, among: Mask) -> Values:
    """The weighted share of `among` that are also `hit`."""
    return ratio(weights @ (hit & among), weights @ among)


def _auc(weights: Values, score: Values, present: Mask) -> Values:
    """The Mann-Whitney statistic: the share of pairs in the right order, ties counting half."""
    absent = np.flatnonzero(~present)
    absent = absent[np.argsort(score[absent])]
    absent_up_to = np.pad(np.cumsum(weights[:, absent], axis=1), ((0, 0), (1, 0)))
    below = absent_up_to[:, np.searchsorted(score[absent], score[present], side="left")]
    not_above = absent_up_to[:, np.searchsorted(score[absent], score[present], side="right")]
    ordered = (weights[:, present] * (below + not_above)).sum(axis=1) / 2
    return ratio(ordered, (weights @ present) * absent_up_to[:, -1])


def calibration_error(weights: Values, probability: Values, happened: Mask) -> Values:
    """The expected calibration error."""
    gaps = (
        np.eye(CALIBRATION_BINS)[calibration_bin(probability)] * (probability - happened)[:, None]
    )
    return ratio(np.abs(weights @ gaps).sum(axis=1), weights.sum(axis=1))
