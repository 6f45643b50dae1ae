"""Float graphs, and their Triton configs, for TensorRT at FP16.

TensorRT takes only signed, symmetric quantisation, and a version's activations are unsigned. So
it is given the same weights as floats.
"""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf import text_format
from onnx import helper, numpy_helper
from tritonclient.grpc.model_config_pb2 import ModelConfig

from cxr_models.classes import MODEL_NAMES
from cxr_node.faults import SetupError

_CONFIG = "tensorrt.pbtxt"


def add_to(repository: Path) -> None:
    """Give each model what `tritonserver --model-config-name=tensorrt` looks for."""
    for name in MODEL_NAMES:
        folder, config = repository / name, ModelConfig()
        for part in (folder / "config.pbtxt", repository / _CONFIG):
            try:
                text_format.Merge(part.read_text("utf-8-sig"), config)
            except (text_format.ParseError, UnicodeDecodeError) as error:
                raise SetupError(f"{part} is not a Triton config: {error}") from error
        # An engine is rebuilt for a batch outside the sizes it has seen, which stalls the model.
        for warm_up in config.model_warmup[:1]:
            largest = config.model_warmup.add()
            largest.CopyFrom(warm_up)
            largest.name, largest.batch_size = "largest batch", config.max_batch_size
        graph = as_floats(folder / "1" / "model.onnx")
        (folder / "1" / config.default_model_filename).write_bytes(graph)
        (folder / "configs").mkdir(exist_ok=True)
        (folder / "configs" / _CONFIG).write_text(text_format.MessageToString(config))


def as_floats(file: Path) -> bytes:
    """An 8-bit graph with its weights multiplied out, and its activations clipped, not rounded."""
    model = onnx.load(file)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            nodes.append(node)
            continue
        source, (output,) = node.input[0], node.output
        scale, zero = stored[node.input[1]], stored[node.input[2]]
        if node.op_type == "QuantizeLinear":
            levels, bounds = np.iinfo(zero.dtype), [f"{output}_low", f"{output}_high"]
            for bound, level in zip(bounds, (levels.min, levels.max), strict=True):
                stored[bound] = np.array((level - zero.item()) * scale.item(), np.float32)
            nodes.append(helper.make_node("Clip", [source, *bounds], [output]))
        elif source in stored:  # Weights are symmetric, with a scale for each output channel.
            stored[output] = (stored[source].T * scale).T.astype(np.float32)
        else:
            nodes.append(helper.make_node("Identity", [source], [output]))
    used = {name for node in nodes for name in node.input}
    weights = [numpy_helper.from_array(stored[name], name) for name in sorted(used & set(stored))]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, weights))
    return bytes(model.SerializeToString())
