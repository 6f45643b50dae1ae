"""The model card's figures. Scores come from `cxr-triage analyse`, as a user would get them.

python -m benchmarks.accuracy DATA [--split val] [--model DIR]
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, roc_auc_score

from benchmarks.public_data import LEFT_OUT, PublicData, load
from cxr_models.classes import CLASSES, MODEL_NAMES, Picture
from cxr_models.examples import Example
from cxr_models.reader import NotAChest, Reader
from cxr_worker.analysis.files import open_version
from tests.support.node import cli


def analysed(examples: list[Example], model: Path | None) -> dict[Example, dict]:
    output = cli(
        "analyse", "--json", *(["--model", model] * bool(model)), *(e.path for e in examples)
    )
    answers = zip(examples, map(json.loads, output.stdout.splitlines()), strict=True)
    kept = {example: answer for example, answer in answers if answer["status"] == "analysed"}
    print(f"{len(kept)} of {len(examples)} analysed")
    return kept


def report_classes(answers: dict[Example, dict]) -> None:
    labels = np.array([CLASSES.index(example.label) for example in answers])
    nih = np.array([example.source == "nih" for example in answers])
    for name in (*MODEL_NAMES, "ensemble"):
        rows = [answer["models"].get(name, answer["scores"]) for answer in answers.values()]
        scores = np.array([[row[each] for each in CLASSES] for row in rows])
        confidence, right = scores.max(1), scores.argmax(1) == labels
        gaps = np.bincount((confidence * 10).astype(int).clip(max=9), confidence - right)
        print(
            f"{name:11} balanced accuracy {balanced_accuracy_score(labels, scores.argmax(1)):.3f}"
            f"  flag AUC {roc_auc_score(labels > 0, -scores[:, 0]):.3f}"
            f"  within NIH {roc_auc_score(labels[nih] > 0, -scores[nih, 0]):.3f}"
            f"  calibration error {np.abs(gaps).sum() / len(labels):.3f}"
        )
    print(confusion_matrix(labels, scores.argmax(1)))


def report_flags(name: str, answers: dict[Example, dict]) -> None:
    labels = np.array([example.label for example in answers])
    findings = np.array([answer["finding"] for answer in answers.values()])
    sick, flagged, named = labels != "normal", findings != "none", findings == "covid19"
    counts = {
        "sensitivity": flagged[sick],
        "specificity": ~flagged[~sick],
        "COVID-19 named rightly": named[labels == "covid19"],
        "wrongly": named[labels != "covid19"],
    }
    line = [f"{what} {hits.sum()}/{len(hits)}" for what, hits in counts.items() if len(hits)]
    if 0 < sick.mean() < 1:
        auc = roc_auc_score(sick, [-answer["scores"]["normal"] for answer in answers.values()])
        line.append(f"AUC {auc:.3f}")
    print(f"{name:19}", ", ".join(line))


def report_heat(reader: Reader, examples: list[Example], masks: dict[Path, Path]) -> None:
    shares = []
    for example in examples:
        if example.path in masks:
            reading, lungs = reader.read(load(example.path), check=False), load(masks[example.path])
            if reading.flagged:
                heat = cv2.resize(reading.heat, lungs.shape[::-1])
                shares.append(heat[lungs > 0].sum() / heat.sum())
    print(f"heat inside the lungs: {np.mean(shares):.3f} over {len(shares)} flagged images")


def with_label(picture: Picture) -> Picture:
    rows, columns = picture.shape
    origin, font = (columns // 30, rows // 12), cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(picture.copy(), "PORTABLE AP", origin, font, columns / 700, 255, 1)


def report_marks(reader: Reader, answers: dict[Example, dict]) -> None:
    marks = {
        "a label": with_label,
        "a black border": lambda picture: np.pad(picture, len(picture) // 12),
        "a white border": lambda picture: np.pad(picture, len(picture) // 20, constant_values=255),
    }
    for name, mark in marks.items():
        changed = 0
        for example, answer in answers.items():
            try:
                changed += reader.read(mark(load(example.path))).flagged != answer["flagged"]
            except NotAChest:
                changed += 1
        print(f"{name} changes the flag for {changed} of {len(answers)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", type=Path)
    arguments = parser.parse_args()
    data, reader = PublicData(arguments.data), Reader(open_version(arguments.model))
    examples = [chest for chest in data.chests() if chest.split == arguments.split]
    answers = analysed(examples, arguments.model)
    report_classes(answers)
    report_flags("all", answers)
    for source in sorted({example.source for example in answers}):
        report_flags(source, {e: answer for e, answer in answers.items() if e.source == source})
    unseen = [chest for chest in data.chests() if chest.source == LEFT_OUT]
    if arguments.split != "test":
        unseen = [chest for chest in unseen if chest.split != "test"]
    report_flags(f"{LEFT_OUT}, whole", analysed(unseen, arguments.model))
    report_heat(reader, examples, data.masks())
    report_marks(reader, answers)


if __name__ == "__main__":
    main()
