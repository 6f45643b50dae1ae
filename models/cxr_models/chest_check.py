"""Whether the pixels show a whole, upright frontal chest, and where its lungs are."""

from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Self

import numpy as np

from cxr_models.arrays import Floats, Picture
from cxr_models.preprocessing import (
    FIELD_SIDE,
    SCOUT_SIDE,
    Box,
    LungField,
    around_lungs,
    frame,
    lung_field,
    resize,
    scout_input,
)
from cxr_models.runtime import open_graph
from cxr_models.version import ModelVersion
from cxr_models.version.manifest import CHEST_CHECK

OUTPUTS = ("kind", "distance", "child", "lungs")
ROTATED = "rotated image"

_MIN_FRONTAL = 0.7
_SURE_OF_KIND = 0.8
_MIN_SIDE = 48
_MAX_ASPECT = 2.5
_MIN_CONTRAST = 2 / 255
_MIN_LUNG_AREA = 0.04
#: Of the grain from pixel to pixel, as a share of the chest's contrast.
_MAX_NOISE = 0.22
#: As shares of the picture's side, and of the edge that the blank leaves.
_WIDE_BLANK, _LUNG_AT_A_CUT = 0.15, 0.3
#: The exposed field is taken to be this much larger than the lung field, as on a well framed chest.
_EXPOSED_FIELD = 1.1
#: A frame of which the exposed field fills less than this is cropped, and looked at again.
_WELL_FILLED = 0.62


class Kind(IntEnum):
    FRONTAL = 0
    LATERAL = 1
    INVERTED = 2
    ROTATED = 3
    OTHER = 4
    INCOMPLETE = 5


_NOT_A_CHEST = "not a frontal chest radiograph"
_REASONS = {
    Kind.LATERAL: "lateral view",
    Kind.INVERTED: "inverted image",
    Kind.ROTATED: ROTATED,
    Kind.INCOMPLETE: "part of the lungs is missing or damaged",
}


@dataclass(frozen=True)
class Survey:
    objection: str | None  #: why the picture must not be scored
    small_child: bool
    grey: Floats  #: the frame: the part of the picture that was looked at
    box: Box  #: where that lies in the picture
    lungs: Floats  #: the probability of lung, over the frame
    frontal: float  #: the probability of a whole frontal chest

    def lung_field(self, side: int = FIELD_SIDE) -> LungField:
        """The lungs and their surroundings."""
        return lung_field(self.grey, self.lungs, self.box, side)


class ChestCheck:
    def __init__(self, graph: Path, finds_exposed_field: bool = True) -> None:
        self._graph, self._finds_exposed_field = open_graph(graph), finds_exposed_field

    @classmethod
    def of(cls, version: ModelVersion) -> Self:
        """The check that a version carries."""
        return cls(version.graph(CHEST_CHECK), version.manifest.finds_exposed_field)

    def survey(self, picture: Picture) -> Survey:
        """Look at a picture, and again more closely if collimation has left the chest small."""
        first = self._look(picture, *frame(picture))
        if not first.objection and _is_cut_off(first):
            return replace(first, objection=_REASONS[Kind.INCOMPLETE])
        if not self._finds_exposed_field or first.frontal < 0.5:
            return first
        exposed = around_lungs(first.lungs).grown(_EXPOSED_FIELD).clipped()
        if exposed.width * exposed.height >= _WELL_FILLED:
            return first
        return self._look(picture, *frame(picture, exposed.within(first.box)))

    def _look(self, picture: Picture, grey: Floats, box: Box) -> Survey:
        outputs = self._graph(scout_input(grey, self._finds_exposed_field)[None])
        kinds, distance, child, logits = (outputs[name][0] for name in OUTPUTS)
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise FloatingPointError("the chest check gave a non-finite output")
        lungs = (np.tanh(resize(logits[0], SCOUT_SIDE, SCOUT_SIDE) / 2) + 1) / 2
        objection = _plain_objection(grey) or _learned_objection(kinds, float(distance), lungs)
        if not objection and noise(picture, around_lungs(lungs).within(box)) > _MAX_NOISE:
            objection = "image too noisy"
        return Survey(objection, bool(child[0] > 0.5), grey, box, lungs, float(kinds[Kind.FRONTAL]))


def _is_cut_off(survey: Survey) -> bool:
    """Whether a wide blank, which framing took for a border, ends in the middle of a lung."""
    box, lungs = survey.box, survey.lungs
    blanks = box.left, 1 - box.left - box.width, box.top, 1 - box.top - box.height
    edges = lungs[:, 1], lungs[:, -2], lungs[1], lungs[-2]
    return any(
        blank > _WIDE_BLANK and edge.mean() > _LUNG_AT_A_CUT
        for blank, edge in zip(blanks, edges, strict=True)
    )


def noise(picture: Picture, field: Box) -> float:
    """The grain's standard deviation over the chest's, which shrinking the picture would hide."""
    chest = picture[field.grown(0.7).slices(picture.shape)]
    rows = chest[:: len(chest) // 48 + 1].astype(np.float32)
    if rows.shape[1] < 3:
        return 0
    # Second differences ignore slopes, and their median ignores edges.
    grain = np.median(np.abs(np.diff(rows, 2))) / (0.6745 * 6**0.5)
    return float(grain / max(rows.std(), 1))


def _plain_objection(grey: Floats) -> str | None:
    if grey.std() < _MIN_CONTRAST:
        return "blank image"
    if max(grey.shape) > _MAX_ASPECT * min(grey.shape):
        return _NOT_A_CHEST
    if min(grey.shape) < _MIN_SIDE:
        return "image too small"
    return None


def _learned_objection(kinds: Floats, distance: float, lungs: Floats) -> str | None:
    if kinds[Kind.FRONTAL] < _MIN_FRONTAL:
        # Of the other kinds, since a chest that is nearly admitted still has a likeliest fault.
        likeliest = Kind(int(kinds[1:].argmax()) + 1)
        named = kinds[likeliest] > _SURE_OF_KIND * kinds[1:].sum()
        return _REASONS.get(likeliest, _NOT_A_CHEST) if named else _NOT_A_CHEST
    # The graph scales the distance so that 1 is the edge of known chests. It is what declines
    # kinds of image that the classifier was never shown.
    if distance > 1 or lungs.mean() < _MIN_LUNG_AREA:
        return _NOT_A_CHEST
    return None
