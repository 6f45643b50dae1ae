"""Training the models of one version or one fold, with checkpoints in a folder."""

import json
import shutil
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from cxr_models.architectures import ARCHITECTURES
from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.cresnext import CResNeXt
from cxr_models.architectures.twoscale import TwoScale
from cxr_models.export.restore import restore
from cxr_models.training.blends import with_blends
from cxr_models.training.dataset import Dataset
from cxr_models.training.devices import choose_device
from cxr_models.training.lessons import Lessons, prepare_lessons
from cxr_models.training.loop import Job, Loop, save_whole
from cxr_models.training.objective import Objective
from cxr_models.training.options import ProgressCallback, TrainingError, TrainingOptions
from cxr_models.training.pretrained import start_cresnext
from cxr_models.training.recipes import plans
from cxr_models.training.teachers import TEACHERS, Teacher


class Run:
    def __init__(
        self,
        train: Dataset,
        val: Dataset,
        folder: Path,
        options: TrainingOptions,
        progress: ProgressCallback,
    ) -> None:
        for data, use in ((train, "training"), (val, "validation")):
            if set(data.labels > 0) != {False, True}:
                raise TrainingError(
                    f"too few patients: {use} needs a frontal chest with pneumonia and one without"
                )
        self._train, self._val, self._folder = train, val, folder
        self._options, self._progress = options, progress
        self._device = choose_device(options.device)
        self._plans = plans(options)
        self._teachers = [name for name in self._plans if name in TEACHERS]
        self._claim_folder()

    def _claim_folder(self) -> None:
        """Checkpoints made from other data, options or recipes must not be resumed."""
        data = [self._train.fingerprint, self._val.fingerprint]
        identity = json.dumps([*data, self._options.describe(), repr(self._plans)])
        record = self._folder / "run.json"
        if record.exists() and record.read_text() != identity:
            shutil.rmtree(self._folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        record.write_text(identity)

    def model(self, name: str) -> Classifier:
        """Train the model, or finish training it."""
        lessons = self._lessons if self._teachers and name not in TEACHERS else None
        options, plan = self._options, self._plans[name]
        share = plan.time_share / sum(each.time_share for each in self._plans.values())
        job = Job(
            name,
            plan,
            self._taught if lessons else self._train,
            self._val,
            options.seed,
            options.minutes and options.minutes * 60 * share,
            self._folder / f"{name}.pt",
            keep_statistics=options.parent is not None,
        )
        torch.manual_seed(options.seed)
        model = self._start(name)
        Loop(Objective(model, plan, lessons), job, self._device).run(self._progress)
        return model

    @cached_property
    def _taught(self) -> Dataset:
        return with_blends(self._train, self._options.seed)

    @cached_property
    def _lessons(self) -> Lessons:
        path = self._folder / "lessons.pt"
        if not path.exists():
            for name in (*self._teachers, *self._options.models):
                self._start(name)  # A download that fails should do so before any training.
            sides = {}
            for name in self._teachers:
                teacher = self.model(name)
                assert isinstance(teacher, Teacher)
                sides[teacher] = self._plans[name].side(1)
            save_whole(vars(prepare_lessons(sides, self._taught, self._progress)), path)
            for name in self._teachers:
                (self._folder / f"{name}.pt").unlink()
        return Lessons(**torch.load(path, weights_only=True))

    def _start(self, name: str) -> Classifier:
        if self._options.parent:
            return restore(self._options.parent, name)
        model = (TEACHERS | ARCHITECTURES)[name](self._options.classes)
        if isinstance(model, CResNeXt) and self._teachers:
            start_cresnext(model)
        if isinstance(model, TwoScale) and self._plans[name].robust:
            _scaffold(model)
        return model


def _scaffold(model: TwoScale) -> None:
    """AlexNet learns much faster with batch normalisation, which export then folds away."""
    for stack in list(model.features.modules()):
        if isinstance(stack, nn.Sequential) and isinstance(layer := stack[-1], nn.Conv2d):
            stack.append(nn.BatchNorm2d(layer.out_channels))
