import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from cxr_models.chest_check import ChestCheck
from cxr_models.classes import MODEL_NAMES
from cxr_models.export.restore import restore
from cxr_models.label_files import read_examples
from cxr_models.reader import Reader
from cxr_models.runtime import open_graph
from cxr_models.scoring import score
from cxr_models.training import packaging, pretrained
from cxr_models.training.dataset import Case, Dataset, read_dataset
from cxr_models.training.fitting import fit_manifest
from cxr_models.training.options import Recipe, TrainingError, TrainingOptions, no_progress
from cxr_models.training.pipeline import train
from cxr_models.validation import CannotValidate, validate
from cxr_models.version import CHEST_CHECK, InvalidVersion, ModelVersion
from cxr_worker.versions.datasets import load_picture
from tests.support.cohort import patient
from tests.support.node import cli

SMALL = TrainingOptions(models=("twoscale",), epochs=3, pretrained=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Class folders of PNG files, which name no patient."""
    root = tmp_path_factory.mktemp("cohort")
    for number in range(14):
        label, image = patient(number)
        (root / label).mkdir(exist_ok=True)
        cv2.imwrite(root / label / f"{number}.png", (image.pixel_array >> 4).astype(np.uint8))
    cv2.imwrite(root / "normal" / "blank.png", np.zeros((64, 64), np.uint8))
    return root


@pytest.fixture(scope="module")
def version(folder, tmp_path_factory):
    return train(read_examples(folder), load_picture, tmp_path_factory.mktemp("v") / "1", SMALL)


def test_an_interrupted_run_resumes_and_gives_the_very_same_version(folder, version, tmp_path):
    steps = []

    def interrupt_once(progress):
        if progress.loss is not None:
            steps.append(progress.done)
            if len(steps) == 2:
                raise KeyboardInterrupt

    arguments = read_examples(folder), load_picture, tmp_path / "out", SMALL, interrupt_once
    with pytest.raises(KeyboardInterrupt):
        train(*arguments)
    assert not (tmp_path / "out").exists()
    assert train(*arguments).id == version.id
    assert steps == pytest.approx([1 / 3, 2 / 3, 1])


def test_a_version_records_its_data_and_is_not_validated_on_it(folder, version):
    metrics = version.manifest.metrics
    assert (metrics["train_images"] + metrics["val_images"], metrics["declined_images"]) == (14, 1)
    chests = [example for example in read_examples(folder) if example.path.stem != "blank"]
    with pytest.raises(CannotValidate, match="trained on every one"):
        validate(chests, load_picture, Reader(version), prevalence=0.05)


def test_files_trained_on_under_patient_ids_are_known_without_them(folder, tmp_path):
    plain = [example for example in read_examples(folder) if example.path.stem != "blank"]
    named = [replace(example, patient=example.path.stem) for example in plain]
    version = train(named, load_picture, tmp_path / "out", replace(SMALL, epochs=1))
    with pytest.raises(CannotValidate, match="trained on every one"):
        validate(plain, load_picture, Reader(version), prevalence=0.05)


def test_an_altered_graph_is_refused(version, tmp_path):
    for file in version.folder.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes() + b"\n")
    with pytest.raises(InvalidVersion, match="checksum"):
        ModelVersion.open(tmp_path)


def test_weights_stay_float_when_quantising_would_move_the_scores(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(packaging, "MAX_SCORE_SHIFT", 0)
    options = replace(SMALL, epochs=1, recipe=Recipe.PAPER, classes=2)
    version = train(read_examples(folder), load_picture, tmp_path / "out", options)
    assert version.manifest.training["weights"] == "float32"
    weights = sum(each.numel() for each in restore(version, "twoscale").parameters())
    assert version.graph("twoscale").stat().st_size > 4 * weights
    assert Reader(version).read(load_picture(folder / "normal" / "0.png")).scores["covid19"] == 0


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_fine_tuning_starts_from_the_model_that_is_served(name, folder):
    shipped = ModelVersion.shipped()
    check, examples = ChestCheck(shipped.graph(CHEST_CHECK)), read_examples(folder)[-1:]
    image = read_dataset(examples, load_picture, check, 3, no_progress).cases[0].input(name)[None]
    served = torch.from_numpy(open_graph(shipped.graph(name))(image)["logits"])
    restored = restore(shipped, name)(torch.from_numpy(image))
    torch.testing.assert_close(restored.softmax(1), served.softmax(1), atol=0.05, rtol=0)


def test_calibration_undoes_overconfidence_and_the_threshold_meets_its_aim(folder):
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 2000)
    labels = rng.random(2000) < 1 / (1 + np.exp(-odds))
    example = read_examples(folder)[0]
    val = Dataset(tuple(Case(example, int(label), False, None) for label in labels))
    overconfident, useless = 4 * odds + 3, rng.normal(size=2000)
    logits = {
        name: np.column_stack([0 * odds, values])
        for name, values in {"cresnext": overconfident, "inasnet": useless}.items()
    }

    manifest = fit_manifest(logits, val, sensitivity=0.9)

    assert manifest.calibration["cresnext"].scale[0] == pytest.approx(1 / 4, abs=0.03)
    assert manifest.calibration["cresnext"].bias[0] == pytest.approx(-3 / 4, abs=0.15)
    assert manifest.ensemble_weights["cresnext"] > 0.8
    assert 0.9 <= manifest.metrics["sensitivity"] < 0.905


def test_easy_children_do_not_hide_missed_adults(folder):
    labels, child = np.tile([0, 1], 500), np.arange(1000) < 500
    odds = np.random.default_rng(0).normal(labels * np.where(child, 8, 1.5))
    example = read_examples(folder)[0]
    val = Dataset(tuple(Case(example, *facts, None) for facts in zip(labels, child, strict=True)))
    logits = {"inasnet": np.column_stack([0 * odds, odds])}

    manifest = fit_manifest(logits, val, sensitivity=0.9)

    flagged = 1 - score(manifest, logits)[0][:, 0] >= manifest.thresholds.flag
    assert 0.9 <= flagged[(labels == 1) & ~child].mean() < 0.92


@pytest.mark.parametrize(
    ("option", "remedy"), [("--classes=2", "add --from-scratch"), ("--seed=-1", "'--seed'")]
)
def test_an_option_that_cannot_be_met_is_explained(folder, tmp_path, option, remedy):
    assert remedy in cli("train", folder, "--out", tmp_path / "new", option).stderr.splitlines()[-1]


def test_cross_validation_scores_every_image_once(folder, tmp_path):
    options = ["--folds", 2, "--model", "twoscale", "--epochs", 1, "--no-pretrained"]
    run = cli("train", folder, "--out", tmp_path / "cv", *options)
    assert "ensemble" in run.stdout
    assert "fold 2: training twoscale: 100%, loss" in run.stderr
    result = json.loads((tmp_path / "cv" / "cross-validation.json").read_text())
    assert (sum(result["images"]), len(result["accuracy"]["twoscale"])) == (14, 2)


def test_a_damaged_image_is_named_before_any_training(folder, tmp_path):
    (tmp_path / "bad.png").write_bytes((folder / "normal" / "0.png").read_bytes()[:500])
    examples = read_examples(folder)
    examples.append(replace(examples[0], path=tmp_path / "bad.png"))
    with pytest.raises(TrainingError, match=r"bad\.png"):
        train(examples, load_picture, tmp_path / "out", SMALL)


def test_a_closed_network_is_named_as_the_cause(monkeypatch, tmp_path):
    monkeypatch.setattr(pretrained.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(pretrained.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(TrainingError, match="cannot download"):
        pretrained.download("timm/resnet18.tv_in1k")
