"""8-bit graphs as float ones, for GPUs.

The CUDA provider has no 8-bit kernels for them, so it would only add the rounding to each layer.
TensorRT takes only signed, symmetric quantisation, and a version's activations are unsigned.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

_ROUND, _RESTORE = "QuantizeLinear", "DequantizeLinear"


def as_floats(file: Path) -> onnx.ModelProto:
    """A graph with its weights multiplied out, and its activations clipped, not rounded.

    Any other use of quantisation, as in a site's own network, is left as it is.
    """
    model = onnx.load(file)
    graph = model.graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)

    def is_plain(node: NodeProto, operator: str) -> bool:
        """With a stored float scale and zero point, for the whole tensor or along one axis."""
        if node.op_type != operator or len(node.input) != 3 or {*node.input[1:]} - stored.keys():
            return False
        in_blocks = any(each.name == "block_size" and each.i for each in node.attribute)
        scale, zero = (stored[name] for name in node.input[1:])
        return scale.dtype == np.float32 and zero.dtype.kind in "iu" and not in_blocks

    def is_undone_at_once(node: NodeProto) -> bool:
        after = readers[node.output[0]]
        return bool(after) and all(
            is_plain(each, _RESTORE) and each.input[1:] == node.input[1:] for each in after
        )

    nodes, added, clipped, spent = [], {}, set(), set()
    for node in graph.node:
        if is_plain(node, _ROUND) and stored[node.input[1]].size == 1 and is_undone_at_once(node):
            (source, *_), (output,) = node.input, node.output
            scale, zero = (stored[name] for name in node.input[1:])
            levels, bounds = np.iinfo(zero.dtype), [f"{output}_low", f"{output}_high"]
            for bound, level in zip(bounds, (levels.min, levels.max), strict=True):
                added[bound] = np.array((level - zero.item()) * scale.item(), np.float32)
            nodes.append(helper.make_node("Clip", [source, *bounds], [output]))
            clipped.add(output)
        elif node.op_type == _RESTORE and node.input[0] in clipped:
            nodes.append(helper.make_node("Identity", node.input[:1], node.output))
        elif is_plain(node, _RESTORE) and node.input[0] in stored:
            weights, scale, zero = (stored[name].astype(np.float32) for name in node.input)
            shape = [1] * weights.ndim
            if scale.size > 1:
                shape[next((each.i for each in node.attribute if each.name == "axis"), 1)] = -1
            added[node.output[0]] = (weights - zero.reshape(shape)) * scale.reshape(shape)
        else:
            nodes.append(node)
            continue
        spent.update(node.input)
    spent -= {name for node in nodes for name in node.input}
    kept = [each for each in graph.initializer if each.name not in spent]
    kept += [numpy_helper.from_array(np.asarray(values), name) for name, values in added.items()]
    inputs = [each for each in graph.input if each.name not in spent]
    model.graph.CopyFrom(helper.make_graph(nodes, graph.name, inputs, graph.output, kept))
    return model
