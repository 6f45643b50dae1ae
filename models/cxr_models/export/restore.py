"""A trainable model from its 8-bit graph, so that a version needs no second copy of its weights."""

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


def restore(version: ModelVersion, name: str) -> Classifier:
    """The model with batch normalisation folded in, as it was exported."""
    model = fold_batch_norm(ARCHITECTURES[name](len(version.manifest.classes)))
    stored = _float_weights(onnx.load(version.graph(name)).graph)
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.from_numpy(stored[key]))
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
