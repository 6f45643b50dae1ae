"""Examples read once, and held in memory as lung fields."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cxr_models.arrays import Floats
from cxr_models.chest_check import ChestCheck
from cxr_models.examples import Example, Loader
from cxr_models.preprocessing import Box, LungField, network_input, view_of
from cxr_models.reader import NotAChest
from cxr_models.training.options import Progress, ProgressCallback
from cxr_models.version.manifest import InputRecipe

#: A source of at least this many labels, of which this share are present, has only ill chests.
_ONE_SIDED_SOURCE, _ONE_SIDED_SHARE = 20, 0.85


@dataclass(frozen=True)
class Chest:
    example: Example
    child: bool
    planes: NDArray[np.float16]  #: grey and lungs, at half precision: 150 kB
    boxes: tuple[tuple[str, Box], ...] = ()  #: the example's, in the lung field

    def field(self) -> LungField:
        """At full precision."""
        grey, lungs = self.planes.astype(np.float32)
        return LungField(grey, lungs)

    def input(self, recipe: InputRecipe) -> Floats:
        """What serving gives a network."""
        return network_input(recipe, view_of(recipe.view, self.field()))


@dataclass(frozen=True)
class Dataset:
    chests: tuple[Chest, ...]

    def __len__(self) -> int:
        return len(self.chests)

    def only(self, examples: Sequence[Example]) -> Dataset:
        """The chests of these examples."""
        wanted = set(examples)
        return Dataset(tuple(chest for chest in self.chests if chest.example in wanted))

    def labels(self, key: str) -> Floats:
        """1 where the finding is present, 0 where it is absent, and NaN where that is unknown."""
        return np.array([c.example.labels.get(key, np.nan) for c in self.chests], np.float32)

    def comparable_labels(self, key: str) -> Floats:
        """Without those of sources that have only ill chests, which teach that foreign means ill.

        Where no source has both, there is nothing better to learn from, and all are kept.
        """
        labels, kept = self.labels(key), self.labels(key)
        for source in np.unique(self.sources):
            known = labels[(self.sources == source) & ~np.isnan(labels)]
            if len(known) >= _ONE_SIDED_SOURCE and known.mean() > _ONE_SIDED_SHARE:
                kept[self.sources == source] = np.nan
        return kept if has_both(kept) else labels

    @cached_property
    def sources(self) -> NDArray[np.str_]:
        return np.array([chest.example.source for chest in self.chests], np.str_)

    @cached_property
    def children(self) -> NDArray[np.bool_]:
        return np.array([chest.child for chest in self.chests], np.bool_)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that training knows of the chests, wherever the files lie."""
        digest = hashlib.sha256()
        for chest in self.chests:
            example = chest.example
            facts = sorted(example.labels.items()), example.patient, example.source, example.view
            digest.update(chest.planes.tobytes())
            digest.update(ascii((facts, example.trust, chest.child, chest.boxes)).encode())
        return digest.hexdigest()


def has_both(labels: Floats) -> bool:
    """Whether some chest has the finding and some chest has not."""
    return bool((labels == 1).any() and (labels == 0).any())


def read_dataset(
    examples: Sequence[Example], load: Loader, check: ChestCheck, progress: ProgressCallback
) -> Dataset:
    """Leave out what is declined, which serving never scores, and name what is unreadable."""

    def read(example: Example) -> Chest | str:
        try:
            survey = check.survey(load(example.path))
        except NotAChest:
            return ""
        except Exception as error:  # noqa: BLE001 - decoders raise anything
            return f"left out {example.path}: {error}"
        if survey.objection:
            return ""
        field = survey.lung_field()
        return Chest(
            example,
            example.age_group == "child" or survey.small_child,
            np.array([field.grey, field.lungs], np.float16),
            tuple((key, box.relative_to(field.box)) for key, box in example.boxes),
        )

    chests, pool = [], ThreadPoolExecutor(os.process_cpu_count())
    try:
        for number, result in enumerate(pool.map(read, examples, buffersize=64), 1):
            if isinstance(result, Chest):
                chests.append(result)
            note = result if isinstance(result, str) else ""
            progress(Progress("reading images", number / len(examples), note=note))
    finally:
        pool.shutdown(cancel_futures=True)
    return Dataset(tuple(chests))
