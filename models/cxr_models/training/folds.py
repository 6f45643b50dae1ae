"""k-fold cross-validation by patient."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from sklearn.metrics import accuracy_score, recall_score

from cxr_models.chest_check import ChestCheck
from cxr_models.classes import class_of, class_scores
from cxr_models.examples import Example, Loader, identified, keys_of
from cxr_models.scoring import ByFinding, score
from cxr_models.training.dataset import Dataset, read_dataset
from cxr_models.training.fitting import fit_manifest
from cxr_models.training.loop import predict
from cxr_models.training.options import (
    Progress,
    ProgressCallback,
    TrainingError,
    TrainingOptions,
    no_progress,
)
from cxr_models.training.packaging import draft_manifest
from cxr_models.training.run import Run
from cxr_models.training.splits import divide_patients, train_and_val
from cxr_models.version import SHIPPED, graph_path
from cxr_models.version.manifest import CHEST_CHECK


@dataclass(frozen=True)
class CrossValidation:
    """For each network and "ensemble", one figure a fold, on the classes that papers report."""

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

    Stated splits but "external" are ignored. A fold calibrates on some of its training patients.
    `options.minutes` covers all folds, and the same call resumes an interrupted run.
    """
    if folds < 2:
        raise TrainingError("cross-validation needs at least 2 folds")
    examples = [
        replace(identified(example), split="")
        for example in examples
        if example.split != "external"
    ]
    seen = set(options.parent.manifest.seen_patients if options.parent else ())
    if seen and any(keys_of(example) & seen for example in examples):
        raise TrainingError("the version to fine-tune has already seen some of these patients")
    parts = divide_patients(examples, folds, options.seed)
    check = ChestCheck(chest_check or graph_path(SHIPPED, CHEST_CHECK))
    data = read_dataset(examples, load, check, progress)
    options = replace(options, minutes=options.minutes and options.minutes / folds)
    result = CrossValidation([], {}, {})
    for fold in range(folds):

        def report(step: Progress, fold: int = fold) -> None:
            progress(replace(step, stage=f"fold {fold + 1}: {step.stage}"))

        held = data.only([e for e in examples if parts[e.patient] == fold])
        if not held:
            raise TrainingError(f"too few patients for {folds} folds")
        rest = train_and_val([e for e in examples if parts[e.patient] != fold], options.seed)
        training, val = map(data.only, rest)
        run = Run(training, val, out / "partial" / str(fold), options, report)
        result.images.append(len(held))
        for name, scores in _score_fold(run, val, held, options).items():
            truth, answers = _classes(held, scores, run)
            balanced = recall_score(truth, answers, labels=sorted({*truth}), average="macro")
            result.accuracy.setdefault(name, []).append(float(accuracy_score(truth, answers)))
            result.balanced_accuracy.setdefault(name, []).append(float(balanced))
        (out / "partial" / "so-far.json").write_text(json.dumps(asdict(result)))
    (out / "cross-validation.json").write_text(json.dumps(asdict(result), indent=1) + "\n")
    shutil.rmtree(out / "partial")
    return result


def _score_fold(
    run: Run, val: Dataset, held: Dataset, options: TrainingOptions
) -> dict[str, ByFinding]:
    on_val, on_held = {}, {}
    for name in options.models:
        model, recipe = run.model(name), run.plans[name].input
        on_val[name] = predict(model, recipe, val).numpy()
        on_held[name] = predict(model, recipe, held).numpy()
    draft = draft_manifest(run.findings, options)
    manifest = fit_manifest(draft, on_val, val, options.sensitivity, run.findings)
    ensemble, each = score(manifest, on_held)
    return each | {"ensemble": ensemble}


def _classes(held: Dataset, scores: ByFinding, run: Run) -> tuple[list[str], list[str]]:
    """The true class and the likeliest, of each chest whose labels settle one."""
    truth, answers = [], []
    for at, chest in enumerate(held.chests):
        labels = {
            f.key: chest.example.labels[f.key]
            for f in run.findings
            if f.key in chest.example.labels
        }
        if name := class_of(labels):
            shares = class_scores({key: values[at] for key, values in scores.items()})
            truth.append(name)
            answers.append(max(shares, key=shares.__getitem__))
    if not truth:
        raise TrainingError("cross-validation needs labels that give a class")
    return truth, answers
