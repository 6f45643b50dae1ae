"""JPEG 2000 (ITU-T T.800) and its high-throughput form (T.814).

OpenJPEG leaves a missing tile blank and takes zeros for empty packets, so both are looked for here.
"""

import re
import struct
from collections import Counter
from dataclasses import dataclass

import imagecodecs
import numpy as np

from cxr_node.errors import Unreadable
from cxr_node.pixels.codestreams.stream import DAMAGED, TRUNCATED, Codestream
from cxr_node.pixels.picture import Samples

_START, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"
_CODING_STYLE, _START_OF_TILE, _START_OF_DATA = 0xFF52, 0xFF90, 0xFF93
# Coded data never holds these (A.1.1), though a packet's number may look like one.
_MARKER = re.compile(rb"\xff(?<!\xff\x91\x00\x04.\xff)[\x90\x93-\xff]", re.DOTALL)
_MOST_SEGMENTS = 100_000
_MOST_TILES = 4096  # OpenJPEG sets aside about 10 kB for each before it reads any
# A lower resolution level is used down to this long side, over twice what the models see.
_SMALLEST_REDUCED_SIDE = 640


@dataclass(frozen=True, repr=False)
class Jpeg2000(Codestream):
    """A codestream that has all its tiles."""

    precision: int
    spare_levels: int  # how many of the finest resolution levels can be left undecoded

    def decode(self) -> Samples:
        """Return every sample."""
        return np.asarray(imagecodecs.jpeg2k_decode(self.data, planar=False))

    def decode_reduced(self, bits_stored: int) -> Samples:
        """Leave out the spare levels, each of which is 3/4 of the remaining work."""
        if self.spare_levels:
            reduced = np.asarray(imagecodecs.jpeg2k_decode(self.data, skipres=self.spare_levels))
            if self.precision <= bits_stored:
                return reduced
            # Filtering overshoots a little at edges. More than that means that the unused bits
            # held something, which is now blended in and can only be masked at full size.
            top = (1 << bits_stored) - 1
            if reduced.max() <= top * 1.02:
                return np.asarray(np.minimum(reduced, top))
        return self.decode()


def inspect(data: bytes) -> Jpeg2000:
    """Read the main header and check the tiles. Raises Unreadable, or ValueError and its like."""
    # Some encoders wrap the codestream in JP2 boxes, which PS3.5 A.4.4 forbids.
    data = data[data.index(_START, 0, 2**16) :]
    # The SIZ and COD segments of A.5.1 and A.6.1.
    right, bottom, left, top, *tile, samples, depth = struct.unpack_from(">8IHB", data, 8)
    tile_width, tile_height, tile_left, tile_top = tile
    tiles = -((tile_left - right) // tile_width) * -((tile_top - bottom) // tile_height)
    rows, columns, precision = bottom - top, right - left, (depth & 0x7F) + 1
    if precision > 16 or tiles > _MOST_TILES:
        raise ValueError("no radiograph is coded like this")
    style = _segment(data, 2, _CODING_STYLE)
    _check_tiles(data, tiles, _most_zeros(data, style, rows, columns, samples))
    spare = (max(rows, columns) // _SMALLEST_REDUCED_SIDE).bit_length() - 1
    plain = samples == 1 and not depth & 0x80 and left == top == 0
    spare = max(0, min(spare, data[style + 9])) if plain else 0
    return Jpeg2000(data, rows, columns, samples, precision, spare)


def _segment(data: bytes, position: int, wanted: int) -> int:
    for _ in range(_MOST_SEGMENTS):
        marker, length = struct.unpack_from(">HH", data, position)
        if marker == wanted:
            return position
        position += 2 + length
    raise ValueError("no such segment")


def _most_zeros(data: bytes, style: int, rows: int, columns: int, samples: int) -> int:
    """Return the longest run of zero bytes that sound data can hold: one for each empty packet."""
    flags, layers, levels, block_style = struct.unpack_from(">BxHxBxxB", data, style + 4)
    sizes = data[style + 14 : style + 15 + levels] if flags & 1 else b"\xff" * (levels + 1)
    precincts = sum(
        ((columns >> level + (size & 15)) + 1) * ((rows >> level + (size >> 4)) + 1)
        for level, size in enumerate(reversed(sizes))
    )
    # Where the arithmetic coder is bypassed, a flat code-block's own bits may all be zeros.
    raw_bits = 2 * 4096 if block_style & 0x41 else 0
    return int(min(precincts * layers * samples, len(data)) + raw_bits + 64)


def _check_tiles(data: bytes, tiles: int, most_zeros: int) -> None:
    found: Counter[int] = Counter()
    promised: dict[int, int] = {}
    position, zeros = _segment(data, 2, _START_OF_TILE), bytes(most_zeros)
    for _ in range(_MOST_SEGMENTS):
        if not data.startswith(b"\xff\x90", position):
            break
        tile, length, parts = struct.unpack_from(">HIxB", data, position + 4)
        end = position + length if length else data.rindex(_END, position)
        if end > len(data):
            raise Unreadable(TRUNCATED)
        start = end if length == 12 else _segment(data, position, _START_OF_DATA) + 2
        if start > end or data.find(zeros, start, end) >= 0 or _MARKER.search(data, start, end):
            raise Unreadable(DAMAGED)
        found[tile] += 1
        promised[tile] = max(parts, promised.get(tile, 1))
        position = end
    if any(found[tile] < promised.get(tile, 1) for tile in range(tiles)):
        raise Unreadable("compressed pixel data has lost some of its tiles")
