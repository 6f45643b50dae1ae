"""The weights that a network starts from."""

import numpy as np
import torch
from torch import nn

from cxr_models.architectures import ARCHITECTURES
from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.cresnext import CResNeXt
from cxr_models.architectures.twoscale import TwoScale
from cxr_models.export.folding import unfold_batch_norm
from cxr_models.export.restore import restore
from cxr_models.training import pretrained
from cxr_models.training.options import TrainingOptions
from cxr_models.training.recipes import TEACHER, Plan
from cxr_models.training.targets import Targets
from cxr_models.training.teacher import Teacher

_SAMPLES = 32


def first_weights(name: str, plan: Plan, targets: Targets, options: TrainingOptions) -> Classifier:
    """The teacher's pretrained ones, an earlier version's, or random ones."""
    if name == TEACHER:
        return Teacher(len(targets.keys))
    if options.parent:
        return restore(options.parent, name, targets.keys)
    model = ARCHITECTURES[name](len(targets.keys))
    if isinstance(model, TwoScale) and plan.robust:
        _add_batch_norm(model)
    if options.start:
        chests = targets.data.chests
        chosen = np.random.default_rng(0).permutation(len(chests))[:_SAMPLES]
        samples = torch.from_numpy(np.stack([chests[at].input(plan.input) for at in chosen]))
        unfold_batch_norm(restore(options.start, name, targets.keys), model, samples)
    elif isinstance(model, CResNeXt) and plan.taught:
        pretrained.start_cresnext(model)
    return model


def _add_batch_norm(model: TwoScale) -> None:
    """AlexNet learns much faster with batch normalisation, which export then folds away."""
    for stack in list(model.features.modules()):
        if isinstance(stack, nn.Sequential) and isinstance(layer := stack[-1], nn.Conv2d):
            stack.append(nn.BatchNorm2d(layer.out_channels))
