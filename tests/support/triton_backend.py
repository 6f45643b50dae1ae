"""The `onnxruntime` backend for the tritonserver in NVIDIA's wheel, which has only a Python one.

With it, the repository meant for NVIDIA's container is served unchanged. It completes a config
and refuses one by the rules of NVIDIA's backend (onnxruntime_backend, src/onnxruntime.cc).
"""

import json
import os
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

HANG = Path(os.environ["HANG_WHILE_PRESENT"])
DEFAULT_BATCH = 4
FLOAT_TYPES = {"float": "FP32", "float16": "FP16", "double": "FP64"}
# NVIDIA's backend knows more. These are the ones that were checked against its source.
TENSORRT_PARAMETERS = {
    "precision_mode",
    "max_workspace_size_bytes",
    "trt_profile_min_shapes",
    "trt_profile_opt_shapes",
    "trt_profile_max_shapes",
}


def wait_while_hung():
    while HANG.exists():
        time.sleep(0.02)


def open_session(config):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graph = Path(triton.get_model_dir()) / (config.get("default_model_filename") or "model.onnx")
    return onnxruntime.InferenceSession(graph, options)


def tensors_of(session):
    return {"input": session.get_inputs(), "output": session.get_outputs()}


def shape_of(tensor):
    return [size if isinstance(size, int) else -1 for size in tensor.shape]


def type_of(tensor):
    name = tensor.type.removeprefix("tensor(").removesuffix(")")
    return f"TYPE_{FLOAT_TYPES.get(name, name.upper())}"


def describe(tensor, batched):
    dims = shape_of(tensor)[batched:]
    entry = {"name": tensor.name, "data_type": type_of(tensor), "dims": dims or [1]}
    return entry | {"reshape": {"shape": []}} if batched and not dims else entry


def check_tensor(entry, tensors, batched, exact):
    """An input may fix a size that the graph leaves open. An output may not."""
    name = entry["name"]
    tensor = next((each for each in tensors if each.name == name), None)
    if tensor is None:
        raise ValueError(f"the graph has no tensor '{name}'")
    if entry["data_type"] != type_of(tensor):
        raise ValueError(f"tensor '{name}' is {type_of(tensor)}, not {entry['data_type']}")
    actual = shape_of(tensor)
    declared = [-1] * batched + (entry["reshape"]["shape"] if "reshape" in entry else entry["dims"])
    if not actual and set(declared) == {1}:
        return
    if (
        len(actual) != len(declared)
        or (batched and actual[0] != -1)
        or any(a != d and (exact or a != -1) for a, d in zip(actual, declared, strict=True))
    ):
        raise ValueError(f"tensor '{name}' has the shape {actual}, not {declared}")


def check_accelerators(config):
    """NVIDIA's backend looks at these only on a GPU."""
    accelerators = config.get("optimization", {}).get("execution_accelerators", {})
    for each in accelerators.get("gpu_execution_accelerator", []):
        if each["name"] != "tensorrt" or each["parameters"].keys() - TENSORRT_PARAMETERS:
            raise ValueError(f"unknown accelerator or parameter: {each}")


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(model_config):
        config = model_config.as_dict()
        if config["input"] and config["output"]:
            return model_config
        tensors = tensors_of(open_session(config))
        if all(shape_of(each)[:1] == [-1] for side in tensors.values() for each in side):
            config["max_batch_size"] = config["max_batch_size"] or DEFAULT_BATCH
            if config["max_batch_size"] > 1:
                config.setdefault("dynamic_batching", {})
        elif config["max_batch_size"]:
            raise ValueError("max_batch_size is set, but the graph takes no batches")
        for side, found in tensors.items():
            batched = config["max_batch_size"] > 0
            config[side] = config[side] or [describe(each, batched) for each in found]
        return model_config

    def initialize(self, arguments):
        wait_while_hung()
        config = json.loads(arguments["model_config"])
        self.session, self.batched = open_session(config), config["max_batch_size"] > 0
        tensors = tensors_of(self.session)
        if len(config["input"]) != len(tensors["input"]):
            raise ValueError(f"the graph has {len(tensors['input'])} inputs")
        for side, found in tensors.items():
            for entry in config[side]:
                check_tensor(entry, found, self.batched, exact=side == "output")
        check_accelerators(config)
        self.inputs, self.outputs = ([each["name"] for each in config[side]] for side in tensors)

    def execute(self, requests):
        wait_while_hung()
        parts = {
            name: [triton.get_input_tensor_by_name(each, name).as_numpy() for each in requests]
            for name in self.inputs
        }
        feed = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        outputs = self.session.run(self.outputs, feed)
        answers = [outputs]
        if self.batched:
            ends = np.cumsum([len(each) for each in parts[self.inputs[0]]])[:-1]
            answers = zip(*(np.split(output, ends) for output in outputs), strict=True)
        return [
            triton.InferenceResponse(list(map(triton.Tensor, self.outputs, each)))
            for each in answers
        ]
