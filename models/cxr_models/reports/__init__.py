"""What a radiologist's report says of each finding."""

from cxr_models.reports.reader import (
    MAX_CHARACTERS,
    Label,
    ReportReader,
    UnknownLanguage,
    UnreadableReport,
    report_text,
)
from cxr_models.reports.terms import InvalidTerms

__all__ = [
    "MAX_CHARACTERS",
    "InvalidTerms",
    "Label",
    "ReportReader",
    "UnknownLanguage",
    "UnreadableReport",
    "report_text",
]
