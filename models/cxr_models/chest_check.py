"""Whether the pixels show an upright frontal chest, and where its lungs are."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from cxr_models.classes import Floats
from cxr_models.preprocessing import SCOUT_SIDE, resize, scout_input
from cxr_models.runtime import open_graph

OUTPUTS = ("kind", "distance", "child", "lungs")

_MIN_FRONTAL = 0.7
_SURE_OF_KIND = 0.8
_MIN_SIDE = 48
_MAX_ASPECT = 2.5
_MIN_CONTRAST = 2 / 255
_MIN_LUNG_AREA = 0.04


class Kind(IntEnum):
    FRONTAL = 0
    LATERAL = 1
    INVERTED = 2
    ROTATED = 3
    OTHER = 4


_NOT_A_CHEST = "not a frontal chest radiograph"
_REASONS = {
    Kind.LATERAL: "lateral view",
    Kind.INVERTED: "inverted image",
    Kind.ROTATED: "rotated image",
}


@dataclass(frozen=True)
class Survey:
    objection: str | None  #: why the picture must not be scored
    small_child: bool
    lungs: Floats  #: the probability of lung, over the frame


class ChestCheck:
    def __init__(self, graph: Path) -> None:
        self._graph = open_graph(graph)

    def survey(self, grey: Floats) -> Survey:
        """Look at a frame from `preprocessing.frame`."""
        outputs = self._graph(scout_input(grey)[None])
        kinds, distance, child, logits = (outputs[name][0] for name in OUTPUTS)
        if not all(np.isfinite(output).all() for output in outputs.values()):
            raise FloatingPointError("the chest check gave a non-finite output")
        logits = resize(logits[0], SCOUT_SIDE, SCOUT_SIDE)
        lungs = (np.tanh(logits / 2) + 1) / 2
        objection = _plain_objection(grey) or _learned_objection(kinds, float(distance), lungs)
        return Survey(objection, bool(child[0] > 0.5), lungs)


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
        named = kinds.max() > _SURE_OF_KIND
        return _REASONS.get(Kind(int(kinds.argmax())), _NOT_A_CHEST) if named else _NOT_A_CHEST
    # The graph scales the distance so that 1 is the edge of known chests. It is what declines
    # kinds of image that the classifier was never shown.
    if distance > 1 or lungs.mean() < _MIN_LUNG_AREA:
        return _NOT_A_CHEST
    return None
