"""The only place that imports OpenVINO and ONNX Runtime, since both report usage by default."""

import importlib
import os
import sys
from typing import Any


def openvino() -> Any:
    """OpenVINO without its model converter, whose import sends a telemetry event."""
    # A None entry makes the import raise ImportError, which openvino/__init__.py expects.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    return importlib.import_module("openvino")


def onnxruntime(submodule: str = "") -> Any:
    """ONNX Runtime, or one of its submodules, with telemetry off before the library loads."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module(f"onnxruntime.{submodule}".rstrip("."))
