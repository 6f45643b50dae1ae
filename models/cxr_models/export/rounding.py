"""Rounding weights to their 8-bit grid so that the errors cancel (GPTQ, Frantar et al. 2022).

An early filter finds texture as a small difference between large, nearly equal pixels, which
rounding each weight to its nearest step swamps. Here the weights that are not yet rounded make up
for each one that is.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cxr_models.arrays import Floats
from cxr_models.export.folding import fold_batch_norm

#: Each side of zero, as `quantise` sets them: an output channel's largest weight is the last.
_STEPS = 64
#: The errors of a filter with more weights than this average out by themselves.
_LARGEST_FILTER = 600
_SAMPLES = 24
_DAMPING = 1e-3


@torch.no_grad()
def with_rounded_weights[Model: nn.Module](model: Model, samples: Sequence[Floats]) -> Model:
    """A folded copy, whose small filters `quantise` will store exactly."""
    folded = fold_batch_norm(model).cpu()
    moments: dict[nn.Conv2d, Tensor] = {}

    def record(layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        every = 1 + inputs[0].shape[-1] // 40
        patches = nn.functional.unfold(inputs[0], layer.kernel_size, stride=every)
        patches = patches.view(layer.groups, layer.weight[0].numel(), -1).double()
        moments[layer] = moments.get(layer, 0) + patches @ patches.mT

    hooks = [
        layer.register_forward_pre_hook(record)
        for layer in folded.modules()
        if isinstance(layer, nn.Conv2d) and layer.weight[0].numel() <= _LARGEST_FILTER
    ]
    for sample in samples[:_SAMPLES]:
        folded(torch.from_numpy(sample[np.newaxis]))
    for hook in hooks:
        hook.remove()
    for layer, moment in moments.items():
        filters = layer.weight.double().reshape(layer.groups, -1, moment.shape[-1])
        layer.weight.copy_(_round(filters, moment).view(layer.weight.shape))
    return folded


def _round(filters: Tensor, moments: Tensor) -> Tensor:
    """Both have a leading axis of groups. `moments` are those of the filters' inputs."""
    size = moments.shape[-1]
    damping = _DAMPING * moments.diagonal(0, 1, 2).mean(1) + 1e-12
    inverse = torch.linalg.inv(moments + damping[:, None, None] * torch.eye(size))
    spread = torch.linalg.cholesky(inverse, upper=True)
    largest, place = filters.abs().max(-1, keepdim=True)
    step = largest.clamp(min=1e-30) / _STEPS
    exact = filters / step
    steps = exact.clone()
    for index in range(size):
        column = steps[..., index]
        nearest = column.round().clamp(-_STEPS, _STEPS)
        rounded = torch.where(place[..., 0] == index, exact[..., index], nearest)
        error = (column - rounded) / spread[:, None, index, index]
        steps -= error[..., None] * spread[:, None, index]
    return steps * step
