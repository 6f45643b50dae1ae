"""8-bit graphs in ONNX's QDQ form, which OpenVINO and ONNX Runtime both run."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from cxr_models import engines
from cxr_models.arrays import Floats

#: Marks a dense layer's weights, stored as float16.
HALF_SUFFIX = "_half"
_LARGE_MATRIX = 10_000


class _Samples:
    """ONNX Runtime's CalibrationDataReader."""

    def __init__(self, samples: Iterable[Floats]) -> None:
        self._feeds: Iterator[dict[str, Floats]] = ({"image": each[None]} for each in samples)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self._feeds, None)


def quantise(graph: onnx.ModelProto, samples: Iterable[Floats], path: Path) -> None:
    """Write `graph` with 8-bit convolutions, their ranges measured on `samples`."""
    tools = engines.onnxruntime("quantization")
    # Its advice to pre-process would fold constants, and lose the initialisers' names.
    logging.root.addFilter(_is_not_advice)
    tools.quantize_static(
        graph,
        path,
        _Samples(samples),
        op_types_to_quantize=["Conv", "Relu"],
        nodes_to_exclude=_after_last_convolution(graph),
        per_channel=True,
        # Full 8-bit weights overflow the 16-bit sums of x86 processors that lack VNNI.
        reduce_range=True,
        activation_type=tools.QuantType.QUInt8,
        weight_type=tools.QuantType.QInt8,
        extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"]},
    )
    quantised = onnx.load(path)
    _normalise_unrounded(quantised.graph)
    _halve_dense_weights(quantised.graph)
    onnx.save(quantised, path)


def unround_first_and_last_inputs(path: Path) -> None:
    """Let the first convolution and the last read unrounded inputs, at a tenth more time."""
    model = onnx.load(path)
    makers = {node.output[0]: node for node in model.graph.node}
    first, *_, last = (node for node in model.graph.node if node.op_type == "Conv")
    for convolution in (first, last):
        restoring = makers[convolution.input[0]]
        rounding = makers[restoring.input[0]]
        convolution.input[0] = rounding.input[0]
        for node in (restoring, rounding):
            model.graph.node.remove(node)
        for unused in [each for each in model.graph.initializer if each.name in rounding.input]:
            model.graph.initializer.remove(unused)
    onnx.save(model, path)


def _is_not_advice(record: logging.LogRecord) -> bool:
    return "pre-processing before quantization" not in record.getMessage()


def _after_last_convolution(graph: onnx.ModelProto) -> list[str]:
    nodes = list(graph.graph.node)
    last = max(index for index, node in enumerate(nodes) if node.op_type == "Conv")
    return [node.name for node in nodes[last + 1 :]]


def _normalise_unrounded(graph: onnx.GraphProto) -> None:
    """Rounding for one reader reaches them all, and normalising would magnify a faint channel's."""
    makers = {node.output[0]: node for node in graph.node}
    for node in graph.node:
        maker = makers.get(node.input[0]) if node.op_type == "BatchNormalization" else None
        if maker and maker.op_type == "DequantizeLinear":
            node.input[0] = makers[maker.input[0]].input[0]


def _halve_dense_weights(graph: onnx.GraphProto) -> None:
    for tensor in graph.initializer:
        if len(tensor.dims) == 2 and np.prod(tensor.dims) > _LARGE_MATRIX:
            name, stored = tensor.name, tensor.name + HALF_SUFFIX
            half = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(half, stored))
            cast = onnx.helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
