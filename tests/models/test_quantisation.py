"""What prepares a model for 8 bits."""

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn

from cxr_models.architectures.classifier import Classifier
from cxr_models.export.equalising import equalised
from cxr_models.export.graph import export_classifier
from cxr_models.export.quantise import quantise
from cxr_models.export.restore import restore
from cxr_models.export.rounding import with_rounded_weights
from cxr_models.runtime import open_graph
from cxr_models.training.augment import smooth_noise
from cxr_models.version import ModelVersion

SAMPLES = [smooth_noise(np.random.default_rng(seed), 6, 64)[None] for seed in range(4)]
BATCH = torch.from_numpy(np.stack(SAMPLES))


def classifier(*layers):
    return Classifier(nn.Sequential(*layers), 8, nn.Linear(8, 3)).eval().requires_grad_(False)


@torch.no_grad()
def test_equalising_shrinks_an_outsized_channel_and_changes_no_output():
    model = restore(ModelVersion.shipped(), "cresnext", ["pneumonia"])
    model.features[0][0].weight[0] *= 100
    even = equalised(model, SAMPLES)
    torch.testing.assert_close(even(BATCH), model(BATCH), atol=1e-3, rtol=1e-3)
    assert even.features[0](BATCH).max() < model.features[0](BATCH).max() / 2


def test_rounding_errors_cancel_and_the_graph_keeps_the_very_steps(tmp_path):
    torch.manual_seed(0)
    model = classifier(nn.Conv2d(1, 8, 5))
    rounded, exact = with_rounded_weights(model, SAMPLES), model.features(BATCH)
    weight = model.features[0].weight
    step = weight.abs().amax((1, 2, 3), keepdim=True) / 64
    weight.copy_((weight / step).round() * step)
    assert (rounded.features(BATCH) - exact).std() < (model.features(BATCH) - exact).std() / 3

    quantise(export_classifier(rounded, SAMPLES[0]), SAMPLES, tmp_path / "graph")
    stored = {each.name: each for each in onnx.load(tmp_path / "graph").graph.initializer}
    steps = numpy_helper.to_array(stored["features.0.weight_quantized"])
    np.testing.assert_allclose(steps, rounded.features[0].weight / step, atol=1e-3)


def test_a_faint_channel_that_is_normalised_is_not_rounded_away(tmp_path):
    class PreActivated(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1))
            self.shortcut = nn.Conv2d(8, 8, 1)

        def forward(self, x):
            return self.body(x) + self.shortcut(x)

    torch.manual_seed(0)
    model = classifier(nn.Conv2d(1, 8, 3, bias=False), PreActivated())
    model.features[0].weight[1:] /= 1000
    model.features[1].body[0].weight[1:] *= 1000
    quantise(export_classifier(model, SAMPLES[0]), SAMPLES, tmp_path / "graph")
    served = open_graph(tmp_path / "graph")(SAMPLES[0][None])["logits"]
    np.testing.assert_allclose(served, model(BATCH[:1]), atol=0.005)
