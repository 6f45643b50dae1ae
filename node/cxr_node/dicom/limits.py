"""Bounds on input. A 43 cm detector with 0.1 mm pixels gives 18 million pixels in 37 MB."""

from cxr_node.errors import Declined

MAX_OBJECT_BYTES = 256 * 2**20  # also after inflating
MAX_PIXELS = 80_000_000  # a colour pixel counts once for each of its samples
MIN_SIDE = 64
# Parsed, an empty element takes many times its eight bytes, so size is no bound.
MAX_HEADER_ELEMENTS = 50_000
MAX_SEQUENCE_ELEMENTS = 5_000
MAX_SEQUENCE_BYTES = 2**20  # of a sequence that the node looks into
MAX_FRAGMENTS = 100_000


def check_size(rows: int, columns: int, samples: int = 1) -> None:
    """Decline an image by its stated size, before any memory is given to it."""
    if rows * columns * samples > MAX_PIXELS:
        raise Declined(
            f"image of {columns} x {rows} pixels is over the limit of "
            f"{MAX_PIXELS // samples / 1e6:.0f} million"
        )
    if min(rows, columns) < MIN_SIDE:
        raise Declined(f"image of {columns} x {rows} pixels is too small")
