"""The Display Shutter and Bitmap Display Shutter modules (PS3.3 C.7.6.11 and C.7.6.15)."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import byte_order, element, encoded, numbers, text, word, words
from cxr_node.pixels.layout import Layout

type Mask = NDArray[np.bool_]

_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
_FARTHEST = 2**17  # from the image, of a believable coordinate


def hidden_by_shutters(
    dataset: Dataset, layout: Layout, shape: tuple[int, ...], notes: list[str]
) -> Mask | None:
    """Return what is hidden in a picture of this shape, or None if nothing is."""
    hidden = None
    for name in {each.strip() for each in text(dataset, "ShutterShape").upper().split("\\")} - {""}:
        shown = _OPENINGS[name](dataset, layout, shape) if name in _OPENINGS else None
        if shown is None or not shown.any():
            notes.append("a display shutter is unusable, and was ignored")
        else:
            hidden = ~shown if hidden is None else hidden | ~shown
    return hidden if hidden is not None and hidden.any() else None


def _centres(layout: Layout, shape: tuple[int, ...]) -> tuple[NDArray[np.float64], ...]:
    """Return the source's row and column, counted from 1, under each of the picture's."""
    rows = (np.arange(shape[0]) + 0.5) * layout.rows / shape[0] + 0.5
    columns = (np.arange(shape[1]) + 0.5) * layout.columns / shape[1] + 0.5
    return rows[:, None], columns


def _coordinates(dataset: Dataset, *keywords: str) -> list[float]:
    values = [value for keyword in keywords for value in numbers(dataset, keyword)]
    return values if all(abs(value) < _FARTHEST for value in values) else []


def _rectangle(dataset: Dataset, layout: Layout, shape: tuple[int, ...]) -> Mask | None:
    edges = _coordinates(dataset, *(f"Shutter{edge}Edge" for edge in _EDGES))
    if len(edges) != 4 or edges[0] == edges[1] or edges[2] == edges[3]:
        return None
    (left, right), (upper, lower) = sorted(edges[:2]), sorted(edges[2:])
    rows, columns = _centres(layout, shape)
    across = (columns > left - 0.5) & (columns < right + 0.5)
    return across & ((rows > upper - 0.5) & (rows < lower + 0.5))


def _circle(dataset: Dataset, layout: Layout, shape: tuple[int, ...]) -> Mask | None:
    circle = _coordinates(dataset, "CenterOfCircularShutter", "RadiusOfCircularShutter")
    if len(circle) != 3 or circle[2] <= 0:
        return None
    row, column, radius = circle
    rows, columns = _centres(layout, shape)
    # The radius counts pixels along a row, and the circle is round on the screen.
    aspect = (shape[0] / layout.rows) / (shape[1] / layout.columns)
    return (columns - column) ** 2 <= radius**2 - ((rows - row) * aspect) ** 2


def _polygon(dataset: Dataset, layout: Layout, shape: tuple[int, ...]) -> Mask | None:
    values = _coordinates(dataset, "VerticesOfThePolygonalShutter")
    if len(values) < 6 or len(values) % 2:
        return None
    scale = shape[0] / layout.rows, shape[1] / layout.columns
    vertices = np.rint((np.reshape(values, (-1, 2)) - 0.5) * scale - 0.5).astype(np.int32)
    if not np.ptp(vertices, axis=0).all():
        return None
    shown = np.zeros(shape, np.uint8)
    cv2.fillPoly(shown, [np.ascontiguousarray(vertices[:, ::-1])], 1)
    return shown > 0


def _bitmap(dataset: Dataset, layout: Layout, shape: tuple[int, ...]) -> Mask | None:
    group = word(dataset, "ShutterOverlayGroup")
    if group not in range(0x6000, 0x6020, 2):
        return None
    rows, columns, origin, data = (group << 16 | number for number in (0x10, 0x11, 0x50, 0x3000))
    size = word(dataset, rows), word(dataset, columns)
    bits, plane = np.frombuffer(encoded(dataset, data), np.uint8), element(dataset, data)
    if plane and plane.VR == "OW" and byte_order(dataset, data) == ">":
        bits = bits[: len(bits) & ~1].view(np.uint16).byteswap().view(np.uint8)
    fits = size == (layout.rows, layout.columns) and words(dataset, origin) in ((), (1, 1))
    if not fits or 8 * len(bits) < layout.rows * layout.columns:
        return None
    row, column = ((each - 0.5).astype(np.intp) for each in _centres(layout, shape))
    index = row * layout.columns + column
    return np.asarray(bits[index >> 3] >> (index & 7) & 1 == 0)


_OPENINGS = {
    "RECTANGULAR": _rectangle,
    "CIRCULAR": _circle,
    "POLYGONAL": _polygon,
    "BITMAP": _bitmap,
}
