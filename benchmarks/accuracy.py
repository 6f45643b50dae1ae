"""The model card's figures, from the served graphs.

python -m benchmarks.accuracy DATA [--model DIR] [--choosing]

It reports on `test` and on one half of `external`. With --choosing it reads `val` and the other
half, which are the only images that a choice may rest on.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import binomtest, bootstrap, rankdata

from benchmarks.admission import RNG, enlarged
from benchmarks.public_data import (
    PUBLISHED,
    PublicData,
    chooses_thresholds,
    load,
    publisher,
    read_all,
)
from cxr_models.arrays import Picture
from cxr_models.classes import class_of, class_scores
from cxr_models.examples import Example
from cxr_models.reader import NotAChest, Reader
from cxr_models.reading import Reading
from cxr_models.version import SHIPPED, ModelVersion

type Readings = dict[Example, Reading]
_REFRAMED_CHESTS = 100


def share(hits: Sequence[bool]) -> str:
    if not hits:
        return "none"
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{sum(hits)}/{len(hits)} = {np.mean(hits):.2f} ({low:.2f} to {high:.2f})"


def _auc(ill: np.ndarray, well: np.ndarray, axis: int = -1) -> np.ndarray:
    count = ill.shape[axis]
    ranks = rankdata(np.concatenate([ill, well], axis), axis=axis)[..., :count]
    return (ranks.mean(axis) - (count + 1) / 2) / well.shape[axis]


def compare(heading: str, key: str, ill: Readings, well: Readings) -> None:
    scores = [np.array([r.scores[key] for r in each.values()]) for each in (ill, well)]
    low, high = bootstrap(
        scores, _auc, n_resamples=2000, method="percentile", rng=0
    ).confidence_interval
    print(f"{heading}: AUC {_auc(*scores):.3f} ({low:.3f} to {high:.3f})")
    for name in next(iter(ill.values())).network_scores:
        own = (
            np.array([r.network_scores[name][key] for r in each.values()]) for each in (ill, well)
        )
        print(f"  {name} {_auc(*own):.3f}", end="")
    print()
    for name, bands in {"flag": ("borderline", "high"), "high": ("high",)}.items():
        found, false = (
            [key in r.assessments and r.assessments[key].band in bands for r in each.values()]
            for each in (ill, well)
        )
        print(f"  {name}: sensitivity {share(found)}, specificity {share([not f for f in false])}")


def where(readings: Readings, *sources: str, **labels: bool) -> Readings:
    return {
        example: reading
        for example, reading in readings.items()
        if (not sources or publisher(example) in sources)
        and labels.items() <= example.labels.items()
    }


def report_hospitals(readings: Readings) -> None:
    for sources in (["indiana"], ["actualmed"], ["rsna", "nih"], ["kermany"]):
        own, name = where(readings, *sources), sources[0]
        healthy = where(own, abnormal=False)
        compare(
            f"{name}: opacity against healthy", "pneumonia", where(own, pneumonia=True), healthy
        )
        print(f"  healthy with no flag at all: {share([not r.flagged for r in healthy.values()])}")
        if name in ("indiana", "rsna"):
            for key in next(iter(own.values())).scores.keys() - {"covid19"}:
                ill, others = where(own, **{key: True}), where(own, **{key: False})
                compare(f"{name}: {key} against all others", key, ill, others)
            for view in ("PA", "AP"):
                quiet = [not r.flagged for e, r in healthy.items() if e.view == view]
                print(f"  healthy {view} with no flag: {share(quiet)}")
    healthy = where(readings, "indiana", abnormal=False)
    for name, sources in {
        "published": PUBLISHED,
        "hannover": ["hannover"],
        "tbx11k": ["tbx11k"],
    }.items():
        compare(
            f"{name} against indiana",
            "pneumonia",
            where(readings, *sources, pneumonia=True),
            healthy,
        )
    for sources in (["indiana", "actualmed"], PUBLISHED, []):
        for present in (True, False):
            named = [
                r.finding == "covid19" for r in where(readings, *sources, covid19=present).values()
            ]
            print(f"COVID-19 named in {sources[:1]}, where it is {present}: {share(named)}")


def report_heat(readings: Readings) -> None:
    inside = []
    for example, reading in readings.items():
        heat = reading.heat
        boxes = [box for key, box in example.boxes if heat and key == heat.finding]
        if reading.flagged and heat and boxes:
            side = len(heat.ensemble)
            y, x = (np.array(divmod(heat.ensemble.argmax(), side)) + 0.5) / side
            inside.append(
                any(0 <= x - b.left <= b.width and 0 <= y - b.top <= b.height for b in boxes)
            )
    print(f"peak of the heat inside a box: {share(inside)}")


def report_classes(readings: Readings, benchmark: set[Path]) -> None:
    """On the three classes of the papers."""
    own = {e: r for e, r in readings.items() if e.path in benchmark and class_of(e.labels)}
    for name in (*next(iter(own.values())).network_scores, "ensemble"):
        shares = [class_scores(r.network_scores.get(name, r.scores)) for r in own.values()]
        right = [max(s, key=s.get) == class_of(e.labels) for e, s in zip(own, shares, strict=True)]
        print(f"DarkCovidNet's images, {name}: accuracy {share(right)}")


def _collimated(picture: Picture, width: float) -> Picture:
    margins = (max(picture.shape) * width * RNG.uniform(0.5, 1.5, (2, 2))).astype(int)
    exposed = np.pad(np.ones_like(picture), margins) > 0
    margin = (
        RNG.choice([230, 20])
        + RNG.normal(0, 4, exposed.shape)
        + np.linspace(-15, 15, exposed.shape[1])
    )
    return np.where(exposed, np.pad(picture, margins), margin.clip(0, 255)).astype(np.uint8)


def _askew(picture: Picture) -> Picture:
    """The blades are askew, and cut the corners off a chest that is not."""
    rows, columns = picture.shape
    turn = cv2.getRotationMatrix2D((columns / 2, rows / 2), RNG.uniform(-6, 6), 1)
    exposed = cv2.warpAffine(np.ones_like(picture), turn, (columns, rows)) > 0
    return _collimated(np.where(exposed, picture, 225).astype(np.uint8), 0.2)


def _round_shutter(picture: Picture) -> Picture:
    rows, columns = np.indices(picture.shape) / np.array(picture.shape)[:, None, None] - 0.5
    return picture * (np.hypot(rows, columns) < 0.58)


def _side_marker(picture: Picture) -> Picture:
    return cv2.putText(picture.copy(), "R", (30, 110), cv2.FONT_HERSHEY_SIMPLEX, 3, 255, 9)


_FRAMINGS: dict[str, Callable[[Picture], Picture]] = {
    "narrow collimation": lambda picture: _collimated(picture, 0.12),
    "wide collimation": lambda picture: _collimated(picture, 0.45),
    "askew collimation": _askew,
    "round shutter": _round_shutter,
    "side marker": _side_marker,
}


def report_framing(reader: Reader, examples: list[Example]) -> None:
    same: dict[str, list[bool]] = {name: [] for name in _FRAMINGS}
    for at in RNG.permutation(len(examples))[:_REFRAMED_CHESTS]:
        picture = enlarged(load(examples[at].path))
        before = reader.read(picture, check=False).scores["pneumonia"]
        for name, framing in _FRAMINGS.items():
            try:
                after = reader.read(framing(picture)).scores["pneumonia"]
            except NotAChest:
                after = np.nan
            same[name].append(bool(abs(after - before) <= 0.05))
    for name, hits in same.items():
        print(f"same score under {name}: {share(hits)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path, default=SHIPPED)
    parser.add_argument("--choosing", action="store_true")
    arguments = parser.parse_args()
    data, reader = PublicData(arguments.data), Reader(ModelVersion.open(arguments.model))
    examples = [
        chest
        for chest in data.chests()
        if chest.split == ("val" if arguments.choosing else "test")
        or (chest.split == "external" and chooses_thresholds(chest) == arguments.choosing)
        or (publisher(chest) == "actualmed" and chest.split != "test")
    ]
    readings = read_all(reader, examples)
    print(f"{len(readings)} of {len(examples)} analysed")
    report_hospitals(readings)
    report_heat(readings)
    rows = data.rows("labels.csv")
    report_classes(readings, {data.folder / row["path"] for row in rows if row["benchmark"]})
    report_framing(reader, [e for e, reading in readings.items() if not reading.child])


if __name__ == "__main__":
    main()
