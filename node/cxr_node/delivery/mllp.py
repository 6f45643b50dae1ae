"""Sending HL7 messages over MLLP, and reading their acknowledgements."""

import re
import socket
from collections.abc import Iterator

from cxr_node.delivery.sender import LinkSender, Parcel, Rejected
from cxr_node.faults import Unavailable
from cxr_node.settings.notices import Worklist

_START, _END = b"\x0b", b"\x1c\r"
_SEGMENT_END = re.compile(rb"[\r\n\x0b\x1c]")  # Some receivers leave the framing out.
_LONGEST_ANSWER = 1 << 20
_PAUSE_SECONDS = 1  # After this much silence, a receiver has said all that it is going to.
# AE and CR find fault with the message. AR and CE can mean that the receiver is in trouble.
_REFUSALS = {"AE": Rejected, "CR": Rejected, "AR": Unavailable, "CE": Unavailable}


class MllpSender(LinkSender):
    """A Sender for a worklist. Each message has a connection of its own."""

    def __init__(self, worklist: Worklist) -> None:
        super().__init__(worklist)
        # With CA, the receiver has stored the message and answers for it from then on.
        acceptances = ("AA",) if worklist.require_application_ack else ("AA", "CA")
        self._final_codes = {*acceptances, *_REFUSALS}
        self._pause = min(_PAUSE_SECONDS, worklist.timeout_seconds / 4)

    def send(self, parcel: Parcel) -> None:
        """Send one message, and wait for its acknowledgement."""
        remarks: list[str] = []
        try:
            with self._link.exchange() as connection:
                connection.sendall(_START + parcel.read() + _END)
                code = self._answer(connection, parcel.uid, remarks)
        except Unavailable as error:
            raise Unavailable("; ".join([str(error), *remarks[-1:]])) from error
        if code in _REFUSALS:  # The receiver's own words are left out: they may quote the patient.
            raise _REFUSALS[code](f"answered {code}")

    def _answer(self, connection: socket.socket, sent_id: str, remarks: list[str]) -> str:
        """The code that names our message, or else the last one before a pause.

        Many receivers put nothing, or always the same, where the control ID belongs.
        """
        unnamed = None
        for segment in _segments(connection, self._pause):
            if segment is None:
                if unnamed:
                    return unnamed
                continue
            code, control_id = _acknowledgement(segment)
            if control_id != sent_id and re.fullmatch(f"[0-9a-f]{{{len(sent_id)}}}", control_id):
                remarks.append("it acknowledged another control ID")  # An earlier one of ours.
            elif code not in self._final_codes:
                remarks += ["it sent CA, but no application ACK"] if code == "CA" else []
            elif control_id in (sent_id, ""):
                return code
            else:
                unnamed = code
        raise ConnectionError


def _segments(connection: socket.socket, pause: float) -> Iterator[bytes | None]:
    """Yield segments until the connection ends, and None at each pause and at the end."""
    connection.settimeout(pause)
    rest, total = b"", 0
    while total < _LONGEST_ANSWER:
        data: bytes | None
        try:
            data = connection.recv(4096)
        except TimeoutError:
            data = None
        except ConnectionResetError:
            data = b""
        if data:
            total += len(data)
            *whole, rest = _SEGMENT_END.split(rest + data)
            yield from whole
            continue
        # Without framing, the last segment may have no end. It is kept in case more of it comes.
        yield from (rest, None)
        if data is not None:
            return


def _acknowledgement(segment: bytes) -> tuple[str, str]:
    """MSA-1 and MSA-2. They are ASCII, whatever the character set of the rest."""
    text = segment.decode("latin-1").strip(" \0")
    if not (text.startswith("MSA") and (separator := text[3:4])):
        return "", ""
    fields = (text + 2 * separator).split(separator)
    return fields[1].strip().upper(), fields[2].strip()
