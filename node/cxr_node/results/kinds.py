"""The objects that a destination can ask for."""

from enum import StrEnum


class ResultKind(StrEnum):
    """The values of a destination's `objects`."""

    SR = "sr"  # TID 1500 measurement report
    HEATMAP = "heatmap"  # RGB secondary capture
    TEXT_SR = "text_sr"  # Basic Text SR, for viewers that show no other kind
