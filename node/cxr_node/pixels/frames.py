"""Getting the one frame out of Pixel Data, native or encapsulated."""

import struct
from dataclasses import replace

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import byte_order, element, text
from cxr_node.dicom.elements import UNDEFINED_LENGTH
from cxr_node.dicom.limits import MAX_FRAGMENTS
from cxr_node.dicom.sop_classes import TRANSFER_SYNTAXES
from cxr_node.errors import Declined, Unreadable
from cxr_node.pixels import codestreams
from cxr_node.pixels.codestreams import DAMAGED, TRUNCATED
from cxr_node.pixels.layout import Layout
from cxr_node.pixels.picture import Samples

_ITEM_TAG = b"\xfe\xff\x00\xe0"
_MULTI_FRAME = "multi-frame image"
_MOST_SURPLUS = 0.1  # of a frame, that is dropped whatever it holds


def decode_frame(
    dataset: Dataset, layout: Layout, notes: list[str], *, in_full: bool = False
) -> tuple[Samples, Layout]:
    """Return the stored words (rows by columns, by samples if three) and the layout they prove.

    A large JPEG 2000 frame comes back at a lower resolution, unless asked for `in_full`.
    """
    pixel_data = element(dataset, "PixelData")
    if pixel_data is None or not pixel_data.value:
        raise Unreadable("object has no pixel data")
    data = memoryview(pixel_data.value)
    syntax = text(getattr(dataset, "file_meta", None) or Dataset(), "TransferSyntaxUID")
    if syntax and syntax not in TRANSFER_SYNTAXES:
        raise Declined("transfer syntax is not supported")
    if not _is_encapsulated(pixel_data, data):
        swapped = byte_order(dataset, "PixelData") == ">" and (
            layout.bits_allocated == 16 or pixel_data.VR == "OW"
        )
        frame = _native(data, layout, swapped, notes)
    elif syntax == uid.RLELossless:
        frame = _run_length(_only_frame(data), layout)
    else:
        reduce = layout.is_grey and not (layout.signed or in_full)
        bits = layout.bits_stored if reduce else None
        frame, size = codestreams.decode(_only_frame(data), layout.rows, bits)
        return frame.view(f"u{frame.itemsize}"), _resized(layout, size, notes)
    return frame, _resized(layout, frame.shape[:2], notes)


def _resized(layout: Layout, size: tuple[int, ...], notes: list[str]) -> Layout:
    if size != (layout.rows, layout.columns):
        notes.append("Rows and Columns do not match the pixels, and were ignored")
    return replace(layout, rows=size[0], columns=size[1])


def _is_encapsulated(pixel_data: DataElement | RawDataElement, data: memoryview) -> bool:
    if isinstance(pixel_data, RawDataElement) and pixel_data.length == UNDEFINED_LENGTH:
        return True
    return bytes(data[:4]) == _ITEM_TAG and not any(data[6:8])


def _native(data: memoryview, layout: Layout, swapped: bool, notes: list[str]) -> Samples:
    subsampled = layout.photometric == "YBR_FULL_422" and len(data) < layout.frame_bytes
    expected = layout.frame_bytes * 2 // 3 if subsampled else layout.frame_bytes
    if len(data) < expected:
        raise Unreadable(TRUNCATED)
    if swapped:
        data = np.frombuffer(data, "u2", len(data) // 2).byteswap().view(np.uint8).data
    if len(data) < expected or (subsampled and layout.columns % 2):
        raise Unreadable(TRUNCATED)
    width = layout.bits_allocated // 8
    words = np.frombuffer(data, f"<u{width}", len(data) // width)
    count = expected // width
    if layout.samples == 1 and len(words) < 2 * count:
        columns = _row_length(words, layout)
        if columns != layout.columns:
            return words[: len(words) // columns * columns].reshape(-1, columns)
    words, surplus = words[:count], words[count:]
    if len(surplus) > count * _MOST_SURPLUS and np.ptp(surplus):
        if len(surplus) >= count:
            raise Declined(_MULTI_FRAME)
        raise Unreadable("pixel data is longer than the header says")
    if len(surplus) > 1:
        notes.append("pixel data is longer than the header says, and the rest was ignored")
    if subsampled:  # each pair of pixels is Y Y Cb Cr
        words = words.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]]
    return _shaped(words, layout, planar=layout.planar and not subsampled)


def _row_length(words: Samples, layout: Layout) -> int:
    """Return Columns, unless each pixel is far more like the one another row's length on.

    That is so where Rows and Columns are swapped, and where the rows are longer than stated.
    """
    others = {layout.rows, len(words) // layout.rows} - {layout.columns}
    if not others:
        return layout.columns
    at = np.linspace(0, len(words) - max(layout.columns, *others) - 1, 4001).astype(np.intp)
    here = words[at].astype(np.int32)
    steps = {each: np.abs(words[at + each] - here).mean() for each in (layout.columns, *others)}
    best = min(others, key=steps.__getitem__)
    return best if steps[best] < 0.75 * steps[layout.columns] else layout.columns


def _shaped(words: Samples, layout: Layout, *, planar: bool) -> Samples:
    if layout.samples == 1:
        return words.reshape(layout.rows, layout.columns)
    if planar:
        return np.moveaxis(words.reshape(3, layout.rows, layout.columns), 0, -1)
    return words.reshape(layout.rows, layout.columns, 3)


def _only_frame(data: memoryview) -> bytes:
    items: list[bytes] = []
    # Whatever follows the last item is passed over, be it a delimiter, zeros or nothing.
    while data[:4] == _ITEM_TAG:
        end = 8 + int.from_bytes(data[4:8], "little")
        if end > len(data):
            raise Unreadable(TRUNCATED)
        if len(items) > MAX_FRAGMENTS:
            raise Unreadable("pixel data has too many fragments")
        items.append(bytes(data[8:end]))
        data = data[end:]
    if not items:
        raise Unreadable(DAMAGED)
    offsets, *fragments = items
    if not fragments:  # some writers leave out the offset table's item
        return offsets
    # Without a frame count, a second frame shows as a fragment that starts like the first.
    if any(later[:4] == fragments[0][:4] for later in fragments[1:] if len(later) >= 64):
        raise Declined(_MULTI_FRAME)
    return b"".join(fragments)


def _run_length(frame: bytes, layout: Layout) -> Samples:
    """Decode one byte plane from each segment (PS3.5 G.2), into a buffer of the stated size."""
    width, count = layout.bits_allocated // 8, layout.rows * layout.columns
    planes = np.empty((layout.samples, count, width), np.uint8)
    scratch = np.empty(count + 128, np.uint8)  # a segment may end in a run of padding
    try:
        segments, *starts = struct.unpack_from("<16I", frame)
        if segments != layout.samples * width:
            raise Unreadable(DAMAGED)
        ends = [*starts[1:segments], len(frame)]
        for index, (start, end) in enumerate(zip(starts, ends, strict=False)):
            plane = imagecodecs.packbits_decode(frame[start:end], out=scratch.data)
            if len(plane) < count:
                raise Unreadable(TRUNCATED)
            planes[index // width, :, width - 1 - index % width] = scratch[:count]
    except RuntimeError, ValueError, struct.error:
        raise Unreadable(DAMAGED) from None
    return _shaped(planes.view(f"<u{width}"), layout, planar=True)
