"""Labelled radiographs, as training and validation receive them."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from cxr_models.arrays import Picture
from cxr_models.preprocessing import Box

__all__ = ["Example", "Loader", "Picture", "identified", "keys_of", "patient_key"]

type Loader = Callable[[Path], Picture]


@dataclass(frozen=True)
class Example:
    """One labelled image. An empty string means that the fact is not known."""

    path: Path
    #: Whether each finding is present. One that is unknown or uncertain is left out.
    labels: Mapping[str, bool] = field(hash=False)
    patient: str
    source: str = ""  #: hospital, device or publisher
    view: str = ""
    age_group: str = ""  #: "adult" or "child"
    sex: str = ""
    split: str = ""  #: "train", "val", "test", or "external", which is never trained on
    boxes: tuple[tuple[str, Box], ...] = ()  #: where findings lie, by key
    trust: float = 1  #: how much its labels count in training


def identified(example: Example) -> Example:
    """An image with no patient ID counts as a patient, known by its content wherever it lies."""
    if example.patient:
        return example
    if not example.path.is_file():  # Loading will say so.
        return replace(example, patient=str(example.path))
    with example.path.open("rb") as file:
        return replace(example, patient=hashlib.file_digest(file, "sha256").hexdigest())


def patient_key(patient: str) -> str:
    """A pseudonym by which a manifest recognises a patient without holding the identifier."""
    return hashlib.sha256(patient.encode()).hexdigest()[:16]


def keys_of(example: Example) -> set[str]:
    """Its patient's key, and its file's: one table may give it an ID where another gives none."""
    identities = {example.patient} - {""}
    with suppress(OSError):  # Loading will say so.
        if example.path.is_file():
            identities.add(identified(replace(example, patient="")).patient)
    return set(map(patient_key, identities))
