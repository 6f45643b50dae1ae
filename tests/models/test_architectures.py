import numpy as np
import pytest
import torch

from cxr_models import engines
from cxr_models.architectures import ARCHITECTURES
from cxr_models.architectures.layers import GroupedConv
from cxr_models.export.folding import fold_batch_norm, unfold_batch_norm
from cxr_models.export.graph import export_classifier
from cxr_models.preprocessing import network_input
from cxr_models.training.options import MODEL_NAMES, TrainingOptions
from cxr_models.training.recipes import plans

# The count for three input channels, and the weights of one input channel.
PARAMETERS = {
    "cresnext": (17_927_203, 32 * 3 * 3),
    "twoscale": (6_517_379, 2 * 64 * 11 * 11),
    "focuscovid": (2_915_715, 16 * 3 * 3),
    "inasnet": (1_072_819, 2 * 32 * 3 * 3),
}
LAST_MAPS = {
    "cresnext": (2048, 8, 8),
    "twoscale": (512, 13, 13),
    "focuscovid": (256, 14, 14),
    "inasnet": (864, 14, 14),
}


def images_for(name):
    fields = np.random.default_rng(0).standard_normal((2, 12, 12), np.float32)
    return np.stack(
        [network_input(plans(TrainingOptions())[name].input, field) for field in fields]
    )


def with_settled_statistics(name):
    """Fresh batch normalisation is the identity, which would hide a fault in folding it."""
    torch.manual_seed(0)
    model = ARCHITECTURES[name](3)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.momentum = 0.7
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, std=0.2)
    with torch.no_grad():
        model(torch.from_numpy(images_for(name)))
        model.last_layer.weight[1] = -model.last_layer.weight[0]  # So one map is not all zero.
    return model.eval()


def run_exported(model, images):
    graph = export_classifier(model, images[0]).SerializeToString()
    return engines.onnxruntime().InferenceSession(graph).run(["logits", "cam"], {"image": images})


def autograd_cam(model, images):
    last_map = model.features(torch.from_numpy(images)).detach().requires_grad_()
    maps = []
    for logit in model.classify(last_map).T:
        (gradient,) = torch.autograd.grad(logit.sum(), last_map, retain_graph=True)
        maps.append((gradient.sum((2, 3), keepdim=True) * last_map).sum(1).relu())
    return torch.stack(maps, 1).detach().numpy()


@pytest.fixture(scope="module", params=MODEL_NAMES)
def exported(request):
    model, images = with_settled_statistics(request.param), images_for(request.param)
    return request.param, model, images, *run_exported(model, images)


def test_parameter_count_and_last_map_are_the_documented_ones(exported):
    name, model, images, *_ = exported
    in_colour, per_channel = PARAMETERS[name]
    assert sum(p.numel() for p in model.parameters()) == in_colour - 2 * per_channel
    assert model.features(torch.from_numpy(images[:1])).shape[1:] == LAST_MAPS[name]


def test_exported_logits_match_pytorch(exported):
    _, model, images, logits, _ = exported
    expected = model(torch.from_numpy(images)).detach().numpy()
    assert np.abs(expected[0] - expected[1]).max() > 1e-3
    np.testing.assert_allclose(logits, expected, atol=1e-4)


def test_exported_map_matches_autograd_grad_cam(exported):
    _, model, images, _, cam = exported
    expected = autograd_cam(model, images)
    assert expected.max() > 0
    np.testing.assert_allclose(cam, expected, atol=1e-3 * expected.max())


def test_the_slopes_that_training_uses_are_those_that_are_served(exported):
    _, model, images, _, cam = exported
    last_map = model.features(torch.from_numpy(images))
    in_training = (model.train().slopes(last_map.mean((2, 3))) @ last_map.flatten(2)).relu()
    model.eval()
    np.testing.assert_allclose(in_training.detach().reshape(cam.shape), cam, atol=1e-3 * cam.max())


def test_unfolding_batch_normalisation_changes_no_output(exported):
    name, model, images, logits, _ = exported
    fresh, images = ARCHITECTURES[name](3).eval(), torch.from_numpy(images)
    unfold_batch_norm(fold_batch_norm(model), fresh, images)
    np.testing.assert_allclose(fresh(images).detach(), logits, atol=2e-3)


@pytest.mark.parametrize(("width", "groups", "kernel"), [(64, 32, 3), (128, 32, 3), (32, 32, 7)])
def test_merging_groups_for_training_changes_no_result(width, groups, kernel):
    layer = GroupedConv(width, width, kernel, 2, kernel // 2, groups=groups)
    x = torch.randn(2, width, 9, 9)
    torch.testing.assert_close(layer.train()(x), layer.eval()(x))
