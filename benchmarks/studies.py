"""Copies of one real chest under fresh UIDs, at any size and in each common encoding."""

from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import uid

from tests.support.radiographs import chest_pixels, encapsulated, file_bytes, radiograph

#: The transfer syntax, its encoder, and the flag with which DCMTK's storescu proposes it.
ENCODINGS = {
    "uncompressed": (uid.ExplicitVRLittleEndian, None, "-xe"),
    "JPEG lossless": (
        uid.JPEGLosslessSV1,
        lambda p: imagecodecs.jpeg8_encode(p, lossless=True, predictor=1, bitspersample=12),
        "-xs",
    ),
    "JPEG 12-bit": (
        uid.JPEGExtended12Bit,
        lambda p: imagecodecs.jpeg8_encode(p, level=95, bitspersample=12),
        "-xx",
    ),
    "JPEG-LS": (uid.JPEGLSLossless, imagecodecs.jpegls_encode, "-xt"),
    "JPEG 2000": (
        uid.JPEG2000Lossless,
        lambda p: imagecodecs.jpeg2k_encode(
            p, codecformat="j2k", reversible=True, bitspersample=12
        ),
        "-xv",
    ),
}
_STEM = "2.25." + "1" * 20


class Studies:
    def __init__(self, folder: Path, side: int, encoding: str = "uncompressed") -> None:
        self._folder, self._rng = folder, np.random.default_rng()
        clean = chest_pixels(side)
        # Enlarged pixels would compress, and so decode, far better than a detector's.
        pixels = (clean + self._rng.integers(-6, 7, clean.shape)).clip(0, 4095).astype(np.uint16)
        levels = enumerate(("Study", "Series", "SOP"))
        image = radiograph(pixels, **{f"{level}InstanceUID": f"{_STEM}{n}" for n, level in levels})
        syntax, encode, self.storescu_flag = ENCODINGS[encoding]
        self._bytes = file_bytes(encapsulated(image, syntax, encode(pixels)) if encode else image)

    def write(self) -> Path:
        """Write one more study, in a file named by its Study Instance UID."""
        stem = "2.25." + "".join(map(str, self._rng.integers(1, 10, 20)))
        path = self._folder / f"{stem}0"
        path.write_bytes(self._bytes.replace(_STEM.encode(), stem.encode()))
        return path
