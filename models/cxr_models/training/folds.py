"""k-fold cross-validation by patient."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from cxr_models.chest_check import ChestCheck
from cxr_models.arrays import Floats
from cxr_models.examples import Example, Loader, identified, keys_of
from cxr_models.scoring import score
from cxr_models.training.dataset import Dataset, read_dataset
from cxr_models.training.fitting import balanced_accuracy, fit_manifest
from cxr_models.training.loop import predict
from cxr_models.training.options import (
    Progress,
    ProgressCallback,
    TrainingError,
    TrainingOptions,
    no_progress,
)
from cxr_models.training.run import Run
from cxr_models.training.splits import deal_patients, train_and_val
from cxr_models.version import CHEST_CHECK, ModelVersion


@dataclass(frozen=True)
class CrossValidation:
    """For each model and "ensemble", one figure a fold, from calibrated float models."""

    images: list[int]
    accuracy: dict[str, list[float]]
    balanced_accuracy: dict[str, list[float]]


def cross_validate(
    examples: Sequence[Example],
    load: Loader,
    out: Path,
    options: TrainingOptions,
    folds: int = 5,
    progress: ProgressCallback = no_progress,
    *,
    chest_check: Path | None = None,
) -> CrossValidation:
    """Train once for each fold, and write the result to `out/cross-validation.json`.

    Stated splits are ignored. Each fold calibrates on a part of its own training patients.
    `options.minutes` covers all folds, and the same call resumes an interrupted run.
    """
    if folds < 2:
        raise TrainingError("cross-validation needs at least 2 folds")
    examples = [replace(identified(example), split="") for example in examples]
    seen = set(options.parent.manifest.seen_patients if options.parent else ())
    if seen and any(keys_of(example) & seen for example in examples):
        raise TrainingError("the version to fine-tune has already seen some of these patients")
    hands = deal_patients(examples, folds, options.seed)
    check = ChestCheck(chest_check or (options.parent or ModelVersion.shipped()).graph(CHEST_CHECK))
    data = read_dataset(examples, load, check, options.classes, progress)
    options = replace(options, minutes=options.minutes and options.minutes / folds)
    result = CrossValidation([], {}, {})
    for fold in range(folds):

        def report(step: Progress, fold: int = fold) -> None:
            progress(replace(step, stage=f"fold {fold + 1}: {step.stage}"))

        held = data.only([e for e in examples if hands[e.patient] == fold])
        if not held:
            raise TrainingError(f"too few patients for {folds} folds")
        rest = train_and_val([e for e in examples if hands[e.patient] != fold], options.seed)
        training, val = map(data.only, rest)
        run = Run(training, val, out / "partial" / str(fold), options, report)
        result.images.append(len(held))
        for name, scores in _score_fold(run, val, held, options).items():
            right = float(np.mean(scores.argmax(1) == held.labels))
            result.accuracy.setdefault(name, []).append(right)
            balanced = balanced_accuracy(scores, held.labels)
            result.balanced_accuracy.setdefault(name, []).append(balanced)
        (out / "partial" / "so-far.json").write_text(json.dumps(asdict(result)))
    (out / "cross-validation.json").write_text(json.dumps(asdict(result), indent=1) + "\n")
    shutil.rmtree(out / "partial")
    return result


def _score_fold(
    run: Run, val: Dataset, held: Dataset, options: TrainingOptions
) -> dict[str, Floats]:
    on_val, on_held = {}, {}
    for name in options.models:
        model = run.model(name)
        on_val[name] = predict(model, name, val).numpy()
        on_held[name] = predict(model, name, held).numpy()
    ensemble, each = score(fit_manifest(on_val, val, options.sensitivity), on_held)
    return each | {"ensemble": ensemble}
