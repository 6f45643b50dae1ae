"""Analysing files on disk, on every core, with no node."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

from cxr_models.findings import Threshold
from cxr_models.reader import Reader
from cxr_models.version import InvalidVersion, ModelVersion
from cxr_node.dicom.header import read_dataset
from cxr_node.errors import Unreadable
from cxr_node.faults import SetupError
from cxr_node.pixels import open_image
from cxr_node.results import draw_heatmap
from cxr_node.results.kinds import ResultKind
from cxr_node.status import Status
from cxr_worker.analysis.outcome import Outcome, analyse, results_of

log = logging.getLogger(__name__)


def open_version(folder: Path | None) -> ModelVersion:
    """The version in this folder, or else the shipped one."""
    try:
        return ModelVersion.open(folder) if folder else ModelVersion.shipped()
    except InvalidVersion as error:
        raise SetupError(f"not a model version: {error}") from error


@contextmanager
def with_own_models(
    version: ModelVersion,
    descriptions: Sequence[Path],
    thresholds: Mapping[str, Threshold] | None = None,
) -> Iterator[ModelVersion]:
    """A temporary version: this one, with the network of each TOML file added."""
    with TemporaryDirectory(prefix="cxr-triage-") as scratch:
        for number, description in enumerate(descriptions):
            from cxr_models.version.own_model import with_own_model  # ONNX is slow to import.

            try:
                folder = Path(scratch, str(number))
                version = with_own_model(version, description, folder, thresholds)
            except InvalidVersion as error:
                raise SetupError(str(error)) from error
        yield version


def analyse_files(
    files: Sequence[Path], version: ModelVersion, out: Path | None
) -> Iterator[Outcome]:
    """Yield each file's outcome, in the order given."""
    if out:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
    reader, threads = Reader(version), (os.cpu_count() or 1) + 1
    pending: deque[Future[Outcome]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for file, stem in zip(files, _distinct_stems(files), strict=True):
            pending.append(pool.submit(_outcome, file, reader, version.id, out and out / stem))
            while pending and (pending[0].done() or len(pending) > 2 * threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _distinct_stems(files: Sequence[Path]) -> Iterator[str]:
    """Exports often name every study's image alike, and no results may overwrite others."""
    taken: set[str] = set()
    last_number: dict[str, int] = {}
    for file in files:
        base = stem = (file.stem if file.suffix[1:].isalpha() else file.name)[:200]
        while stem.casefold() in taken:
            last_number[base] = last_number.get(base, 1) + 1
            stem = f"{base}-{last_number[base]}"
        taken.add(stem.casefold())
        yield stem


def _outcome(file: Path, reader: Reader, version_id: str, prefix: Path | None) -> Outcome:
    try:
        file.stat()
        outcome = analyse(lambda: open_image(file), reader)
        if prefix and outcome.status is not Status.IGNORED:
            _write(outcome, file, version_id, prefix)
    except Unreadable as reason:
        outcome = Outcome(Status.FAILED, str(reason))
    except OSError as error:
        outcome = Outcome(Status.FAILED, f"{error.strerror}: {error.filename}")
    except Exception as error:
        log.exception("analysis failed")
        outcome = Outcome(Status.FAILED, f"internal error ({type(error).__name__})")
    if outcome.status is Status.IGNORED:  # Here somebody asked for it, so it gets an answer.
        return Outcome(Status.DECLINED, outcome.reason)
    return outcome


def _write(outcome: Outcome, file: Path, version_id: str, prefix: Path) -> None:
    if outcome.reading is None:
        with suppress(Unreadable):  # Not DICOM, or no study to report to. The first reason stands.
            (report,) = results_of(
                outcome, read_dataset(file, pixels=False), [ResultKind.SR], version_id
            )
            _save(f"{prefix}.{report.kind}.dcm", report.data)
    elif outcome.source is not None:
        for result in results_of(
            outcome, outcome.source, [ResultKind.SR, ResultKind.HEATMAP], version_id
        ):
            _save(f"{prefix}.{result.kind}.dcm", result.data)
    elif outcome.picture is not None:
        rgb = draw_heatmap(outcome.picture, outcome.reading)
        _save(f"{prefix}.heatmap.png", cv2.imencode(".png", rgb[..., ::-1])[1].tobytes())


def _save(name: str, data: bytes) -> None:
    """Results hold patient data, so only their owner may read them, whatever stood there before."""
    Path(name).unlink(missing_ok=True)
    with open(name, "xb", opener=partial(os.open, mode=0o600)) as file:
        file.write(data)
