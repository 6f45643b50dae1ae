"""The four models with their maps: as served, on plain ONNX Runtime, and in eager PyTorch.

python -m benchmarks.networks
ONEDNN_MAX_CPU_ISA=AVX2 python -m benchmarks.networks   # OpenVINO without AVX-512
"""

import numpy as np
import torch

from benchmarks.timing import milliseconds
from cxr_models import engines
from cxr_models.architectures import ARCHITECTURES
from cxr_models.preprocessing import network_input
from cxr_models.runtime import LocalNetworks
from cxr_models.version import ModelVersion


def main() -> None:
    version = ModelVersion.shipped()
    field = np.random.default_rng(0).standard_normal((160, 160), np.float32)
    inputs = {
        name: network_input(n.input, field)[None] for name, n in version.manifest.networks.items()
    }
    networks = LocalNetworks(version)
    print(f"as served     {milliseconds(lambda: networks.run(inputs), 50):6.1f} ms")

    models = {name: ARCHITECTURES[name](4).eval().requires_grad_(False) for name in inputs}

    def eager() -> None:
        for name, model in models.items():
            last_map = model.features(torch.from_numpy(inputs[name])).requires_grad_()
            (gradient,) = torch.autograd.grad(model.classify(last_map)[0, 1], last_map)
            (gradient.mean((2, 3), keepdim=True) * last_map).sum(1).relu()

    print(f"eager PyTorch {milliseconds(eager):6.1f} ms")

    def plain(name: str) -> float:
        session = engines.onnxruntime().InferenceSession(version.graph(name))
        return milliseconds(lambda: session.run(None, {"image": inputs[name]}))

    print(f"ONNX Runtime  {sum(map(plain, inputs)):6.1f} ms")


if __name__ == "__main__":
    main()
