"""What the chest check admits, of images that it never learnt from.

python -m benchmarks.admission DATA [--split val] [--chest-check FILE]
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.public_data import LEFT_OUT, PublicData, load, publisher
from benchmarks.train_chest_check import split_others
from cxr_models.arrays import Picture
from cxr_models.chest_check import ChestCheck
from cxr_models.version import ModelVersion

_DAMAGED_CHESTS = 200
RNG = np.random.default_rng(0)


def enlarged(picture: Picture) -> Picture:
    """Nearer to the size of a real radiograph, so that added grain is as fine as it is there."""
    scale = 768 / max(picture.shape)
    return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


def _tiles(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return (RNG.random((4, 4)) < 0.45)[(4 * rows).astype(int), (4 * columns).astype(int)]


#: Each gives the lost part, from the rows and columns as fractions.
_LOSSES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "one side": lambda _, x: x[:, :: RNG.choice([-1, 1])] > RNG.uniform(0.45, 0.65),
    "lower part": lambda y, _: y > RNG.uniform(0.35, 0.6),
    "upper part": lambda y, _: y < RNG.uniform(0.3, 0.55),
    "band": lambda y, _: abs(y - RNG.uniform(0.35, 0.55)) < RNG.uniform(0.09, 0.2),
    "one lung": lambda y, x: (abs(y - 0.47) < 0.36) & (abs(x - RNG.choice([0.29, 0.71])) < 0.19),
    "tiles": _tiles,
}


def damage_admitted(check: ChestCheck, pictures: list[Picture]) -> dict[str, list[bool]]:
    """Of chests with over a third of their lungs black, white, grey or noise; and noisy ones."""
    admitted = defaultdict(list)
    for picture in pictures:
        whole = check.survey(picture)
        lungs = whole.box.paste(whole.lungs, picture.shape) > 0.5
        rows, columns = np.indices(picture.shape) / np.array(picture.shape)[:, None, None]
        for name, loss in _LOSSES.items():
            lost = loss(rows, columns)
            if lungs.any() and lost[lungs].mean() > 1 / 3:
                filling = (0, 255, 128, RNG.integers(0, 256, picture.shape))[RNG.integers(4)]
                damaged = np.where(lost, filling, picture).astype(np.uint8)
                admitted[name].append(check.survey(damaged).objection is None)
        noisy = (picture + RNG.normal(0, 255 / 6, picture.shape)).clip(0, 255).astype(np.uint8)
        admitted["heavy noise"].append(check.survey(noisy).objection is None)
    return admitted


def report(heading: str, admitted: dict[str, list[bool]]) -> None:
    everything = [each for outcomes in admitted.values() for each in outcomes]
    groups = ", ".join(f"{name} {sum(own)}/{len(own)}" for name, own in sorted(admitted.items()))
    print(f"{heading}: admitted {sum(everything)} of {len(everything)} ({groups})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--chest-check", type=Path)
    arguments = parser.parse_args()
    data, graph = PublicData(arguments.data), arguments.chest_check
    check = ChestCheck(graph) if graph else ChestCheck.of(ModelVersion.shipped())
    chests = [c for c in data.chests() if c.split == arguments.split or publisher(c) in LEFT_OUT]
    unseen = {
        "chests": {c.path: publisher(c) for c in chests},
        "others": split_others(data, set())[1],
    }
    for heading, images in unseen.items():
        admitted = defaultdict(list)
        for path, group in images.items():
            admitted[group].append(check.survey(load(path)).objection is None)
        report(heading, admitted)
    sample = RNG.permutation(len(chests))[:_DAMAGED_CHESTS]
    report("damaged", damage_admitted(check, [enlarged(load(chests[at].path)) for at in sample]))


if __name__ == "__main__":
    main()
