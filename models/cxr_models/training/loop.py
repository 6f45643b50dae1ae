"""The training loop for one model, resumable from its checkpoint."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier
from cxr_models.training.batches import Batch, Batches
from cxr_models.training.dataset import Dataset
from cxr_models.training.objective import Objective, label_loss
from cxr_models.training.optimisers import Optimisers
from cxr_models.training.options import Progress, ProgressCallback, TrainingError
from cxr_models.training.recipes import Plan, Schedule
from cxr_models.training.targets import Targets
from cxr_models.version.manifest import InputRecipe

_CHECKPOINT_SECONDS = 60
_WARM_UP = 0.04


@dataclass(frozen=True)
class Job:
    name: str
    plan: Plan
    val: Targets
    seed: int
    seconds: float | None  #: how long to train for, in place of the plan's epochs
    checkpoint: Path
    #: Whether batch normalisation keeps its statistics, which a small site would only spoil.
    keep_statistics: bool = False


@dataclass
class _Position:
    step: int = 0
    seconds: float = 0
    done: float = 0
    plateau_factor: float = 1
    best_loss: float = math.inf
    stale_epochs: int = 0


@torch.no_grad()
def predict(model: Classifier, recipe: InputRecipe, data: Dataset) -> Tensor:
    """Float32 logits for unaugmented chests."""
    model.eval()
    device = next(model.parameters()).device
    logits = []
    for start in range(0, len(data), 8):
        images = np.stack([chest.input(recipe) for chest in data.chests[start : start + 8]])
        logits.append(model(torch.from_numpy(images).to(device)).cpu())
    return torch.cat(logits)


class Loop:
    def __init__(self, objective: Objective, job: Job, device: torch.device) -> None:
        objective.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._objective, self._job, self._device = objective, job, device
        self._optimisers = Optimisers(objective, job.plan)
        self._batches = Batches(
            objective.targets, job.name, job.plan, job.seed, bool(objective.teacher)
        )
        self._position = _Position()
        self._best: dict[str, Tensor] = {}
        if job.checkpoint.exists():
            saved = torch.load(job.checkpoint, map_location=device, weights_only=True)
            objective.load_state_dict(saved["weights"])
            self._optimisers.load(saved["optimisers"])
            self._position, self._best = _Position(**saved["position"]), saved["best"]

    def run(self, progress: ProgressCallback) -> None:
        """Train to the end, leaving the result in the objective's model."""
        at, plan = self._position, self._job.plan
        saved = at.seconds
        with ThreadPoolExecutor(1) as pool:
            ahead = pool.submit(self._batches.at, at.step, plan.size(at.done))
            while at.done < 1:
                started = time.monotonic()
                batch = ahead.result().to(self._device)
                size = plan.size(self._done(at.step + 1))
                ahead = pool.submit(self._batches.at, at.step + 1, size)
                loss = self._step(batch)
                at.step += 1
                at.seconds += time.monotonic() - started
                at.done = self._done(at.step)
                if plan.schedule is Schedule.PLATEAU and at.step % self._batches.per_epoch == 0:
                    self._review_epoch()
                try:
                    progress(Progress(f"training {self._job.name}", at.done, loss))
                except BaseException:
                    self._save()
                    raise
                if at.done == 1 or at.seconds - saved > _CHECKPOINT_SECONDS:
                    self._save()
                    saved = at.seconds
        if self._best:
            self._objective.load_state_dict(self._best)
        self._objective.eval()

    def _done(self, step: int) -> float:
        job = self._job
        done = step / (job.plan.epochs * self._batches.per_epoch)
        if job.seconds:
            done = max(self._position.seconds / job.seconds, done if job.plan.capped else 0)
        return min(1.0, done)

    def _step(self, batch: Batch) -> float:
        at, plan = self._position, self._job.plan
        torch.manual_seed(self._job.seed + at.step)  # for dropout
        self._objective.train()
        if self._job.keep_statistics:
            for layer in self._objective.modules():
                if isinstance(layer, nn.BatchNorm2d):
                    layer.eval()
        loss = self._objective(batch)
        if not loss.isfinite():
            raise TrainingError(f"{self._job.name} diverged at step {at.step}")
        loss.backward()
        factor = at.plateau_factor
        if plan.schedule is Schedule.WARM_UP_THEN_DECAY:
            factor = min(max(at.done, self._done(at.step + 1)) / _WARM_UP, 1, 1.25 * (1 - at.done))
        self._optimisers.step(factor)
        return float(loss.item())

    def _review_epoch(self) -> None:
        at, job = self._position, self._job
        logits = predict(self._objective.model, job.plan.input, job.val.data)
        loss = float(label_loss(logits, torch.from_numpy(job.val.labels)).mean())
        at.stale_epochs += 1
        if loss < at.best_loss:
            at.best_loss, at.stale_epochs = loss, 0
            self._best = {key: value.clone() for key, value in self._objective.state_dict().items()}
        elif at.stale_epochs == 10:
            at.done = 1
        elif at.stale_epochs % 3 == 0:
            at.plateau_factor = max(at.plateau_factor / 2, 1e-6 / job.plan.rate)

    def _save(self) -> None:
        state = {
            "weights": self._objective.state_dict(),
            "optimisers": self._optimisers.state(),
            "position": asdict(self._position),
            "best": self._best,
        }
        save_whole(state, self._job.checkpoint)


def save_whole(state: object, path: Path) -> None:
    """An interruption leaves the earlier file, never part of the new one."""
    unfinished = path.with_suffix(".writing")
    torch.save(state, unfinished)
    unfinished.replace(path)
