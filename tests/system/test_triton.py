"""A real Triton, which with no GPU uses the processor, behind the rules of NVIDIA's backend."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import parser
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.utils import InferenceServerException

from cxr_models.engines import onnxruntime
from cxr_models.reader import Reader
from cxr_models.version import ModelVersion
from cxr_node.faults import Unavailable
from cxr_worker.inference.float_graphs import as_floats
from cxr_worker.inference.triton import VERSION_PARAMETER, TritonNetworks
from cxr_worker.inference.triton_config import on_gpu
from tests.support.node import cli
from tests.support.processes import ROOT, wait_until
from tests.support.radiographs import chest_pixels
from tests.support.servers import Triton

NETWORKS = tuple(ModelVersion.shipped().manifest.networks)
PICTURE = (chest_pixels() >> 4).astype(np.uint8)


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorrt")
    repository = shutil.copytree(ROOT / "triton_repo", folder / "triton_repo")
    run = cli("models", "tensorrt", repository)
    assert run.returncode == 0, run.stderr
    for graph in repository.glob("*/1/model.onnx"):
        graph.unlink()  # So that only the float graphs can answer.
    arguments = [*Triton.ARGUMENTS, "--model-config-name=tensorrt"]
    with Triton(folder, arguments, repository) as server:
        server.repository = repository
        yield server


@pytest.mark.parametrize("name", NETWORKS)
def test_triton_is_asked_for_fp16_and_given_no_quantised_operator(triton, name):
    config = triton.client().get_model_config(name).config
    (accelerator,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (accelerator.name, accelerator.parameters["precision_mode"]) == ("tensorrt", "FP16")
    (image,) = config.input
    for bound, batch in {"min": 1, "opt": 1, "max": config.max_batch_size}.items():
        shape = "x".join(map(str, [batch, *image.dims]))
        assert accelerator.parameters[f"trt_profile_{bound}_shapes"] == f"{image.name}:{shape}"
    graph = onnx.load(triton.repository / name / "1" / config.default_model_filename).graph
    assert not [node for node in graph.node if "uantize" in node.op_type]


@pytest.mark.parametrize("uploaded", [False, True])
def test_float_graphs_on_triton_score_as_the_shipped_ones(triton, uploaded):
    shipped = ModelVersion.shipped()
    version = replace(shipped, id="promoted") if uploaded else shipped
    reading = Reader(version, TritonNetworks(triton.url, version, 60)).read(PICTURE)
    assert reading.scores == pytest.approx(Reader(shipped).read(PICTURE).scores, abs=0.02)


def test_triton_batches_images_that_wait_and_answers_each_for_itself(triton):
    name, networks = NETWORKS[0], TritonNetworks(triton.url, ModelVersion.shipped(), 60)
    shape = triton.client().get_model_config(name).config.input[0].dims
    images = np.random.default_rng(0).normal(size=(8, 1, *shape)).astype(np.float32)

    def logits(image):
        return networks.run({name: image})[name]["logits"]

    def batches():
        models = triton.client().get_inference_statistics().model_stats
        return sum(model.execution_count for model in models)

    alone, before = list(map(logits, images)), batches()
    with ThreadPoolExecutor(len(images)) as pool:
        together = list(pool.map(logits, images))
    assert batches() - before < len(images)
    np.testing.assert_allclose(together, alone, atol=1e-4)


def graph_from(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 19]> {text}')


def own_version(folder, model, name="own"):
    """All that Triton needs of a version, for one graph that has no namesake in the repository."""
    onnx.save(model, file := folder / "graph.onnx")
    manifest = SimpleNamespace(networks=[name])
    return SimpleNamespace(id=folder.name, manifest=manifest, graph=lambda _: file)


def negation(shape="n, 3"):
    return graph_from(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}")


@pytest.mark.parametrize("shape", ["n, 3, 5, 7", "1, 3, 5, 7", "n, 3, height, width"])
def test_a_network_with_names_and_shapes_of_its_own_is_served(triton, tmp_path, shape):
    model = graph_from(f"""
        g (float[{shape}] pixels) => (float[{shape}] negative, float[{shape[0]}] peak)
        <int64[3] axes = {{1, 2, 3}}> {{
            negative = Neg(pixels)
            peak = ReduceMax<keepdims = 0>(pixels, axes)
        }}""")
    image = np.random.default_rng(0).normal(size=(1, 3, 5, 7)).astype(np.float32)
    answer = TritonNetworks(triton.url, own_version(tmp_path, model), 60).run({"own": image})
    np.testing.assert_array_equal(answer["own"]["negative"], -image)
    assert answer["own"]["peak"].item() == image.max()


def test_a_slow_load_goes_on_in_the_background(triton, tmp_path):
    networks = TritonNetworks(triton.url, own_version(tmp_path, negation()), 2)
    triton.hang()
    try:
        for _ in range(2):
            with pytest.raises(Unavailable, match="is loading version"):
                networks.check()
    finally:
        triton.resume()
    served_as = f"own-{tmp_path.name}"
    wait_until(lambda: triton.client().is_model_ready(served_as), "the load, with no further call")
    networks.check()
    assert triton.log.count(f"loading: {served_as}:") == 1


def test_a_graph_that_triton_refuses_leaves_images_waiting_with_its_reason(triton, tmp_path):
    model = graph_from("g (float[n, 3] x) => (float[n, 3] y) { y = Invented(x) }")
    with pytest.raises(Unavailable, match="Invented"):
        TritonNetworks(triton.url, own_version(tmp_path, model), 60).run({})


@pytest.mark.parametrize(
    ("side", "change", "refusal"),
    [
        ("output", {"dims": [-1]}, "has the shape"),
        ("output", {"name": "z"}, "no tensor 'z'"),
        ("input", {"dims": [4]}, "has the shape"),
        ("input", {"data_type": "TYPE_FP16"}, "is TYPE_FP32"),
    ],
)
def test_the_stand_in_refuses_what_nvidias_backend_does(triton, side, change, refusal):
    tensor = {"data_type": "TYPE_FP32", "dims": [3]}
    config = {"input": [tensor | {"name": "x"}], "output": [tensor | {"name": "y"}]}
    config[side][0] |= change
    config = json.dumps(config | {"backend": "onnxruntime", "max_batch_size": 2})
    files = {"file:1/model.onnx": negation().SerializeToString()}
    with pytest.raises(InferenceServerException, match=refusal):
        triton.client().load_model("refused", config=config, files=files)


def test_a_gpu_is_told_by_the_instances_that_triton_reports():
    assert on_gpu(ModelConfig(instance_group=[{"kind": "KIND_CPU"}, {"kind": "KIND_GPU"}]))
    assert not on_gpu(ModelConfig(instance_group=[{"kind": "KIND_CPU"}]))


@pytest.mark.parametrize(("gpu", "expected"), [(False, [0, 1, 255]), (True, [0, 1.25, 255])])
def test_only_a_gpu_is_given_floats_in_place_of_the_repository(
    tmp_path, monkeypatch, gpu, expected
):
    monkeypatch.setattr("cxr_worker.inference.triton.on_gpu", lambda _: gpu)
    name, repository = NETWORKS[0], tmp_path / "repository"
    rounding = graph_from("""
        g (float[n, 3] x) => (float[n, 3] y) <float scale = {1}, uint8 zero = {0}> {
            rounded = QuantizeLinear(x, scale, zero)
            y = DequantizeLinear(rounded, scale, zero)
        }""")
    version = own_version(tmp_path, rounding, name)
    (repository / name / "1").mkdir(parents=True)
    shutil.copy(version.graph(name), repository / name / "1" / "model.onnx")
    config = ModelConfig(backend="onnxruntime", max_batch_size=2)
    config.parameters[VERSION_PARAMETER].string_value = version.id
    (repository / name / "config.pbtxt").write_text(str(config))
    with Triton(tmp_path, repository=repository) as server:
        image = np.array([[-3, 1.25, 300]], np.float32)
        answer = TritonNetworks(server.url, version, 60).run({name: image})
    assert answer[name]["y"][0].tolist() == expected


def test_quantisation_of_other_kinds_keeps_its_meaning_as_floats(tmp_path):
    model = graph_from("""
        g (float[1, 2] x) => (float[1, 3] y)
        <uint8[2, 3] w = {1, 2, 3, 4, 5, 6}, float[3] w_scale = {1, 2, 4},
         uint8[3] w_zero = {3, 0, 9}, float scale = {0.5}, uint8 zero = {10}> {
            weights = DequantizeLinear<axis = 1>(w, w_scale, w_zero)
            rounded = QuantizeLinear(x, scale, zero)
            flat = Flatten(rounded)
            restored = DequantizeLinear(flat, scale, zero)
            y = MatMul(restored, weights)
        }""")
    onnx.save(model, file := tmp_path / "graph.onnx")
    before, after = (
        onnxruntime().InferenceSession(each.SerializeToString()).run(None, {"x": [[1.5, -2]]})
        for each in (model, as_floats(file))
    )
    np.testing.assert_array_equal(after, before)
