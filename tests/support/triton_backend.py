"""The `onnxruntime` backend for the tritonserver in NVIDIA's wheel, which has only a Python one.

With it, the repository meant for NVIDIA's container is served unchanged.
"""

import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

OUTPUTS = ["logits", "cam"]


class TritonPythonModel:
    def initialize(self, _):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        graph = Path(triton.get_model_dir()) / "model.onnx"
        self.session = onnxruntime.InferenceSession(graph, options)

    def execute(self, requests):
        images = [triton.get_input_tensor_by_name(each, "image").as_numpy() for each in requests]
        outputs = self.session.run(OUTPUTS, {"image": np.concatenate(images)})
        ends = np.cumsum([len(each) for each in images])[:-1]
        answers = zip(*(np.split(output, ends) for output in outputs), strict=True)
        return [
            triton.InferenceResponse(list(map(triton.Tensor, OUTPUTS, each))) for each in answers
        ]
