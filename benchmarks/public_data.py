"""The public collection behind the shipped weights; docs/model-card.md describes its layout."""

import argparse
import csv
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cxr_models.arrays import Picture
from cxr_models.examples import Example
from cxr_models.training.options import Progress

#: The one hospital with both classes is never trained or calibrated on: it stands in for a new one.
LEFT_OUT = "actualmed"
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


def training_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for name in ("data", "chest_check", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--minutes", type=float)
    return parser.parse_args()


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
