"""Recovering a grey radiograph that was stored in colour."""

import numpy as np
from pydicom.dataset import Dataset
from pydicom.pixels.processing import apply_color_lut

from cxr_node.errors import Declined, Unreadable
from cxr_node.pixels.picture import Samples, thinned

_VIVID = 0.2  # of the brightest sample; a film's tint is well below it
_MOST_COLOURED = 0.02  # room for arrows and lettering, but not for another product's overlay


def grey_of(frame: Samples, dataset: Dataset) -> Samples:
    """Return the first component, which is the grey level in both RGB and YBR.

    Going by the samples makes it harmless that headers and codestreams so often disagree on
    which of the two they hold.
    """
    if frame.ndim == 2:
        frame = _through_palette(frame, dataset)
    if frame.shape[2] != 3:
        raise Declined(f"pixels of {frame.shape[2]} samples are not supported")
    sample = thinned(frame).astype(np.int32)
    vivid = _VIVID * max(int(sample.max()), 1)
    as_rgb = np.ptp(sample, axis=-1) > vivid
    chroma = sample[..., 1:]
    as_ybr = np.abs(chroma - (1 << 8 * frame.itemsize - 1)).max(axis=-1) > vivid / 2
    if min(as_rgb.mean(), as_ybr.mean()) > _MOST_COLOURED:
        raise Declined("colour picture, not a radiograph")
    return np.ascontiguousarray(frame[..., 0])


def _through_palette(indices: Samples, dataset: Dataset) -> Samples:
    try:
        return np.asarray(apply_color_lut(indices, dataset))[..., :3]
    except Exception:  # noqa: BLE001 - pydicom raises many types on a damaged palette
        raise Unreadable("colour palette is damaged") from None
