"""Train the chest check on the public collection. `benchmarks.admission` measures it.

python -m benchmarks.train_chest_check DATA OUT.onnx [--leave-out KIND_OR_SOURCE ...]

Few chests have drawn lungs, so the shipped check outlines the rest.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.public_data import LEFT_OUT, PublicData, load, publisher
from cxr_models.arrays import Floats
from cxr_models.chest_check import OUTPUTS, ChestCheck, Kind
from cxr_models.export.graph import export
from cxr_models.export.quantise import quantise
from cxr_models.preprocessing import frame, resize, scout_input
from cxr_models.training.chest_check.train import SIDE, ScoutExample, fit_distance, train_scout
from cxr_models.version import ModelVersion

_MOST_OF_A_KIND = 1200


def held(image: Floats) -> Floats:
    return resize(image, SIDE, SIDE)


def frontal_examples(data: PublicData, left_out: set[str]) -> list[ScoutExample]:
    check = ChestCheck.of(ModelVersion.shipped())
    masks, examples, taken = data.masks(), [], Counter[str]()
    for chest in data.chests():
        group = f"{chest.source} {chest.labels.get('abnormal')}"
        if chest.split != "train" or publisher(chest) in left_out or taken[group] > _MOST_OF_A_KIND:
            continue
        survey, mask = check.survey(load(chest.path)), masks.get(chest.path)
        if (
            survey.objection and not mask
        ):  # Most of these few are truly lateral, turned or inverted.
            continue
        taken[group] += 1
        lungs = survey.box.cut(np.float32(load(mask)) / 255, SIDE) if mask else held(survey.lungs)
        infant = chest.source == "kermany"
        examples.append(
            ScoutExample(held(survey.grey), Kind.FRONTAL, group, infant, lungs, bool(mask))
        )
    return examples


def split_others(data: PublicData, left_out: set[str]) -> tuple[dict[Path, str], dict[Path, str]]:
    """For training, and held out: every fourth image and all of the kinds left out."""
    others = data.others()
    unseen = {p: k for i, (p, k) in enumerate(others.items()) if i % 4 == 0 or k in left_out}
    return {path: kind for path, kind in others.items() if path not in unseen}, unseen


def train(data: PublicData, out: Path, left_out: set[str], steps: int) -> None:
    examples = frontal_examples(data, left_out)
    for path, kind in split_others(data, left_out)[0].items():
        label = Kind.LATERAL if kind == "chest_lateral" else Kind.OTHER
        examples.append(ScoutExample(held(frame(load(path))[0]), label, kind))

    def show(step: int, loss: float) -> None:
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}", flush=True)

    scout = train_scout(examples, steps, seed=0, progress=show)
    val = [c for c in data.chests() if c.split == "val" and publisher(c) not in left_out]
    fit_distance(scout, examples, [frame(load(chest.path))[0] for chest in val])
    samples = [scout_input(example.grey) for example in examples[::32]]
    quantise(export(scout, samples[0], OUTPUTS, fold_constants=True), samples, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--leave-out", nargs="*", default=[])
    parser.add_argument("--steps", type=int, default=2000)
    arguments = parser.parse_args()
    train(
        PublicData(arguments.data),
        arguments.out,
        {*LEFT_OUT, *arguments.leave_out},
        arguments.steps,
    )


if __name__ == "__main__":
    main()
