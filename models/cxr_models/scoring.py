"""From the networks' outputs to a calibrated score for each finding."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from cxr_models.arrays import Floats
from cxr_models.version.manifest import Activation, Calibration, Manifest

#: By finding, a number for each image.
type ByFinding = dict[str, NDArray[np.float64]]
_TINY = 1e-12


def score(
    manifest: Manifest, outputs: Mapping[str, Floats]
) -> tuple[ByFinding, dict[str, ByFinding]]:
    """The ensemble's scores and each network's, from each network's [images, K] output."""
    pooled: ByFinding = {}
    by_network = {}
    for name, network in manifest.networks.items():
        odds, own = log_odds(outputs[name], network.activation), {}
        for key, output in network.outputs.items():
            own[key] = calibrate(odds[:, output.index], output.calibration)
            pooled[key] = pooled.get(key, 0) + output.weight * own[key]
        by_network[name] = _probabilities(manifest, own)
    for key, calibration in manifest.calibration.items():
        pooled[key] = calibrate(pooled[key], calibration)
    return _probabilities(manifest, pooled), by_network


def log_odds(output: Floats, activation: Activation) -> NDArray[np.float64]:
    """A network's [images, K] output as log-odds."""
    values = output.astype(np.float64)
    match activation:
        case Activation.SIGMOID:
            return values
        case Activation.NESTED:
            any_kind = np.logaddexp.reduce(values[:, 1:], axis=1) - values[:, 0]
            return np.column_stack([any_kind, values[:, -1] - values[:, 1]])
        case Activation.SOFTMAX:
            values = np.exp(values - np.logaddexp.reduce(values, axis=1, keepdims=True))
    values = values.clip(_TINY, 1 - _TINY)
    return np.log(values) - np.log1p(-values)


def calibrate(odds: NDArray[np.float64], calibration: Calibration) -> NDArray[np.float64]:
    """Apply Platt scaling."""
    return odds * calibration.scale + calibration.bias


def _probabilities(manifest: Manifest, odds: ByFinding) -> ByFinding:
    scores: ByFinding = {}
    for finding in manifest.findings:
        if finding.key in odds:
            given_parent = (np.tanh(odds[finding.key] / 2) + 1) / 2
            scores[finding.key] = given_parent * scores.get(finding.parent or "", 1)
    return scores
