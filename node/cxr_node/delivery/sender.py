"""What a courier needs of any way of reaching a destination."""

from pathlib import Path
from typing import Protocol


class Rejected(Exception):
    """The destination works, but will not take this object. Others may still get through."""


class Sender(Protocol):
    def connect(self) -> None:
        """Be ready to send, or raise Unavailable."""

    def send(self, file: Path) -> None:
        """Return once the destination has confirmed, else raise Unavailable or Rejected."""

    def close(self) -> None:
        """Let go of the connection, if there is one."""
