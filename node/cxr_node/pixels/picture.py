"""The picture that models and heatmap start from, and how an image is brought to its size."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from cxr_node.pixels.orientation import Orientation

# Two-dimensional, bones bright, windowed for display, square pixels, at most LONG_SIDE a side.
type Picture = NDArray[np.uint8]
# Integers of 8 or 16 bits, as stored.
type Samples = NDArray[Any]

LONG_SIDE = 1024


@dataclass(frozen=True, eq=False, repr=False)
class SourceImage:
    """An image as its header would have it shown, in the source's own frame."""

    picture: Picture
    dataset: Dataset | None = None  # None for PNG and JPEG files
    notes: tuple[str, ...] = ()  # where the header could not be taken at its word
    orientation: Orientation = Orientation()  # noqa: RUF009 - it is frozen
    # Why the header speaks against a frontal chest. Unless the pixels show one, nothing is sent.
    doubt: str | None = None


def shrink(samples: Samples, pixel_aspect: float = 1.0) -> Samples:
    """Reduce to square pixels and at most LONG_SIDE. `pixel_aspect` is height over width."""
    if samples.dtype == np.int8:  # which OpenCV cannot resize
        samples = samples.astype(np.int16)
    rows, columns = samples.shape
    height, width = rows * min(pixel_aspect, 1), columns / max(pixel_aspect, 1)
    scale = min(1, LONG_SIDE / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    # Averaging by exactly two is ten times as fast as by any other factor, and leaves a step
    # small enough for plain interpolation.
    while columns >= 2 * size[0] and rows >= 2 * size[1]:
        rows, columns = rows // 2, columns // 2
        even = samples[: 2 * rows, : 2 * columns]
        samples = cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA)
    if (columns, rows) == size:
        return samples
    return cv2.resize(samples, size, interpolation=cv2.INTER_LINEAR)


def thinned(samples: Samples) -> Samples:
    """Return an even grid of some tens of thousands of pixels, unblended, for statistics."""
    return samples[:: samples.shape[0] // 160 + 1, :: samples.shape[1] // 160 + 1]
