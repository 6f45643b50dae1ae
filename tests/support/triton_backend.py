"""The `onnxruntime` backend for the tritonserver in NVIDIA's wheel, which has only a Python one.

With it, the repository meant for NVIDIA's container is served unchanged.
"""

import json
import os
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

OUTPUTS = ["logits", "cam"]
HANG = Path(os.environ["HANG_WHILE_PRESENT"])


class TritonPythonModel:
    def initialize(self, arguments):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        name = json.loads(arguments["model_config"])["default_model_filename"] or "model.onnx"
        graph = Path(triton.get_model_dir()) / name
        self.session = onnxruntime.InferenceSession(graph, options)

    def execute(self, requests):
        while HANG.exists():
            time.sleep(0.02)
        images = [triton.get_input_tensor_by_name(each, "image").as_numpy() for each in requests]
        outputs = self.session.run(OUTPUTS, {"image": np.concatenate(images)})
        ends = np.cumsum([len(each) for each in images])[:-1]
        answers = zip(*(np.split(output, ends) for output in outputs), strict=True)
        return [
            triton.InferenceResponse(list(map(triton.Tensor, OUTPUTS, each))) for each in answers
        ]
