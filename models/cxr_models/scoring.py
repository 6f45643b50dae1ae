"""From logits to calibrated scores, and from scores to the triage decision."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from cxr_models.classes import Floats
from cxr_models.version import Calibration, Manifest, Thresholds

type Finding = Literal["none", "pneumonia", "covid19"]


def log_odds(logits: Floats) -> Floats:
    """Of any pneumonia against none, and of covid19 against other pneumonia, on the last axis.

    The two are calibrated apart. The second leans on where an image came from, and a bias on the
    covid19 logit would carry that into the flag.
    """
    flag = np.logaddexp.reduce(logits[..., 1:], axis=-1) - logits[..., 0]
    return np.stack([flag, logits[..., -1] - logits[..., 1]], axis=-1)


def calibrate(odds: Floats, calibration: Calibration) -> Floats:
    return np.asarray(odds * calibration.scale + calibration.bias)


def class_scores(odds: Floats, classes: int) -> Floats:
    """A score for each of CLASSES. With two classes, covid19 scores zero."""
    flag, covid19 = np.moveaxis((np.tanh(odds / 2) + 1) / 2, -1, 0)
    covid19 = covid19 * flag * (classes == 3)
    return np.stack([1 - flag, flag - covid19, covid19], axis=-1)


def score(manifest: Manifest, logits: Mapping[str, Floats]) -> tuple[Floats, dict[str, Floats]]:
    """The ensemble's scores and each model's. Classes lie on the last axis."""
    odds = {n: calibrate(log_odds(logits[n]), manifest.calibration[n]) for n in manifest.models}
    pooled = np.sum([manifest.ensemble_weights[n] * odds[n] for n in odds], axis=0)
    classes = len(manifest.classes)
    ensemble = class_scores(calibrate(pooled, manifest.ensemble_calibration), classes)
    return ensemble, {name: class_scores(values, classes) for name, values in odds.items()}


def decide(scores: Mapping[str, float], thresholds: Thresholds, child: bool) -> Finding:
    if scores["pneumonia"] + scores["covid19"] < thresholds.flag:
        return "none"
    covid19 = scores["covid19"]
    named = thresholds.covid19 <= covid19 and thresholds.covid19 < 1 and covid19 > 0
    return "covid19" if named and not child else "pneumonia"
