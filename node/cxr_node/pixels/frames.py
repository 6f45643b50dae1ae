"""Getting the one frame out of Pixel Data, native or encapsulated."""

import struct
from itertools import islice

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.encaps import generate_fragments

from cxr_node.dicom.attributes import byte_order, element, text
from cxr_node.dicom.limits import MAX_FRAGMENTS
from cxr_node.dicom.sop_classes import TRANSFER_SYNTAXES
from cxr_node.errors import Declined, Unreadable
from cxr_node.pixels import codestreams
from cxr_node.pixels.codestreams import DAMAGED, TRUNCATED
from cxr_node.pixels.layout import Layout
from cxr_node.pixels.picture import Samples

_ITEM_TAG = b"\xfe\xff\x00\xe0"
_MULTI_FRAME = "multi-frame image"


def decode_frame(dataset: Dataset, layout: Layout, *, in_full: bool = False) -> Samples:
    """Return the stored words: rows by columns, by samples if there are three.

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
        return _native(data, layout, swapped)
    frame = _only_frame(data)
    if syntax == uid.RLELossless:
        return _run_length(frame, layout)
    return _compressed(codestreams.inspect(frame), layout, in_full)


def _is_encapsulated(pixel_data: DataElement | RawDataElement, data: memoryview) -> bool:
    if isinstance(pixel_data, RawDataElement) and pixel_data.length == 0xFFFFFFFF:
        return True
    return bytes(data[:4]) == _ITEM_TAG and not any(data[6:8])


def _native(data: memoryview, layout: Layout, swapped: bool) -> Samples:
    subsampled = layout.photometric == "YBR_FULL_422" and len(data) < layout.frame_bytes
    expected = layout.frame_bytes * 2 // 3 if subsampled else layout.frame_bytes
    if len(data) < expected:
        raise Unreadable(TRUNCATED)
    if len(data) >= 2 * expected:
        raise Declined(_MULTI_FRAME)
    if len(data) > expected * 1.02:  # more than padding: the picture would be cropped or sheared
        raise Unreadable("pixel data is longer than the header says")
    if swapped:
        data = np.frombuffer(data, "u2", len(data) // 2).byteswap().view(np.uint8).data
    if len(data) < expected or (subsampled and layout.columns % 2):
        raise Unreadable(TRUNCATED)
    words = np.frombuffer(data[:expected], f"<u{layout.bits_allocated // 8}")
    if subsampled:  # each pair of pixels is Y Y Cb Cr
        words = words.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]]
    return _shaped(words, layout, planar=layout.planar and not subsampled)


def _shaped(words: Samples, layout: Layout, *, planar: bool) -> Samples:
    if layout.samples == 1:
        return words.reshape(layout.rows, layout.columns)
    if planar:
        return np.moveaxis(words.reshape(3, layout.rows, layout.columns), 0, -1)
    return words.reshape(layout.rows, layout.columns, 3)


def _only_frame(data: memoryview) -> bytes:
    try:
        offsets, *fragments = islice(generate_fragments(bytes(data)), MAX_FRAGMENTS + 2)
    except ValueError, struct.error:
        raise Unreadable(DAMAGED) from None
    if len(fragments) > MAX_FRAGMENTS:
        raise Unreadable("pixel data has too many fragments")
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


def _compressed(stream: codestreams.Codestream, layout: Layout, in_full: bool) -> Samples:
    shape = (stream.rows, stream.columns, stream.samples)
    if shape != (layout.rows, layout.columns, layout.samples):
        raise Unreadable("compressed pixel data is not of the size that the header says")
    if stream.spare_levels and layout.is_grey and not (layout.signed or in_full):
        reduced = codestreams.decode_reduced(stream)
        if stream.precision <= layout.bits_stored:
            return reduced
        # Filtering overshoots a little at edges. More than that means that the unused bits held
        # something, which is now blended in and can only be masked at full size.
        top = (1 << layout.bits_stored) - 1
        if reduced.max() <= top * 1.02:
            return np.minimum(reduced, top)
    samples = codestreams.decode(stream)
    return samples.view(f"u{samples.itemsize}")
