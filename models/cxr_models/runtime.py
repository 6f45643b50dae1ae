"""Running the exported graphs in this process."""

import os
import platform
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import numpy as np

from cxr_models import engines
from cxr_models.arrays import Floats
from cxr_models.version import ModelVersion

_CORES = os.cpu_count() or 1
# The models run side by side, which wastes less than dividing each small layer among all cores.
_THREADS_EACH = max(1, _CORES // 2)
# OpenVINO deadlocks the process if two threads make its first inference at once.
_FIRST_RUN = threading.Lock()
# So that the cores finish together. A site's own network is taken to be slower than these.
_SLOWEST_FIRST = {"cresnext": 1, "focuscovid": 2, "inasnet": 3, "twoscale": 4}

#: A graph's outputs by name, each with a leading batch axis of 1.
type Outputs = Mapping[str, Floats]


class Networks(Protocol):
    def run(self, inputs: Mapping[str, Floats]) -> Mapping[str, Outputs]:
        """Run each named model on its input: one image, with a leading batch axis of 1."""
        ...


#: Runs one image, with a leading batch axis of 1. Safe to call from several threads.
type Graph = Callable[[Floats], dict[str, Floats]]


def open_graph(path: Path) -> Graph:
    """Load a graph on the runtime that suits this processor."""
    # OpenVINO's 8-bit kernels are for x86; on Arm it only simulates them in floating point.
    on_x86 = platform.machine() in ("x86_64", "AMD64")
    return OpenVinoGraph(path) if on_x86 else OnnxRuntimeGraph(path)


class OnnxRuntimeGraph:
    def __init__(self, path: Path) -> None:
        runtime = engines.onnxruntime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = _THREADS_EACH
        # Each graph's idle threads would otherwise spin on the cores that the next needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, image: Floats) -> dict[str, Floats]:
        values = self._session.run(self._outputs, {self._input: image})
        return dict(zip(self._outputs, values, strict=True))


@cache
def _core() -> Any:
    return engines.openvino().Core()


class OpenVinoGraph:
    def __init__(self, path: Path) -> None:
        model = _core().read_model(path)
        shape = model.input().get_partial_shape()
        shape[0] = 1
        model.reshape(shape)
        # Without the f32 hint, layers outside int8 run in bf16 or f16 where the processor has
        # them, and scores would differ between machines.
        settings = {
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_CPU_PINNING": False,
            "INFERENCE_NUM_THREADS": _THREADS_EACH,
            "NUM_STREAMS": min(_THREADS_EACH, 4),  # Images at once. Each adds to start-up.
        }
        self._compiled = _core().compile_model(model, "CPU", settings)
        self._idle: SimpleQueue[Any] = SimpleQueue()
        with _FIRST_RUN:
            self(np.zeros(tuple(shape.to_shape()), np.float32))

    def __call__(self, image: Floats) -> dict[str, Floats]:
        try:
            request = self._idle.get_nowait()
        except Empty:
            request = self._compiled.create_infer_request()
        outputs = request.infer([image])
        self._idle.put(request)
        return {name: value for port, value in outputs.items() for name in port.names}


class LocalNetworks:
    """A version's models in this process."""

    def __init__(self, version: ModelVersion) -> None:
        # INASNET's many small layers take as long to compile as the other three together.
        names = sorted(version.manifest.networks, key=lambda name: name != "inasnet")
        with ThreadPoolExecutor(_CORES) as pool:
            graphs = pool.map(open_graph, map(version.graph, names))
            self._graphs = dict(zip(names, graphs, strict=True))
        self._pool = ThreadPoolExecutor(_CORES, "inference", _give_way)

    def run(self, inputs: Mapping[str, Floats]) -> Mapping[str, Outputs]:
        """Run each named network on its input, side by side."""
        order = sorted(inputs, key=lambda name: _SLOWEST_FIRST.get(name, 0))
        running = {name: self._pool.submit(self._graphs[name], inputs[name]) for name in order}
        return {name: running[name].result() for name in inputs}


def _give_way() -> None:
    """A thread that waits for a core while it holds the interpreter's lock stalls the rest."""
    if sys.platform == "linux":  # Elsewhere, priority belongs to the whole process.
        with suppress(PermissionError):  # A sandbox may forbid it, which costs only speed.
            os.nice(10)
