import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from cxr_models.chest_check import ChestCheck
from cxr_models.examples import Example
from cxr_models.export.restore import restore
from cxr_models.label_files import read_examples
from cxr_models.reader import Reader
from cxr_models.runtime import open_graph
from cxr_models.scoring import score
from cxr_models.training import packaging, pretrained
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.training.dataset import Chest, Dataset, read_dataset
from cxr_models.training.fitting import fit_manifest
from cxr_models.training.options import (
    MODEL_NAMES,
    Recipe,
    TrainingError,
    TrainingOptions,
    no_progress,
)
from cxr_models.training.pipeline import train
from cxr_models.validation import CannotValidate, validate
from cxr_models.version import InvalidVersion, ModelVersion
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
    return train(
        read_examples(folder, CATALOGUE), load_picture, tmp_path_factory.mktemp("v") / "1", SMALL
    )


def test_an_interrupted_run_resumes_and_gives_the_very_same_version(folder, version, tmp_path):
    steps = []

    def interrupt_once(progress):
        if progress.loss is not None:
            steps.append(progress.done)
            if len(steps) == 2:
                raise KeyboardInterrupt

    arguments = (
        read_examples(folder, CATALOGUE),
        load_picture,
        tmp_path / "out",
        SMALL,
        interrupt_once,
    )
    with pytest.raises(KeyboardInterrupt):
        train(*arguments)
    assert not (tmp_path / "out").exists()
    assert train(*arguments).id == version.id
    assert steps == pytest.approx([1 / 3, 2 / 3, 1])


def test_a_version_records_its_data_and_is_not_validated_on_it(folder, version):
    metrics = version.manifest.metrics
    assert (metrics["train_images"] + metrics["val_images"], metrics["images_left_out"]) == (14, 1)
    chests = [
        example for example in read_examples(folder, CATALOGUE) if example.path.stem != "blank"
    ]
    with pytest.raises(CannotValidate, match="trained on every one"):
        validate(chests, load_picture, Reader(version), prevalence=0.05)


def test_files_trained_on_under_patient_ids_are_known_without_them(folder, tmp_path):
    plain = [
        example for example in read_examples(folder, CATALOGUE) if example.path.stem != "blank"
    ]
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
    options = replace(SMALL, epochs=1, recipe=Recipe.PAPER)
    version = train(read_examples(folder, CATALOGUE), load_picture, tmp_path / "out", options)
    assert version.manifest.training["weights"] == "float32"
    weights = sum(each.numel() for each in restore(version, "twoscale", ["pneumonia"]).parameters())
    assert version.graph("twoscale").stat().st_size > 4 * weights
    assert list(Reader(version).read(load_picture(folder / "normal" / "0.png")).scores) == [
        "pneumonia"
    ]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_fine_tuning_starts_from_the_model_that_is_served(name, folder):
    shipped = ModelVersion.shipped()
    network, examples = shipped.manifest.networks[name], read_examples(folder, CATALOGUE)[-1:]
    data = read_dataset(examples, load_picture, ChestCheck.of(shipped), no_progress)
    image = data.chests[0].input(network.input)[None]
    served = torch.from_numpy(open_graph(shipped.graph(name))(image)["logits"])
    restored = restore(shipped, name, list(network.outputs)).eval()(torch.from_numpy(image))
    torch.testing.assert_close(restored.sigmoid(), served.sigmoid(), atol=0.05, rtol=0)


def test_fine_tuning_learns_a_new_finding_and_keeps_those_that_have_no_labels(folder, tmp_path):
    shipped = ModelVersion.shipped()
    examples = [
        replace(example, labels={"pneumothorax": example.labels["pneumonia"]})
        for example in read_examples(folder, CATALOGUE)
    ]
    options = TrainingOptions(parent=shipped, models=("twoscale",), epochs=1)

    version = train(examples, load_picture, tmp_path / "out", options)

    *kept, new = version.manifest.findings
    assert tuple(kept) == shipped.manifest.findings
    assert (new.key, new.threshold.enabled) == ("pneumothorax", False)  # Too few to vouch for it.
    picture = load_picture(folder / "normal" / "0.png")
    before, after = (Reader(each).read(picture).scores for each in (shipped, version))
    assert 0 < after.pop("pneumothorax") < 1
    assert after == pytest.approx(before, abs=0.05)


def fitted(odds, labels, child=False):
    """The manifest and the scores that fitting gives, from each network's log-odds."""
    children = np.broadcast_to(child, len(labels))
    chests = [
        Chest(Example(Path(), {"pneumonia": bool(label)}, ""), young, None)
        for label, young in zip(labels, children, strict=True)
    ]
    draft = packaging.draft_manifest(CATALOGUE[:1], TrainingOptions(models=tuple(odds)))
    outputs = {name: values[:, None] for name, values in odds.items()}
    manifest = fit_manifest(draft, outputs, Dataset(tuple(chests)), 0.9, CATALOGUE[:1])
    return manifest, score(manifest, outputs)[0]["pneumonia"]


def test_calibration_undoes_overconfidence_and_the_thresholds_meet_their_aims():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, 2000)
    labels = rng.random(2000) < 1 / (1 + np.exp(-odds))

    manifest, scores = fitted({"cresnext": 4 * odds + 3, "inasnet": rng.normal(size=2000)}, labels)

    calibration = manifest.networks["cresnext"].outputs["pneumonia"].calibration
    assert calibration.scale == pytest.approx(1 / 4, abs=0.03)
    assert calibration.bias == pytest.approx(-3 / 4, abs=0.15)
    assert np.abs(scores - 1 / (1 + np.exp(-odds))).mean() < 0.03  # The useless one has no say.
    assert 0.9 <= manifest.metrics["pneumonia_sensitivity"] < 0.905
    assert 0.97 <= np.mean(scores[~labels] < manifest.findings[0].threshold.high) < 0.975


def test_easy_children_do_not_hide_missed_adults():
    labels, child = np.tile([0, 1], 500), np.arange(1000) < 500
    odds = np.random.default_rng(0).normal(labels * np.where(child, 8, 1.5))

    manifest, scores = fitted({"inasnet": odds}, labels, child)

    flagged = scores >= manifest.findings[0].threshold.flag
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


def test_a_damaged_image_is_named_and_stops_nothing(folder, tmp_path):
    (tmp_path / "bad.png").write_bytes((folder / "normal" / "0.png").read_bytes()[:500])
    examples = read_examples(folder, CATALOGUE)
    examples.append(replace(examples[0], path=tmp_path / "bad.png"))
    steps = []
    version = train(
        examples, load_picture, tmp_path / "out", replace(SMALL, epochs=1), steps.append
    )
    [note] = [step.note for step in steps if step.note]
    assert "bad.png" in note
    assert version.manifest.metrics["images_left_out"] == 2


def test_a_closed_network_is_named_as_the_cause(monkeypatch, tmp_path):
    monkeypatch.setattr(pretrained.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(pretrained.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(TrainingError, match="cannot download"):
        pretrained.download("timm/resnet18.tv_in1k")
