"""CSV downloads that stream, and that a spreadsheet cannot take for formulas."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from flask import Response

from cxr_admin_ui.site import site
from cxr_admin_ui.web.pacing import Pacer
from cxr_node.store.tables import now

_CHUNK_CHARACTERS = 256 << 10


def cell(value: object) -> object:
    """A value as it is written, with text that looks like a formula defused."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, str) and (
        value.startswith(("\t", "\r", "\n")) or value.lstrip().startswith(("=", "+", "-", "@"))
    ):
        return f"'{value}"
    return value


def download(name: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> Response:
    """Stream these rows as a CSV file named for today."""
    pacer = Pacer(site.db)

    def chunks() -> Iterator[str]:
        text = io.StringIO()
        text.write("\N{ZERO WIDTH NO-BREAK SPACE}")  # Excel reads UTF-8 only after this mark.
        # Quoting all text keeps it in one cell where a spreadsheet splits at semicolons too.
        table = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(header)
        for row in rows:
            table.writerow(map(cell, row))
            if text.tell() > _CHUNK_CHARACTERS:
                yield text.getvalue()
                text.seek(0)
                text.truncate()
                pacer.give_way()
        yield text.getvalue()

    attachment = f"attachment; filename={name}-{now().astimezone():%Y-%m-%d}.csv"
    return Response(chunks(), mimetype="text/csv", headers={"Content-Disposition": attachment})
