"""Decoding PNG and JPEG files to grey samples."""

import io
import struct

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cxr_node.dicom.limits import check_size
from cxr_node.errors import Unreadable
from cxr_node.pixels import codestreams
from cxr_node.pixels.picture import Samples

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
JPEG_SIGNATURE = b"\xff\xd8\xff"

_PNG_SAMPLES = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}  # by colour type


def decode_png(data: bytes) -> Samples:
    """Not by Pillow, which keeps only the upper 8 bits of 16-bit colour."""
    try:
        columns, rows, colour_type = struct.unpack_from(">IIxB", data, 16)
        check_size(rows, columns, _PNG_SAMPLES[colour_type])
        return _luminance(imagecodecs.png_decode(data))
    except RuntimeError, ValueError, KeyError, struct.error:
        raise Unreadable("PNG file is damaged or truncated") from None


def decode_jpeg(data: bytes) -> Samples:
    """Return the luminance, turned as Exif asks."""
    samples, _ = codestreams.decode(data)  # which notices damage that Pillow does not
    grey = np.ascontiguousarray(np.atleast_3d(samples)[..., 0])
    if grey.itemsize > 1:
        return grey
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
            if image.mode != "CMYK" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
                return grey
            image.draft("L", None)
            return np.asarray(ImageOps.exif_transpose(image).convert("L"))
    except UnidentifiedImageError:  # JPEG-LS
        return grey
    except OSError, ValueError, SyntaxError, struct.error:
        raise Unreadable("JPEG file is damaged or truncated") from None


def _luminance(samples: Samples) -> Samples:
    if samples.ndim == 2:
        return samples
    if samples.shape[2] == 2:
        return np.ascontiguousarray(samples[..., 0])
    return cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY)  # takes RGBA too
