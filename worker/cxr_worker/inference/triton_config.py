"""Triton's configs: a site chooses batching and devices, and a graph supplies the rest."""

from pathlib import Path

import onnx
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig, ModelInstanceGroup
from tritonclient.utils import np_to_triton_dtype

from cxr_node.faults import SetupError
from cxr_worker.inference.float_graphs import as_floats

_TENSORRT = "tensorrt"


def on_gpu(config: ModelConfig) -> bool:
    """Whether a model runs on a GPU, by the config that Triton reports for it."""
    return any(group.kind == ModelInstanceGroup.KIND_GPU for group in config.instance_group)


def uses_tensorrt(config: ModelConfig) -> bool:
    """Whether a config asks for TensorRT, and so names a float graph."""
    accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
    return any(each.name == _TENSORRT for each in accelerators)


def fit(config: ModelConfig, graph: onnx.GraphProto) -> None:
    """Make a config suit this graph, whichever it was written for."""
    for field in ("input", "output", "model_warmup"):
        config.ClearField(field)  # Triton completes the first two, and exactly as it wants them.
    weights = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    if any(_shape(each)[:1] != [None] for each in (*inputs, *graph.output)):
        config.max_batch_size = 0
        config.ClearField("dynamic_batching")
    # An open first axis holds one image. Any other open size is not known until an image comes.
    shapes = {each.name: [(shape := _shape(each))[0] or 1, *shape[1:]] for each in inputs}
    known = not any(None in shape for shape in shapes.values())
    if known:
        warm_up = config.model_warmup.add(name="first image", batch_size=1)
        for each in inputs:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            blank = warm_up.inputs[each.name]
            blank.data_type = DataType.Value(f"TYPE_{np_to_triton_dtype(dtype)}")
            blank.dims[:] = shapes[each.name][bool(config.max_batch_size) :]
            blank.zero_data = True
    # Without a profile, an engine is rebuilt for each new size of batch, which stalls the model.
    batches = {"min": 1, "opt": 1, "max": config.max_batch_size}
    for accelerator in config.optimization.execution_accelerators.gpu_execution_accelerator:
        for bound, batch in batches.items():
            accelerator.parameters.pop(key := f"trt_profile_{bound}_shapes", None)
            if accelerator.name == _TENSORRT and known and config.max_batch_size:
                accelerator.parameters[key] = ",".join(
                    f"{name}:{'x'.join(map(str, [batch, *shape[1:]]))}"
                    for name, shape in shapes.items()
                )


def add_tensorrt(repository: Path) -> None:
    """Give each model what `tritonserver --model-config-name=tensorrt` looks for."""
    name, plain_configs = f"{_TENSORRT}.pbtxt", sorted(repository.glob("*/config.pbtxt"))
    if not plain_configs:
        raise SetupError(f"{repository} is not a Triton repository: no model has a config.pbtxt")
    for plain in plain_configs:
        folder, config = plain.parent, ModelConfig()
        for part in (plain, repository / name):
            try:
                text_format.Merge(part.read_text("utf-8-sig"), config)
            except (text_format.ParseError, UnicodeDecodeError) as error:
                raise SetupError(f"{part} is not a Triton config: {error}") from error
        model = as_floats(folder / "1" / "model.onnx")
        fit(config, model.graph)
        (folder / "1" / config.default_model_filename).write_bytes(model.SerializeToString())
        (folder / "configs").mkdir(exist_ok=True)
        (folder / "configs" / name).write_text(text_format.MessageToString(config))


def _shape(tensor: onnx.ValueInfoProto) -> list[int | None]:
    return [
        each.dim_value if each.dim_value > 0 else None for each in tensor.type.tensor_type.shape.dim
    ]
