"""From stored words to the numbers that they stand for: unused bits, High Bit and sign.

The header is believed unless the pixels refute it. Anatomy is continuous, so a wrong bit count
or sign shows as neighbouring pixels that leap across the whole range.
"""

from dataclasses import dataclass, replace

import numpy as np

from cxr_node.pixels.layout import Layout
from cxr_node.pixels.picture import Samples


@dataclass(frozen=True)
class BitField:
    """Where a value lies in its word."""

    bits: int
    shift: int = 0
    signed: bool = False

    def read(self, words: Samples) -> Samples:
        """Return the values that these words hold in this field."""
        width = 8 * words.itemsize
        if not self.signed:
            shifted = words >> self.shift if self.shift else words
            return shifted & ((1 << self.bits) - 1)
        to_top = words << (width - self.bits - self.shift)
        return np.asarray(to_top.view(f"i{words.itemsize}") >> (width - self.bits))


@dataclass(frozen=True, eq=False)
class StoredValues:
    """A frame's values, with the bits that they were read from."""

    values: Samples
    field: BitField
    notes: tuple[str, ...] = ()


def stored_values(words: Samples, layout: Layout) -> StoredValues:
    """Read the words as the header describes them, except where they refute it."""
    width = 8 * words.itemsize
    bits = min(layout.bits_stored, width)
    shift = min(layout.high_bit + 1 - layout.bits_stored, width - bits)
    highest = int(words.max())
    top = (1 << bits) - 1
    if not (layout.signed or shift) and top < highest <= top * 1.1:
        # Lossy compression overshot white. Masking would turn those pixels black.
        words, highest = np.minimum(words, top), top
    lines = words[:: len(words) // 32 + 1]
    notes = []
    if shift and np.count_nonzero(lines & ((1 << shift) - 1)) > lines.size / 4:
        shift = 0
        notes.append("High Bit does not match the pixels, and was ignored")
    declared_bits = bits
    while highest >> (bits + shift) and _carries(lines, BitField(bits, shift, layout.signed)):
        bits += 1
    if bits != declared_bits:
        notes.append(f"Bits Stored is {declared_bits}, but the pixels use {bits}")
    field = BitField(bits, shift, layout.signed)
    opposite = BitField(bits, shift, not layout.signed)
    leaps = _leaps(lines, field)
    if (
        leaps > lines.size / 2000
        and leaps > 20 * _leaps(lines, opposite)
        and _shaded_on_both_sides_of_zero(BitField(bits, shift, signed=True).read(lines))
    ):
        field = opposite
        notes.append("Pixel Representation does not match the pixels, and was reversed")
    untouched = not field.signed and not shift and highest >> bits == 0
    return StoredValues(words if untouched else field.read(words), field, tuple(notes))


def _steps(values: Samples) -> Samples:
    return np.abs(np.diff(values.astype(np.int32), axis=1))


def _carries(lines: Samples, field: BitField) -> bool:
    """Say whether the bits above a field count its overflows, or are an overlay."""
    whole = replace(field, bits=8 * lines.itemsize - field.shift)
    narrow, wide = _steps(field.read(lines)), _steps(whole.read(lines))
    if narrow.mean() > (1 << field.bits) / 5:  # the lower bits alone are noise
        return True
    wraps = narrow > 1 << (field.bits - 1)
    return bool(wraps.sum() >= 4 and np.mean(wide[wraps] < narrow[wraps]) > 0.5)


def _leaps(lines: Samples, field: BitField) -> int:
    return int(np.count_nonzero(_steps(field.read(lines)) > 0.75 * (1 << field.bits)))


def _shaded_on_both_sides_of_zero(values: Samples) -> bool:
    """Padding and lettering leap too, but they are one flat level where anatomy has many."""
    levels = np.unique(values)
    return bool(min((levels < 0).sum(), (levels >= 0).sum()) >= 8)
