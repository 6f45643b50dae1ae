import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from cxr_models.version import ModelVersion
from cxr_worker.inference.triton import VERSION_PARAMETER
from tests.support.node import cli
from tests.support.processes import ROOT


def test_the_wheel_holds_the_weights_and_every_other_file_of_the_packages(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    for package in ROOT.glob("*/cxr_*/__init__.py"):
        for file in package.parent.rglob("*"):
            assert (
                "__pycache__" in file.parts
                or (tmp_path / file.relative_to(package.parents[1])).exists()
            )
    packed = ModelVersion.open(tmp_path / "cxr_models" / "shipped")
    assert packed.id == ModelVersion.shipped().id
    assert sum(file.stat().st_size for file in packed.folder.iterdir()) <= 40e6


@pytest.mark.parametrize("name", ModelVersion.shipped().manifest.networks)
def test_triton_repo_serves_the_shipped_version_with_dynamic_batching(name):
    shipped, folder = ModelVersion.shipped(), ROOT / "triton_repo" / name
    config = text_format.Parse((folder / "config.pbtxt").read_text(), ModelConfig())
    assert (folder / "1" / "model.onnx").samefile(shipped.graph(name))
    assert config.parameters[VERSION_PARAMETER].string_value == shipped.id
    assert config.HasField("dynamic_batching")
    assert config.max_batch_size > 1
    assert config.model_warmup
    assert not config.output  # NVIDIA's backend refuses one that differs from the graph's.


def test_the_command_names_its_release():
    run = cli("--version")
    assert (run.returncode, run.stdout) == (0, f"cxr-triage {version('cxr-triage')}\n")
