"""Checking a site's own ONNX file, and giving it the form that every runtime of ours takes."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import TensorProto, helper

from cxr_models.preprocessing import network_input
from cxr_models.reader import fault_in
from cxr_models.runtime import Outputs, open_graph
from cxr_models.version import InvalidVersion
from cxr_models.version.manifest import Activation, InputRecipe, Network, Output, View
from cxr_models.version.own_description import Description, read_limited

MAX_MEGABYTES = 500
#: What every graph of a version calls its input.
_INPUT = "image"


def adopt_graph(source: Path, description: Description, target: Path) -> Network:
    """Try the graph, and write it with one input of fixed shape and only the outputs in use."""
    content = read_limited(source, MAX_MEGABYTES)
    try:
        model = _parsed(content)
        recipe = InputRecipe(
            view=View.PICTURE, **description.model_dump(include={"size", "channels", "mean", "std"})
        )
        _fix_input(model, recipe)
        scores, *heat = _keep_outputs(model.graph, description)
        network = Network(
            input=recipe,
            activation=Activation(description.activation),
            scores_output=scores,
            heat_output=description.heat,
            outputs={f.key: Output(index=f.index, heat=bool(heat)) for f in description.findings},
        )
        target.write_bytes(model.SerializeToString())
        outputs = _trial(target, recipe)
        _check_answer(network, outputs)
    except ValueError as error:
        raise InvalidVersion(f"{source}: {error}") from error
    for output in model.graph.output:  # Triton holds a graph to the shapes that it declares.
        output.CopyFrom(_floats(output.name, outputs[output.name].shape))
    target.write_bytes(model.SerializeToString())
    return network


def _parsed(content: bytes) -> onnx.ModelProto:
    """From bytes, since given a path the library would follow external data."""
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise ValueError("this is not an ONNX model, or it is cut short")
    for tensor in _all(TensorProto, model):
        if tensor.data_location == TensorProto.EXTERNAL or tensor.external_data:
            raise ValueError(
                "it keeps weights in another file (external data); export it as one file"
            )
    return model


def _all[T](kind: type[T], message: Message) -> Iterator[T]:
    """Every part of one kind at any depth: in subgraphs, functions and attributes too."""
    if isinstance(message, kind):
        yield message
    if not isinstance(message, TensorProto):  # Listing its fields would copy its weights.
        for field, value in message.ListFields():
            if field.message_type:
                for part in [value] if isinstance(value, Message) else value:
                    yield from _all(kind, part)


def _fix_input(model: onnx.ModelProto, recipe: InputRecipe) -> None:
    graph, wanted = model.graph, (1, *recipe.shape)
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise ValueError(f"it must have one input, and has {[each.name for each in inputs]}")
    [given] = inputs
    _require_floats(given, "input")
    if given.type.tensor_type.HasField("shape"):
        sides = [
            d.dim_value if d.dim_value > 0 else "any" for d in given.type.tensor_type.shape.dim
        ]
        if len(sides) != 4 or any(a not in (b, "any") for a, b in zip(sides, wanted, strict=True)):
            raise ValueError(
                f"its input is {_shown(sides)}, but size and channels give {_shown(wanted)}"
            )
    if given.name != _INPUT:
        _swap_names(graph, given.name, _INPUT)
    del graph.input[:], graph.value_info[:]
    graph.input.append(_floats(_INPUT, wanted))
    model.ir_version = max(model.ir_version, 4)  # Before it, weights had to be inputs too.


def _swap_names(graph: onnx.GraphProto, first: str, second: str) -> None:
    """A swap, since the new name may be in use already."""
    other = {first: second, second: first}
    for part in _all(onnx.GraphProto, graph):
        for named in (*part.input, *part.output, *part.value_info, *part.initializer):
            named.name = other.get(named.name, named.name)
        for node in part.node:
            for names in (node.input, node.output):
                names[:] = [other.get(name, name) for name in names]


def _keep_outputs(graph: onnx.GraphProto, description: Description) -> list[str]:
    names = [output.name for output in graph.output]
    if description.heat not in (None, *names[1:]):
        raise ValueError(f"heat must name an output after the first, and its outputs are {names}")
    kept = [output for output in graph.output if output.name in (names[0], description.heat)]
    for output in kept:
        _require_floats(output, "output")
    last = next((node.op_type for node in graph.node if names[0] in node.output), "")
    if last in ("Sigmoid", "Softmax") and description.activation != "none":
        raise ValueError(f'it ends in a {last} of its own, so activation must be "none"')
    names = [output.name for output in kept]
    del graph.output[:]
    graph.output.extend(_floats(name, None) for name in names)
    return names


def _trial(file: Path, recipe: InputRecipe) -> Outputs:
    # Not blank: a network that standardises its input would divide by zero.
    picture = np.random.default_rng(0).random((32, 32), np.float32)
    try:
        return open_graph(file)(network_input(recipe, picture)[None])
    except Exception as error:  # Neither runtime has one base class for its errors.
        lacking = re.search(r"for operations: (.+)|(\S+) is not a registered function", str(error))
        if lacking:
            raise ValueError(
                f"the runtime lacks the operator {lacking[1] or lacking[2]}"
            ) from error
        cause = str(error).strip().rpartition("\n")[2][:300]
        raise ValueError(f"it does not run on {_shown((1, *recipe.shape))}: {cause}") from error


def _check_answer(network: Network, outputs: Outputs) -> None:
    shape = outputs[network.scores_output].shape
    if len(shape) != 2 or shape[0] != 1:
        raise ValueError(f"its first output must be [N, K], and for one image is {_shown(shape)}")
    for key, output in network.outputs.items():
        if output.index >= shape[1]:
            raise ValueError(
                f"the index of {key} is {output.index}, "
                f"but its first output has only 0 to {shape[1] - 1}"
            )
    if network.activation is Activation.SOFTMAX and shape[1] == 1:
        raise ValueError('the softmax of a single value is always 1; activation may be "sigmoid"')
    if network.heat_output:
        maps = outputs[network.heat_output].shape
        if len(maps) != 4 or maps[:2] != shape or 0 in maps:
            raise ValueError(
                f"its heat must be [N, {shape[1]}, h, w], and for one image is {_shown(maps)}"
            )
    if fault := fault_in(network, outputs):
        raise ValueError(f"on a trial run it gave {fault}")


def _require_floats(value: onnx.ValueInfoProto, role: str) -> None:
    kind = value.type.tensor_type.elem_type
    if kind != TensorProto.FLOAT:
        found = TensorProto.DataType.Name(kind).lower() if kind else "not a tensor"
        raise ValueError(f"its {role} {value.name!r} must be float32, and is {found}")


def _floats(name: str, shape: tuple[int, ...] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def _shown(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"
