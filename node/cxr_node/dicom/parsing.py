"""Parsing a DICOM file within fixed bounds of time and memory, without copying its pixels."""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import BaseTag

from cxr_node.dicom.attributes import dataset_of, text
from cxr_node.dicom.elements import (
    DAMAGED,
    DELIMITERS,
    ITEM,
    TOO_LARGE,
    UNDEFINED_LENGTH,
    Bytes,
    DeflatedBytes,
    Head,
    Syntax,
    is_vr,
)
from cxr_node.dicom.limits import MAX_OBJECT_BYTES, MAX_SEQUENCE_BYTES
from cxr_node.dicom.salvage import ADDRESS, ROWS, salvaged
from cxr_node.errors import Unreadable

type Buffer = bytes | bytearray | memoryview
type Elements = dict[int, RawDataElement]

_STUDY_UID, _PIXEL_DATA = 0x0020000D, 0x7FE00010
# The bulk of other objects (report content, documents, contours, per-frame groups, waveforms)
# starts at one of these, and nothing that identifies or selects an image comes after it.
_BULK_TAGS = (0x0040A730, 0x00420011)
_LAST_HEADER_TAG = 0x0054FFFF
_SINGLE = ADDRESS | {ROWS}  # A second Rows is an icon's, whose pixels would pass for the image.
_HEADER_BYTES = 2 * MAX_SEQUENCE_BYTES  # Once that much is kept, only short values are.
_SHORT_VALUE = 256
_MOST_STRAYS = 8  # in a row; more is a stretch of the header that has been wiped


def read_dataset(source: Path | Buffer, *, pixels: bool = True) -> Dataset:
    """Read a Part 10 file or a bare data set. Pixel Data is a view of the source's bytes.

    Without `pixels`, a damaged header gives what can be trusted of it, so that the damage can be
    reported. Raises Unreadable for the content, and OSError if the file itself cannot be read.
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


def _parse(data: memoryview, pixels: bool) -> Dataset:
    if pixels and len(data) > MAX_OBJECT_BYTES:
        raise Unreadable(TOO_LARGE)
    start = 132 if bytes(data[128:132]) == b"DICM" else 0
    if not start and bytes(data[:2]) not in (b"\x02\x00", b"\x08\x00", b"\x00\x08"):
        raise Unreadable("not a DICOM, PNG or JPEG file")
    meta, body = _split_meta(data[start:])
    declared = text(meta, "TransferSyntaxUID")
    reader = DeflatedBytes if declared == uid.DeflatedExplicitVRLittleEndian else Bytes
    source = reader(body)
    elements: Elements = {}
    syntax = _syntax_of(bytes(source.view(0, 6)), declared)
    try:
        _read(source, syntax, elements, pixels)
    except Unreadable:
        if pixels:
            raise
        with suppress(Unreadable):
            found = salvaged(bytes(reader(body).view(0, MAX_SEQUENCE_BYTES)), syntax)
            elements = {int(each.tag): each for each in found} | elements
        if not elements:
            raise
    if not elements:
        raise Unreadable(DAMAGED)
    dataset = dataset_of(elements.values())
    dataset.set_original_encoding(*syntax)
    dataset.file_meta = FileMetaDataset(meta)
    return dataset


def _split_meta(data: memoryview) -> tuple[Dataset, memoryview]:
    source, syntax = Bytes(data), Syntax(implicit=False, little=True)
    position, elements = 0, []
    while (head := source.head(position, syntax)) and head.tag >> 16 == 2:
        if head.length > MAX_SEQUENCE_BYTES:
            raise Unreadable(DAMAGED)
        position = head.start + head.length
        elements.append(source.element(head, position, syntax))
    return dataset_of(elements), data[position:]


def _syntax_of(start: bytes, declared: str) -> Syntax:
    """Whether there are VRs is seen from the first element, since the declaration may be false."""
    explicit = is_vr(start[4:6])
    big = declared == uid.ExplicitVRBigEndian if declared else explicit and start[0] == 0
    return Syntax(not explicit, not big)


def _read(source: Bytes, syntax: Syntax, elements: Elements, pixels: bool) -> None:
    """Fill `elements`, so that what came before any damage is there when this raises."""
    position = kept = strays = previous = 0
    while head := source.head(position, syntax):
        if head.tag in DELIMITERS:
            position, strays = head.start, strays + 1
            if strays > _MOST_STRAYS:
                if previous and (elements[previous].value or b"").endswith(b"\0"):
                    del elements[previous]  # The zeros may have begun in its value.
                raise Unreadable(DAMAGED)
            continue
        if head.tag == _PIXEL_DATA:
            if pixels:
                elements[head.tag] = _pixel_data(source, head, syntax)
            return
        past_header = head.tag > _LAST_HEADER_TAG or head.tag in _BULK_TAGS
        is_sound = syntax.implicit or head.vr is not None
        if past_header and not pixels and is_sound and _STUDY_UID in elements:
            return
        try:
            position = source.end_of(head, syntax)
            size = position - head.start
            if _is_wanted(head.tag, size, kept, pixels):
                element = source.element(head, position, syntax)
            elif source.view(position - 1, 1):
                continue
            else:
                raise Unreadable(DAMAGED)
        except Unreadable:
            # If this is no element, the length of the one before it may be what is wrong.
            if head.vr is None and not 0 < head.tag - previous < 0x180000:
                elements.pop(previous, None)
            raise
        if head.tag in _SINGLE and elements.get(head.tag, element).value != element.value:
            del elements[head.tag]  # One of the two belongs to a sequence that was closed early.
            raise Unreadable(DAMAGED)
        elements[head.tag] = element
        kept, strays, previous = kept + size, 0, head.tag


def _is_wanted(tag: int, size: int, kept: int, pixels: bool) -> bool:
    if tag == ITEM or tag >> 16 & 1:  # a stray item, or a private attribute
        return False
    if pixels:
        is_overlay = tag & 0xFF00FFFF == 0x60003000
        return size <= MAX_SEQUENCE_BYTES or is_overlay
    return size <= _SHORT_VALUE or (size <= MAX_SEQUENCE_BYTES and kept + size <= _HEADER_BYTES)


def _pixel_data(source: Bytes, head: Head, syntax: Syntax) -> RawDataElement:
    """Take it even if it is cut short, which decoding will then say."""
    size = MAX_OBJECT_BYTES - head.start if head.length == UNDEFINED_LENGTH else head.length
    value = cast(bytes, source.view(head.start, size))
    return RawDataElement(BaseTag(head.tag), head.vr, head.length, value, head.start, *syntax)
