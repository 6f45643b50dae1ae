"""A ready reader for each model version in use, on the runtime that the settings choose."""

import threading
from typing import TYPE_CHECKING

from cxr_models.reader import Reader
from cxr_node.faults import SetupError, Unavailable
from cxr_node.settings import Settings
from cxr_worker.versions.registry import Registry

if TYPE_CHECKING:
    from cxr_worker.inference.triton import TritonNetworks

_KEPT = 2  # The active version, and the one before it for cases in hand and for a rollback.


class Readers:
    """A case asks for its reader once, by id, so no result can mix versions."""

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings, self._registry = settings, registry
        self._loaded: dict[str, tuple[Reader, TritonNetworks | None]] = {}
        self._lock = threading.Lock()

    def get(self, version_id: str) -> Reader:
        """The reader of this version, which is loaded if need be."""
        return self._get(version_id)[0]

    def check(self, version_id: str) -> None:
        """Load this version if need be, and raise Unavailable unless it can read an image now."""
        if triton := self._get(version_id)[1]:
            triton.check()

    def _get(self, version_id: str) -> tuple[Reader, TritonNetworks | None]:
        with self._lock:
            loaded = self._loaded.pop(version_id, None) or self._load(version_id)
            self._loaded[version_id] = loaded
            if len(self._loaded) > _KEPT:
                _, triton = self._loaded.pop(next(iter(self._loaded)))
                if triton:
                    triton.unload()
            return loaded

    def _load(self, version_id: str) -> tuple[Reader, TritonNetworks | None]:
        try:
            version = self._registry.open(version_id)
        except SetupError as error:
            raise Unavailable(str(error)) from error  # No fault of the images, so they wait.
        triton = None
        if self._settings.triton_url:
            from cxr_worker.inference.triton import TritonNetworks  # gRPC is slow to import.

            timeout = self._settings.worker.inference_timeout_seconds
            triton = TritonNetworks(self._settings.triton_url, version, timeout)
        return Reader(version, triton), triton
