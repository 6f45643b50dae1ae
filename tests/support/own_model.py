"""A tiny network of a site's own: two findings, whose scores follow the picture's brightness."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

TOML = """\
name = "acme"
file = "acme.onnx"
size = 32
channels = 3
mean = 0.5
std = 0.25
activation = "sigmoid"
heat = "maps"

[[findings]]
key = "pneumothorax"
title = "Pneumothorax"
snomed = "36118008"
index = 1
threshold = 0.5

[[findings]]
key = "fracture"
title = "Rib fracture"
snomed = "33737001"
index = 0
threshold = 0.5
urgency = 0
"""


def own_graph(shape=("N", 3, 32, 32), bias=(0, 0)):
    """Index 0 rises with the mean brightness and index 1 falls with it: see `expected_scores`."""
    weights = np.float32([[1 / 3] * 3, [-1 / 3] * 3]).reshape(2, 3, 1, 1)
    graph = helper.make_graph(
        [
            helper.make_node("AveragePool", ["x"], ["cells"], kernel_shape=[4, 4], strides=[4, 4]),
            helper.make_node("Conv", ["cells", "weights", "bias"], ["maps"]),
            helper.make_node("GlobalAveragePool", ["maps"], ["pooled"]),
            helper.make_node("Flatten", ["pooled"], ["y"]),
        ],
        "acme",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [
            helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], 2]),
            helper.make_tensor_value_info("maps", TensorProto.FLOAT, [shape[0], 2, "h", "w"]),
        ],
        [
            numpy_helper.from_array(weights, "weights"),
            numpy_helper.from_array(np.float32(bias), "bias"),
        ],
    )
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def write_own_model(folder, model=None, toml=TOML):
    """Write both files, and return the TOML's path. `own_graph(bias=(5, 5))` flags any chest."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "acme.onnx").write_bytes((model or own_graph()).SerializeToString())
    (folder / "model.toml").write_text(toml, encoding="utf-8")
    return folder / "model.toml"


def expected_scores(picture, bias=(0, 0)):
    """What the network gives an 8-bit picture, worked out without it."""
    brightness = (picture.mean() / 255 - 0.5) / 0.25
    odds = {"fracture": bias[0] + brightness, "pneumothorax": bias[1] - brightness}
    return {key: 1 / (1 + np.exp(-value)) for key, value in odds.items()}
