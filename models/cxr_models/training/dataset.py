"""Examples read once, and held in memory as lung fields."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cxr_models.chest_check import ChestCheck
from cxr_models.classes import CLASSES, Floats
from cxr_models.examples import Example, Loader
from cxr_models.preprocessing import frame, lung_field, network_input, normalise
from cxr_models.reader import NotAChest
from cxr_models.training.options import Progress, ProgressCallback, TrainingError


@dataclass(frozen=True)
class Case:
    example: Example
    label: int
    child: bool
    #: Grey and lungs, at half precision: 100 kB a case.
    planes: NDArray[np.float16]
    blended: bool = False  #: with another case, so that its label no longer holds

    def field(self) -> tuple[Floats, Floats]:
        grey, lungs = self.planes.astype(np.float32)
        return grey, lungs

    def input(self, name: str, side: int | None = None) -> Floats:
        """What serving gives the model."""
        return network_input(name, normalise(*self.field()), side)


@dataclass(frozen=True)
class Dataset:
    cases: tuple[Case, ...]

    def __len__(self) -> int:
        return len(self.cases)

    def only(self, examples: Sequence[Example]) -> Dataset:
        wanted = set(examples)
        return Dataset(tuple(case for case in self.cases if case.example in wanted))

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        return np.array([case.label for case in self.cases], np.int64)

    @cached_property
    def sources(self) -> NDArray[np.str_]:
        return np.array([case.example.source for case in self.cases], np.str_)

    @cached_property
    def children(self) -> NDArray[np.bool_]:
        return np.array([case.child for case in self.cases], np.bool_)

    @cached_property
    def blended(self) -> NDArray[np.bool_]:
        return np.array([case.blended for case in self.cases], np.bool_)

    @cached_property
    def chances(self) -> NDArray[np.float64]:
        """Of being drawn: more for small groups of one source and class, and less for children.

        Blends, if there are any, share half.
        """
        real = ~self.blended
        keys = np.char.add(self.sources[real], (self.labels[real] > 0).astype(str))
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        weights = np.maximum(sizes[group], 100) ** -0.25 * np.where(self.children[real], 0.5, 1)
        chances = np.full(len(self), weights.sum() / max(1, self.blended.sum()))
        chances[real] = weights
        return np.asarray(chances / chances.sum())

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that training knows of the cases, wherever the files lie."""
        digest = hashlib.sha256()
        for case in self.cases:
            facts = case.label, case.child, case.example.patient, case.example.source
            digest.update(case.planes.tobytes() + ascii(facts).encode())
        return digest.hexdigest()


def read_dataset(
    examples: Sequence[Example],
    load: Loader,
    check: ChestCheck,
    classes: int,
    progress: ProgressCallback,
) -> Dataset:
    """Images that are declined are left out, since serving never scores them."""
    cases = []
    for number, example in enumerate(examples, 1):
        progress(Progress("reading images", number / len(examples)))
        try:
            grey, _ = frame(load(example.path))
        except NotAChest:
            continue
        except Exception as error:  # Decoders raise anything.
            raise TrainingError(f"{example.path}: {error}") from error
        survey = check.survey(grey)
        if survey.objection is None:
            field = lung_field(grey, survey.lungs)
            label = min(CLASSES.index(example.label), classes - 1)
            child = example.age_group == "child" or survey.small_child
            cases.append(
                Case(example, label, child, np.array([field.grey, field.lungs], np.float16))
            )
    return Dataset(tuple(cases))
