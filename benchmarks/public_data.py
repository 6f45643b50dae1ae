"""The public collection behind the shipped weights; docs/model-card.md describes its layout."""

import csv
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cxr_models.classes import Picture
from cxr_models.examples import Example

_AGE_GROUPS = {"adult": "adult", "paediatric": "child"}


def load(path: Path) -> Picture:
    return np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), np.uint8)


@dataclass(frozen=True)
class PublicData:
    folder: Path

    def chests(self, benchmark: str | None = None) -> list[Example]:
        return [
            Example(
                self.folder / row["path"],
                row["label"],
                row["patient_id"],
                row["source"],
                row["view"],
                _AGE_GROUPS.get(row["age_group"], ""),
                split=row["split"],
            )
            for row in self._rows("labels.csv")
            if benchmark in (None, row["benchmark"])
        ]

    def masks(self) -> dict[Path, Path]:
        rows = self._rows("masks.csv")
        return {self.folder / row["path"]: self.folder / row["mask_path"] for row in rows}

    def others(self) -> dict[Path, str]:
        """Images that are not frontal chests, with the kind of each."""
        return {self.folder / row["path"]: row["kind"] for row in self._rows("gate.csv")}

    def _rows(self, name: str) -> list[dict[str, str]]:
        with (self.folder / name).open(newline="") as file:
            return list(csv.DictReader(file))
