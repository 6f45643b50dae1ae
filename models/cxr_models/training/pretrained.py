"""ImageNet starting points, fetched from the Hugging Face hub when a recipe asks for them."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor

from cxr_models.architectures.resnet import ResNet18


def download(repository: str) -> dict[str, Tensor]:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def start_resnet18(trunk: ResNet18) -> None:
    weights = download("timm/resnet18.a1_in1k")
    weights["conv1.weight"] = weights["conv1.weight"].sum(1, keepdim=True)
    trunk.load_state_dict({name: weights[name] for name in trunk.state_dict()})
