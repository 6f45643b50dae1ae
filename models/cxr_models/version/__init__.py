"""A model version: a self-contained folder of graphs, and the manifest that describes them."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from cxr_models.version import format1
from cxr_models.version.manifest import CHEST_CHECK, Manifest

MANIFEST = "manifest.json"
SHIPPED = Path(__file__).parents[1] / "shipped"


class InvalidVersion(ValueError):
    """A folder is not a complete, unaltered model version, or a model cannot become one."""

    @classmethod
    def of(cls, file: Path, error: ValidationError) -> Self:
        """One line for the first fault in a file."""
        first = error.errors()[0]
        return cls(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}")


@dataclass(frozen=True)
class ModelVersion:
    id: str  #: a digest of the manifest, and so of the graphs that it lists
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read a version, and check that its graphs are the ones that its manifest lists."""
        try:
            version_id, manifest = read_manifest(folder)
            digests = _digests(folder, manifest)
        except OSError as error:
            raise InvalidVersion(f"{error.filename}: {error.strerror}") from error
        for name, digest in digests.items():
            if manifest.files.get(name) != digest:
                raise InvalidVersion(f"{folder / name}: does not match the manifest's checksum")
        return cls(version_id, folder, manifest)

    @classmethod
    def shipped(cls) -> Self:
        """The version that comes with this release."""
        return cls.open(SHIPPED)

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> Self:
        """Make a version of a folder of graphs by writing its manifest."""
        sealed = manifest.model_copy(update={"files": _digests(folder, manifest)})
        (folder / MANIFEST).write_text(sealed.model_dump_json(indent=1) + "\n")
        return cls.open(folder)

    def graph(self, name: str) -> Path:
        """The file of one network, or of the chest check."""
        return graph_path(self.folder, name)


def graph_path(folder: Path, name: str) -> Path:
    """Where a version keeps a graph."""
    return folder / f"{name}.onnx"


def read_manifest(folder: Path) -> tuple[str, Manifest]:
    """A version's id and its manifest in today's format. This does not check its graphs."""
    file = folder / MANIFEST
    try:
        stated = json.loads(file.read_bytes())
        if isinstance(stated, dict) and stated.get("format", 1) == 1:
            old = format1.Manifest.model_validate(stated)
            content, manifest = old.model_dump_json(exclude_unset=True), old.upgraded()
        else:
            content, manifest = json.dumps(stated), Manifest.model_validate(stated)
    except ValidationError as error:
        raise InvalidVersion.of(file, error) from error
    except ValueError as error:
        raise InvalidVersion(f"{file}: not JSON: {error}") from error
    return hashlib.sha256(content.encode()).hexdigest()[:12], manifest


def _digests(folder: Path, manifest: Manifest) -> dict[str, str]:
    paths = [graph_path(folder, name) for name in (*manifest.networks, CHEST_CHECK)]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
