"""From trained models to the graphs that are served, and a manifest fitted to those graphs."""

import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.cresnext import CResNeXt
from cxr_models.arrays import Floats
from cxr_models.examples import keys_of
from cxr_models.export.equalising import equalised
from cxr_models.export.graph import export_classifier
from cxr_models.export.quantise import quantise, spare_the_ends
from cxr_models.export.rounding import with_rounded_weights
from cxr_models.runtime import open_graph
from cxr_models.scoring import score
from cxr_models.training.dataset import Dataset
from cxr_models.training.fitting import fit_manifest, flag_auc
from cxr_models.training.options import Progress, ProgressCallback, TrainingError, TrainingOptions
from cxr_models.version import Manifest, graph_path

_RANGE_SAMPLES = 96
#: How far quantisation may move the ensemble on the validation images.
MAX_SCORE_SHIFT = 0.02
MAX_AUC_SHIFT = 0.005


def package(
    models: Mapping[str, Classifier],
    training: Dataset,
    val: Dataset,
    folder: Path,
    options: TrainingOptions,
    progress: ProgressCallback,
) -> Manifest:
    """Write the graphs to `folder`: in 8 bits, unless that changes what they say of `val`."""
    parent = options.parent
    names = parent.manifest.models if parent else tuple(models)
    chosen = np.random.default_rng(0).permutation(len(training))[:_RANGE_SAMPLES]
    served, exact, float_graphs = {}, {}, {}
    for number, name in enumerate(names):
        progress(Progress("exporting and calibrating", number / len(names)))
        path = graph_path(folder, name)
        if name in models:
            samples = [training.cases[case].input(name) for case in chosen]
            onnx.save(export_classifier(models[name], samples[0]), path)
            exact[name], float_graphs[name] = _logits(path, name, val), path.read_bytes()
            _write_8_bit_graph(models[name], samples, path)
        elif parent:
            shutil.copyfile(parent.graph(name), path)
        served[name] = _logits(path, name, val)
    manifest = fit_manifest(served, val, options.sensitivity)
    score_shift, auc_shift = _shifts(manifest, served, served | exact, val)
    quantised = score_shift <= MAX_SCORE_SHIFT and abs(auc_shift) <= MAX_AUC_SHIFT
    if not quantised:
        for name, graph in float_graphs.items():
            graph_path(folder, name).write_bytes(graph)
        manifest = fit_manifest(served | exact, val, options.sensitivity)
    seen = {key for case in training.cases + val.cases for key in keys_of(case.example)}
    metrics = {
        "quantisation_score_shift": score_shift,
        "quantisation_auc_shift": auc_shift,
        "train_images": float(len(training)),
        "val_images": float(len(val)),
    }
    facts = {
        "data_fingerprint": hashlib.sha256(
            f"{training.fingerprint} {val.fingerprint}".encode()
        ).hexdigest(),
        "seen_patients": tuple(sorted(seen.union(parent.manifest.seen_patients if parent else ()))),
        "metrics": manifest.metrics | metrics,
        "training": options.describe() | {"weights": "int8" if quantised else "float32"},
        "parent": parent.id if parent else None,
    }
    progress(Progress("exporting and calibrating", 1))
    return manifest.model_copy(update=facts)


def _write_8_bit_graph(model: Classifier, samples: list[Floats], path: Path) -> None:
    if isinstance(model, CResNeXt):
        model = equalised(model, samples)
    quantise(export_classifier(with_rounded_weights(model, samples), samples[0]), samples, path)
    if isinstance(model, CResNeXt):  # It alone is sensitive there: a third of its error.
        spare_the_ends(path)


def _logits(path: Path, name: str, data: Dataset) -> Floats:
    graph = open_graph(path)
    logits = np.concatenate([graph(case.input(name)[None])["logits"] for case in data.cases])
    if not np.isfinite(logits).all():
        raise TrainingError(f"{name} gives non-finite scores")
    return logits


def _shifts(
    manifest: Manifest, served: Mapping[str, Floats], exact: Mapping[str, Floats], val: Dataset
) -> tuple[float, float]:
    """The mean of each image's largest change of score, and the change of the flag's AUC."""
    after, before = score(manifest, served)[0], score(manifest, exact)[0]
    score_shift = float(np.abs(after - before).max(axis=1).mean())
    return score_shift, flag_auc(after, val.labels) - flag_auc(before, val.labels)
