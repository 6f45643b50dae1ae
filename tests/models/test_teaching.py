from pathlib import Path

import numpy as np
import pytest
import torch

from cxr_models.chest_check import ChestCheck
from cxr_models.examples import Example
from cxr_models.training import lessons, pretrained
from cxr_models.training.batches import Batches
from cxr_models.training.blends import with_blends
from cxr_models.training.dataset import Case, Dataset, read_dataset
from cxr_models.training.objective import Objective
from cxr_models.training.options import TrainingOptions, no_progress
from cxr_models.training.recipes import plans
from cxr_models.training.run import Run
from cxr_models.training.teachers import TEACHERS
from cxr_models.version import CHEST_CHECK, ModelVersion
from tests.support.cohort import patient

OPTIONS = TrainingOptions(models=("twoscale",), epochs=1)


@pytest.fixture(autouse=True)
def nothing_is_downloaded(monkeypatch):
    for name in ("start_resnet18", "start_convnext", "start_dinov2"):
        monkeypatch.setattr(pretrained, name, lambda *_: None)


@pytest.fixture(scope="module")
def data():
    patients = [patient(number) for number in range(4)]
    examples = [Example(Path(str(n)), label, str(n)) for n, (label, _) in enumerate(patients)]

    def load(path):
        return (patients[int(path.name)][1].pixel_array >> 4).astype(np.uint8)

    check = ChestCheck(ModelVersion.shipped().graph(CHEST_CHECK))
    return read_dataset(examples, load, check, 3, no_progress)


def test_each_teacher_is_trained_once_and_gives_a_lesson_on_every_case(data, tmp_path):
    stages = []
    for _ in range(2):
        Run(data, data, tmp_path, OPTIONS, lambda at: stages.append(at.stage)).model("twoscale")

    trained = [stage for stage in stages if stage.startswith("training")]
    assert trained == [f"training {name}" for name in (*TEACHERS, "twoscale")]
    taught = torch.load(tmp_path / "lessons.pt")
    assert taught["logits"].shape == (16, 3)
    assert taught["maps"].shape == (16, 92, 10, 10)
    assert taught["maps"].isfinite().all()


def test_a_longer_run_is_no_longer_for_the_teachers():
    usual, longer = plans(TrainingOptions()), plans(TrainingOptions(epochs=200))
    assert all(longer[name] == usual[name] for name in TEACHERS)
    assert longer["twoscale"].epochs == 200


def test_a_lesson_is_of_its_own_case(data):
    teacher = TEACHERS["resnet teacher"](3).eval()
    taught = with_blends(data, 0)
    given = lessons.prepare_lessons({teacher: 160}, taught, no_progress)
    alone = [
        lessons.prepare_lessons({teacher: 160}, Dataset((case,)), no_progress).logits
        for case in data.cases
    ]
    assert torch.cdist(torch.cat(alone), given.logits).argmin(1).tolist() == [0, 1, 2, 3]


def test_a_blend_is_never_of_a_child_and_an_adult():
    rng, example = np.random.default_rng(0), Example(Path(), "normal", "")
    cases = [
        Case(example, n % 2, child, np.array([rng.random((8, 8)), np.full((8, 8), child)], "f2"))
        for n, child in enumerate([False, True, True, False] * 5)
    ]
    taught = with_blends(Dataset(tuple(cases)), 0)
    assert all((case.field()[1] == case.child).all() for case in taught.cases)
    assert taught.chances[taught.blended].sum() == pytest.approx(0.5)


def test_the_label_that_a_blend_inherits_teaches_nothing(data):
    taught, plan = with_blends(data, 0), plans(OPTIONS)["twoscale"]
    given = lessons.Lessons(torch.randn(16, 3), torch.randn(16, 4, 10, 10))
    objective = Objective(TEACHERS["resnet teacher"](3), plan, given).eval()
    batch = Batches(taught, "inasnet", plan, 0).at(0, 64)
    assert batch.blended.any()
    assert not (batch.blended & batch.painted).any()

    before = objective(batch)
    batch.labels[batch.blended] = 1 - batch.labels[batch.blended].clamp(max=1)
    torch.testing.assert_close(objective(batch), before)
    batch.labels[~batch.blended] = 1 - batch.labels[~batch.blended].clamp(max=1)
    assert not torch.isclose(objective(batch), before)
