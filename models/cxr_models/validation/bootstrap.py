"""95% intervals from resampling whole patients, whose images are not independent."""

from collections.abc import Iterator

import numpy as np

from cxr_models.validation.metrics import (
    Indices,
    Outcomes,
    Values,
    measure,
    predictive_values,
    support,
)
from cxr_models.validation.results import Estimate, Figures

RESAMPLES = 2000
SEED = 0
#: Resampling fewer patients than this gives intervals that are far too narrow.
_FEWEST_TO_RESAMPLE = 10
_WEIGHTS_AT_ONCE = 2_000_000


def estimate(outcomes: Outcomes, prevalence: float) -> Figures:
    draws, patients = _draws(outcomes), support(outcomes)
    exact = [name for name in outcomes.proportions() if draws[name][0] in (0, 1)]
    random = np.random.default_rng(SEED)
    for name in exact:
        # Every resample of 5 out of 5 is 5 out of 5, which would claim certainty. These are the
        # quantiles of Beta(patients, 1), whose 2.5th is the exact (Clopper-Pearson) limit.
        spread = random.permutation(np.linspace(0, 1, RESAMPLES) ** (1 / patients[name]))
        draws[name][1:] = spread if draws[name][0] else 1 - spread
    figures = {}
    for name, values in (draws | predictive_values(draws, prevalence)).items():
        varies = len(np.unique(values[~np.isnan(values)].round(12))) > 1
        sound = name in exact or (varies and patients[name] >= _FEWEST_TO_RESAMPLE)
        figures[name] = _estimate(values, patients[name], with_interval=sound)
    return Figures(**figures)


def difference(first: Outcomes, second: Outcomes, prevalence: float) -> Figures:
    """`first` less `second`, two readings of the same images, on the same resamples."""
    minuend, subtrahend = (
        draws | predictive_values(draws, prevalence) for draws in map(_draws, (first, second))
    )
    return Figures(
        **{
            name: _estimate(
                minuend[name] - subtrahend[name],
                patients,
                with_interval=patients >= _FEWEST_TO_RESAMPLE,
            )
            for name, patients in support(first).items()
        }
    )


def _resample_weights(patient: Indices) -> Iterator[Values]:
    """How often each image is drawn in each resample, a block of resamples at a time."""
    known, patient = np.unique(patient, return_inverse=True)
    count = len(known)
    random = np.random.default_rng(SEED)
    block = max(1, _WEIGHTS_AT_ONCE // len(patient))
    for start in range(0, RESAMPLES, block):
        rows = min(block, RESAMPLES - start)
        drawn = random.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
        times = np.bincount(drawn.ravel(), minlength=rows * count).reshape(rows, count)
        yield times[:, patient].astype(np.float64)


def _draws(outcomes: Outcomes) -> dict[str, Values]:
    """Each figure on the images as they are, followed by its value in every resample."""
    blocks = [measure(outcomes, np.ones((1, len(outcomes.label))))]
    blocks += (measure(outcomes, weights) for weights in _resample_weights(outcomes.patient))
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _estimate(draws: Values, patients: int, *, with_interval: bool) -> Estimate | None:
    value = draws[0]
    if np.isnan(value):
        return None
    if not with_interval:
        return Estimate(value=value, low=None, high=None, patients=patients)
    low, high = np.nanpercentile(draws[1:], [2.5, 97.5])
    return Estimate(value=value, low=min(low, value), high=max(high, value), patients=patients)
