"""A trainable model from its 8-bit graph, so that a version needs no second copy of its weights."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from cxr_models.architectures import ARCHITECTURES
from cxr_models.architectures.classifier import Classifier
from cxr_models.arrays import Floats
from cxr_models.export.folding import fold_batch_norm
from cxr_models.export.quantise import HALF_SUFFIX
from cxr_models.version import ModelVersion
from cxr_models.version.manifest import Activation


@torch.no_grad()
def restore(version: ModelVersion, name: str, keys: Sequence[str]) -> Classifier:
    """The network as it was exported, with an output for each key. A new one starts at zero."""
    model = fold_batch_norm(ARCHITECTURES[name](len(keys)))
    stored = _float_weights(onnx.load(version.graph(name)).graph)
    last, network = f"head.{len(model.head) - 1}.", version.manifest.networks[name]
    rows = np.eye(len(stored[last + "bias"]), dtype=np.float32)
    if network.activation is Activation.NESTED:  # The nearest that a linear layer comes to it.
        rows = np.stack([rows[1:].mean(0) - rows[0], rows[-1] - rows[1]])
    chosen = np.stack(
        [
            rows[network.outputs[key].index] if key in network.outputs else 0 * rows[0]
            for key in keys
        ]
    )
    for key, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(
                torch.from_numpy(chosen @ stored[key] if key.startswith(last) else stored[key])
            )
    return model


def _float_weights(graph: onnx.GraphProto) -> dict[str, Floats]:
    stored = {
        tensor.name.removesuffix(HALF_SUFFIX): numpy_helper.to_array(tensor).astype(np.float32)
        for tensor in graph.initializer
    }
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in stored:
            # Weights are symmetric, with a scale for each output channel.
            steps, scale = stored[node.input[0]], stored[node.input[1]]
            stored[node.input[0].removesuffix("_quantized")] = (steps.T * scale).T
    for node in graph.node:
        # The exporter stores equal tensors once.
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    return stored
