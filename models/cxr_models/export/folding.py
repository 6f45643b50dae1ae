"""Merging batch normalisation into the layer before it, which is how weights are stored."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

_EPSILON = 1e-5  # PyTorch's.


def fold_batch_norm[Model: nn.Module](model: Model) -> Model:
    """An equivalent copy for inference, whose layers keep their names."""
    folded = copy.deepcopy(model).eval()
    for _, stack, index in list(_pairs(folded)):
        match stack[index], stack[index + 1]:
            case nn.Conv2d() as layer, nn.BatchNorm2d() as norm:
                stack[index] = fuse_conv_bn_eval(layer, norm)
            case nn.Linear() as dense, nn.BatchNorm1d() as norm1d:
                stack[index] = fuse_linear_bn_eval(dense, norm1d)
        stack[index + 1] = nn.Identity()
    return folded


@torch.no_grad()
def unfold_batch_norm(folded: nn.Module, model: nn.Module, samples: Tensor) -> None:
    """Make `model` equivalent to `folded`, with statistics measured on `samples`.

    A folded network is too brittle to learn at a high rate.
    """
    model.load_state_dict(folded.state_dict(), strict=False)
    pairs = {folded.get_submodule(name): (stack, index) for name, stack, index in _pairs(model)}

    def unfold(source: nn.Module, _: object, output: Tensor) -> None:
        stack, index = pairs[source]
        layer, norm = stack[index].state_dict(), stack[index + 1].state_dict()
        variance, mean = torch.var_mean(output.transpose(0, 1).flatten(1), 1)
        scale = layer["weight"].flatten(1).norm(dim=1).clamp(min=1e-8)
        layer["weight"].movedim(0, -1).div_(scale)
        if "bias" in layer:
            layer["bias"].zero_()
        norm["running_mean"].copy_((mean - source.get_parameter("bias")) / scale)
        norm["running_var"].copy_(variance / scale**2)
        norm["weight"].copy_(scale * (norm["running_var"] + _EPSILON).sqrt())
        norm["bias"].copy_(mean)

    hooks = [source.register_forward_hook(unfold) for source in pairs]
    folded.eval()(samples)
    for hook in hooks:
        hook.remove()


def _pairs(model: nn.Module) -> Iterator[tuple[str, nn.Sequential, int]]:
    """The name, stack and index of each layer that batch normalisation follows."""
    for name, stack in model.named_modules():
        if isinstance(stack, nn.Sequential):
            for index in range(len(stack) - 1):
                weighted = isinstance(stack[index], nn.Conv2d | nn.Linear)
                if weighted and isinstance(stack[index + 1], nn.BatchNorm2d | nn.BatchNorm1d):
                    yield f"{name}.{index}", stack, index
