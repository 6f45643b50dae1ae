"""JPEG XL (ISO/IEC 18181), whose decoder checks the state in which each part of a frame ends."""

import struct
from dataclasses import dataclass

import imagecodecs
import numpy as np

from cxr_node.errors import Declined
from cxr_node.pixels.codestreams.stream import Codestream
from cxr_node.pixels.picture import Samples

START = b"\xff\x0a"
CONTAINER = b"\0\0\0\x0cJXL \r\n\x87\n"

_MOST_BOXES = 100
_SIDE_BITS = (9, 13, 18, 30)
_ASPECTS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


@dataclass(frozen=True, repr=False)
class JpegXl(Codestream):
    """A bare codestream, or one in its container."""

    def decode(self) -> Samples:
        """Return every sample, lying as it was stored."""
        samples = np.asarray(imagecodecs.jpegxl_decode(self.data, 0, keeporientation=True))
        if samples.dtype.kind != "u" or samples.shape[2:] not in ((), (3,)):
            raise Declined("JPEG XL with floating-point or extra channels is not supported")
        return samples


def inspect(data: bytes) -> JpegXl:
    """Read the size header. Raises ValueError and its like if there is none."""
    start = _codestream_start(data) + len(START)
    bits = int.from_bytes(data[start : start + 10], "little")

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    def side() -> int:
        return 8 * (take(5) + 1) if in_eights else take(_SIDE_BITS[take(2)]) + 1

    in_eights = take(1)
    rows, aspect = side(), take(3)
    columns = rows * _ASPECTS[aspect - 1][0] // _ASPECTS[aspect - 1][1] if aspect else side()
    return JpegXl(data, rows, columns, samples=1)


def _codestream_start(data: bytes) -> int:
    if data.startswith(START):
        return 0
    position = 0
    for _ in range(_MOST_BOXES):
        length, kind, long_length = struct.unpack_from(">I4sQ", data, position)
        if kind in (b"jxlc", b"jxlp"):  # a part starts with its number
            return position + (16 if length == 1 else 8) + (4 if kind == b"jxlp" else 0)
        position += long_length if length == 1 else length
    raise ValueError("no codestream")
