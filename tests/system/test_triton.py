"""The repository's TensorRT configs on a real Triton, which with no GPU uses the processor."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest

from cxr_models.classes import MODEL_NAMES
from cxr_models.reader import Reader
from cxr_models.version import ModelVersion
from cxr_worker.inference.triton import TritonNetworks
from tests.support.node import cli
from tests.support.processes import ROOT
from tests.support.radiographs import chest_pixels
from tests.support.servers import Triton

PICTURE = (chest_pixels() >> 4).astype(np.uint8)


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorrt")
    repository = shutil.copytree(ROOT / "triton_repo", folder / "triton_repo")
    for config in repository.glob("*/config.pbtxt"):  # Warming up on 32 is slow without a GPU.
        config.write_text(config.read_text().replace("max_batch_size: 32", "max_batch_size: 4"))
    run = cli("models", "tensorrt", repository)
    assert run.returncode == 0, run.stderr
    for graph in repository.glob("*/1/model.onnx"):
        graph.unlink()  # So that only the float graphs can answer.
    arguments = [*Triton.ARGUMENTS, "--model-config-name=tensorrt"]
    with Triton(folder, arguments, repository) as server:
        server.repository = repository
        yield server


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_triton_is_asked_for_fp16_and_given_no_quantised_operator(triton, name):
    config = triton.client().get_model_config(name).config
    (accelerator,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    assert (accelerator.name, accelerator.parameters["precision_mode"]) == ("tensorrt", "FP16")
    assert [each.batch_size for each in config.model_warmup] == [1, config.max_batch_size]
    graph = onnx.load(triton.repository / name / "1" / config.default_model_filename).graph
    assert not [node for node in graph.node if "uantize" in node.op_type]


@pytest.mark.parametrize("uploaded", [False, True])
def test_float_graphs_on_triton_score_as_the_shipped_ones(triton, uploaded):
    shipped = ModelVersion.shipped()
    version = replace(shipped, id="promoted") if uploaded else shipped
    reading = Reader(version, TritonNetworks(triton.url, version, 60)).read(PICTURE)
    assert reading.scores == pytest.approx(Reader(shipped).read(PICTURE).scores, abs=0.02)


def test_triton_batches_images_that_wait_and_answers_each_for_itself(triton):
    name, networks = MODEL_NAMES[0], TritonNetworks(triton.url, ModelVersion.shipped(), 60)
    shape = triton.client().get_model_config(name).config.input[0].dims
    images = np.random.default_rng(0).normal(size=(8, 1, *shape)).astype(np.float32)

    def logits(image):
        return networks.run({name: image})[name].logits

    def batches():
        models = triton.client().get_inference_statistics().model_stats
        return sum(model.execution_count for model in models)

    alone, before = list(map(logits, images)), batches()
    with ThreadPoolExecutor(len(images)) as pool:
        together = list(pool.map(logits, images))
    assert batches() - before < len(images)
    np.testing.assert_allclose(together, alone, atol=1e-4)
