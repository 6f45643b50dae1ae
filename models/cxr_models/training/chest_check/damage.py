"""What becomes of a chest on its way: collimation, which is harmless, and damage, which is not."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cxr_models.arrays import Floats
from cxr_models.preprocessing import blur, resize
from cxr_models.training.augment import smooth_noise


def collimated(grey: Floats, lungs: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """A square image and its lungs, inside a grainy margin: narrow or wide, off centre or askew."""
    side = len(grey)
    inner = (side * np.clip(rng.uniform(0.36, 0.97) * rng.uniform(0.85, 1.15, 2), 0, 1)).astype(int)
    place = cv2.getRotationMatrix2D((inner / 2).tolist(), rng.normal(0, 5) * rng.integers(2), 1)
    place[:, 2] += (side - inner) * (0.5 if rng.random() < 0.4 else rng.random(2))

    def placed(image: Floats) -> Floats:
        return np.asarray(cv2.warpAffine(resize(image, *inner), place, (side, side)), np.float32)

    shade = (rng.uniform(0.7, 1), rng.uniform(0, 0.15), rng.random())[
        rng.choice(3, p=[0.55, 0.3, 0.15])
    ]
    margin = shade + smooth_noise(rng, 2, side) * rng.uniform(0, 0.06)
    margin += rng.standard_normal(grey.shape, np.float32) * rng.uniform(0, 0.02)
    exposed = placed(np.ones_like(grey))
    if rng.random() < 0.3:  # Scatter softens the edge.
        exposed *= blur(exposed, side / 100)
    return np.clip(margin + (placed(grey) - margin) * exposed, 0, 1), placed(lungs)


def shuttered(grey: Floats, lungs: Floats, rng: Generator) -> Floats:
    """With a round shutter that leaves the lungs in view."""
    rows, columns = np.mgrid[: len(grey), : len(grey)] - len(grey) / 2
    radius = np.hypot(rows, columns)
    reach = radius[lungs > 0.5].max(initial=0) * rng.uniform(1, 1.25)
    return np.where(radius > reach, np.float32(rng.choice([0, 0, 1, rng.random()])), grey)


def damaged(grey: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """A square image with a part blank or corrupt, and a map of that part."""
    lost = _lost_part(len(grey), rng)
    filling: NDArray[Any]
    match rng.choice(6, p=[0.3, 0.2, 0.2, 0.1, 0.12, 0.08]):
        case 0:
            filling = np.zeros_like(grey)
        case 1:
            filling = np.ones_like(grey)
        case 2:
            filling = np.full_like(grey, rng.random())
        case 3:  # Noise, which shrinking has mostly averaged out.
            filling = rng.uniform(0.2, 0.8) + rng.normal(0, rng.uniform(0.02, 0.3), grey.shape)
        case 4:  # A predictive decoder that has lost its way draws streaks.
            streaks = np.tile(grey[max(0, int(lost.any(1).argmax()) - 1)], (len(grey), 1))
            drift = np.linspace(0, rng.normal(0, 2) * rng.integers(2), len(grey))[:, None]
            filling = (streaks + drift) % 1
        case _:  # Blocks of which only the mean is left.
            cells = rng.random(tuple(rng.integers(1, 30, 2)), np.float32)
            filling = cv2.resize(cells, grey.shape, interpolation=cv2.INTER_NEAREST)
    return np.where(lost, filling, grey).clip(0, 1).astype(np.float32), lost


def _lost_part(side: int, rng: Generator) -> Floats:
    lost = np.zeros((side, side), np.float32)
    match rng.choice(4, p=[0.45, 0.25, 0.15, 0.15]):
        case 0:  # From an edge.
            lost[: int(side * rng.uniform(0.2, 0.65))] = 1
        case 1:
            start = int(side * rng.uniform(0.15, 0.65))
            lost[start : start + int(side * rng.uniform(0.1, 0.4))] = 1
        case 2:  # Over one lung.
            top, left = (side * rng.uniform([0.05, 0.02], [0.35, 0.2])).astype(int)
            lost[
                top : int(side * rng.uniform(0.6, 0.95)), left : int(side * rng.uniform(0.4, 0.55))
            ] = 1
            return lost[:, :: rng.choice([-1, 1])]
        case _:
            tiles = rng.random((rng.integers(2, 9),) * 2) < rng.uniform(0.2, 0.6)
            lost[:] = cv2.resize(
                tiles.astype(np.float32), lost.shape, interpolation=cv2.INTER_NEAREST
            )
    return np.rot90(lost, int(rng.integers(4)))


def opacified(grey: Floats, lungs: Floats, rng: Generator) -> Floats:
    """With patches of the lungs, or all of one, as dense as soft tissue. That is still lung."""
    side = len(grey)
    share = np.clip(smooth_noise(rng, 4, side), 0, 1) * 0.85
    if rng.random() < 0.35:  # A white-out or a pneumonectomy.
        midline = np.average(np.arange(side), weights=lungs.sum(0) + 1e-6)
        one_side = (np.arange(side) - midline) * rng.choice([-1, 1]) > 0
        share = np.tile(one_side * np.float32(rng.uniform(0.8, 1)), (side, 1))
        lungs = np.clip(2.5 * blur(lungs, side / 50), 0, 1)
    soft_tissue = np.quantile(grey[::4, ::4], rng.uniform(0.65, 0.9))
    aerated = 0.7 * grey + 0.3 * blur(grey, 1.5)
    return np.asarray(grey + share * lungs * np.maximum(soft_tissue - aerated, 0), np.float32)
