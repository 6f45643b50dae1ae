"""From stored values to display greys: shrink first, then one table for every transformation."""

from functools import partial

import cv2
import numpy as np
from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import text, words
from cxr_node.errors import Declined
from cxr_node.pixels.layout import Layout, pixel_aspect
from cxr_node.pixels.picture import Picture, Samples, shrink, thinned
from cxr_node.pixels.shutters import hidden_by_shutters
from cxr_node.pixels.stored_values import BitField, StoredValues
from cxr_node.pixels.transforms import (
    Levels,
    Transform,
    modality_transform,
    presentation_transform,
    ramp,
    runs_one_way,
    voi_transforms,
)

# A window is usable if it leaves this share of the anatomy unclipped, over this much of the greys.
_LEAST_UNCLIPPED = 1 / 3
_LEAST_UNCLIPPED_AFTER_REPAIR = 0.9  # the window may be for the values that the header described
_LEAST_CONTRAST = 0.2


def render(
    stored: StoredValues, dataset: Dataset, notes: list[str], layout: Layout | None = None
) -> Picture:
    """Apply what the header asks for, where that shows the anatomy. Adds to `notes` where not."""
    small = shrink(stored.values, pixel_aspect(dataset))
    hidden = hidden_by_shutters(dataset, layout, small.shape, notes) if layout else None
    sample = thinned(stored.values)
    if hidden is not None:
        grid = cv2.resize(hidden.view(np.uint8), sample.shape[::-1], interpolation=cv2.INTER_AREA)
        sample = sample[grid == 0]
    sample = np.sort(sample, axis=None, kind="stable")
    padding = _padding(dataset, stored, sample)
    if padding:
        sample = sample[(sample < padding[0]) | (sample > padding[1])]
    if not len(sample) or sample[0] == sample[-1]:
        raise Declined("blank image")
    anatomy = _without_outliers(sample)
    modality = modality_transform(dataset, stored.field.signed, notes)
    voi = _header_voi(dataset, stored, modality(anatomy.astype(np.float64)), notes)
    voi = voi or _automatic_voi(anatomy, stored, modality)

    present = np.arange(int(small.min()), int(small.max()) + 1)
    greys = _presented(voi(modality(present.astype(np.float64))), dataset, notes)
    table = np.zeros(1 << 8 * small.itemsize, np.uint8)
    table[present] = np.rint(greys * 255)  # negative values wrap, as they do in the view below
    picture = np.asarray(cv2.LUT(small.view(f"u{small.itemsize}"), table), np.uint8)
    if padding:
        padded = ((small >= padding[0]) & (small <= padding[1])).view(np.uint8)
        picture[cv2.dilate(padded, np.ones((3, 3), np.uint8)) > 0] = 0  # with its blended edge
    if hidden is not None:
        picture[hidden] = 0
    return picture


def _presented(greys: Levels, dataset: Dataset, notes: list[str]) -> Levels:
    inverted = _is_inverted(dataset, notes)
    if table := presentation_transform(dataset, notes):
        first, last = table(np.array([0.0, 1.0]))
        greys, inverted = table(greys), inverted and first < last  # a falling one has inverted it
    return 1 - greys if inverted else greys


def _is_inverted(dataset: Dataset, notes: list[str]) -> bool:
    """Photometric Interpretation decides; INVERSE only restates MONOCHROME1 (C.8.11.3.1.2)."""
    inverted = text(dataset, "PhotometricInterpretation").upper() == "MONOCHROME1"
    if text(dataset, "PresentationLUTShape").upper() == ("IDENTITY" if inverted else "INVERSE"):
        notes.append(
            "Presentation LUT Shape contradicts Photometric Interpretation, and was ignored"
        )
    return inverted


def _padding(dataset: Dataset, stored: StoredValues, sample: Samples) -> tuple[int, int] | None:
    """Return the declared padding range, unless it is merely where clipped anatomy ends up."""
    declared = words(dataset, "PixelPaddingValue")[:1]
    if not declared:
        return None
    limits = np.array(declared + words(dataset, "PixelPaddingRangeLimit")[:1], np.uint16)
    field = BitField(stored.field.bits, signed=stored.field.signed)
    low, high = (int(f(field.read(limits))) for f in (np.min, np.max))
    others = sample[(sample < low) | (sample > high)].astype(np.int32)
    if len(others) == len(sample):
        return None
    near = max(2, int(others[-1] - others[0]) // 200) if len(others) else 0
    touching = np.count_nonzero((others >= low - near) & (others <= high + near))
    return (low, high) if touching <= len(others) / 2000 else None


def _without_outliers(sample: Samples) -> Samples:
    """Drop undeclared padding and markers: levels beyond a gap wider than the anatomy."""
    inner = sample[(sample > sample[0]) & (sample < sample[-1])]
    if len(inner) < len(sample) / 50:
        return sample
    low, high = int(inner[len(inner) // 50]), int(inner[-1 - len(inner) // 50])
    if high == low:
        return sample
    levels = np.split(sample, np.flatnonzero(np.diff(sample.astype(np.int32)) > high - low) + 1)
    return next(run for run in levels if run[-1] >= high)


def _header_voi(
    dataset: Dataset, stored: StoredValues, anatomy: Levels, notes: list[str]
) -> Transform | None:
    least_unclipped = _LEAST_UNCLIPPED_AFTER_REPAIR if stored.notes else _LEAST_UNCLIPPED
    # Collimated borders and direct exposure may fill most of the frame, and are rightly clipped.
    inner = anatomy[(anatomy != anatomy[0]) & (anatomy != anatomy[-1])]
    inner = (inner if len(inner) else anatomy)[:: len(inner) // 2000 + 1]
    note = "a window or VOI LUT does not show the anatomy, and was ignored"
    # A table's first value is signed or not as its input is, which a Modality LUT may have changed.
    for voi in voi_transforms(dataset, signed=bool(anatomy.min() < 0 or anatomy.max() < 2**15)):
        if voi is not None:
            greys = voi(inner)
            unclipped = np.mean((greys > 0.002) & (greys < 0.998))
            contrast = abs(greys[-1 - len(greys) // 100] - greys[len(greys) // 100])
            if unclipped >= least_unclipped and contrast >= _LEAST_CONTRAST and runs_one_way(greys):
                return voi
        if note not in notes:
            notes.append(note)
    return None


def _automatic_voi(anatomy: Samples, stored: StoredValues, modality: Transform) -> Transform:
    """Keep an image that fills its bits as it is, since it was made for display; else stretch."""
    tail = len(anatomy) // 1000
    low, high = int(anatomy[tail]), int(anatomy[-1 - tail])
    if low >= 0:
        full = 0, (1 << max(8, high.bit_length())) - 1
    else:
        half = 1 << max(high, ~low).bit_length()
        full = -half, half - 1
    if high - low >= (full[1] - full[0]) * (0.2 if stored.field.bits == 8 else 0.7):
        low, high = full
    ends = modality(np.array([low, high], np.float64))
    return partial(ramp, ends.min(), ends.max())
