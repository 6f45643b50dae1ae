"""From labelled examples to a sealed model version."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from cxr_models.chest_check import ChestCheck
from cxr_models.examples import Example, Loader, identified
from cxr_models.training.dataset import read_dataset
from cxr_models.training.options import (
    ProgressCallback,
    TrainingError,
    TrainingOptions,
    no_progress,
)
from cxr_models.training.packaging import package
from cxr_models.training.run import Run
from cxr_models.training.splits import train_and_val
from cxr_models.version import SHIPPED, ModelVersion, graph_path
from cxr_models.version.manifest import CHEST_CHECK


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
    check is the shipped version's, unless its graph is given.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise TrainingError(f"{out} already exists")
    chest_check = chest_check or graph_path(SHIPPED, CHEST_CHECK)
    for_training, for_val = train_and_val(list(map(identified, examples)), options.seed)
    used = for_training + for_val
    data = read_dataset(used, load, ChestCheck(chest_check), progress)
    training, val = data.only(for_training), data.only(for_val)

    work = out.with_name(out.name + ".partial")
    run = Run(training, val, work, options, progress)
    staged = work / "version"
    staged.mkdir(exist_ok=True)
    shutil.copyfile(chest_check, graph_path(staged, CHEST_CHECK))
    models = {name: run.model(name) for name in options.models}
    manifest = package(models, run.findings, training, val, staged, options, progress)
    manifest.metrics["images_left_out"] = len(used) - len(data)
    ModelVersion.seal(staged, manifest)
    staged.replace(out)
    shutil.rmtree(work)
    return ModelVersion.open(out)
