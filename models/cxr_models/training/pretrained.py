"""General-purpose weights, fetched from the Hugging Face hub when a recipe starts from them."""

import torch
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from cxr_models.architectures.cresnext import CARDINALITY, STAGES, STEM_WIDTH, CResNeXt
from cxr_models.architectures.resnet import ResNet18
from cxr_models.training.options import TrainingError


def download(repository: str) -> dict[str, Tensor]:
    """A repository's weights, by name."""
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return load_file(hf_hub_download(repository, "model.safetensors"))
    except OSError as error:
        raise TrainingError(
            f"cannot download {repository} from the Hugging Face hub; fine-tune instead, "
            "or train without pretrained weights"
        ) from error


def start_resnet18(trunk: ResNet18) -> None:
    """Load ImageNet's weights, with the colour channels summed."""
    weights = download("timm/resnet18.tv_in1k")
    weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)
    trunk.load_state_dict(weights, strict=False)  # it has no classifier, and may lack stages


def start_cresnext(model: CResNeXt) -> None:
    """Give CResNeXt the most used channels of ImageNet ResNeXt-50, which it is a narrowing of."""
    weights = download("timm/resnext50_32x4d.a1h_in1k")

    def strongest(norms: list[str], count: int, groups: int = 1) -> Tensor:
        strength = torch.stack([_mean_activity(weights, norm) for norm in norms]).sum(0)
        ranked = strength.view(groups, -1).topk(count // groups).indices.sort().values
        return (ranked + torch.arange(groups)[:, None] * (len(strength) // groups)).flatten()

    def fill(target: str, kernel: Tensor, norm: str, kept: Tensor) -> None:
        parts = ("weight", "bias", "running_mean", "running_var")
        state = {f"1.{part}": weights[f"{norm}.{part}"][kept] for part in parts}
        model.features.get_submodule(target).load_state_dict(
            state | {"0.weight": kernel}, strict=False
        )

    stem = weights["conv1.weight"].sum(1, keepdim=True)
    # Colour-opponent filters vanish on grey, so they are the ones to drop.
    greyness = stem.flatten(1).norm(dim=1) / weights["conv1.weight"].flatten(1).norm(dim=1)
    inputs = (greyness * _mean_activity(weights, "bn1").sqrt()).topk(STEM_WIDTH).indices
    fill("0", _shrink_to_3x3(stem[inputs]), "bn1", inputs)
    for stage, (blocks, width, _) in enumerate(STAGES, 1):
        names = [f"layer{stage}.{block}" for block in range(blocks)]
        shortcut = f"{names[0]}.downsample"
        outputs = strongest([f"{name}.bn3" for name in names] + [f"{shortcut}.1"], 2 * width)
        kernel = weights[f"{shortcut}.0.weight"][outputs][:, inputs]
        fill(f"{stage}.0.shortcut", kernel, f"{shortcut}.1", outputs)
        for block, name in enumerate(names):
            first = strongest([f"{name}.bn1"], width, CARDINALITY)
            second = strongest([f"{name}.bn2"], width, CARDINALITY)
            reduce, grouped, expand = (weights[f"{name}.conv{n}.weight"] for n in "123")
            in_group = (first % grouped.shape[1]).view(CARDINALITY, -1)
            grouped = grouped[second[:, None], in_group.repeat_interleave(width // CARDINALITY, 0)]
            fill(f"{stage}.{block}.reduce", reduce[first][:, inputs], f"{name}.bn1", first)
            fill(f"{stage}.{block}.grouped", grouped, f"{name}.bn2", second)
            fill(f"{stage}.{block}.expand", expand[outputs][:, second], f"{name}.bn3", outputs)
            inputs = outputs


def _mean_activity(weights: dict[str, Tensor], norm: str) -> Tensor:
    """How much each channel varies after its batch normalisation and a ReLU."""
    gain, bias = weights[f"{norm}.weight"].abs() + 1e-8, weights[f"{norm}.bias"]
    active: Tensor = torch.special.ndtr(bias / gain)
    return gain * active.sqrt()


def _shrink_to_3x3(kernels: Tensor) -> Tensor:
    """The 3x3 filters that best imitate these 7x7 ones where neighbouring pixels are alike."""
    places = torch.cartesian_prod(torch.arange(-3.0, 4), torch.arange(-3.0, 4))
    covariance = torch.exp(-(torch.cdist(places, places) ** 1.5) / 30)
    inner = places.abs().amax(1) <= 1
    projection = torch.linalg.solve(covariance[inner][:, inner], covariance[inner])
    shrunk: Tensor = (kernels.flatten(1) @ projection.T).view(-1, 1, 3, 3)
    return shrunk
