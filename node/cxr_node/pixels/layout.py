"""What the Image Pixel module (PS3.3 C.7.6.3) says of the pixel data."""

from dataclasses import dataclass
from typing import Self

from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import numbers, text, word
from cxr_node.dicom.limits import check_size
from cxr_node.errors import Declined, Unreadable

_GREY = ("MONOCHROME1", "MONOCHROME2")
_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "PixelAspectRatio")


@dataclass(frozen=True)
class Layout:
    """The size and bit layout of one frame."""

    rows: int
    columns: int
    samples: int
    photometric: str
    planar: bool
    bits_allocated: int
    bits_stored: int
    high_bit: int
    signed: bool

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Read the header. Raises Declined or Unreadable."""
        rows, columns = word(dataset, "Rows"), word(dataset, "Columns")
        allocated, samples = word(dataset, "BitsAllocated"), word(dataset, "SamplesPerPixel") or 1
        if not (rows and columns and allocated):
            raise Unreadable("header does not give the size of the image")
        if allocated not in (8, 16) or samples not in (1, 3):
            raise Declined(f"pixels of {samples} x {allocated} bits are not supported")
        photometric = text(dataset, "PhotometricInterpretation").upper()
        if samples == 1 and photometric not in (*_GREY, "PALETTE COLOR"):
            raise Declined("header does not say whether bone is bright or dark")
        check_size(rows, columns, 3 if photometric == "PALETTE COLOR" else samples)
        stored = min(word(dataset, "BitsStored") or allocated, allocated)
        return cls(
            rows=rows,
            columns=columns,
            samples=samples,
            photometric=photometric,
            planar=word(dataset, "PlanarConfiguration") == 1,
            bits_allocated=allocated,
            bits_stored=stored,
            high_bit=min(max(word(dataset, "HighBit"), stored - 1), allocated - 1),
            signed=word(dataset, "PixelRepresentation") == 1,
        )

    @property
    def is_grey(self) -> bool:
        """Say whether each pixel is one grey level."""
        return self.samples == 1 and self.photometric in _GREY

    @property
    def frame_bytes(self) -> int:
        """The size of one uncompressed frame."""
        return self.rows * self.columns * self.samples * self.bits_allocated // 8


def pixel_aspect(dataset: Dataset) -> float:
    """Return a pixel's height over its width, from the first attribute that is believable."""
    for keyword in _SPACINGS:
        match numbers(dataset, keyword):
            case [height, width] if width > 0 and 0.25 <= height / width <= 4:
                return height / width if abs(height / width - 1) > 0.01 else 1.0
    return 1.0
