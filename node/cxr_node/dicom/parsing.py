"""Parsing a DICOM file within fixed bounds of time and memory, without copying its pixels."""

import mmap
import zlib
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from pydicom import filereader, uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import BaseTag

from cxr_node.dicom.attributes import text
from cxr_node.dicom.limits import MAX_HEADER_READS, MAX_OBJECT_BYTES
from cxr_node.errors import Unreadable

Buffer = bytes | bytearray | memoryview

_PIXEL_DATA = 0x7FE00010
# The bulk of other objects (report content, documents, contours, per-frame groups, waveforms)
# starts at one of these, and nothing that identifies or selects an image comes after it.
_BULK_TAGS = (0x0040A730, 0x00420011)
_LAST_HEADER_TAG = 0x0054FFFF
TOO_LARGE = f"object is over the limit of {MAX_OBJECT_BYTES // 2**20} MiB"


def read_dataset(source: Path | Buffer, *, pixels: bool = True) -> Dataset:
    """Read a Part 10 file or a bare data set. Pixel Data is a view of the source's bytes.

    Raises Unreadable for the content, and OSError if the file itself cannot be read.
    """
    if not isinstance(source, Path):
        return _parse(memoryview(source), pixels)
    size = source.stat().st_size
    if size == 0:
        raise Unreadable("file is empty")
    if pixels:
        if size > MAX_OBJECT_BYTES:
            raise Unreadable(TOO_LARGE)
        return _parse(np.fromfile(source, np.uint8).data, pixels)
    with source.open("rb") as file:
        return _parse(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)), pixels)


class _Cursor:
    """The file that pydicom's parser sees. It counts reads, and inflates only what is reached."""

    def __init__(self, data: memoryview, *, deflated: bool = False) -> None:
        self._data = memoryview(b"") if deflated else data
        self._deflated = data if deflated else None
        self._position = 0
        self._reads = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (self._position if whence else 0)
        return self._position

    def read(self, size: int) -> bytes:
        self._reads += 1
        if self._reads > MAX_HEADER_READS:
            raise Unreadable("header has too many elements")
        value = bytes(self.view(self._position, size))
        self._position += len(value)
        return value

    def view(self, start: int, size: int) -> memoryview:
        end = start + size
        if end > len(self._data) and self._deflated is not None:
            self._inflate(self._deflated, end)
        if min(end, len(self._data)) > MAX_OBJECT_BYTES:
            raise Unreadable(TOO_LARGE)
        return self._data[start:end]

    def _inflate(self, deflated: memoryview, end: int) -> None:
        if end > MAX_OBJECT_BYTES:
            raise Unreadable(TOO_LARGE)
        wanted = min(max(end, 4 * len(self._data), 2**16), MAX_OBJECT_BYTES)
        self._data = memoryview(b"")  # freed first, so that only one copy is ever held
        self._data = memoryview(zlib.decompressobj(-zlib.MAX_WBITS).decompress(deflated, wanted))
        if len(self._data) < wanted:
            self._deflated = None


def _parse(data: memoryview, pixels: bool) -> Dataset:
    if pixels and len(data) > MAX_OBJECT_BYTES:
        raise Unreadable(TOO_LARGE)
    start = 132 if bytes(data[128:132]) == b"DICM" else 0
    if not start and bytes(data[:2]) not in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
        raise Unreadable("not a DICOM, PNG or JPEG file")
    try:
        cursor = _Cursor(data[start:])
        meta = filereader.read_dataset(
            cast(BinaryIO, cursor), False, True, stop_when=lambda tag, *_: tag >> 16 != 2
        )
        body = data[start + cursor.tell() :]
        dataset = _parse_body(body, text(meta, "TransferSyntaxUID") or _syntax_of(body), pixels)
    except Unreadable:
        raise
    except Exception as error:  # noqa: BLE001 - pydicom raises many types, and quotes values
        # Between sequence items pydicom wraps whatever the cursor raised.
        cause = error.__context__
        raise (
            cause if isinstance(cause, Unreadable) else Unreadable("header is damaged")
        ) from None
    if not dataset:
        raise Unreadable("header is damaged")
    dataset.file_meta = FileMetaDataset(meta)
    return dataset


def _syntax_of(body: memoryview) -> str:
    if not bytes(body[4:6]).isupper():
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRBigEndian if body[0] == 0 else uid.ExplicitVRLittleEndian


def _parse_body(body: memoryview, syntax: str, pixels: bool) -> Dataset:
    cursor = _Cursor(body, deflated=syntax == uid.DeflatedExplicitVRLittleEndian)
    implicit, little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
    found: list[RawDataElement] = []

    def at_end_of_header(tag: BaseTag, vr: str | None, length: int) -> bool:
        number = int(tag)
        if not pixels:
            return number > _LAST_HEADER_TAG or number in _BULK_TAGS
        if number == _PIXEL_DATA:
            found.append(RawDataElement(tag, vr, length, None, cursor.tell(), implicit, little))
        return number == _PIXEL_DATA

    dataset = filereader.read_dataset(
        cast(BinaryIO, cursor), implicit, little, stop_when=at_end_of_header
    )
    for tag, raw in list(dataset.items())[-1:]:
        # The file ends within this value, and half an identifier is another patient's.
        if isinstance(raw, RawDataElement) and len(raw.value or b"") < raw.length < 2**32 - 1:
            del dataset[tag]
    if found:
        # Taken apart from the rest: pydicom drops the whole header if the pixels are cut short,
        # and the header is what a "Not analysed" report is addressed from.
        start = found[-1]
        value = cursor.view(start.value_tell, start.length)
        dataset[start.tag] = start._replace(value=cast(bytes, value))
    return dataset
