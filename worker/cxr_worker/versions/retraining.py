"""Training from the product's side: any kind of image in, and a registered version out."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from cxr_models.examples import Example
from cxr_models.training.options import Progress, TrainingError, TrainingOptions
from cxr_models.version import ModelVersion
from cxr_node.faults import SetupError
from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_worker.versions.datasets import load_picture
from cxr_worker.versions.registry import Registry

HOW_TO_INSTALL = (
    "training needs the train extra: run pip install '.[train]' in the project's folder"
)


def can_train() -> bool:
    """Whether the train extra is installed."""
    return all(map(importlib.util.find_spec, ("torch", "onnx", "onnxruntime")))


def give_way_to_triage() -> None:
    """Run only on what triage leaves of the processor. Threads inherit this, so call it first."""
    os.nice(19)
    if sys.platform == "linux":  # Lower still, since inference runs at a reduced priority itself.
        with suppress(OSError):  # Not every sandbox has it.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def work_folder(settings: Settings) -> Path:
    """Where jobs keep their checkpoints."""
    folder = settings.data_dir / ".training"  # Hidden, and so left out of backups.
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def train_version(
    examples: Sequence[Example],
    out: Path,
    options: TrainingOptions,
    progress: Callable[[Progress], None],
) -> ModelVersion:
    """Train a version into `out`, without registering it."""
    if not can_train():
        raise SetupError(HOW_TO_INSTALL)
    from cxr_models.training.pipeline import train

    try:
        return train(examples, load_picture, out, options, progress)
    except TrainingError as error:
        raise SetupError(str(error)) from error


def train_at_site(
    settings: Settings,
    store: Store,
    name: str,
    examples: Sequence[Example],
    options: TrainingOptions,
    *,
    actor: str,
    progress: Callable[[Progress], None],
) -> ModelVersion:
    """Train and register a candidate. A run of the same `name` resumes from its checkpoint."""
    out = work_folder(settings) / name
    trained = (
        ModelVersion.open(out) if out.exists() else train_version(examples, out, options, progress)
    )
    version = Registry(settings, store).add(trained, actor)
    shutil.rmtree(out)
    return version
