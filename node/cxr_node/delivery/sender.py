"""What a courier needs of any way of reaching a destination."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cxr_node.faults import Unavailable
from cxr_node.network.link import Link
from cxr_node.network.statuses import StoreStatus, is_transient
from cxr_node.settings.destinations import Peer


class Rejected(Exception):
    """The destination works, but will not take this object. Others may still get through."""


class NotStored(Rejected):
    """The destination has said in so many words that it did not store the object."""


class ProcessingFailure(Unavailable):
    """The destination failed at the object, without saying whether the fault is its own."""


def failure_of(status: int) -> type[Unavailable | Rejected]:
    """What to raise for a DICOM failure status."""
    if status == StoreStatus.PROCESSING_FAILURE:
        return ProcessingFailure
    return Unavailable if is_transient(status) else NotStored


@dataclass(frozen=True, repr=False)
class Parcel:
    """One result or message, as it is to be sent."""

    uid: str
    content: Path | bytes  # A DICOM file in the spool, or a message.

    def read(self) -> bytes:
        """The bytes to send."""
        return self.content if isinstance(self.content, bytes) else self.content.read_bytes()


class Sender(Protocol):
    """A way of reaching one destination. It is for one thread."""

    def connect(self) -> None:
        """Be ready to send, or raise Unavailable."""

    def send(self, parcel: Parcel) -> None:
        """Return once the destination has confirmed, else raise Unavailable or Rejected."""

    def close(self) -> None:
        """Let go of the connection, if there is one."""

    def check(self) -> str:
        """Find out all that can be without sending a result. Fail as `send` does."""


class LinkSender:
    """The part that is the same for every protocol of one request and one answer."""

    def __init__(self, peer: Peer) -> None:
        self._link = Link(peer)

    def connect(self) -> None:
        """Open the connection."""
        self._link.open()

    def close(self) -> None:
        """Close the connection."""
        self._link.close()

    def check(self) -> str:
        """Connect, which is all that can be tried without a message."""
        self.connect()
        return "accepts a connection"
