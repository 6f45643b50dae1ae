"""Labelled radiographs, as training and validation receive them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from cxr_models.classes import Picture

__all__ = ["Example", "Loader", "Picture", "patient_key"]

Loader: TypeAlias = Callable[[Path], Picture]


@dataclass(frozen=True)
class Example:
    """One labelled image. An empty string means that the fact is not known."""

    path: Path
    label: str  #: one of CLASSES
    patient: str
    source: str = ""  #: hospital, device or publisher
    view: str = ""
    age_group: str = ""  #: "adult" or "child"
    sex: str = ""
    split: str = ""  #: "train", "val" or "test"


def patient_key(patient: str) -> str:
    """A pseudonym by which a manifest recognises a patient without holding the identifier."""
    return hashlib.sha256(patient.encode()).hexdigest()[:16]
