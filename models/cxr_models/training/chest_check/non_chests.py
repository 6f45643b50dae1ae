"""Synthetic images that are not chests, to widen a thin collection of real ones."""

import cv2
import numpy as np
from numpy.random import Generator

from cxr_models.arrays import Floats
from cxr_models.preprocessing import blur, resize
from cxr_models.training.augment import annotate, smooth_noise


def non_chest(chest: Floats, rng: Generator) -> Floats:
    """A square image of the chest's size that nobody could report as a chest."""
    side = len(chest)
    match rng.integers(8):
        case 0:
            image = smooth_noise(rng, int(rng.integers(2, 20)), side)
            image += smooth_noise(rng, int(rng.integers(8, side)), side) * rng.uniform(0, 2)
        case 1:
            image = _chart(rng, side)
        case 2 | 3:
            image = _shapes(rng, side)
        case 4:  # a chest's texture without its anatomy
            tiles = chest.reshape(4, side // 4, 4, -1).swapaxes(1, 2).reshape(16, side // 4, -1)
            image = rng.permutation(tiles).reshape(4, 4, side // 4, -1).swapaxes(1, 2)
        case 5:  # the upper abdomen or the neck
            rows = int(side * rng.uniform(0.18, 0.28))
            image = resize(chest[-rows:] if rng.random() < 0.7 else chest[:rows], side, side)
        case _:  # a shoulder, some ribs or the spine
            rows, columns = int(side * rng.uniform(0.3, 0.9)), int(side * rng.uniform(0.2, 0.42))
            top, left = rng.integers(side - rows), rng.integers(side - columns)
            image = resize(chest[top : top + rows, left : left + columns], side, side)
    image = image.reshape(side, side)
    return np.asarray((image - image.min()) / (np.ptp(image) + 1e-6), np.float32)


def _chart(rng: Generator, side: int) -> Floats:
    """Grids, ramps, stripes and lettering, as on test patterns and scanned forms."""
    cells = rng.random(tuple(rng.integers(1, 14, 2)), np.float32)
    image = np.asarray(cv2.resize(cells, (side, side), interpolation=cv2.INTER_NEAREST), np.float32)
    image = image * np.float32(rng.random() < 0.7)
    image[:: rng.integers(4, side)] = rng.random()
    image[:, :: rng.integers(4, side)] = rng.random()
    for _ in range(rng.integers(6)):
        image = annotate(image, rng)
    return image


def _shapes(rng: Generator, side: int) -> Floats:
    """Overlapping translucent bodies, often symmetric as anatomy is."""
    image = np.zeros((side, side), np.float32)
    for _ in range(rng.integers(2, 14)):
        centre, axes = rng.integers(side, size=2), rng.integers(3, side // 2, 2)
        layer = np.zeros_like(image)
        thickness = int(rng.choice([-1, -1, 3]))
        cv2.ellipse(
            layer, centre.tolist(), axes.tolist(), rng.uniform(0, 180), 0, 360, 1, thickness
        )
        image += layer * rng.uniform(-0.5, 1)
    if rng.random() < 0.5:
        image = image + image[:, ::-1]
    return blur(image, rng.uniform(0.5, 3)) + smooth_noise(rng, side // 4, side) * 0.04
