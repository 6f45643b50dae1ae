"""From a picture to the networks' inputs: the one path that training and serving share.

Each step discards something that tells where an image came from rather than what it shows:
resolution, borders, framing, the tone curve, and whatever lies far from the lungs.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from cxr_models.arrays import Floats, Picture
from cxr_models.version.manifest import InputRecipe, View

WORKING_SIDE = 320
SCOUT_SIDE = 128
#: Each view is the middle of the lung field. Finer detail is mostly the scanner's signature.
VIEW_SIDES = {View.LUNGS: 160, View.CHEST: 176}
#: The lung field with room to spare, which training shifts and turns the views in.
FIELD_SIDE = 192

_FLAT_GREY_LEVELS = 3
_NEIGHBOURS = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_LBP_MARGIN = 0.04


@dataclass(frozen=True)
class Box:
    """A rectangle in fractions of a picture's width and height. It may overhang the picture."""

    left: float
    top: float
    width: float
    height: float

    def within(self, outer: Box) -> Box:
        """This box, given in fractions of `outer`, in fractions of what `outer` lies in."""
        return Box(
            outer.left + self.left * outer.width,
            outer.top + self.top * outer.height,
            self.width * outer.width,
            self.height * outer.height,
        )

    def relative_to(self, other: Box) -> Box:
        """This box in fractions of `other`: the inverse of `within`."""
        return Box(
            (self.left - other.left) / other.width,
            (self.top - other.top) / other.height,
            self.width / other.width,
            self.height / other.height,
        )

    def grown(self, factor: float) -> Box:
        """With the same centre, and sides `factor` times as long."""
        return Box((1 - factor) / 2, (1 - factor) / 2, factor, factor).within(self)

    def clipped(self) -> Box:
        """The part that does not overhang."""
        left, top = max(self.left, 0), max(self.top, 0)
        right, bottom = min(self.left + self.width, 1), min(self.top + self.height, 1)
        return Box(left, top, max(right - left, 0), max(bottom - top, 0))

    def slices(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Its rows and columns in an array of `shape`: at least one of each."""
        box = self.clipped()
        top, left = (
            min(round(at * n), n - 1) for at, n in zip((box.top, box.left), shape, strict=True)
        )
        rows, columns = max(1, round(box.height * shape[0])), max(1, round(box.width * shape[1]))
        return slice(top, min(top + rows, shape[0])), slice(left, min(left + columns, shape[1]))

    def cut(self, image: Floats, side: int) -> Floats:
        """Resample this part of `image` to a square."""
        matrix = self._matrix((side, side), image.shape)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        square = cv2.warpAffine(
            image, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        return np.asarray(square, np.float32)

    def paste(self, part: Floats, shape: tuple[int, ...]) -> Floats:
        """The inverse of `cut`: an array of `shape` that is `part` here and zero elsewhere."""
        whole = cv2.warpAffine(part, self._matrix(part.shape, shape), (shape[1], shape[0]))
        return np.asarray(whole, np.float32)

    def _matrix(self, part: tuple[int, ...], whole: tuple[int, ...]) -> Floats:
        across, down = self.width * whole[1] / part[1], self.height * whole[0] / part[0]
        return np.array(
            [
                [across, 0, self.left * whole[1] + (across - 1) / 2],
                [0, down, self.top * whole[0] + (down - 1) / 2],
            ],
            np.float32,
        )


WHOLE = Box(0, 0, 1, 1)


@dataclass(frozen=True)
class LungField:
    """The lungs and their surroundings, at the scale of the views."""

    grey: Floats  #: 0 to 1
    lungs: Floats  #: the probability that a pixel is lung
    box: Box = WHOLE  #: where this lies in the picture


def resize(image: Floats, width: int, height: int) -> Floats:
    """Resample without aliasing."""
    shrinking = width * height < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=method), np.float32)


def blur(image: Floats, sigma: float) -> Floats:
    """Gaussian blur, with `sigma` in pixels."""
    return np.asarray(cv2.GaussianBlur(image, (0, 0), sigma), np.float32)


def frame(picture: Picture, part: Box = WHOLE) -> tuple[Floats, Box]:
    """A part of the picture without its flat borders, at the working size, and where it lies."""
    if picture.ndim != 2 or picture.dtype != np.uint8 or picture.size == 0:
        raise ValueError(f"expected a 2-D uint8 picture, got {picture.dtype} {picture.shape}")
    height, width = picture.shape
    (top, bottom), (left, right) = ((each.start, each.stop) for each in part.slices(picture.shape))
    # Twice, since bars at the sides hide that the rows between them are flat, and the reverse.
    for _ in range(2):
        first, last = _varied_rows(picture[top:bottom, left:right])
        top, bottom = top + first, top + last
        first, last = _varied_rows(picture[top:bottom, left:right].T)
        left, right = left + first, left + last
    rows, columns = bottom - top, right - left
    scale = min(1.0, WORKING_SIDE / max(rows, columns))
    size = max(1, round(columns * scale)), max(1, round(rows * scale))
    small = cv2.resize(picture[top:bottom, left:right], size, interpolation=cv2.INTER_AREA)
    box = Box(left / width, top / height, columns / width, rows / height)
    return np.divide(small, 255, dtype=np.float32), box


def _varied_rows(picture: Picture) -> tuple[int, int]:
    sample = picture[:, :: max(1, picture.shape[1] // 64)]
    varied = np.flatnonzero(np.ptp(sample, axis=1) > _FLAT_GREY_LEVELS)
    return (int(varied[0]), int(varied[-1]) + 1) if varied.size else (0, len(picture))


def scout_input(grey: Floats, by_detail: bool = True) -> Floats:
    """What the chest check sees: the whole frame, shaped [1, side, side].

    Equalising `by_detail` keeps a wide, featureless margin from taking up most of the greys.
    """
    small = resize(grey, SCOUT_SIDE, SCOUT_SIDE)
    weight = np.ones_like(small)
    if by_detail:
        coarse = resize(small, SCOUT_SIDE // 4, SCOUT_SIDE // 4)
        detail = blur(np.abs(coarse - blur(coarse, 1)), 1)
        detail = np.minimum(detail / (detail.mean() + 1e-6), 0.7) ** 2 + 0.01
        weight = resize(detail, SCOUT_SIDE, SCOUT_SIDE)
    return _equalise(small, weight)[None]


def around_lungs(lungs: Floats, side: int = FIELD_SIDE) -> Box:
    """Where a lung field of `side` pixels lies in a map of the lungs."""
    # Moments rather than extremes, so that a small change in the map barely moves the crop.
    weight = np.clip(2 * lungs - 0.5, 0, 1) + 1e-4
    left, width = _extent(weight.sum(axis=0), deviations=2.0)
    top, height = _extent(weight.sum(axis=1), deviations=2.35)
    return Box(left, top, width, height).grown(side / VIEW_SIDES[View.LUNGS])


def lung_field(grey: Floats, lungs: Floats, framed: Box, side: int) -> LungField:
    """Crop a frame to its lungs, given a map of them at any size and where the frame lies."""
    box = around_lungs(lungs, side)
    field = resize(box.cut(grey, 2 * side), side, side)
    return LungField(field, box.cut(lungs, side), box.within(framed))


def _extent(profile: Floats, deviations: float) -> tuple[float, float]:
    position = (np.arange(len(profile)) + 0.5) / len(profile)
    centre = float(np.average(position, weights=profile))
    spread = float(np.sqrt(np.average((position - centre) ** 2, weights=profile)))
    half = max(deviations * spread, 0.12)
    return centre - half, 2 * half


def view_box(view: View, field: LungField) -> Box:
    """Where a view lies in the lung field."""
    if view is View.PICTURE:
        return WHOLE.relative_to(field.box)
    return WHOLE.grown(VIEW_SIDES[view] / len(field.grey))


def view_of(view: View, field: LungField) -> Floats:
    """The lungs or the chest, with the tone curve taken out."""
    inside = view_box(view, field).slices(field.grey.shape)
    grey = field.grey[inside]
    if view is View.LUNGS:
        return _faded(grey, field.lungs[inside])
    weight = np.zeros_like(grey)
    weight[20:-20, 16:-16] = 1  # What lies around the chest has no say in its tone.
    return _equalise(grey, weight) * np.float32(0.8)


def _faded(grey: Floats, lungs: Floats) -> Floats:
    """Equalise the tone around the lungs and fade the rest to zero."""
    near = np.clip(3 * blur(resize(lungs, 40, 40), 1.3) - 0.3, 0, 1)
    # The mediastinum stays, as the soft tissue that opacity is judged against.
    from_right = np.maximum.accumulate(near[:, ::-1], axis=1)[:, ::-1]
    near = np.minimum(np.maximum.accumulate(near, axis=1), from_right)
    height, width = grey.shape
    weight = resize(near, width, height)
    ranks = _equalise(grey, weight)
    # Makers flatten slow changes of brightness by different amounts, so they count for less.
    slow = blur(resize(ranks * weight, 40, 40), 2.5) / (blur(near, 2.5) + 1e-4)
    return (ranks - 0.5 * resize(slow, width, height)) * weight * np.float32(1.4)


def _equalise(grey: Floats, weight: Floats) -> Floats:
    """Replace each grey by its weighted rank, which no window or gamma changes."""
    position = np.clip(grey, 0, 1) * 255
    below = position.astype(np.intp)
    fraction = position - below.astype(np.float32)
    lower = np.bincount(below.ravel(), (weight * (1 - fraction)).ravel(), 257)
    counts = lower + np.bincount(below.ravel() + 1, (weight * fraction).ravel(), 257) + 1e-6
    rank = (np.cumsum(counts) - counts / 2) / counts.sum()
    table = (4 * rank - 2).astype(np.float32)
    return np.asarray(table[below] + np.diff(table)[below] * fraction, np.float32)


def network_input(recipe: InputRecipe, view: Floats) -> Floats:
    """One network's input, in the recipe's shape."""
    image = resize(view, recipe.size, recipe.size)
    if recipe.binary_pattern:
        return np.stack([image, local_binary_pattern(image)])
    mean, std = (np.array(each, np.float32)[:, None, None] for each in (recipe.mean, recipe.std))
    return np.broadcast_to((image - mean) / std, recipe.shape).copy()


def local_binary_pattern(image: Floats) -> Floats:
    """The 8-neighbour, radius-1 code of each pixel, over 255.

    A neighbour must be brighter by a margin: otherwise rounding alone sets the bits of flat areas.
    """
    padded = np.pad(image, 1, mode="edge")
    height, width = image.shape
    bar = image + _LBP_MARGIN
    code = np.zeros(image.shape, np.uint8)
    for bit, (row, column) in enumerate(_NEIGHBOURS):
        brighter = padded[row : row + height, column : column + width] > bar
        code += brighter.view(np.uint8) * np.uint8(1 << bit)
    return np.divide(code, 255, dtype=np.float32)
