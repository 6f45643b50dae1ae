"""Splitting encoded data into elements (PS3.5 7), where delimiters may be stray or missing.

pydicom's parser has no tolerant mode for those: it stops early, or reads on into the pixels.
Values are left as bytes, so the cost of a header is bounded by what is kept of it.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from cxr_node.dicom.limits import MAX_HEADER_ELEMENTS, MAX_OBJECT_BYTES, MAX_SEQUENCE_BYTES
from cxr_node.errors import Unreadable

DAMAGED = "header is damaged"
TOO_LARGE = f"object is over the limit of {MAX_OBJECT_BYTES // 2**20} MiB"
UNDEFINED_LENGTH = 0xFFFFFFFF

ITEM, _ITEM_END, _SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
_BLANK = 0  # eight zero bytes, which some writers put for a delimiter
DELIMITERS = (_ITEM_END, _SEQUENCE_END, _BLANK)
_DEEPEST = 32
_CHUNK = 2**18


class Syntax(NamedTuple):
    """How elements are encoded."""

    implicit: bool
    little: bool


class Head(NamedTuple):
    """What comes before an element's value, which is at `start`."""

    tag: int
    vr: str | None
    length: int
    start: int


class Bytes:
    """Encoded data, read forwards."""

    def __init__(self, data: memoryview, most_elements: int = MAX_HEADER_ELEMENTS) -> None:
        self._data = data
        self._elements_left = most_elements

    def view(self, start: int, size: int) -> memoryview:
        """Return these bytes, or fewer at the end."""
        return self._data[start : start + size]

    def head(self, position: int, syntax: Syntax) -> Head | None:
        """Read the start of an element, item or delimiter. Return None at the end of the data."""
        self._elements_left -= 1
        if self._elements_left < 0:
            raise Unreadable("header has too many elements")
        data, order = bytes(self.view(position, 12)), "<" if syntax.little else ">"
        if len(data) < 8:
            return None
        group, number, length = struct.unpack_from(f"{order}HHL", data)
        tag = group << 16 | number
        if tag in (0xFEFF0DE0, 0xFEFFDDE0):  # a delimiter in the other byte order
            return Head(0xFFFEE000 | number >> 8, None, 0, position + 8)
        if syntax.implicit or group == 0xFFFE or not is_vr(data[4:6]):
            return Head(tag, None, length, position + 8)
        vr = data[4:6].decode()
        if vr not in EXPLICIT_VR_LENGTH_32:
            return Head(tag, vr, struct.unpack_from(f"{order}H", data, 6)[0], position + 8)
        if len(data) < 12:
            return None
        return Head(tag, vr, struct.unpack_from(f"{order}L", data, 8)[0], position + 12)

    def end_of(self, head: Head, syntax: Syntax, depth: int = 0) -> int:
        """Return where an element or item ends. Raises Unreadable if the data ends first."""
        if head.length != UNDEFINED_LENGTH:
            return head.start + head.length
        if depth > _DEEPEST:
            raise Unreadable(DAMAGED)
        if head.tag == ITEM:
            return self._end_of_item(head.start, syntax, depth)
        position, syntax = head.start, self.syntax_of_items(head.start, syntax)
        while inner := self.head(position, syntax):
            if inner.tag in (_SEQUENCE_END, _BLANK):
                return inner.start
            if inner.tag not in (ITEM, _ITEM_END):  # The sequence was left open.
                return position
            position = self.end_of(inner, syntax, depth + 1) if inner.tag == ITEM else inner.start
        raise Unreadable(DAMAGED)

    def syntax_of_items(self, start: int, outer: Syntax) -> Syntax:
        """Go by the bytes, since a UN sequence keeps the syntax that it came in (PS3.5 6.2.2)."""
        first = bytes(self.view(start, 14))
        little = {b"\xfe\xff": True, b"\xff\xfe": False}.get(first[:2], outer.little)
        has_element = any(first[4:8]) and first[8:10] not in (b"\xfe\xff", b"\xff\xfe")
        return Syntax(outer.implicit or (has_element and not is_vr(first[12:])), little)

    def element(self, head: Head, end: int, syntax: Syntax) -> RawDataElement:
        """Copy an element out. Raises Unreadable if it is cut short."""
        value = bytes(self.view(head.start, end - head.start))
        if len(value) < end - head.start:  # Half an identifier is another patient's.
            raise Unreadable(DAMAGED)
        return RawDataElement(BaseTag(head.tag), head.vr, head.length, value, head.start, *syntax)

    def _end_of_item(self, position: int, syntax: Syntax, depth: int) -> int:
        while head := self.head(position, syntax):
            if head.tag in (_ITEM_END, _BLANK):
                return head.start
            if head.tag in (ITEM, _SEQUENCE_END):  # The item was left open.
                return position
            position = self.end_of(head, syntax, depth + 1)
        raise Unreadable(DAMAGED)


class DeflatedBytes(Bytes):
    """Inflates only what is reached, and forgets what lies more than a sequence's length back."""

    def __init__(self, data: memoryview) -> None:
        super().__init__(data)
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._window, self._offset, self._taken = bytearray(), 0, 0

    def view(self, start: int, size: int) -> memoryview:
        """Return these bytes, or fewer at the end. The view must be let go before the next."""
        if start + size > MAX_OBJECT_BYTES:
            raise Unreadable(TOO_LARGE)
        while self._offset + len(self._window) < start + size and (more := self._inflate()):
            self._window += more
            spent = min(start - MAX_SEQUENCE_BYTES - self._offset, len(self._window))
            if spent > _CHUNK:
                del self._window[:spent]
                self._offset += spent
        return memoryview(self._window)[start - self._offset : start - self._offset + size]

    def _inflate(self) -> bytes:
        while not self._inflater.eof:
            data: bytes | memoryview = self._inflater.unconsumed_tail
            if not data:
                data = self._data[self._taken : self._taken + _CHUNK]
                self._taken += len(data)
            try:
                more = self._inflater.decompress(data, _CHUNK)
            except zlib.error:
                raise Unreadable("deflated data is damaged") from None
            if more or not data:
                return more
        return b""


def is_vr(code: bytes) -> bool:
    """Say whether two bytes can be a value representation."""
    return len(code) == 2 and code.isalpha() and code.isupper()


def split_items(sequence: RawDataElement, most_elements: int) -> Iterator[list[RawDataElement]]:
    """Yield the elements of each item. Raises Unreadable."""
    data = Bytes(memoryview(sequence.value or b""), most_elements)
    syntax = data.syntax_of_items(0, Syntax(sequence.is_implicit_VR, sequence.is_little_endian))
    item: list[RawDataElement] | None = None
    position = 0
    while head := data.head(position, syntax):
        position = head.start
        if head.tag == ITEM:
            if item is not None:
                yield item
            item = []
        elif head.tag not in DELIMITERS:
            if item is None:
                raise Unreadable(DAMAGED)
            position = data.end_of(head, syntax)
            item.append(data.element(head, position, syntax))
    if item is not None:
        yield item
