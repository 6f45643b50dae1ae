"""Running a version's models on NVIDIA Triton, over gRPC.

The version in Triton's repository is served under the models' plain names. Any other is uploaded
under names that end in its id, so versions never share a name and Triton needs no shared folder.
"""

import json
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException

from cxr_models.classes import MODEL_NAMES, Floats
from cxr_models.runtime import NetworkOutput
from cxr_models.version import ModelVersion
from cxr_node.faults import Unavailable

VERSION_PARAMETER = "cxr_triage_version"
_LOAD_SECONDS = 120


@cache
def _client(url: str) -> Any:
    options = [
        ("grpc.max_send_message_length", -1),
        ("grpc.max_receive_message_length", -1),
        ("grpc.max_reconnect_backoff_ms", 1000),  # The default grows to two minutes.
        ("grpc.enable_http_proxy", 0),  # Images go to the configured peer, and through no other.
    ]
    return InferenceServerClient(url, channel_args=options)


class TritonNetworks:
    def __init__(self, url: str, version: ModelVersion, timeout: float) -> None:
        self._url, self._client, self._version, self._timeout = url, _client(url), version, timeout
        self._uploading = threading.Lock()

    def run(self, inputs: Mapping[str, Floats]) -> Mapping[str, NetworkOutput]:
        with self._translated():
            names = self._served_names()
            pending = {name: self._infer(names[name], image) for name, image in inputs.items()}
            answers = {name: future.result() for name, future in pending.items()}
        return {
            name: NetworkOutput(answer.as_numpy("logits"), answer.as_numpy("cam"))
            for name, answer in answers.items()
        }

    def check(self) -> None:
        with self._translated():
            for name in self._served_names().values():
                if not self._is_ready(name):
                    raise Unavailable(f"Triton at {self._url}: model {name} is not ready")

    def unload(self) -> None:
        """Free what was uploaded. A worker that still needs it uploads it again."""
        with suppress(InferenceServerException):
            for name in self._uploaded_names().values():
                self._client.unload_model(name, client_timeout=self._timeout)

    def _served_names(self) -> dict[str, str]:
        # Asked for every image, since Triton may have restarted on another release's repository.
        config = self._client.get_model_config(MODEL_NAMES[0], client_timeout=self._timeout).config
        if config.parameters[VERSION_PARAMETER].string_value == self._version.id:
            return {name: name for name in self._version.manifest.models}
        names = self._uploaded_names()
        with self._uploading:
            for name, served_as in names.items():
                if not self._is_ready(served_as):
                    self._upload(name, served_as)
        return names

    def _uploaded_names(self) -> dict[str, str]:
        return {name: f"{name}-{self._version.id}" for name in self._version.manifest.models}

    def _is_ready(self, name: str) -> bool:
        return bool(self._client.is_model_ready(name, client_timeout=self._timeout))

    def _upload(self, name: str, served_as: str) -> None:
        """Load our graph with the batching and devices that the site gave its namesake."""
        answer = self._client.get_model_config(name, as_json=True, client_timeout=self._timeout)
        config, graph = answer["config"], self._version.graph(name)
        if "tensorrt" in str(config.get("optimization")):
            from cxr_worker.inference.tensorrt import as_floats

            content = as_floats(graph)
        else:
            content = graph.read_bytes()
        config["name"] = served_as
        config["parameters"][VERSION_PARAMETER] = {"string_value": self._version.id}
        self._client.load_model(
            served_as,
            config=json.dumps(config),
            files={f"file:1/{config.get('default_model_filename', 'model.onnx')}": content},
            client_timeout=_LOAD_SECONDS,
        )

    def _infer(self, name: str, image: Floats) -> Future[Any]:
        tensor = InferInput("image", list(image.shape), "FP32")
        tensor.set_data_from_numpy(image)
        future: Future[Any] = Future()

        def settle(result: Any, error: Exception | None) -> None:
            future.set_exception(error) if error else future.set_result(result)

        self._client.async_infer(name, [tensor], settle, client_timeout=self._timeout)
        return future

    @contextmanager
    def _translated(self) -> Iterator[None]:
        """Inputs have a fixed shape, so no error of Triton's is the fault of an image."""
        try:
            yield
        except InferenceServerException as error:
            raise Unavailable(f"Triton at {self._url}: {error.message()}") from error
