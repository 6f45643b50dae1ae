"""Merging batch normalisation into the layer before it, which is how weights are stored."""

import copy
from typing import TypeVar

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

Model = TypeVar("Model", bound=nn.Module)


def fold_batch_norm[Model: nn.Module](model: Model) -> Model:
    """An equivalent copy for inference, whose layers keep their names."""
    folded = copy.deepcopy(model).eval()
    for stack in [module for module in folded.modules() if isinstance(module, nn.Sequential)]:
        for index in range(len(stack) - 1):
            match stack[index], stack[index + 1]:
                case nn.Conv2d() as layer, nn.BatchNorm2d() as norm:
                    stack[index] = fuse_conv_bn_eval(layer, norm)
                case nn.Linear() as dense, nn.BatchNorm1d() as norm1d:
                    stack[index] = fuse_linear_bn_eval(dense, norm1d)
                case _:
                    continue
            stack[index + 1] = nn.Identity()
    return folded
