"""A model version: a self-contained folder of graphs, and the manifest that describes them."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from cxr_models.classes import CLASSES, MODEL_NAMES

MANIFEST = "manifest.json"
CHEST_CHECK = "chest_check"


class InvalidVersion(ValueError):
    """A folder is not a complete, unaltered model version."""


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Thresholds(_Record):
    flag: float = Field(ge=0, le=1)  #: on pneumonia + covid19
    covid19: float = Field(ge=0, le=1)  #: on covid19; 1 means that it is never named


class Calibration(_Record):
    """Platt scaling of two log-odds: of any pneumonia, and of covid19 given pneumonia."""

    scale: tuple[float, float] = (1, 1)
    bias: tuple[float, float] = (0, 0)


class Manifest(_Record):
    format: Literal[1] = 1
    classes: tuple[str, ...] = CLASSES  #: the first two only, for a two-class version
    calibration: dict[str, Calibration]  #: of each model
    ensemble_weights: dict[str, float]  #: on each model's calibrated log-odds
    ensemble_calibration: Calibration
    thresholds: Thresholds
    data_fingerprint: str = ""
    seen_patients: tuple[str, ...] = ()  #: `keys_of` each example in train or val, parents' too
    metrics: dict[str, float] = {}  #: on val, with the quantised graphs
    training: dict[str, str] = {}  #: the options that it was trained with
    parent: str | None = None
    files: dict[str, str] = {}  #: SHA-256 of each graph

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(name for name in MODEL_NAMES if name in self.calibration)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.classes not in (CLASSES, CLASSES[:2]):
            raise ValueError(f"classes must be {CLASSES} or the first two")
        if not self.models or not {*self.models} == {*self.calibration} == {*self.ensemble_weights}:
            raise ValueError(f"calibration and weights must name the same ones of {MODEL_NAMES}")
        return self


@dataclass(frozen=True)
class ModelVersion:
    id: str  #: a digest of the manifest, and so of the graphs that it lists
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read a version, and check that its graphs are the ones that its manifest lists."""
        try:
            manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
            digests = _digests(folder, manifest)
        except OSError as error:
            raise InvalidVersion(f"{error.filename}: {error.strerror}") from error
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            raise InvalidVersion(f"{folder / MANIFEST}: {field} {first['msg']}") from error
        for name, digest in digests.items():
            if manifest.files.get(name) != digest:
                raise InvalidVersion(f"{folder / name}: does not match the manifest's checksum")
        # Of the stated fields only, so that a field added later leaves existing ids alone.
        content = manifest.model_dump_json(exclude_unset=True).encode()
        return cls(hashlib.sha256(content).hexdigest()[:12], folder, manifest)

    @classmethod
    def shipped(cls) -> Self:
        return cls.open(Path(__file__).parent / "shipped")

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> Self:
        """Make a version of a folder of graphs by writing its manifest."""
        sealed = manifest.model_copy(update={"files": _digests(folder, manifest)})
        (folder / MANIFEST).write_text(sealed.model_dump_json(indent=1) + "\n")
        return cls.open(folder)

    def graph(self, name: str) -> Path:
        return graph_path(self.folder, name)


def graph_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.onnx"


def _digests(folder: Path, manifest: Manifest) -> dict[str, str]:
    paths = [graph_path(folder, name) for name in (*manifest.models, CHEST_CHECK)]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
