"""From labelled examples to a sealed model version."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from cxr_models.architectures.classifier import Classifier
from cxr_models.chest_check import ChestCheck
from cxr_models.classes import Floats
from cxr_models.examples import Example, Loader, patient_key
from cxr_models.export.graph import export_classifier
from cxr_models.export.quantise import quantise
from cxr_models.runtime import Graph
from cxr_models.scoring import score
from cxr_models.training.dataset import Dataset, read_dataset
from cxr_models.training.fitting import fit_manifest, flag_auc
from cxr_models.training.loop import predict
from cxr_models.training.options import (
    Progress,
    ProgressCallback,
    TrainingError,
    TrainingOptions,
    no_progress,
)
from cxr_models.training.run import Run
from cxr_models.training.splits import train_and_val
from cxr_models.version import CHEST_CHECK, Manifest, ModelVersion, graph_path

_RANGE_SAMPLES = 96
#: How far quantisation may move the ensemble on the validation images.
MAX_SCORE_SHIFT = 0.02
MAX_AUC_SHIFT = 0.005


def train(
    examples: Sequence[Example],
    load: Loader,
    out: Path,
    options: TrainingOptions,
    progress: ProgressCallback = no_progress,
    *,
    chest_check: Path | None = None,
) -> ModelVersion:
    """Train a version into `out`, which appears only when it is complete.

    Until then checkpoints lie in `<out>.partial`, and the same call resumes from them. The chest
    check is the parent's, or the shipped version's, unless its graph is given.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise TrainingError(f"{out} already exists")
    chest_check = chest_check or (options.parent or ModelVersion.shipped()).graph(CHEST_CHECK)
    for_training, for_val = train_and_val(examples, options.seed)
    used = for_training + for_val
    data = read_dataset(used, load, ChestCheck(chest_check), options.classes, progress)
    training, val = data.only(for_training), data.only(for_val)

    work = out.with_name(out.name + ".partial")
    run = Run(training, val, work, options, progress)
    staged = work / "version"
    staged.mkdir(exist_ok=True)
    shutil.copyfile(chest_check, graph_path(staged, CHEST_CHECK))
    models = {name: run.model(name) for name in options.models}
    manifest = package(models, training, val, staged, options, progress)
    manifest.metrics["declined_images"] = len(used) - len(data)
    ModelVersion.seal(staged, manifest)
    staged.replace(out)
    shutil.rmtree(work)
    return ModelVersion.open(out)


def package(
    models: Mapping[str, Classifier],
    training: Dataset,
    val: Dataset,
    folder: Path,
    options: TrainingOptions,
    progress: ProgressCallback,
) -> Manifest:
    """Write the 8-bit graphs to `folder`, and fit a manifest to what those graphs say of `val`."""
    parent = options.parent
    names = parent.manifest.models if parent else tuple(models)
    chosen = np.random.default_rng(0).permutation(len(training))[:_RANGE_SAMPLES]
    served, unquantised = {}, {}
    for number, name in enumerate(names):
        progress(Progress("exporting and calibrating", number / len(names)))
        path = graph_path(folder, name)
        if name in models:
            unquantised[name] = predict(models[name], name, val).numpy()
            samples = [training.cases[case].input(name) for case in chosen]
            quantise(export_classifier(models[name], samples[0]), samples, path)
        elif parent:
            shutil.copyfile(parent.graph(name), path)
        graph = Graph(path)
        served[name] = np.concatenate([graph(c.input(name)[None])["logits"] for c in val.cases])
        if not np.isfinite(served[name]).all():
            raise TrainingError(f"{name} gives non-finite scores")
    manifest = fit_manifest(served, val, options.sensitivity)
    seen = {patient_key(case.example.patient) for case in training.cases + val.cases}
    facts = {
        "data_fingerprint": hashlib.sha256(
            f"{training.fingerprint} {val.fingerprint}".encode()
        ).hexdigest(),
        "seen_patients": tuple(sorted(seen.union(parent.manifest.seen_patients if parent else ()))),
        "metrics": manifest.metrics
        | _quantisation_shift(manifest, served, served | unquantised, val)
        | {"train_images": float(len(training)), "val_images": float(len(val))},
        "training": options.describe(),
        "parent": parent.id if parent else None,
    }
    progress(Progress("exporting and calibrating", 1))
    return manifest.model_copy(update=facts)


def _quantisation_shift(
    manifest: Manifest, served: Mapping[str, Floats], exact: Mapping[str, Floats], val: Dataset
) -> dict[str, float]:
    after, before = score(manifest, served)[0], score(manifest, exact)[0]
    return {
        "quantisation_score_shift": float(np.abs(after - before).max(axis=1).mean()),
        "quantisation_auc_shift": flag_auc(after, val.labels) - flag_auc(before, val.labels),
    }
