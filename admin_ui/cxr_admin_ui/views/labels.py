"""Importing labels from a file, by accession number and finding."""

from collections.abc import Iterator
from http import HTTPStatus
from itertools import batched

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from cxr_admin_ui.site import site
from cxr_admin_ui.web.access import for_reviewers, visitor
from cxr_models.label_files import LabelError, read_labels
from cxr_node.faults import SetupError
from cxr_node.store import reviews
from cxr_node.store.tables import Case

blueprint = Blueprint("labels", __name__)

_LONGEST_ACCESSION = 16  # PS3.5 6.2, SH


@blueprint.route("/labels", methods=["GET", "POST"])
@for_reviewers
def index() -> ResponseReturnValue:
    """The form, and what became of a file."""
    report, problem = None, None
    if request.method == "POST":
        try:
            report = import_file(request.files["file"].read(), replace="replace" in request.form)
        except SetupError as error:  # On the page, since it may quote the file.
            problem = str(error)
    page = render_template(
        "labels.html", findings=site.known_findings(), report=report, problem=problem
    )
    return page, HTTPStatus.BAD_REQUEST if problem else HTTPStatus.OK


def import_file(content: bytes, *, replace: bool) -> reviews.Import:
    """Label cases from a CSV file, and say why each row that was skipped was."""
    findings = site.known_findings()
    try:
        labels = read_labels(content, findings)
    except LabelError as error:
        raise SetupError(str(error)) from error
    report = reviews.import_labels(
        site.db, visitor.actor, labels, replace=replace, findings=findings
    )
    for written, stored in _altered_by_a_spreadsheet(list(report.skipped)):
        report.skipped[written] += (
            f", but {stored} is one; a spreadsheet may have changed it: keep the column as text"
        )
    return report


def _altered_by_a_spreadsheet(accessions: list[str]) -> Iterator[tuple[str, str]]:
    """Each unknown number that a case has too, but for zeros in front or a decimal point."""
    for batch in batched(accessions, 500, strict=False):
        originals = {written: _originals(written) for written in batch}
        asked = {*batch, *(each for own in originals.values() for each in own)}
        with site.db.read() as session:
            stored = set(session.scalars(select(Case.accession).where(Case.accession.in_(asked))))
        for written, own in originals.items():
            if written not in stored and (matches := stored.intersection(own)):
                yield written, min(matches)


def _originals(written: str) -> set[str]:
    whole, _, fraction = written.replace(",", ".").partition(".")
    if not whole.isdecimal() or fraction.strip("0"):
        return set()
    return {whole.zfill(length) for length in range(_LONGEST_ACCESSION + 1)}
