"""Findings painted into a clear chest.

The result differs from a normal image by the finding alone, which no real pair does.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from cxr_models.arrays import Floats
from cxr_models.preprocessing import LungField, blur
from cxr_models.training.augment import smooth_noise


def paint_opacity(field: LungField, rng: Generator) -> LungField:
    """Patchy air-space opacity."""
    grey, lungs, side = field.grey, field.lungs, len(field.grey)
    rows, columns = np.mgrid[: 1 : side * 1j, : 1 : side * 1j].astype(np.float32)
    density = np.zeros_like(grey)
    for _ in range(rng.integers(1, 5)):
        x, y = 0.5 + rng.choice([-1, 1]) * rng.uniform(0.18, 0.38), rng.uniform(0.3, 0.75)
        width, height = rng.uniform(0.08, 0.2), rng.uniform(0.09, 0.24)
        density += np.exp(-(((columns - x) / width) ** 2) - ((rows - y) / height) ** 2)
    mottle = 1 + 0.25 * smooth_noise(rng, 9, side)
    for cells in (22, 48):
        mottle += smooth_noise(rng, cells, side) * rng.uniform(0.05, 0.22)
    share = np.tanh(np.maximum(density, 0) * 1.3) * mottle * rng.uniform(0.35, 0.8) * lungs
    soft_tissue = np.quantile(grey[side // 3 :: 4, side // 3 : -side // 3 : 4], 0.7)
    added = share * np.maximum(soft_tissue - blur(grey, 2), 0)
    return LungField(np.asarray(grey + added, np.float32), lungs)


def paint_effusion(field: LungField, rng: Generator) -> LungField:
    """Fluid with a meniscus, in one costophrenic angle or both. It is mostly a small amount."""
    grey, lungs = field.grey, field.lungs
    for step in ([1], [-1], [1, -1])[rng.integers(3)]:
        fluid, shade = _fluid(grey[:, ::step], lungs[:, ::step], rng)
        grey = grey + fluid[:, ::step] * np.maximum(shade - 0.8 * grey - 0.2 * blur(grey, 2), 0)
        lungs = lungs * (1 - 0.8 * fluid[:, ::step])
    return LungField(grey.astype(np.float32), lungs.astype(np.float32))


def _fluid(grey: Floats, lungs: Floats, rng: Generator) -> tuple[Floats, float]:
    """How much fluid lies at each pixel of the picture's left lung, and how bright it is."""
    side = len(grey)
    rows, columns = np.mgrid[:side, :side].astype(np.float32)
    lung = (lungs > 0.5) & (columns < 0.4 * side)
    if not lung.any():
        return np.zeros_like(grey), 0
    wall = columns[lung].min()
    angle = rows[lung & (columns < wall + 0.12 * side)].max()
    level = angle - side * (0.035 + rng.exponential(0.05))
    height, reach = side * rng.uniform(0.05, 0.13), side * rng.uniform(0.04, 0.1)
    meniscus = height * np.exp(-(columns - wall).clip(0) / reach)
    below = 0.5 + 0.5 * np.tanh((rows - level + meniscus) / (side * rng.uniform(0.006, 0.03)))
    in_chest = np.clip(2.5 * blur(lungs, side / 70), 0, 1) * np.clip(5 - 10 * columns / side, 0, 1)
    under_the_dome = grey[
        min(int(angle), side - 1), int(wall + 0.12 * side) : int(wall + 0.22 * side)
    ]
    shade = min(under_the_dome.mean(), np.quantile(grey[::4, ::4], 0.8)) * rng.uniform(0.88, 1)
    return np.asarray(below * in_chest * rng.uniform(0.85, 1), np.float32), float(
        np.nan_to_num(shade)
    )


#: By finding: its painter, and the share of clear chests that get it.
PAINTERS: dict[str, tuple[Callable[[LungField, Generator], LungField], float]] = {
    "pneumonia": (paint_opacity, 0.08),
    "effusion": (paint_effusion, 0.08),
}
#: Painting leaves these labels as they were, and makes every other unknown.
UNCHANGED = ("cardiomegaly", "pneumothorax")
