"""From trained networks to the graphs that are served, and a manifest fitted to those graphs."""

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
from cxr_models.export.quantise import quantise, unround_first_and_last_inputs
from cxr_models.export.rounding import with_rounded_weights
from cxr_models.findings import Finding
from cxr_models.runtime import open_graph
from cxr_models.scoring import score
from cxr_models.training.catalogue import NOT_IN_THE_LUNGS
from cxr_models.training.dataset import Dataset
from cxr_models.training.fitting import auc, fit_manifest, labels_for
from cxr_models.training.options import (
    MODEL_NAMES,
    Progress,
    ProgressCallback,
    TrainingError,
    TrainingOptions,
)
from cxr_models.training.recipes import plans
from cxr_models.version import graph_path
from cxr_models.version.manifest import Manifest, Network, Output

_RANGE_SAMPLES = 96
#: How far quantisation may move the ensemble on the validation images, for any finding.
MAX_SCORE_SHIFT = 0.02
MAX_AUC_SHIFT = 0.005


def draft_manifest(findings: tuple[Finding, ...], options: TrainingOptions) -> Manifest:
    """The parent's manifest, if there is one, with the networks in training scoring `findings`."""
    earlier = options.parent.manifest if options.parent else None
    networks, planned = dict(earlier.networks if earlier else {}), plans(options)
    for name in options.models:
        outputs = {}
        for index, finding in enumerate(findings):
            new = Output(
                index=index, heat=not finding.parent and finding.key not in NOT_IN_THE_LUNGS
            )
            kept = networks[name].outputs.get(finding.key, new) if earlier else new
            outputs[finding.key] = kept.model_copy(update={"index": index})
        networks[name] = Network(input=planned[name].input, heat_output="cam", outputs=outputs)
    declared = list(earlier.findings if earlier else findings[:1])
    for finding in findings:
        if finding.key not in (each.key for each in declared):  # Off, until `val` vouches for it.
            off = finding.threshold.model_copy(update={"enabled": bool(finding.parent)})
            declared.append(finding.model_copy(update={"threshold": off}))
    return Manifest(
        findings=tuple(declared),
        networks=networks,
        calibration=earlier.calibration if earlier else {},
        expected_scores=earlier.expected_scores if earlier else {},
    )


def package(
    models: Mapping[str, Classifier],
    findings: tuple[Finding, ...],
    training: Dataset,
    val: Dataset,
    folder: Path,
    options: TrainingOptions,
    progress: ProgressCallback,
) -> Manifest:
    """Write the graphs to `folder`: in 8 bits, unless that changes what they say of `val`."""
    parent, draft = options.parent, draft_manifest(findings, options)
    chosen = np.random.default_rng(0).permutation(len(training))[:_RANGE_SAMPLES]
    served, exact, float_graphs = {}, {}, {}
    for number, (name, network) in enumerate(draft.networks.items()):
        progress(Progress("exporting and calibrating", number / len(draft.networks)))
        path = graph_path(folder, name)
        if name in models:
            samples = [training.chests[at].input(network.input) for at in chosen]
            onnx.save(export_classifier(models[name], samples[0]), path)
            exact[name], float_graphs[name] = _outputs(path, network, val), path.read_bytes()
            _write_8_bit_graph(models[name], samples, path)
        elif parent:
            shutil.copyfile(parent.graph(name), path)
        if name in MODEL_NAMES:
            served[name] = _outputs(path, network, val)
        else:  # A site's own network shares no finding with these, and is not fitted again.
            width = 1 + max(output.index for output in network.outputs.values())
            served[name] = np.zeros((len(val), width), np.float32)
    # A kind's score includes its parent's, which is unknown here if a site's own network gives it.
    findings = tuple(each for each in findings if each.parent in (None, *(f.key for f in findings)))
    manifest = fit_manifest(draft, served, val, options.sensitivity, findings)
    shifts = _shifts(manifest, served, served | exact, val)
    quantised = (
        shifts["quantisation_score_shift"] <= MAX_SCORE_SHIFT
        and shifts["quantisation_auc_shift"] <= MAX_AUC_SHIFT
    )
    if not quantised:
        for name, graph in float_graphs.items():
            graph_path(folder, name).write_bytes(graph)
        manifest = fit_manifest(draft, served | exact, val, options.sensitivity, findings)
    seen = {key for chest in training.chests + val.chests for key in keys_of(chest.example)}
    if earlier := parent or options.start:
        seen.update(earlier.manifest.seen_patients)
    sizes = {"train_images": float(len(training)), "val_images": float(len(val))}
    facts = {
        "data_fingerprint": hashlib.sha256(
            f"{training.fingerprint} {val.fingerprint}".encode()
        ).hexdigest(),
        "seen_patients": tuple(sorted(seen)),
        "metrics": manifest.metrics | shifts | sizes,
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
        unround_first_and_last_inputs(path)


def _outputs(path: Path, network: Network, data: Dataset) -> Floats:
    graph = open_graph(path)
    outputs = [graph(chest.input(network.input)[None]) for chest in data.chests]
    logits = np.concatenate([each[network.scores_output] for each in outputs])
    if not np.isfinite(logits).all():
        raise TrainingError(f"{path.stem} gives non-finite scores")
    return logits


def _shifts(
    manifest: Manifest, served: Mapping[str, Floats], exact: Mapping[str, Floats], val: Dataset
) -> dict[str, float]:
    """For the finding that moves most: the mean change of score, and the change of AUC."""
    (after, each_after), (before, each_before) = score(manifest, served), score(manifest, exact)
    labels = {
        f.key: labels_for(f, val) for f in manifest.findings if f"{f.key}_auc" in manifest.metrics
    }

    def moved(one: Mapping[str, np.ndarray], other: Mapping[str, np.ndarray]) -> float:
        return max(float(np.abs(one[key] - other[key]).mean()) for key in one)

    return {
        "quantisation_score_shift": moved(after, before),
        "quantisation_auc_shift": max(
            (
                abs(auc(after[key], known) - auc(before[key], known))
                for key, known in labels.items()
            ),
            default=0,
        ),
    } | {
        f"quantisation_score_shift_{name}": moved(each_after[name], each_before[name])
        for name in each_after
        if name in MODEL_NAMES
    }
