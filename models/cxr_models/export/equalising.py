"""Evening out the sizes of CResNeXt's channels, which changes none of its outputs.

A few of the channels that it inherits from ImageNet are twenty times the size of the rest. A tensor
has one 8-bit range, so the rest would be left with a handful of steps. LeakyReLU lets a channel be
scaled down where it is made, and up again where it is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from cxr_models.architectures.cresnext import Bottleneck, CResNeXt
from cxr_models.arrays import Floats
from cxr_models.export.folding import fold_batch_norm

#: How much of the unevenness moves into the readers' weights, which are rounded too.
_STRENGTH = 0.6
_SAMPLES = 32


@dataclass
class _Channels:
    makers: list[nn.Module]
    readers: list[nn.Module] = field(default_factory=list)


@torch.no_grad()
def equalised(model: CResNeXt, samples: Sequence[Floats]) -> CResNeXt:
    """A folded copy."""
    folded = fold_batch_norm(model).cpu()
    sets = _channel_sets(folded)
    peaks: dict[nn.Module, list[Tensor]] = {layer: [] for each in sets for layer in each.readers}

    def record(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        peaks[layer].append(inputs[0][0].abs().reshape(inputs[0].shape[1], -1).amax(1))

    hooks = [layer.register_forward_pre_hook(record) for layer in peaks]
    for sample in samples[:_SAMPLES]:
        folded(torch.from_numpy(sample[np.newaxis]))
    for hook in hooks:
        hook.remove()
    for channels in sets:
        peak = torch.stack([each for layer in channels.readers for each in peaks[layer]]).amax(0)
        _rescale(channels, (peak / peak.mean().clamp(min=1e-12)).clamp(min=0.2) ** _STRENGTH)
    return folded


def _channel_sets(model: CResNeXt) -> list[_Channels]:
    """Shortcuts make one set of the outputs of all the blocks of a stage."""
    stream = _Channels([model.features.get_submodule("0.0")])
    sets = [stream]
    for block in model.modules():
        if isinstance(block, Bottleneck):
            reduce, grouped, expand = block.reduce[0], block.grouped[0], block.expand[0]
            sets += [_Channels([reduce], [grouped]), _Channels([grouped], [expand])]
            stream.readers.append(reduce)
            if len(block.shortcut):
                stream.readers.append(block.shortcut[0])
                sets.append(stream := _Channels([block.shortcut[0]]))
            stream.makers.append(expand)
    stream.readers.append(model.head[0])
    return sets


def _rescale(channels: _Channels, size: Tensor) -> None:
    for maker in channels.makers:
        maker.get_parameter("weight").div_(size[:, None, None, None])
        maker.get_parameter("bias").div_(size)
    for reader in channels.readers:
        weight = reader.get_parameter("weight")
        by_group = size.view(-1, weight.shape[1])
        factors = by_group.repeat_interleave(len(weight) // len(by_group), 0)
        weight.mul_(factors.view(*factors.shape, *[1] * (weight.ndim - 2)))
