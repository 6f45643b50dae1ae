"""Sending HL7 messages over MLLP, and reading their acknowledgements."""

import re
import socket
from collections.abc import Iterator

from cxr_node.delivery.sender import LinkSender, Parcel, Rejected
from cxr_node.faults import Unavailable
from cxr_node.settings.notices import Worklist

_START, _END = b"\x0b", b"\x1c"
_LONGEST_ANSWER = 1 << 20
# AE and CR find fault with the message. AR and CE can mean that the receiver is in trouble.
_REFUSALS = {"AE": Rejected, "CR": Rejected, "AR": Unavailable, "CE": Unavailable}


class MllpSender(LinkSender):
    def __init__(self, worklist: Worklist) -> None:
        super().__init__(worklist)
        # With CA, the receiver has stored the message and answers for it from then on.
        self._acceptances = ("AA",) if worklist.require_application_ack else ("AA", "CA")

    def send(self, parcel: Parcel) -> None:
        remark = ""
        try:
            with self._link.exchange() as connection:
                connection.sendall(_START + parcel.read() + _END + b"\r")
                for code, control_id in map(_acknowledgement, _frames(connection)):
                    if control_id == parcel.uid and code in self._acceptances:
                        return
                    # One that could not parse the message cannot name it.
                    if control_id in (parcel.uid, "") and code in _REFUSALS:
                        refusal = code
                        break
                    if code and control_id != parcel.uid:
                        remark = "; it acknowledged another control ID"
                    elif code == "CA":
                        remark = "; it sent CA, but no application ACK"
        except Unavailable as error:
            raise Unavailable(f"{error}{remark}") from error
        # The receiver's own words are left out, as they may quote the patient.
        raise _REFUSALS[refusal](f"answered {refusal}")


def _frames(connection: socket.socket) -> Iterator[bytes]:
    """Yield messages until the connection fails or ends, which raises OSError."""
    rest, total = b"", 0
    while total < _LONGEST_ANSWER and (data := connection.recv(4096)):
        total += len(data)
        *frames, rest = (rest + data).split(_END)
        yield from (frame.rpartition(_START)[2] for frame in frames)
    raise ConnectionError


def _acknowledgement(message: bytes) -> tuple[str, str]:
    """MSA-1 and MSA-2. They are ASCII, whatever the character set of the rest."""
    for segment in re.split("[\r\n]", message.decode("latin-1")):
        if segment.startswith("MSA") and (separator := segment[3:4]):
            fields = (segment + 2 * separator).split(separator)
            return fields[1].strip(), fields[2].strip()
    return "", ""
