"""Random changes of the kinds that scanners, post-processing and publishers make."""

import cv2
import numpy as np
from numpy.random import Generator

from cxr_models.arrays import Floats
from cxr_models.preprocessing import blur, resize


def random_affine(
    rng: Generator,
    *,
    degrees: float,
    zoom: tuple[float, float],
    shear: float,
    shift: float,
    mirrored: float = 0.5,
) -> Floats:
    """A 2x3 map from output to input, both spanning -1 to 1. `mirrored` is how often it is."""
    angle = np.radians(rng.triangular(-degrees, 0, degrees))
    cos, sin = np.cos(angle), np.sin(angle)
    scale = np.exp(rng.uniform(*np.log(zoom)) + rng.uniform(-0.05, 0.05, 2))
    stretch = [
        [scale[0] * (-1 if rng.random() < mirrored else 1), rng.uniform(-shear, shear)],
        [0, scale[1]],
    ]
    linear = np.array([[cos, -sin], [sin, cos]]) @ stretch
    return np.column_stack([linear, rng.uniform(-shift, shift, 2)]).astype(np.float32)


def warp(image: Floats, affine: Floats, side: int, fill: float | None = None) -> Floats:
    """Apply `random_affine`'s map. Beyond the image lies `fill`, or else its edge repeated."""
    half = np.array([[image.shape[1]], [image.shape[0]]]) / 2
    linear = half * affine[:, :2] * 2 / side
    offset = half[:, 0] * (affine[:, 2] + 1) - 0.5 - linear.sum(axis=1) * (side - 1) / 2
    warped = cv2.warpAffine(
        image,
        np.column_stack([linear, offset]),
        (side, side),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE if fill is None else cv2.BORDER_CONSTANT,
        borderValue=fill or 0.0,
    )
    return np.asarray(warped, np.float32)


def smooth_noise(rng: Generator, cells: int, side: int) -> Floats:
    """Gaussian noise that varies over `cells` cells a side."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return np.asarray(cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)


def restyle(grey: Floats, rng: Generator) -> Floats:
    """The same square image as another maker's processing might have rendered it."""
    side = len(grey)
    grey = np.clip(grey, 1e-3, 1) ** float(np.exp(rng.uniform(-0.5, 0.5)))
    if rng.random() < 0.35:
        tiles = int(rng.integers(3, 9))
        local = cv2.createCLAHE(rng.uniform(1.5, 4), (tiles, tiles)).apply(_bytes(grey))
        grey = grey + (np.divide(local, 255, dtype=np.float32) - grey) * rng.uniform(0.3, 1)
    # Multi-scale contrast enhancement is what most sets one maker's images apart from another's.
    fine = blur(grey, side / 160)
    medium = blur(fine, side / 50)
    coarse = resize(blur(resize(medium, 20, 20), 1.8), side, side)
    gains = np.exp(rng.uniform(-0.3, 0.65) + rng.uniform(-0.35, 0.35, 3)).tolist()
    bands = (grey - fine, fine - medium, medium - coarse)
    grey = coarse + gains[0] * bands[0] + gains[1] * bands[1] + gains[2] ** 0.6 * bands[2]
    contrast = float(grey.std())
    grey += smooth_noise(rng, 2, side) * (contrast * rng.uniform(0, 0.15))
    if rng.random() < 0.25:
        grey = blur(grey, side / 160 * rng.uniform(0.4, 1.1))
    if rng.random() < 0.4:
        grey += rng.standard_normal(grey.shape, np.float32) * (contrast * rng.uniform(0, 0.1))
    low, high = float(grey.min()), float(grey.max())
    grey = (grey - low) / (high - low + 1e-6)
    if rng.random() < 0.25:  # a narrow window
        low, high = rng.uniform(0, 0.07), rng.uniform(0.8, 1)
        grey = np.clip((grey - low) / (high - low), 0, 1)
    return _compress(grey, int(rng.integers(45, 95))) if rng.random() < 0.25 else grey


def _compress(grey: Floats, quality: int) -> Floats:
    _, jpeg = cv2.imencode(".jpg", _bytes(grey), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE), np.float32) / np.float32(255)


def _bytes(grey: Floats) -> np.typing.NDArray[np.uint8]:
    return (np.clip(grey, 0, 1) * 255 + 0.5).astype(np.uint8)


def annotate(grey: Floats, rng: Generator) -> Floats:
    """Draw what is otherwise seen only on the sick: lettering, arrows, boxes, leads and tubes."""
    side = len(grey)
    ink = np.zeros(grey.shape, np.uint8)
    for _ in range(rng.integers(1, 4)):
        x, y = rng.integers(0, side, 2).tolist()
        end = (x + int(rng.integers(-side, side)) // 6, y + int(rng.integers(-side, side)) // 6)
        match rng.integers(6):
            case 0 | 1:
                text = "".join(map(chr, rng.integers(65, 91, rng.integers(1, 9))))
                scale = side / 400 * rng.uniform(0.5, 1.5)
                cv2.putText(ink, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 1, cv2.LINE_AA)
            case 2:
                cv2.arrowedLine(ink, (x, y), end, 255, int(rng.integers(1, 3)), cv2.LINE_AA, 0, 0.3)
            case 3:
                cv2.rectangle(ink, (x, y), end, 200)
            case _:
                axes = rng.integers(side // 8, side, 2).tolist()
                shade, tilt = int(rng.integers(40, 130)), rng.uniform(0, 360)
                cv2.ellipse(ink, (x, y), axes, tilt, 0, 200, shade, 1, cv2.LINE_AA)
                cv2.circle(ink, (x, y), side // 60, 2 * shade, -1, cv2.LINE_AA)
    colour = float(rng.random() < 0.85)
    return grey + (colour - grey) * (ink.astype(np.float32) / 255)


def collimate(grey: Floats, lungs: Floats, rng: Generator) -> Floats:
    """Close a collimator or a round shutter on the lungs, so that what lies around them varies."""
    side, inside = len(grey), lungs > 0.5
    down, across = np.abs(np.mgrid[:side, :side] - rng.normal(side / 2, side / 50, (2, 1, 1)))
    hidden = np.zeros(grey.shape, np.bool_)
    for distance in (np.hypot(down, across),) if rng.random() < 0.3 else (down, across):
        hidden |= distance > distance[inside].max(initial=0) * rng.uniform(1, 1.2)
    margin = rng.choice([0, 1, rng.random()]) + rng.normal(0, rng.uniform(0, 0.02), grey.shape)
    return np.where(hidden, margin.clip(0, 1), grey).astype(np.float32)
