"""Calibration, ensemble weights and thresholds, all fitted on validation images."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.metrics import recall_score, roc_auc_score

from cxr_models.classes import CLASSES, Floats
from cxr_models.scoring import calibrate, log_odds, score
from cxr_models.training.dataset import Dataset
from cxr_models.version import Calibration, Manifest, Thresholds

#: How strongly the ensemble's weights are held to equal, in nats over the whole validation set.
_EQUAL_WEIGHTS_PRIOR = 5.0
#: With fewer adults who do not have COVID-19, its specificity is unknown and it is never named.
_MIN_WITHOUT_COVID19 = 30
_MIN_SICK_OF_AN_AGE = 30


def fit_manifest(logits: Mapping[str, Floats], val: Dataset, sensitivity: float) -> Manifest:
    """The fitted parts of a manifest, from each model's logits on `val`."""
    classes = CLASSES[: next(iter(logits.values())).shape[1]]
    calibration = {name: _platt(log_odds(values), val.labels) for name, values in logits.items()}
    odds = np.stack([calibrate(log_odds(logits[n]), calibration[n]) for n in logits], axis=-1)
    flagged = val.labels > 0
    free = minimize(
        lambda w: _log_loss(odds[:, 0] @ softmax(w), flagged) + _EQUAL_WEIGHTS_PRIOR * w @ w,
        np.zeros(len(logits)),
    ).x
    manifest = Manifest(
        classes=classes,
        calibration=calibration,
        ensemble_weights=dict(zip(logits, softmax(free).tolist(), strict=True)),
        ensemble_calibration=_platt(odds @ softmax(free), val.labels),
        thresholds=Thresholds(flag=0.5, covid19=1),
    )
    scores, each = score(manifest, logits)
    thresholds = Thresholds(
        flag=_flag_bar(scores, val, sensitivity), covid19=_covid19_bar(scores, val)
    )
    metrics = _metrics(scores, val.labels, "") | {
        "sensitivity": float(np.mean(1 - scores[flagged, 0] >= thresholds.flag)),
        "specificity": float(np.mean(1 - scores[~flagged, 0] < thresholds.flag)),
    }
    for name, values in each.items():
        metrics |= _metrics(values, val.labels, f"{name}_")
    return manifest.model_copy(update={"thresholds": thresholds, "metrics": metrics})


def _log_loss(odds: Floats, truth: NDArray[np.bool_]) -> float:
    return float(np.logaddexp(0, np.where(truth, -odds, odds)).sum())


def _platt(odds: Floats, labels: NDArray[np.int64]) -> Calibration:
    sick = labels > 0
    scale, bias = zip(_line(odds[:, 0], sick), _line(odds[sick, 1], labels[sick] == 2), strict=True)
    return Calibration(scale=scale, bias=bias)


def _line(odds: Floats, truth: NDArray[np.bool_]) -> tuple[float, float]:
    """The pull toward no change keeps a handful of cases from giving an extreme or reversed fit."""
    if truth.all() or not truth.any():
        return 1.0, 0.0
    log_scale, bias = minimize(
        lambda p: _log_loss(odds.astype(float) * np.exp(p[0]) + p[1], truth) + p @ (p * [2, 0.5]),
        np.zeros(2),
    ).x
    return float(np.exp(log_scale)), float(bias)


def _flag_bar(scores: Floats, val: Dataset, sensitivity: float) -> float:
    """Adults and children must each reach the aim, or the easier group would hide the other."""
    sick = val.labels > 0
    ages = [sick & val.children, sick & ~val.children]
    groups = [sick, *(group for group in ages if group.sum() >= _MIN_SICK_OF_AN_AGE)]
    bar = min(np.quantile(scores[g, 1:].sum(1), 1 - sensitivity, method="lower") for g in groups)
    # Rounded down to what a report shows, so that the sensitivity is still met.
    return float(max(np.floor(bar * 1e3), 1) / 1e3)  # Zero would flag every image.


def _covid19_bar(scores: Floats, val: Dataset) -> float:
    without = (val.labels != 2) & ~val.children
    if without.sum() < _MIN_WITHOUT_COVID19 or not (val.labels == 2).any():
        return 1.0
    bars = [0.5, np.quantile(scores[without, 2], 0.99, method="higher")]
    # Negatives from a source that has no COVID-19 are easy, as the source gives them away. Those
    # that share a source with it show what another hospital will see.
    alike = without & np.isin(val.sources, val.sources[val.labels == 2])
    if alike.any():
        bars.append(np.quantile(scores[alike, 2], 0.9, method="higher"))
    return min(1.0, float(np.floor(max(bars) * 1e3) + 1) / 1e3)


def balanced_accuracy(scores: Floats, labels: NDArray[np.int64]) -> float:
    return float(recall_score(labels, scores.argmax(1), labels=np.unique(labels), average="macro"))


def flag_auc(scores: Floats, labels: NDArray[np.int64]) -> float:
    return float(roc_auc_score(labels > 0, -scores[:, 0]))


def _metrics(scores: Floats, labels: NDArray[np.int64], prefix: str) -> dict[str, float]:
    return {
        f"{prefix}balanced_accuracy": balanced_accuracy(scores, labels),
        f"{prefix}flag_auc": flag_auc(scores, labels),
    }
