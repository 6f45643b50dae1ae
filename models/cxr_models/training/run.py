"""Training the models of one version or one fold, with checkpoints in a folder."""

import json
import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from torch import nn

from cxr_models.architectures import ARCHITECTURES
from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.cresnext import CResNeXt
from cxr_models.architectures.twoscale import TwoScale
from cxr_models.export.restore import restore
from cxr_models.training.dataset import Dataset
from cxr_models.training.devices import choose_device
from cxr_models.training.loop import Job, Loop, save_whole
from cxr_models.training.objective import Lessons, Objective
from cxr_models.training.options import Progress, ProgressCallback, TrainingError, TrainingOptions
from cxr_models.training.pretrained import start_cresnext, start_resnet18
from cxr_models.training.recipes import TEACHER, plans
from cxr_models.training.teacher import Teacher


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
        self._claim_folder()

    def _claim_folder(self) -> None:
        """Checkpoints made from other data or options must not be resumed."""
        data = [self._train.fingerprint, self._val.fingerprint]
        identity = json.dumps([*data, self._options.describe()])
        record = self._folder / "run.json"
        if record.exists() and record.read_text() != identity:
            shutil.rmtree(self._folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        record.write_text(identity)

    def model(self, name: str) -> Classifier:
        """Train the model, or finish training it."""
        lessons = self._lessons if TEACHER in self._plans and name != TEACHER else None
        options, plan = self._options, self._plans[name]
        share = plan.time_share / sum(each.time_share for each in self._plans.values())
        job = Job(
            name,
            replace(plan, epochs=options.epochs or plan.epochs),
            self._train,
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
    def _lessons(self) -> Lessons:
        path = self._folder / "lessons.pt"
        if not path.exists():
            teacher = self.model(TEACHER)
            assert isinstance(teacher, Teacher)
            self._progress(Progress("preparing the teacher's maps", 0))
            save_whole(vars(teacher.lessons(self._train)), path)
        return Lessons(**torch.load(path, weights_only=True))

    def _start(self, name: str) -> Classifier:
        if self._options.parent:
            return restore(self._options.parent, name)
        model = (Teacher if name == TEACHER else ARCHITECTURES[name])(self._options.classes)
        if isinstance(model, Teacher):
            start_resnet18(model.trunk)
        if isinstance(model, CResNeXt) and TEACHER in self._plans:
            start_cresnext(model)
        if isinstance(model, TwoScale) and self._plans[name].robust:
            _scaffold(model)
        return model


def _scaffold(model: TwoScale) -> None:
    """AlexNet learns much faster with batch normalisation, which export then folds away."""
    for stack in list(model.features.modules()):
        if isinstance(stack, nn.Sequential) and isinstance(layer := stack[-1], nn.Conv2d):
            stack.append(nn.BatchNorm2d(layer.out_channels))
