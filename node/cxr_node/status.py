"""Where a case stands."""

from enum import StrEnum


class Status(StrEnum):
    QUEUED = "queued"
    ANALYSED = "analysed"
    DECLINED = "declined"
    FAILED = "failed"
    QUARANTINED = "quarantined"  # Analysing it kept killing the worker.
    IGNORED = "ignored"  # Plainly not ours to analyse: listed, and nothing is sent.
    REFUSED = "refused"  # Past the size limit, as the sender was told.
