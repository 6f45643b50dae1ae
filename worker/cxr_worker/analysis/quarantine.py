"""Deciding whether an image whose analysis has failed before may be decoded in the worker again."""

from pathlib import Path

from cxr_node.status import Status
from cxr_node.store.tables import Case, Job
from cxr_worker.analysis import isolated
from cxr_worker.analysis.outcome import Outcome

# A crash also counts against the images that were in hand beside the culprit, so one that decodes
# safely is allowed more failures.
MOST_FAILURES = 8
_MOST_DECODER_CRASHES = 3
_DECODER_CRASH = "the image crashes or hangs its decoder"


class DecoderCrash(Exception):
    """The image killed a decoder of its own, and gets another try."""


def outcome_if_unsafe(
    job: Job, case: Case, image: Path, failures: int, seconds: float
) -> Outcome | None:
    """The outcome of an image that must not be decoded here, else None."""
    if failures >= MOST_FAILURES:
        return Outcome(Status.QUARANTINED, job.error or "analysis kept being interrupted")
    if job.served is not None and case.status is Status.QUARANTINED:
        return Outcome(case.status, case.reason)  # A new caller is told, at no new risk.
    if failures == 0 or isolated.decodes_safely(image, seconds):
        return None
    if failures + 1 < _MOST_DECODER_CRASHES:
        raise DecoderCrash(_DECODER_CRASH)
    return Outcome(Status.QUARANTINED, _DECODER_CRASH)
