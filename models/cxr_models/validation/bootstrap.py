"""95% intervals from resampling whole patients, whose images are not independent."""

from collections.abc import Iterator

import numpy as np

from cxr_models.validation.metrics import Indices, Outcomes, Values, measure, predictive_values
from cxr_models.validation.results import Estimate, Figures

RESAMPLES = 2000
SEED = 0
_WEIGHTS_AT_ONCE = 2_000_000


def estimate(outcomes: Outcomes, prevalence: float) -> Figures:
    draws = _draws(outcomes)
    for name, (_, among) in outcomes.proportions().items():
        share = draws[name][0]
        if share in (0, 1):
            # Every resample of 5 out of 5 is 5 out of 5, which would claim certainty. These are
            # the quantiles of Beta(patients, 1), whose 2.5th is the exact (Clopper-Pearson) limit.
            spread = np.linspace(0, 1, RESAMPLES) ** (1 / outcomes.patients(among))
            spread = np.random.default_rng([SEED, *name.encode()]).permutation(spread)
            draws[name][1:] = spread if share else 1 - spread
    draws |= predictive_values(draws, prevalence)
    return Figures(**{name: _estimate(values) for name, values in draws.items()})


def difference(first: Outcomes, second: Outcomes, prevalence: float) -> Figures:
    """`first` less `second`, two readings of the same images, on the same resamples."""
    minuend, subtrahend = (
        draws | predictive_values(draws, prevalence) for draws in map(_draws, (first, second))
    )
    return Figures(
        **{name: _estimate(minuend[name] - subtrahend[name], paired=True) for name in minuend}
    )


def resample_weights(patient: Indices) -> Iterator[Values]:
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
    blocks += (measure(outcomes, weights) for weights in resample_weights(outcomes.patient))
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _estimate(draws: Values, *, paired: bool = False) -> Estimate | None:
    value, resampled = draws[0], draws[1:][~np.isnan(draws[1:])]
    if np.isnan(value):
        return None
    low, high = np.percentile(resampled, [2.5, 97.5])
    if np.isclose(low, high) and not paired:
        return Estimate(value=value, low=None, high=None)
    return Estimate(value=value, low=min(low, value), high=max(high, value))
