"""The public collection behind the shipped weights; docs/model-card.md describes its layout."""

import csv
import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cxr_models.arrays import Picture
from cxr_models.examples import Example
from cxr_models.preprocessing import Box
from cxr_models.reader import NotAChest, Reader
from cxr_models.reading import Reading
from cxr_models.training.options import Progress

#: Never trained on, so that they stand in for new hospitals.
LEFT_OUT = ("indiana", "actualmed")
#: Collections of published cases, which have next to no healthy chests.
PUBLISHED = ("chestimaging_spain", "figure1", "publications", "radiopaedia", "sirm")
_LABELLED = (
    "abnormal",
    "pneumonia",
    "covid19",
    "effusion",
    "cardiomegaly",
    "pneumothorax",
    "atelectasis",
    "nodule_mass",
)
_AGE_GROUPS = {"adult": "adult", "paediatric": "child"}
_TRUST = {"text-mined": 0.6, "folder": 0.6}


def load(path: Path) -> Picture:
    return np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), np.uint8)


def chooses_thresholds(example: Example) -> bool:
    """Whether it is in the half of `external` that choices are made on. The other is reported."""
    return (
        example.split == "external"
        and hashlib.sha256(example.patient.encode()).digest()[0] % 2 == 0
    )


def read_all(reader: Reader, examples: list[Example]) -> dict[Example, Reading]:
    """The readings of those that are not declined."""

    def read(example: Example) -> Reading | None:
        with suppress(NotAChest):
            return reader.read(load(example.path), child=example.age_group == "child")
        return None

    with ThreadPoolExecutor(3) as pool:
        readings = zip(examples, pool.map(read, examples), strict=True)
        return {example: reading for example, reading in readings if reading}


def publisher(example: Example) -> str:
    return example.path.parent.name


@dataclass(frozen=True)
class PublicData:
    folder: Path

    def chests(self) -> list[Example]:
        """RSNA's chests are NIH's. Their kind of copy predicts the labels, so it is a source."""
        return [
            Example(
                self.folder / row["path"],
                {key: row[key] == "1" for key in _LABELLED if row[key]},
                row["patient_id"],
                f"nih {row['copy']}" if row["source"] in ("nih", "rsna") else row["source"],
                row["view"].replace("unknown", ""),
                _AGE_GROUPS.get(row["age_group"], ""),
                row["sex"],
                row["split"],
                tuple(
                    (key, Box(*map(float, place)))
                    for key, *place in map(str.split, filter(None, row["boxes"].split(";")))
                ),
                _TRUST.get(row["labelled_by"], 1),
            )
            for row in self.rows("findings.csv")
        ]

    def masks(self) -> dict[Path, Path]:
        rows = self.rows("masks.csv")
        return {self.folder / row["path"]: self.folder / row["mask_path"] for row in rows}

    def others(self) -> dict[Path, str]:
        """Images that are not frontal chests, with the kind of each."""
        return {self.folder / row["path"]: row["kind"] for row in self.rows("gate.csv")}

    def rows(self, name: str) -> list[dict[str, str]]:
        with (self.folder / name).open(newline="") as file:
            return list(csv.DictReader(file))


class ProgressLog:
    """Prints a line at each tenth of each stage."""

    def __init__(self) -> None:
        self._shown = ("", 0)
        self._losses: list[float] = []

    def __call__(self, progress: Progress) -> None:
        if progress.loss is not None:
            self._losses.append(progress.loss)
        if (reached := (progress.stage, int(progress.done * 10))) != self._shown:
            losses = self._losses
            detail = f", {len(losses)} steps, loss {np.mean(losses):.3f}" if losses else ""
            print(f"{progress.stage}: {progress.done:.0%}{detail}", flush=True)
            self._shown, self._losses = reached, []
