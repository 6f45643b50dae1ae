"""Where training runs, and at what precision."""

import re

import torch

from cxr_models.training.options import TrainingError


def choose_device(name: str) -> torch.device:
    """The device called "cpu", "cuda" or "cuda:N"; "auto" prefers CUDA."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise TrainingError(f"the device must be auto, cpu, cuda or cuda:N, not {name}")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise TrainingError(f"device {name} was asked for, but PyTorch finds no CUDA device")
    return torch.device(name)


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
