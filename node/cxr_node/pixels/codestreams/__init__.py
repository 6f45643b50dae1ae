"""Decoding JPEG, JPEG-LS, JPEG 2000 and JPEG XL, and noticing damage that their decoders pass.

A decoder allocates what the codestream asks for, whatever the DICOM header says, and the
transfer syntax often names the wrong member of the family. So both come from the bytes.
"""

import struct

from cxr_node.dicom.limits import check_size
from cxr_node.errors import Unreadable
from cxr_node.pixels.codestreams import jpeg, jpeg_2000, jpeg_xl
from cxr_node.pixels.codestreams.stream import DAMAGED, TRUNCATED, Codestream
from cxr_node.pixels.picture import Samples

__all__ = ["DAMAGED", "TRUNCATED", "decode"]


def decode(
    data: bytes, stated_rows: int = 0, reduced_to_bits: int | None = None
) -> tuple[Samples, tuple[int, int]]:
    """Return a frame's samples, and its full rows and columns. Raises Declined or Unreadable.

    `stated_rows` stands in where a JPEG gives no height. With `reduced_to_bits`, the Bits Stored
    of an unsigned grey image, a large JPEG 2000 frame may come back at a lower resolution.
    """
    try:
        stream = _inspect(data, stated_rows)
        if not 1 <= stream.samples <= 4:
            raise ValueError("no picture has this many components")
        check_size(stream.rows, stream.columns, stream.samples)
        size = stream.rows, stream.columns
        if reduced_to_bits and isinstance(stream, jpeg_2000.Jpeg2000):
            return stream.decode_reduced(reduced_to_bits), size
        return stream.decode(), size
    except RuntimeError, ValueError, IndexError, ZeroDivisionError, struct.error:
        raise Unreadable(DAMAGED) from None


def _inspect(data: bytes, stated_rows: int) -> Codestream:
    if data.startswith(jpeg.START):
        return jpeg.inspect(data, stated_rows)
    if data.startswith((jpeg_xl.START, jpeg_xl.CONTAINER)):
        return jpeg_xl.inspect(data)
    return jpeg_2000.inspect(data)
