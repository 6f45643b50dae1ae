"""The DICOM objects that go back to the PACS.

The names below load on first use, so that importing `results.kinds` stays cheap.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from cxr_node.results.kinds import ResultKind

if TYPE_CHECKING:
    from cxr_node.results.building import ResultObject, build_not_analysed, build_result, warm_up
    from cxr_node.results.drawing import draw_heatmap

__all__ = [
    "ResultKind",
    "ResultObject",
    "build_not_analysed",
    "build_result",
    "draw_heatmap",
    "warm_up",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "drawing" if name == "draw_heatmap" else "building"
    return getattr(import_module(f"{__name__}.{module}"), name)
