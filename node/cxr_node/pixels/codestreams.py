"""Decoding JPEG, JPEG-LS and JPEG 2000, once the codestream's own header has been read.

A decoder allocates what the codestream asks for, whatever the DICOM header says, and the
transfer syntax often names the wrong member of the family. So both come from the bytes.
"""

import io
import struct
from dataclasses import dataclass
from enum import Enum, auto

import imagecodecs
import numpy as np
from PIL import ImageFile

from cxr_node.errors import Unreadable
from cxr_node.pixels.picture import Samples

DAMAGED = "compressed pixel data is damaged"
TRUNCATED = "pixel data is truncated"

_JPEG_2000_START = b"\xff\x4f\xff\x51"
_END_OF_IMAGE = b"\xff\xd9"
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_LS_FRAME_MARKER = 0xF7
_MOST_SEGMENTS = 10_000
_MOST_TILES = 4096  # OpenJPEG sets aside about 10 kB for each before it reads any
# A lower resolution level is used down to this long side, over twice what the models see.
_SMALLEST_REDUCED_SIDE = 640


class Codec(Enum):
    JPEG = auto()
    JPEG_LS = auto()
    JPEG_2000 = auto()


@dataclass(frozen=True, repr=False)
class Codestream:
    data: bytes
    codec: Codec
    rows: int
    columns: int
    samples: int
    precision: int
    spare_levels: int = 0  # how many of the finest resolution levels can be left undecoded


def inspect(data: bytes) -> Codestream:
    try:
        if data.startswith(b"\xff\xd8"):
            return _inspect_jpeg(data)
        # Some encoders wrap the codestream in JP2 boxes, which PS3.5 A.4.4 forbids.
        return _inspect_jpeg_2000(data[data.index(_JPEG_2000_START, 0, 2**16) :])
    except ValueError, IndexError, ZeroDivisionError, struct.error:
        raise Unreadable(DAMAGED) from None


def decode(stream: Codestream) -> Samples:
    """Return every sample. JPEG's colour components are left as they were coded."""
    try:
        if stream.codec is Codec.JPEG_2000:
            return np.asarray(imagecodecs.jpeg2k_decode(stream.data, planar=False))
        if stream.codec is Codec.JPEG_LS:
            # Without an end marker CharLS takes ten seconds to find that its data has run out.
            return np.asarray(imagecodecs.jpegls_decode(stream.data + _END_OF_IMAGE))
        space = "RGB" if stream.samples == 3 else None
        samples = imagecodecs.jpeg8_decode(stream.data, colorspace=space, outcolorspace=space)
    except RuntimeError, ValueError:
        raise Unreadable(DAMAGED) from None
    check_jpeg_is_whole(samples, stream.precision)
    return np.asarray(samples)


def check_jpeg_is_whole(samples: Samples, precision: int) -> None:
    """When its data runs out, libjpeg fills the rest with mid-grey and reports success."""
    if (samples[-1] == 1 << (precision - 1)).all() and (samples[0] != samples[-1]).any():
        raise Unreadable(TRUNCATED)


def decode_reduced(stream: Codestream) -> Samples:
    """Decode JPEG 2000 without its spare levels, each of which is 3/4 of the remaining work."""
    try:
        with _ReducedJpeg2000(stream) as image:
            samples = np.asarray(image)
    except OSError, ValueError:
        raise Unreadable(DAMAGED) from None
    return np.asarray(samples >> (8 * samples.itemsize - stream.precision))  # Pillow fills the word


class _ReducedJpeg2000(ImageFile.ImageFile):
    """Pillow's own plugin rounds the reduced size to nearest, and fails; the codec rounds up."""

    def __init__(self, stream: Codestream) -> None:
        self._stream = stream
        super().__init__(io.BytesIO(stream.data))

    def _open(self) -> None:
        stream, levels = self._stream, self._stream.spare_levels
        self._size = -(-stream.columns >> levels), -(-stream.rows >> levels)
        self._mode = "I;16" if stream.precision > 8 else "L"
        arguments = ("j2k", levels, 0, -1, len(stream.data))
        self.tile = [ImageFile._Tile("jpeg2k", (0, 0, *self._size), 0, arguments)]


def _segment(data: bytes, position: int, markers: frozenset[int]) -> int:
    """Return where the first marker segment of one of these kinds starts."""
    for _ in range(_MOST_SEGMENTS):
        position = data.index(b"\xff", position)  # libjpeg, too, steps over stray bytes
        marker = data[position + 1]
        if marker in markers:
            return position
        has_length = marker not in (0x00, 0x01, 0xFF) and not 0xD0 <= marker <= 0xD9
        position += 2 + struct.unpack_from(">H", data, position + 2)[0] if has_length else 1
    raise ValueError("no such segment")


def _inspect_jpeg(data: bytes) -> Codestream:
    start = _segment(data, 2, _JPEG_FRAME_MARKERS | {_JPEG_LS_FRAME_MARKER})
    marker, precision, rows, columns, samples = struct.unpack_from(">xB2xBHHB", data, start)
    codec = Codec.JPEG_LS if marker == _JPEG_LS_FRAME_MARKER else Codec.JPEG
    if not 2 <= precision <= 16:
        raise ValueError("impossible precision")
    return Codestream(data, codec, rows, columns, samples, precision)


def _inspect_jpeg_2000(data: bytes) -> Codestream:
    # The SIZ and COD segments of ITU-T T.800 A.5.1 and A.6.1.
    right, bottom, left, top, tile_width, tile_height, samples, depth = struct.unpack_from(
        ">6I8xHB", data, 8
    )
    rows, columns, precision = bottom - top, right - left, (depth & 0x7F) + 1
    if precision > 16 or -(-right // tile_width) * -(-bottom // tile_height) > _MOST_TILES:
        raise ValueError("no radiograph is coded like this")
    levels = data[_segment(data, 2, frozenset({0x52})) + 9]
    spare = (max(rows, columns) // _SMALLEST_REDUCED_SIDE).bit_length() - 1
    plain = samples == 1 and not depth & 0x80 and left == top == 0
    spare = max(0, min(spare, levels)) if plain else 0
    return Codestream(data, Codec.JPEG_2000, rows, columns, samples, precision, spare)
