"""Calibration and thresholds, fitted on validation images."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from cxr_models.arrays import Floats
from cxr_models.findings import Finding, Threshold
from cxr_models.scoring import calibrate, log_odds, score
from cxr_models.training.dataset import Dataset, has_both
from cxr_models.version.manifest import Calibration, Manifest

type Scores = NDArray[np.float64]

#: A further finding starts switched off unless `val` shows this AUC, on this many chests with it.
MIN_AUC, _MIN_TO_JUDGE = 0.88, 10
#: With fewer chests that do not have a kind, its specificity is unknown and it is never named.
_MIN_WITHOUT_KIND = 30
_MIN_ILL_OF_AN_AGE = 30
#: Of the chests without a finding, the share that lies below the high band.
_HIGH_SPECIFICITY = 0.97


def fit_manifest(
    draft: Manifest,
    outputs: Mapping[str, Floats],
    val: Dataset,
    sensitivity: float,
    findings: tuple[Finding, ...],
) -> Manifest:
    """Fit `findings` from each network's output on `val`. One with no labels stays as drafted."""
    labelled = {each.key: each for each in findings if has_both(labels_for(each, val))}
    for finding in labelled.values():
        draft = _calibrated(draft, outputs, val, finding)
    scores, by_network = score(draft, outputs)
    fitted, expected = [], dict(draft.expected_scores)
    metrics: dict[str, float] = {}
    for finding in draft.findings:
        if (key := finding.key) in labelled:
            labels = labels_for(finding, val)
            threshold = _threshold(finding, scores[key], labels, val, sensitivity)
            metrics |= {
                f"{key}_auc": auc(scores[key], labels),
                f"{key}_sensitivity": float(np.mean(scores[key][labels == 1] >= threshold.flag)),
                f"{key}_specificity": float(np.mean(scores[key][labels == 0] < threshold.flag)),
            }
            for name, own in by_network.items():
                if key in own:
                    metrics[f"{key}_auc_{name}"] = auc(own[key], labels)
            shown = (labels == 1).sum() >= _MIN_TO_JUDGE and metrics[f"{key}_auc"] >= MIN_AUC
            enabled = bool(finding.threshold.enabled or shown)
            threshold = threshold.model_copy(update={"enabled": enabled})
            finding = finding.model_copy(update={"threshold": threshold})
            expected[key] = percentiles(scores[key][labels == 0])
        fitted.append(finding)
    changes = {"findings": tuple(fitted), "metrics": metrics, "expected_scores": expected}
    return draft.model_copy(update=changes)


def labels_for(finding: Finding, data: Dataset) -> Floats:
    """The labels that a finding is judged by: NaN also where it is not looked for."""
    labels = data.labels(finding.key) if finding.parent else data.comparable_labels(finding.key)
    return np.where(data.children & finding.adults_only, np.float32("nan"), labels)


def auc(scores: Scores, labels: Floats) -> float:
    """Over the chests whose label is known."""
    known = ~np.isnan(labels)
    return float(roc_auc_score(labels[known], scores[known]))


def percentiles(scores: Scores) -> tuple[float, ...]:
    """As `Manifest.expected_scores` holds them."""
    return tuple(np.percentile(scores, np.arange(5, 100, 5)).round(5).tolist())


def _calibrated(
    draft: Manifest, outputs: Mapping[str, Floats], val: Dataset, finding: Finding
) -> Manifest:
    """Networks get equal weights, since fitted ones follow `val`'s hospital and not the next."""
    key, labels = finding.key, labels_for(finding, val)
    if finding.parent:
        labels = np.where(val.labels(finding.parent) == 1, labels, np.float32("nan"))
    networks, calibrated = dict(draft.networks), []
    scoring = {name: network for name, network in networks.items() if key in network.outputs}
    for name, network in scoring.items():
        odds = log_odds(outputs[name], network.activation)[:, network.outputs[key].index]
        fitted = {"calibration": (platt := _platt(odds, labels)), "weight": 1 / len(scoring)}
        own = network.outputs | {key: network.outputs[key].model_copy(update=fitted)}
        networks[name] = network.model_copy(update={"outputs": own})
        calibrated.append(calibrate(odds, platt))
    ensemble = draft.calibration | {key: _platt(np.mean(calibrated, axis=0), labels)}
    return draft.model_copy(update={"networks": networks, "calibration": ensemble})


def _platt(odds: Scores, labels: Floats) -> Calibration:
    """The pull toward no change keeps a few chests from giving an extreme or reversed fit."""
    if not has_both(labels):
        return Calibration()
    known = ~np.isnan(labels)
    odds, sign = odds[known], 1 - 2 * labels[known]

    def loss(line: Scores) -> float:
        errors = np.logaddexp(0, sign * (odds * np.exp(line[0]) + line[1]))
        return float(errors.sum() + line @ (line * [2, 0.5]))

    log_scale, bias = minimize(loss, np.zeros(2)).x
    return Calibration(scale=float(np.exp(log_scale)), bias=float(bias))


def _threshold(
    finding: Finding, scores: Scores, labels: Floats, val: Dataset, sensitivity: float
) -> Threshold:
    if finding.parent:
        return Threshold.at(_kind_threshold(scores, labels, val))
    # Adults and children must each reach the aim, or the easier group would hide the other.
    ill = labels == 1
    ages = [ill & val.children, ill & ~val.children]
    groups = [ill, *(group for group in ages if group.sum() >= _MIN_ILL_OF_AN_AGE)]
    lowest = min(np.quantile(scores[group], 1 - sensitivity, method="lower") for group in groups)
    # Rounded down to what a report shows, so that the sensitivity is still met.
    flag = float(np.clip(np.floor(lowest * 1e3), 1, 999) / 1e3)
    return Threshold(flag=flag, high=max(flag, above(scores[labels == 0], _HIGH_SPECIFICITY)))


def _kind_threshold(scores: Scores, labels: Floats, val: Dataset) -> float:
    without = labels == 0
    if without.sum() < _MIN_WITHOUT_KIND:
        return 1.0
    bars = [0.5, above(scores[without], 0.99)]
    # Negatives from a source that never has this kind are easy, as the source gives them away.
    # Those that share a source with it show what another hospital will see.
    alike = without & np.isin(val.sources, val.sources[labels == 1])
    if alike.any():
        bars.append(above(scores[alike], 0.9))
    return max(bars)


def above(scores: Scores, share: float) -> float:
    """The least threshold of three decimals that `share` of the scores lie below."""
    return min(1.0, float(np.floor(np.quantile(scores, share, method="higher") * 1e3) + 1) / 1e3)
