"""Logging that cannot carry a patient's identity."""

import logging
import traceback
import warnings
from typing import Any

# These quote header values, or parts of messages that hold them, at every level.
_SILENCED = ("pydicom", "pynetdicom", "highdicom", "imagecodecs")
_OURS = ("cxr_node", "cxr_models", "cxr_worker", "cxr_admin_ui", "cxr_cli")


class _FramesOnly(logging.Formatter):
    """Shows where an exception arose and its type, but not its text, which may quote a header."""

    def formatException(self, ei: Any) -> str:
        kind, _, frames = ei
        return "".join(traceback.format_tb(frames)) + getattr(kind, "__name__", "")


def configure_logging(level: int = logging.INFO) -> None:
    """Log to standard error, with nothing from the libraries that quote headers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_FramesOnly("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in _OURS:
        logging.getLogger(name).setLevel(level)
    for name in _SILENCED:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
        logging.getLogger(name).propagate = False
    warnings.simplefilter("ignore")
