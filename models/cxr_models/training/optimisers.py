"""The optimisers that recipes name, behind one `step`."""

from typing import Any

import torch
from torch import Tensor, nn

from cxr_models.training.recipes import Optimiser, Plan

_WEIGHT_DECAY = 0.05


class Optimisers:
    def __init__(self, module: nn.Module, plan: Plan) -> None:
        self._module = module
        self._clip = plan.robust
        kernels = [
            layer.weight
            for layer in module.modules()
            if plan.optimiser is Optimiser.MUON
            and isinstance(layer, nn.Conv2d)
            and layer.weight.shape[1] >= 8
        ]
        # PyTorch's Muon takes only matrices, so it is given views of the kernels.
        self._views = [(kernel, _as_matrix(kernel.data)) for kernel in kernels]
        rest = [p for p in module.parameters() if not any(p is kernel for kernel in kernels)]
        groups = [_group(p, plan) for p in rest]
        self._all: list[torch.optim.Optimizer] = [
            torch.optim.Adam(groups, fused=True, decoupled_weight_decay=plan.robust)
        ]
        if kernels:
            matrices = [matrix for _, matrix in self._views]
            self._all.append(
                torch.optim.Muon(
                    matrices, plan.rate, _WEIGHT_DECAY, 0.9, adjust_lr_fn="match_rms_adamw"
                )
            )
        self._rates = [g["lr"] for optimiser in self._all for g in optimiser.param_groups]

    def step(self, rate_factor: float) -> None:
        """Update the weights at this share of the plan's rate, and clear the gradients."""
        if self._clip:
            nn.utils.clip_grad_norm_(self._module.parameters(), 2.0, foreach=True)
        for kernel, matrix in self._views:
            assert kernel.grad is not None
            matrix.grad = kernel.grad.permute(0, 2, 3, 1).flatten(1)
        rates = iter(self._rates)
        for optimiser in self._all:
            for group in optimiser.param_groups:
                group["lr"] = next(rates) * rate_factor
            optimiser.step()
        self._module.zero_grad()

    def state(self) -> list[dict[str, Any]]:
        """What a checkpoint keeps."""
        return [optimiser.state_dict() for optimiser in self._all]

    def load(self, states: list[dict[str, Any]]) -> None:
        """Resume from `state`."""
        for optimiser, state in zip(self._all, states, strict=True):
            optimiser.load_state_dict(state)


def _as_matrix(kernel: Tensor) -> Tensor:
    """Shares the memory of a channels-last kernel."""
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


def _group(parameter: Tensor, plan: Plan) -> dict[str, Any]:
    rate, decay = plan.rate, _WEIGHT_DECAY if plan.robust else 2 * plan.l2
    if plan.optimiser is Optimiser.RELATIVE_ADAM:
        rate *= float(parameter.detach().square().mean().sqrt()) + 1e-4
    elif plan.optimiser is Optimiser.MUON and parameter.ndim == 2:
        rate /= 4  # dense heads are unsteady at the rate that suits Muon
    return {"params": [parameter], "lr": rate, "weight_decay": decay if parameter.ndim > 1 else 0}
