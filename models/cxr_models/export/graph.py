"""Float ONNX graphs, with Grad-CAM as an output."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from cxr_models.architectures.classifier import Classifier
from cxr_models.arrays import Floats
from cxr_models.export.folding import fold_batch_norm


class WithGradCam(nn.Module):
    """Gives the logits, and Grad-CAM of each.

    The head sees only the map's mean, so its gradient is the same in every cell. That is summed
    over cells where Grad-CAM averages it, which gives maps of any size the same units.
    """

    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self._folded = [folded := fold_batch_norm(model)]  # In a list, to keep it out of the names.
        self.features, self.head = folded.features, folded.head

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        last_map = self.features(image)
        pooled = last_map.mean((2, 3))
        cam = self._folded[0].slopes(pooled) @ last_map.flatten(2)
        return self.head(pooled), cam.relu().reshape(-1, cam.shape[1], *last_map.shape[2:])


def export_classifier(model: Classifier, sample: Floats) -> onnx.ModelProto:
    """Initialisers keep their parameters' names, which is what `restore` relies on."""
    return export(WithGradCam(model), sample, ("logits", "cam"), fold_constants=False)


def export(
    module: nn.Module, sample: Floats, outputs: Sequence[str], *, fold_constants: bool
) -> onnx.ModelProto:
    """A graph with one input, "image", shaped like a batch of `sample`."""
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but takes a second where its successor takes a minute.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            module.cpu().eval(),
            (torch.from_numpy(sample[None]),),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=list(outputs),
            dynamic_axes={name: {0: "batch"} for name in ("image", *outputs)},
            opset_version=17,
            do_constant_folding=fold_constants,
            dynamo=False,
        )
    graph = onnx.load_from_string(buffer.getvalue())
    _state_output_shapes(graph, module(torch.from_numpy(sample[None])))
    return graph


def _state_output_shapes(graph: onnx.ModelProto, results: Sequence[Tensor]) -> None:
    """Triton compares these with its configuration, and the exporter leaves some unknown."""
    for output, result in zip(graph.graph.output, results, strict=True):
        shape = ["batch", *result.shape[1:]]
        output.CopyFrom(
            onnx.helper.make_tensor_value_info(output.name, onnx.TensorProto.FLOAT, shape)
        )
