"""Measuring a model version on a site's own labelled images."""

from cxr_models.validation.report import write_report
from cxr_models.validation.results import CannotValidate, Conclusion, Validation
from cxr_models.validation.run import validate

__all__ = ["CannotValidate", "Conclusion", "Validation", "validate", "write_report"]
