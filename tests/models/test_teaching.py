"""What the networks learn from: labels, the teacher and boxes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from cxr_models.architectures import ARCHITECTURES
from cxr_models.chest_check import ChestCheck
from cxr_models.classes import labels_of
from cxr_models.examples import Example
from cxr_models.preprocessing import Box
from cxr_models.training import pretrained
from cxr_models.training.batches import Batches
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.training.dataset import Chest, Dataset, read_dataset
from cxr_models.training.objective import Objective
from cxr_models.training.options import TrainingOptions, no_progress
from cxr_models.training.recipes import plans
from cxr_models.training.run import Run
from cxr_models.training.targets import Targets
from cxr_models.version import ModelVersion
from tests.support.cohort import patient

OPTIONS = TrainingOptions(models=("inasnet",), epochs=1)


@pytest.fixture(autouse=True)
def nothing_is_downloaded(monkeypatch):
    monkeypatch.setattr(pretrained, "start_resnet18", lambda *_: None)


@pytest.fixture(scope="module")
def data():
    patients = [patient(number) for number in range(4)]
    examples = [
        Example(Path(str(n)), labels_of(label), str(n)) for n, (label, _) in enumerate(patients)
    ]

    def load(path):
        return (patients[int(path.name)][1].pixel_array >> 4).astype(np.uint8)

    return read_dataset(examples, load, ChestCheck.of(ModelVersion.shipped()), no_progress)


def test_the_teacher_is_trained_once_and_reads_every_chest(data, tmp_path):
    stages = []
    for _ in range(2):
        Run(data, data, tmp_path, OPTIONS, lambda at: stages.append(at.stage)).model("inasnet")

    trained = [stage for stage in stages if stage.startswith("training")]
    assert trained == ["training teacher", "training inasnet"]
    taught = torch.load(tmp_path / "soft targets.pt")
    assert taught["logits"].shape == (4, 1)
    assert taught["maps"].shape == (4, 36, 10, 10)
    assert taught["maps"].isfinite().all()


def test_a_longer_run_is_no_longer_for_the_teacher():
    usual, longer = plans(TrainingOptions()), plans(TrainingOptions(epochs=200))
    assert longer["teacher"] == usual["teacher"]
    assert longer["twoscale"].epochs == 200


def test_a_source_with_only_ill_chests_teaches_the_kind_and_not_the_flag():
    classes = [("both", "normal"), ("both", "pneumonia"), ("only ill", "covid19")] * 30
    examples = [Example(Path(), labels_of(label), "", source) for source, label in classes]
    data = Dataset(tuple(Chest(example, False, None) for example in examples))

    targets = Targets.of(data, CATALOGUE[:2], robust=True)

    np.testing.assert_array_equal(targets.labels[:3], [[0, np.nan], [1, 0], [np.nan, 1]])
    assert not targets.chances(taught=False)[2::3].any()
    assert targets.chances(taught=True)[2::3].all()


def test_a_kind_sends_no_gradient_into_what_the_findings_share(data):
    targets, plan = Targets.of(data, CATALOGUE[:2], robust=True), plans(OPTIONS)["inasnet"]
    model, batch = ARCHITECTURES["inasnet"](2), Batches(targets, "", plan, 0, False).at(0, 64)
    batch.labels[:] = torch.tensor([torch.nan, 1])
    batch.places.zero_()

    Objective(model, plan, targets)(batch).backward()

    moved = {name for name, each in model.named_parameters() if each.grad.any()}
    assert moved == {"head.8.weight", "head.8.bias"}


@pytest.mark.parametrize("step", range(3))
def test_a_box_moves_with_its_chest(step):
    box, planes = Box(0.2, 0.5, 0.2, 0.25), np.ones((2, 192, 192), np.float16)
    planes[0] = 0
    planes[0][box.slices((192, 192))] = 1
    chest = Chest(Example(Path(), {"pneumonia": True}, ""), False, planes, (("pneumonia", box),))
    targets = Targets.of(Dataset((chest,) * 4), CATALOGUE[:1], robust=False)
    plan = replace(plans(OPTIONS)["inasnet"], robust=False)

    batch = Batches(targets, "", plan, 0, False).at(step, 48)

    for image, place in zip(batch.images[:, 0], batch.places[:, 0], strict=True):
        bright, boxed = image > (image.min() + image.max()) / 2, place > 0.5
        centres = [each.nonzero().float().mean(0) for each in (bright, boxed)]
        torch.testing.assert_close(*centres, atol=1, rtol=0)
