"""Train the chest check on the public collection, and report on what it was not shown.

python -m benchmarks.train_chest_check DATA OUT.onnx [--leave-out KIND_OR_SOURCE ...]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.public_data import LEFT_OUT, PublicData, load
from cxr_models.chest_check import OUTPUTS, ChestCheck, Kind
from cxr_models.export.graph import export
from cxr_models.export.quantise import quantise
from cxr_models.preprocessing import SCOUT_SIDE, frame, scout_input
from cxr_models.training.scouting import ScoutExample, fit_distance, train_scout


def frontal_examples(data: PublicData, left_out: set[str]) -> list[ScoutExample]:
    masks, examples = data.masks(), []
    for chest in data.chests():
        if chest.split == "train" and chest.source not in left_out:
            grey, box = frame(load(chest.path))
            mask = masks.get(chest.path)
            lungs = box.cut(np.float32(load(mask)) / 255, SCOUT_SIDE) if mask else None
            infant = chest.source == "kermany"
            examples.append(ScoutExample(grey, Kind.FRONTAL, chest.source, infant, lungs))
    return examples


def split_others(data: PublicData, left_out: set[str]) -> tuple[dict[Path, str], dict[Path, str]]:
    """For training, and held out: every fourth image and all of the kinds left out."""
    others = data.others()
    held = {p: k for i, (p, k) in enumerate(others.items()) if i % 4 == 0 or k in left_out}
    return {path: kind for path, kind in others.items() if path not in held}, held


def report(data: PublicData, graph: Path, left_out: set[str]) -> None:
    check = ChestCheck(graph)
    chests = {c.path: c.source for c in data.chests() if c.split == "test" or c.source in left_out}
    for heading, images in (("chests", chests), ("others", split_others(data, left_out)[1])):
        admitted = defaultdict(list)
        for path, group in images.items():
            admitted[group].append(check.survey(frame(load(path))[0]).objection is None)
        for group, outcomes in sorted(admitted.items()):
            note = " (left out)" * (group in left_out)
            print(f"{heading}: {group}{note}: admitted {sum(outcomes)} of {len(outcomes)}")


def train(data: PublicData, out: Path, left_out: set[str], steps: int) -> None:
    examples = frontal_examples(data, left_out)
    for path, kind in split_others(data, left_out)[0].items():
        label = Kind.LATERAL if kind == "chest_lateral" else Kind.OTHER
        examples.append(ScoutExample(frame(load(path))[0], label, kind))

    def show(step: int, loss: float) -> None:
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}")

    scout = train_scout(examples, steps, seed=0, progress=show)
    val = [c for c in data.chests() if c.split == "val" and c.source not in left_out]
    fit_distance(scout, examples, [frame(load(chest.path))[0] for chest in val])
    samples = [scout_input(example.grey) for example in examples[::16]]
    quantise(export(scout, samples[0], OUTPUTS, fold_constants=True), samples, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="only reported on, if it exists")
    parser.add_argument("--leave-out", nargs="*", default=[LEFT_OUT])
    parser.add_argument("--steps", type=int, default=1200)
    arguments = parser.parse_args()
    data, left_out = PublicData(arguments.data), set(arguments.leave_out)
    if not arguments.out.exists():
        train(data, arguments.out, left_out, arguments.steps)
    report(data, arguments.out, left_out)


if __name__ == "__main__":
    main()
