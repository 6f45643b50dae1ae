"""The Modality, VOI and Presentation LUT transformations of PS3.3 C.11, as functions on arrays."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import byte_order, element, encoded, items, numbers, text, words

type Levels = NDArray[np.float64]
type Transform = Callable[[Levels], Levels]

_MOST_ALTERNATIVES = 8


def modality_transform(dataset: Dataset, signed: bool, notes: list[str]) -> Transform:
    """Return the Modality LUT or the rescale. Adds to `notes` if one is unusable."""
    for item in items(dataset, "ModalityLUTSequence")[:1]:
        if table := _table(item, signed):
            return partial(_look_up, *table)
        notes.append("Modality LUT is unusable, and was ignored")
    slope = next(iter(numbers(dataset, "RescaleSlope")), None)
    intercept = next(iter(numbers(dataset, "RescaleIntercept")), 0.0)
    if slope is None and "RescaleSlope" not in dataset:
        slope = 1.0
    if slope is None or not 1e-9 < abs(slope) < 1e9 or abs(intercept) > 1e12:
        notes.append("rescale is unusable, and was ignored")
        return lambda values: values
    return lambda values: values * slope + intercept


def voi_transforms(dataset: Dataset, signed: bool) -> Iterator[Transform | None]:
    """Yield the header's ways of mapping values to 0..1, best first; None for a broken one."""
    for item in items(dataset, "VOILUTSequence")[:_MOST_ALTERNATIVES]:
        table = _table(item, signed)
        yield partial(_look_up, table[0], _as_greys(table[1])) if table else None
    function = text(dataset, "VOILUTFunction").upper()
    centres, widths = numbers(dataset, "WindowCenter"), numbers(dataset, "WindowWidth")
    for centre, width in list(zip(centres, widths, strict=False))[:_MOST_ALTERNATIVES]:
        if not 1e-9 < width < 1e15 or abs(centre) > 1e15:
            yield None
        elif function == "SIGMOID":
            yield partial(_sigmoid, centre, width)
        elif function == "LINEAR_EXACT" or width <= 1:
            yield partial(ramp, centre - width / 2, centre + width / 2)
        else:
            yield partial(ramp, centre - width / 2, centre + width / 2 - 1)


def presentation_transform(dataset: Dataset, notes: list[str]) -> Transform | None:
    """Return the Presentation LUT, whose entries span the whole output of the VOI (C.11.6.1)."""
    for item in items(dataset, "PresentationLUTSequence")[:1]:
        if (table := _table(item, signed=False)) and runs_one_way(table[1]):
            greys = _as_greys(table[1])
            return lambda values: np.interp(values, np.linspace(0, 1, len(greys)), greys)
        notes.append("Presentation LUT is unusable, and was ignored")
    return None


def runs_one_way(levels: Levels) -> bool:
    """Say whether levels rise or fall. A table that is read at the wrong width jumps about."""
    return bool(0 < np.abs(np.diff(levels)).sum() <= 2 * np.ptp(levels))


def ramp(black: float, white: float, values: Levels) -> Levels:
    """Map values linearly to 0..1, clipping those beyond the two ends."""
    return np.clip((values - black) / max(white - black, 1e-12), 0, 1)


def _sigmoid(centre: float, width: float, values: Levels) -> Levels:
    return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)  # C.11.2.1.3.1, with no overflow


def _as_greys(entries: Levels) -> Levels:
    """Scale a table by its values, since the declared depth is often 16 whatever they are."""
    return entries / ((1 << max(8, int(entries.max()).bit_length())) - 1)


def _look_up(first: int, entries: Levels, values: Levels) -> Levels:
    return entries[np.clip(np.rint(values - first), 0, len(entries) - 1).astype(np.intp)]


def _table(item: Dataset, signed: bool) -> tuple[int, Levels] | None:
    """Return the first value mapped and the entries, taking their width from the data's length."""
    descriptor, data = words(item, "LUTDescriptor"), element(item, "LUTData")
    if len(descriptor) != 3 or data is None:
        return None
    count, first = descriptor[0] or 2**16, descriptor[1]
    if signed and first >= 2**15:
        first -= 2**16
    if isinstance(data, DataElement) and data.VM > 1:
        raw = np.asarray(data.value, "<u2").tobytes()
    else:
        raw = encoded(item, "LUTData")
    entries = np.frombuffer(raw, f"{byte_order(item, 'LUTData')}u2", len(raw) // 2)
    if descriptor[2] <= 8 and len(entries) == (count + 1) // 2:
        entries = entries.astype("<u2").view(np.uint8)
    # A table that is one or two entries short is a miscount; a shorter one has lost its top.
    if len(entries) < max(2, count - 2):
        return None
    return first, entries[:count].astype(np.float64)
