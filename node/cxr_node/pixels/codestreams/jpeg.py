"""JPEG (ITU-T T.81) and JPEG-LS (T.87), which share their marker segments."""

import re
import struct
from dataclasses import dataclass

import imagecodecs
import numpy as np

from cxr_node.errors import Unreadable
from cxr_node.pixels.codestreams.stream import DAMAGED, TRUNCATED, Codestream
from cxr_node.pixels.picture import Samples

START = b"\xff\xd8"

_END = b"\xff\xd9"
_NUMBER_OF_LINES = b"\xff\xdc\x00\x04"
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_PROGRESSIVE, _LOSSLESS, _LS = 0xC2, 0xC3, 0xF7
_START_OF_SCAN, _RESTART_INTERVAL = 0xDA, 0xDD
_HUFFMAN_DCT = (0xC0, 0xC1, _PROGRESSIVE)
_FRAMES = frozenset({*range(0xC0, 0xD0), _LS}) - {0xC4, 0xC8, 0xCC}
_MOST_SEGMENTS = 10_000
_SPARE_PIXELS = 4  # that the bits which fill a scan's last byte may decode to
_MOST_PADDING = 8  # zero bytes after a scan


@dataclass(frozen=True, repr=False)
class JpegLs(Codestream):
    """CharLS itself refuses a scan that is too short or too long."""

    def decode(self) -> Samples:
        """Return every sample."""
        # Without an end marker CharLS takes ten seconds to find that its data has run out.
        return np.asarray(imagecodecs.jpegls_decode(self.data + _END))


