"""95% intervals from resampling whole patients, whose images are not independent."""

from collections.abc import Callable, Iterator

import numpy as np

from cxr_models.validation.metrics import Indices, Outcomes, Values, predictive_values
from cxr_models.validation.results import Estimate, Figures

#: Each figure on the images as they are, followed by its value in every resample.
type Draws = dict[str, Values]

RESAMPLES = 2000
SEED = 0
#: Resampling fewer patients than this gives intervals that are far too narrow.
_FEWEST_TO_RESAMPLE = 10
_WEIGHTS_AT_ONCE = 2_000_000


def estimate(outcomes: Outcomes, prevalence: float) -> Figures:
    """Every figure of one finding, with its interval."""
    return _figures(resample(outcomes.patient, outcomes.measure), outcomes.support(), prevalence)


def paired(
    first: Outcomes, second: Outcomes, prevalence: float
) -> tuple[Figures, Figures, Figures]:
    """Two readings of the same images, and the first less the second on the same resamples."""
    patients = first.support()
    both = [resample(first.patient, each.measure) for each in (first, second)]
    a, b = (draws | predictive_values(draws, prevalence) for draws in both)
    change = {name: interval(a[name] - b[name], patients[name], even_if_flat=True) for name in a}
    return (
        _figures(both[0], patients, prevalence),
        _figures(both[1], patients, prevalence),
        Figures(**change),
    )


def resample(patient: Indices, measure: Callable[[Values], Draws]) -> Draws:
    """Measure the images as they are, and then in each seeded resample."""
    blocks = [measure(np.ones((1, len(patient)))), *map(measure, _resample_weights(patient))]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def interval(draws: Values, patients: int, *, even_if_flat: bool = False) -> Estimate | None:
    """A figure, with an interval if there are patients enough and the resamples vary."""
    varies = even_if_flat or len(np.unique(draws[~np.isnan(draws)].round(12))) > 1
    return _estimate(draws, patients, with_interval=varies and patients >= _FEWEST_TO_RESAMPLE)


def _figures(draws: Draws, patients: dict[str, int], prevalence: float) -> Figures:
    random, exact = np.random.default_rng(SEED), {}
    for name in ("sensitivity", "specificity"):
        if (value := draws[name][0]) in (0, 1):
            # Every resample of 5 out of 5 is 5 out of 5, which would claim certainty. These are the
            # quantiles of Beta(patients, 1), whose 2.5th is the exact (Clopper-Pearson) limit.
            spread = random.permutation(np.linspace(0, 1, RESAMPLES) ** (1 / patients[name]))
            exact[name] = np.append(value, spread if value else 1 - spread)
    draws = draws | exact | predictive_values(draws | exact, prevalence)
    return Figures(
        **{name: interval(values, patients[name]) for name, values in draws.items()}
        | {name: _estimate(exact[name], patients[name], with_interval=True) for name in exact}
    )


def _resample_weights(patient: Indices) -> Iterator[Values]:
    """How often each image is drawn in each resample, a block of resamples at a time."""
    known, patient = np.unique(patient, return_inverse=True)
    if not (count := len(known)):
        return
    random = np.random.default_rng(SEED)
    block = max(1, _WEIGHTS_AT_ONCE // len(patient))
    for start in range(0, RESAMPLES, block):
        rows = min(block, RESAMPLES - start)
        drawn = random.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
        times = np.bincount(drawn.ravel(), minlength=rows * count).reshape(rows, count)
        yield times[:, patient].astype(np.float64)


def _estimate(draws: Values, patients: int, *, with_interval: bool) -> Estimate | None:
    value = draws[0]
    if np.isnan(value):
        return None
    if not with_interval:
        return Estimate(value=value, low=None, high=None, patients=patients)
    low, high = np.nanpercentile(draws[1:], [2.5, 97.5])
    return Estimate(value=value, low=min(low, value), high=max(high, value), patients=patients)
