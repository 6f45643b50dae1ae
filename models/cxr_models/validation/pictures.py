"""The pictures that a validation makes."""

import base64

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_models.arrays import Floats, Picture

_THUMBNAIL_SIDE = 384
_MARGIN = 0.02
_PATCH_GREY = 128
_HEAT_BGR = np.array([20, 110, 255])


def hide_lungs(picture: Picture, lungs: NDArray[np.bool_]) -> Picture:
    """Cover the lungs and a margin. The grey is fixed: their own mean would betray an opacity."""
    side = 2 * round(_MARGIN * min(picture.shape)) + 1
    covered = cv2.dilate(lungs.astype(np.uint8), np.ones((side, side), np.uint8))
    return np.where(covered, np.uint8(_PATCH_GREY), picture)


def thumbnail(picture: Picture, heat: Floats | None = None) -> str:
    """A small JPEG in base64, with the heat on its absolute scale if there is any."""
    scale = min(1, _THUMBNAIL_SIDE / max(picture.shape))
    height, width = (max(1, round(side * scale)) for side in picture.shape)
    small = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    if heat is not None:
        opacity = 0.6 * cv2.resize(heat, (width, height))[..., None]
        small = (small[..., None] * (1 - opacity) + _HEAT_BGR * opacity).astype(np.uint8)
    _, jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])
    return base64.b64encode(jpeg.tobytes()).decode()
