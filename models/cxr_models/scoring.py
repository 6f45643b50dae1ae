"""From logits to calibrated scores, and from scores to the triage decision."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from cxr_models.classes import Floats
from cxr_models.version import Calibration, Manifest, Thresholds

Finding: TypeAlias = Literal["none", "pneumonia", "covid19"]


def softmax(logits: Floats) -> Floats:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))


def calibrate(logits: Floats, calibration: Calibration) -> Floats:
    return np.asarray(calibration.scale * logits + calibration.bias)


def score(manifest: Manifest, logits: Mapping[str, Floats]) -> tuple[Floats, dict[str, Floats]]:
    """The ensemble's scores and each model's. Classes lie on the last axis."""
    calibrated = {n: calibrate(logits[n], manifest.calibration[n]) for n in manifest.models}
    pooled = np.sum([manifest.ensemble_weights[n] * calibrated[n] for n in calibrated], axis=0)
    ensemble = softmax(calibrate(pooled, manifest.ensemble_calibration))
    return ensemble, {name: softmax(values) for name, values in calibrated.items()}


def decide(scores: Mapping[str, float], thresholds: Thresholds, child: bool) -> Finding:
    if scores["pneumonia"] + scores["covid19"] < thresholds.flag:
        return "none"
    covid19 = scores["covid19"]
    named = thresholds.covid19 <= covid19 and thresholds.covid19 < 1 and covid19 > 0
    return "covid19" if named and not child else "pneumonia"
