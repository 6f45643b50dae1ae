"""Running a version's models on NVIDIA Triton, over gRPC.

The version in Triton's repository is served under the models' plain names. Any other is uploaded
under names that end in its id, so versions never share a name and Triton needs no shared folder.
So is every version on a GPU, as floats, unless the repository has those already for TensorRT.
"""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import onnx
from google.protobuf import json_format
from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException

from cxr_models.arrays import Floats
from cxr_models.runtime import Outputs
from cxr_models.version import ModelVersion
from cxr_node.faults import Unavailable
from cxr_worker.inference.float_graphs import as_floats
from cxr_worker.inference.triton_config import fit, on_gpu, uses_tensorrt

VERSION_PARAMETER = "cxr_triage_version"
_FIRST_MODEL = "cresnext"  # Of the repository, where its config speaks for all.
_LOAD_SECONDS = 3600  # TensorRT takes many minutes to build an engine.
_CHECK_SECONDS = 10  # A worker whose check waited for a load would miss its heartbeat.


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
    """No call waits for Triton for longer than `timeout`, even while a version loads."""

    def __init__(self, url: str, version: ModelVersion, timeout: float) -> None:
        self._url, self._client, self._version, self._timeout = url, _client(url), version, timeout
        self._input_names: dict[str, str] = {}
        self._loading: Future[None] | None = None
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Floats]) -> Mapping[str, Outputs]:
        """Every output of each named model, under the name that its graph gives it."""
        with self._translated():
            names = self._served_names(self._timeout)
            pending = {name: self._infer(names[name], image) for name, image in inputs.items()}
            answers = {name: future.result() for name, future in pending.items()}
        return {
            name: {each.name: answer.as_numpy(each.name) for each in answer.get_response().outputs}
            for name, answer in answers.items()
        }

    def check(self) -> None:
        """Raise Unavailable unless every model is ready."""
        with self._translated():
            for name in self._served_names(min(self._timeout, _CHECK_SECONDS)).values():
                if not self._is_ready(name):
                    raise Unavailable(f"Triton at {self._url}: model {name} is not ready")

    def unload(self) -> None:
        """Free what was uploaded. A worker that still needs it uploads it again."""
        with suppress(InferenceServerException):
            for name in self._uploaded_names().values():
                self._client.unload_model(name, client_timeout=self._timeout)

    def _served_names(self, patience: float) -> dict[str, str]:
        # Asked for every image, since Triton may have restarted on another release's repository.
        config = self._config(_FIRST_MODEL)
        is_ours = config.parameters[VERSION_PARAMETER].string_value == self._version.id
        if is_ours and (uses_tensorrt(config) or not on_gpu(config)):
            return {name: name for name in self._version.manifest.networks}
        names = self._uploaded_names()
        if not all(map(self._is_ready, names.values())):
            self._await_loading(patience)
        return names

    def _uploaded_names(self) -> dict[str, str]:
        return {name: f"{name}-{self._version.id}" for name in self._version.manifest.networks}

    def _config(self, name: str) -> Any:
        return self._client.get_model_config(name, client_timeout=self._timeout).config

    def _is_ready(self, name: str) -> bool:
        return bool(self._client.is_model_ready(name, client_timeout=self._timeout))

    def _await_loading(self, patience: float) -> None:
        with self._lock:
            if self._loading is None:
                self._loading = Future()
                # A daemon, so that a worker can stop while an engine is being built.
                threading.Thread(target=self._load, args=[self._loading], daemon=True).start()
            loading = self._loading
        if not wait([loading], patience).done:
            raise Unavailable(f"Triton at {self._url} is loading version {self._version.id}")
        with self._lock:  # Only now, so that a failure is reported however late it comes.
            if self._loading is loading:
                self._loading = None
        loading.result()

    def _load(self, loading: Future[None]) -> None:
        try:
            for name, served_as in self._uploaded_names().items():
                if not self._is_ready(served_as):
                    self._upload(name, served_as)
        except Exception as error:  # noqa: BLE001 (raised again in the thread that waits)
            loading.set_exception(error)
        else:
            loading.set_result(None)

    def _upload(self, name: str, served_as: str) -> None:
        """Load a graph with the batching and devices of its namesake, or of the first model."""
        config = self._config(name if self._is_ready(name) else _FIRST_MODEL)
        read = as_floats if on_gpu(config) or uses_tensorrt(config) else onnx.load
        model = read(self._version.graph(name))
        fit(config, model.graph)
        config.name = served_as
        config.parameters[VERSION_PARAMETER].string_value = self._version.id
        file = config.default_model_filename or "model.onnx"
        self._client.load_model(
            served_as,
            config=json_format.MessageToJson(config, preserving_proto_field_name=True),
            files={f"file:1/{file}": model.SerializeToString()},
            client_timeout=_LOAD_SECONDS,
        )

    def _infer(self, name: str, image: Floats) -> Future[Any]:
        if name not in self._input_names:
            self._input_names[name] = self._config(name).input[0].name
        tensor = InferInput(self._input_names[name], list(image.shape), "FP32")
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
