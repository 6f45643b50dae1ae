"""What a compressed frame says of itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from cxr_node.pixels.picture import Samples

DAMAGED = "compressed pixel data is damaged"
TRUNCATED = "pixel data is truncated"


@dataclass(frozen=True, repr=False)
class Codestream(ABC):
    """A frame whose own header has been read, so that its size is known before it is decoded."""

    data: bytes
    rows: int
    columns: int
    samples: int

    @abstractmethod
    def decode(self) -> Samples:
        """Return every sample. Raises Unreadable, or the codec's own error."""
