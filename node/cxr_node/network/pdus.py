"""Reading PDUs (PS3.8 9.3) as real equipment sends them, in bounded memory."""

import re
import socket
import struct
from collections.abc import Iterator
from enum import IntEnum

MAX_PDU_BYTES = 1 << 20
TITLES_END = 42  # The length of an A-ASSOCIATE-RQ up to the end of its calling title.

_HEADER, _ITEM, _PDV = struct.Struct(">BxL"), struct.Struct(">BxH"), struct.Struct(">LBB")
_ITEMS_START = 74
_LAST_FRAGMENT = 0b10
_APPLICATION_CONTEXT = b"1.2.840.10008.3.1.1.1"
_SAFE_MAXIMUM = struct.pack(">L", 16384)


class PduType(IntEnum):
    """The first byte of a PDU (PS3.8 9.3)."""

    ASSOCIATE_RQ = 1
    ASSOCIATE_AC = 2
    ASSOCIATE_RJ = 3
    DATA = 4
    RELEASE_RQ = 5
    RELEASE_RP = 6
    ABORT = 7


class _Item(IntEnum):
    APPLICATION_CONTEXT = 0x10
    PROPOSED_CONTEXT = 0x20
    ANSWERED_CONTEXT = 0x21
    ABSTRACT_SYNTAX = 0x30
    TRANSFER_SYNTAX = 0x40
    USER_INFORMATION = 0x50
    MAXIMUM_LENGTH = 0x51
    ROLE_SELECTION = 0x54


class ProtocolError(Exception):
    """The peer sent what cannot be understood. The message quotes nothing of it."""


def read_pdus(connection: socket.socket) -> Iterator[bytearray]:
    """Yield PDUs of a bounded size. Raise EOFError when the peer hangs up."""
    while True:
        header = _read(connection, _HEADER.size)
        kind, length = _HEADER.unpack(header)
        if kind not in PduType:
            raise ProtocolError("sent bytes that are not DICOM")
        if length <= MAX_PDU_BYTES:
            yield _read(connection, length, header)
        elif kind == PduType.DATA:  # Some senders ignore the maximum that was announced.
            yield from _in_pieces(connection, length)
        else:
            raise ProtocolError("sent a PDU that is too large")


def _in_pieces(connection: socket.socket, length: int) -> Iterator[bytearray]:
    while length:
        size, context, control = _PDV.unpack(_read(connection, _PDV.size))
        length, left = length - 4 - size, size - 2
        if length < 0 or left < 0:
            raise ProtocolError("sent a PDU whose lengths do not add up")
        for start in range(0, left or 1, MAX_PDU_BYTES):
            count = min(left - start, MAX_PDU_BYTES)
            flags = control if start + count == left else control & ~_LAST_FRAGMENT
            header = _HEADER.pack(PduType.DATA, _PDV.size + count)
            yield _read(connection, count, header + _PDV.pack(count + 2, context, flags))


def _read(connection: socket.socket, size: int, start: bytes | bytearray = b"") -> bytearray:
    data, filled = bytearray(len(start) + size), len(start)
    data[:filled] = start
    with memoryview(data) as view:
        while filled < len(data):
            if not (count := connection.recv_into(view[filled:])):
                raise EOFError
            filled += count
    return data


def calling_title(request: bytes | bytearray) -> str:
    """The title in the start of an A-ASSOCIATE-RQ, in characters that are safe to show."""
    return _title(request[26:TITLES_END]).decode()


def repaired(pdu: bytes) -> bytes:
    """Rebuild an A-ASSOCIATE-RQ or -AC from the parts that the node uses, each in standard form.

    All else is left out, so that no fault in it can cost the association (PS3.8 9.3.1, D.2).
    """
    if len(pdu) < _ITEMS_START:
        raise ProtocolError("sent an association PDU that is cut short")
    items = [_item(_Item.APPLICATION_CONTEXT, _APPLICATION_CONTEXT)]
    user_items: list[tuple[int, bytes]] = []
    for kind, value in _items(pdu[_ITEMS_START:]):
        if kind in (_Item.PROPOSED_CONTEXT, _Item.ANSWERED_CONTEXT) and len(value) >= 4:
            items.append(_context(kind, value))
        elif kind == _Item.USER_INFORMATION:
            user_items += _items(value)
    items.append(_item(_Item.USER_INFORMATION, _user_information(user_items)))
    titles = b"".join((_title(pdu[at : at + 16]) or b"?").ljust(16) for at in (10, 26))
    body = b"\0\1\0\0" + titles + bytes(32) + b"".join(items)
    return _HEADER.pack(pdu[0], len(body)) + body


def _context(kind: int, value: bytes) -> bytes:
    names = [(each, uid) for each, name in _items(value[4:]) if (uid := _uid(name))]
    abstract = [_item(*name) for name in names if name[0] == _Item.ABSTRACT_SYNTAX]
    transfer = [_item(*name) for name in names if name[0] == _Item.TRANSFER_SYNTAX]
    if kind == _Item.ANSWERED_CONTEXT:  # One that is left out counts as rejected.
        return _item(kind, value[:4] + transfer[0]) if transfer and not value[2] else b""
    return (
        _item(kind, b"".join([value[:4], abstract[0], *transfer])) if abstract and transfer else b""
    )


def _user_information(items: list[tuple[int, bytes]]) -> bytes:
    maximum, roles = _SAFE_MAXIMUM, []
    for kind, value in items:
        if kind == _Item.MAXIMUM_LENGTH and len(value) == 4:
            # Zero is no limit. So small a one that no data fits is a mistake.
            maximum = maximum if 0 < int.from_bytes(value) <= _PDV.size else value
        elif kind == _Item.ROLE_SELECTION and (uid := _uid(value[2:-2])):
            roles.append(_item(kind, len(uid).to_bytes(2) + uid + bytes(map(bool, value[-2:]))))
    return _item(_Item.MAXIMUM_LENGTH, maximum) + b"".join(roles)


def _items(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + _ITEM.size <= len(data):
        kind, length = _ITEM.unpack_from(data, at)
        at += _ITEM.size + length
        yield kind, data[at - length : at]


def _item(kind: int, value: bytes) -> bytes:
    return _ITEM.pack(kind, len(value)) + value


def _title(field: bytes | bytearray) -> bytes:
    # What follows a NUL is the rest of a C buffer.
    text = bytes(field).lstrip(b"\0 ").partition(b"\0")[0].strip()
    return re.sub(rb"[^ -~]|\\", b"?", text)


def _uid(field: bytes) -> bytes:
    text = field.partition(b"\0")[0].strip()
    return text if len(text) <= 64 and text.isascii() else b""