@dataclass(frozen=True, repr=False)
class Jpeg(Codestream):
    """libjpeg only warns of a scan that is too short or too long, and no warning reaches us.

    But once its data runs out, it fills what follows with mid-grey. So it is asked for a few rows
    more than there are, and the grey has to start just after the picture's end. Nearly any damage
    changes the number of pixels that a scan codes.
    """

    segments: dict[int, int]  # where each kind starts, up to the first scan
    frame: int  # its marker
    precision: int

    def decode(self) -> Samples:
        """Return every sample. Colour components are left as they were coded."""
        height, width = self._unit
        self._check_restarts()
        end = -(-self.rows // height) * height
        space = "RGB" if self.samples == 3 else None
        taller = _with_rows(self.data, self.segments[self.frame], end + 2 * height)
        samples = imagecodecs.jpeg_decode(taller, colorspace=space, outcolorspace=space)
        first = np.atleast_3d(samples)[..., 0]
        if self.frame == _LOSSLESS:
            self._check_last_row(first)
        elif self.frame in _HUFFMAN_DCT:
            self._check_last_block(first, end, height, width)
        return np.asarray(samples[: self.rows])

    @property
    def _unit(self) -> tuple[int, int]:
        """The height and width of a minimum coded unit (A.2)."""
        side = 1 if self.frame == _LOSSLESS else 8
        if self.samples == 1:
            return side, side
        start = self.segments[self.frame] + 11
        factors = self.data[start : start + 3 * self.samples : 3]
        return side * max(each & 15 for each in factors), side * max(each >> 4 for each in factors)

    def _check_restarts(self) -> None:
        """The decoder recovers at each restart marker, so damage there shows as a lost one."""
        at, scan = self.segments.get(_RESTART_INTERVAL), self.segments[_START_OF_SCAN]
        interval = struct.unpack_from(">H", self.data, at + 4)[0] if at else 0
        if interval and self.data[scan + 4] == self.samples:
            height, width = self._unit
            units = -(-self.rows // height) * -(-self.columns // width)
            if len(_RESTART.findall(self.data, scan)) < (units - 1) // interval:
                raise Unreadable(DAMAGED)

    def _check_last_row(self, samples: Samples) -> None:
        last, spare, beyond = samples[-3:]
        # Below a flat border, the spare row can be mid-grey by chance.
        ran_out = self._is_filler(spare) and (self._is_filler(last) or last[-1] != last[-2])
        if ran_out and not self._is_filler(samples[0]):
            raise Unreadable(TRUNCATED)
        if not self._is_filler(beyond) or int(samples[: self.rows].max()) >> self.precision:
            raise Unreadable(DAMAGED)
        # The row in which the data runs out is finished from zero bits: one difference, repeated.
        at = self.segments[_START_OF_SCAN] + 5 + 2 * self.samples
        predictor, shift = self.data[at], self.data[at + 2]
        if not shift and (predictor <= 4 or samples.itemsize == 2):  # else bits have been lost
            differences = (spare[1:] - _predicted(last, spare, predictor)).astype(spare.dtype)
            if np.ptp(differences[_SPARE_PIXELS:]):
                raise Unreadable(DAMAGED)

    def _check_last_block(self, samples: Samples, end: int, height: int, width: int) -> None:
        spare = samples[end : end + height]
        last = samples[end - height : end, (self.columns - 1) // width * width :]
        ran_out = self._is_filler(last) and self._is_filler(spare)
        if ran_out and not self._is_filler(samples[:height, :width]):
            raise Unreadable(TRUNCATED)
        # The data runs out in the first spare unit, but a byte of padding may decode to two more.
        tail = self.data[: self.data.rfind(_END)][-_MOST_PADDING:]
        units = 1 + 2 * (len(tail) - len(tail.rstrip(b"\0")))
        units += 8 * (self.frame == _PROGRESSIVE)  # where a scan may take one bit for a unit
        if not self._is_filler(spare[:, units * width :]):
            raise Unreadable(DAMAGED)

    def _is_filler(self, samples: Samples) -> bool:
        return bool((samples == 1 << (self.precision - 1)).all())


def inspect(data: bytes, stated_rows: int) -> Jpeg | JpegLs:
    """Read the segments before the first scan. Raises ValueError and its like if they are bad."""
    segments = _segments(data)
    (frame,) = _FRAMES & segments.keys()
    precision, rows, columns, samples = struct.unpack_from(">BHHB", data, segments[frame] + 4)
    if not 2 <= precision <= 16:
        raise ValueError("impossible precision")
    # A scanner may give the height after the scan (B.2.5), which neither decoder heeds.
    tail = max(segments[_START_OF_SCAN], len(data) - 64 if rows else 0)
    if (at := data.find(_NUMBER_OF_LINES, tail)) >= 0:
        (rows,) = struct.unpack_from(">H", data, at + 4)
        data = data[:at] + data[at + 6 :]
    rows = rows or stated_rows
    if frame == _LS:
        return JpegLs(_with_rows(data, segments[frame], rows), rows, columns, samples)
    return Jpeg(data, rows, columns, samples, segments, frame, precision)


def _predicted(above: Samples, row: Samples, predictor: int) -> Samples:
    """Return the prediction of table H.1 for each sample of a row but its first."""
    a, b, c = (each.astype(np.int32) for each in (row[:-1], above[1:], above[:-1]))
    predictions = a, b, c, a + b - c, a + (b - c >> 1), b + (a - c >> 1), a + b >> 1
    return predictions[predictor - 1]


def _with_rows(data: bytes, frame: int, rows: int) -> bytes:
    return b"".join((data[: frame + 5], struct.pack(">H", rows), memoryview(data)[frame + 7 :]))


def _segments(data: bytes) -> dict[int, int]:
    found: dict[int, int] = {}
    position = 2
    for _ in range(_MOST_SEGMENTS):
        position = data.index(b"\xff", position)  # libjpeg, too, steps over stray bytes
        marker = data[position + 1]
        found.setdefault(marker, position)
        if marker == _START_OF_SCAN:
            return found
        has_length = marker not in (0x00, 0x01, 0xFF) and not 0xD0 <= marker <= 0xD9
        position += 2 + struct.unpack_from(">H", data, position + 2)[0] if has_length else 1
    raise ValueError("no scan")
