"""Training the networks of one version or one fold, with checkpoints in a folder."""

import json
import shutil
from pathlib import Path

import torch

from cxr_models.architectures.classifier import Classifier
from cxr_models.findings import Finding
from cxr_models.training import starts
from cxr_models.training.dataset import Dataset, has_both
from cxr_models.training.devices import choose_device
from cxr_models.training.distillation import SoftTargets, distil, remember
from cxr_models.training.loop import Job, Loop, save_whole
from cxr_models.training.objective import Objective
from cxr_models.training.options import ProgressCallback, Recipe, TrainingError, TrainingOptions
from cxr_models.training.recipes import TEACHER, plans
from cxr_models.training.targets import Targets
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
        self.findings = _learnable(options, train, val)
        robust = options.recipe == Recipe.DEFAULT
        self._train = Targets.of(train, self.findings, robust=robust)
        self._val = Targets.of(val, self.findings, robust=False)
        self._folder, self._options, self._progress = folder, options, progress
        self._device = choose_device(options.device)
        self.plans = plans(options)
        self._claim_folder()

    def _claim_folder(self) -> None:
        """Checkpoints made from other data, options or recipes must not be resumed."""
        data = [self._train.data.fingerprint, self._val.data.fingerprint]
        identity = json.dumps([*data, self._options.describe(), repr(self.plans)])
        record = self._folder / "run.json"
        if record.exists() and record.read_text() != identity:
            shutil.rmtree(self._folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        record.write_text(identity)

    def model(self, name: str) -> Classifier:
        """Train a network, or finish training it. It has one output for each finding."""
        model = self._trained(name)
        model.keep_outputs(len(self.findings))
        return model

    def _trained(self, name: str) -> Classifier:
        options, plan = self._options, self.plans[name]
        share = plan.time_share / sum(each.time_share for each in self.plans.values())
        job = Job(
            name,
            plan,
            self._val,
            options.seed,
            options.minutes and options.minutes * 60 * share,
            self._folder / f"{name}.pt",
            keep_statistics=options.parent is not None,
        )
        torch.manual_seed(options.seed)
        # Before the teacher trains, so that a download that fails does so at once.
        model = starts.first_weights(name, plan, self._train, options)
        teacher = None
        if plan.taught:
            teacher = self._distilled()
        elif options.parent and plan.robust:
            teacher = remember(options.parent, name, self._train)
        torch.manual_seed(options.seed)
        Loop(Objective(model, plan, self._train, teacher), job, self._device).run(self._progress)
        return model

    def _distilled(self) -> SoftTargets:
        path = self._folder / "soft targets.pt"
        if not path.exists():
            teacher = self._trained(TEACHER)
            assert isinstance(teacher, Teacher)
            distilled = distil(teacher, self.plans[TEACHER].input, self._train, self._progress)
            save_whole(vars(distilled), path)
        return SoftTargets(**torch.load(path, weights_only=True))


def _learnable(options: TrainingOptions, train: Dataset, val: Dataset) -> tuple[Finding, ...]:
    """Those that the parent's networks know already, and those that the labels can teach."""
    known = {finding.key: finding for finding in options.inherited}
    labelled = {
        finding.key
        for finding in (*options.inherited, *options.findings)
        if has_both(train.labels(finding.key)) and has_both(val.labels(finding.key))
    }
    for finding in options.new_findings:
        if finding.key in labelled and finding.parent in (None, *known):
            known[finding.key] = finding
    if not labelled & {*known}:
        raise TrainingError(
            "too few patients: training and validation each need a frontal chest with a finding "
            "and one without it"
        )
    return tuple(known.values())
