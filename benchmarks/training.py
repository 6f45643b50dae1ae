"""How fast each model trains at its full input size, and how long it waits for data.

python -m benchmarks.training
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from cxr_models.architectures import ARCHITECTURES
from cxr_models.chest_check import ChestCheck
from cxr_models.examples import Example
from cxr_models.training.batches import Batch
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.training.dataset import read_dataset
from cxr_models.training.devices import choose_device
from cxr_models.training.loop import Job, Loop
from cxr_models.training.objective import Objective
from cxr_models.training.options import TrainingOptions, no_progress
from cxr_models.training.recipes import plans
from cxr_models.training.targets import Targets
from cxr_models.version import ModelVersion
from tests.support.radiographs import chest_pixels


class TimedLoop(Loop):
    stepping = 0.0

    def _step(self, batch: Batch) -> float:
        started = time.monotonic()
        loss = super()._step(batch)
        self.stepping += time.monotonic() - started
        return loss

    def waiting_share(self) -> float:
        return 1 - self.stepping / self._position.seconds


def main() -> None:
    chest = (chest_pixels() >> 4).astype(np.uint8)
    examples = [Example(Path(), {"pneumonia": present}, "") for present in (False, True) * 96]
    check = ChestCheck.of(ModelVersion.shipped())
    data = read_dataset(examples, lambda _: chest, check, no_progress)
    targets = Targets.of(data, CATALOGUE[:1], robust=True)
    for name, plan in plans(TrainingOptions(pretrained=False)).items():
        plan = replace(plan, epochs=1, early_sizes=())
        with tempfile.TemporaryDirectory() as folder:
            job = Job(name, plan, targets, 0, None, Path(folder) / "checkpoint.pt")
            objective = Objective(ARCHITECTURES[name](1), plan, targets)
            loop = TimedLoop(objective, job, choose_device("auto"))
            loop.run(no_progress)
        rate = len(data) / loop.stepping
        print(f"{name:11}{rate:4.0f} images a second, waiting {loop.waiting_share():.1%}")


if __name__ == "__main__":
    main()
