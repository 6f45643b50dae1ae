"""Choose a version's thresholds at a hospital that it was not trained on, and ship it.

python -m benchmarks.ship DATA VERSION

It reads one half of `external`. A threshold from `val` would suit only the training hospital.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np

from benchmarks.public_data import PublicData, chooses_thresholds, read_all
from cxr_models.findings import Threshold, with_thresholds
from cxr_models.reader import Reader
from cxr_models.training.fitting import MIN_AUC, above, auc, percentiles
from cxr_models.version import SHIPPED, ModelVersion

_SENSITIVITY = 0.8
#: Of healthy children in `val`, the share that release 0.1.0 did not flag. `external` has none.
_CHILD_SPECIFICITY = 0.76
#: Of chests with an opacity that is not COVID-19, the share in which it must not be named.
_KIND_SPECIFICITY = 0.99
_TRITON = Path(__file__).parents[1] / "triton_repo"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("version", type=Path)
    arguments = parser.parse_args()
    version, replaced = ModelVersion.open(arguments.version), ModelVersion.shipped().id
    chests, reader = PublicData(arguments.data).chests(), Reader(version)
    readings = read_all(reader, list(filter(chooses_thresholds, chests)))
    children = [c for c in chests if c.split == "val" and c.age_group == "child"]
    healthy_children = read_all(reader, [c for c in children if c.labels.get("abnormal") is False])
    healthy = np.array([chest.labels.get("abnormal") is False for chest in readings])
    thresholds, expected = {}, {}
    for finding in version.manifest.findings:
        key, fitted = finding.key, finding.threshold
        scores = np.array([reading.scores[key] for reading in readings.values()])
        present = np.array([chest.labels[key] for chest in readings])
        expected[key] = percentiles(scores[~present])
        if finding.parent:
            ill = np.array([chest.labels[finding.parent] for chest in readings])
            thresholds[key] = Threshold.at(max(fitted.flag, above(scores[ill], _KIND_SPECIFICITY)))
        else:
            # Collapse and masses are opacities too, so that finding is judged against the healthy.
            judged = present | healthy | (key != "pneumonia")
            if (shown := auc(scores[judged], present[judged].astype(np.float32))) < MIN_AUC:
                raise SystemExit(f"{key} has an AUC of {shown:.3f} there, which is too low to ship")
            lowest = np.quantile(scores[present], 1 - _SENSITIVITY, method="lower")
            flag = float(np.floor(lowest * 1e3) / 1e3)
            if not finding.adults_only:
                young = np.array([reading.scores[key] for reading in healthy_children.values()])
                flag = max(flag, above(young, _CHILD_SPECIFICITY))
            thresholds[key] = Threshold(flag=flag, high=max(flag, fitted.high))
    # Those on `val` were measured at its own thresholds.
    stale = ("_sensitivity", "_specificity")
    changes = {
        "findings": with_thresholds(version.manifest.findings, thresholds),
        "expected_scores": expected,
        "metrics": {k: v for k, v in version.manifest.metrics.items() if not k.endswith(stale)},
    }
    shutil.copytree(version.folder, SHIPPED, dirs_exist_ok=True)
    shipped = ModelVersion.seal(SHIPPED, version.manifest.model_copy(update=changes))
    for config in _TRITON.glob("*/config.pbtxt"):
        config.write_text(config.read_text().replace(replaced, shipped.id))
    print(shipped.id, thresholds)


if __name__ == "__main__":
    main()
