"""CSV files as spreadsheets save them."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from cxr_models.label_files.errors import Faults, LabelError
from cxr_models.label_files.words import fold

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 20
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PADDING = " \t\r\n\xa0\u200b\ufeff\x1a"


@dataclass(frozen=True)
class Column:
    """A column's name, and the other headings that it goes by, the likeliest first."""

    name: str
    aliases: tuple[str, ...] = ()
    #: Where a table has all of these, an alias is taken for some other column.
    replaced_by: tuple[Column, ...] = ()

    def positions(self, header: Sequence[str]) -> list[int]:
        """Where it may be in `header`. Its own name outranks every alias."""
        folded = [fold(heading) for heading in header]
        replaced = self.replaced_by and all(each.positions(header) for each in self.replaced_by)
        names = [self.name] if replaced or fold(self.name) in folded else self.aliases
        return [at for name in names for at, heading in enumerate(folded) if heading == fold(name)]


@dataclass(frozen=True)
class Row:
    number: int
    """As a spreadsheet shows it."""
    cells: Mapping[Column, str]
    """Every column asked for; empty where the file has nothing."""


def read_table(
    content: bytes, key: Column, any_of: Sequence[Column], optional: Sequence[Column] = ()
) -> list[Row]:
    """Read the named columns, passing over title rows, blank rows and other columns.

    The table must have `key`, and at least one of `any_of`.
    """
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise LabelError("this is a workbook or an archive; save the sheet as CSV UTF-8")
    # Undecodable bytes matter only in the cells that are used, which are checked below.
    text = content.decode(json.detect_encoding(content), errors="replace")
    header, records = _find_header(text, key, any_of)
    required = (key, *any_of)
    positions = {
        column: _position(column, header, column in required) for column in (*required, *optional)
    }

    rows, faults = [], Faults()
    for number, record in records:
        if not any(record) or record == header:
            continue
        with faults.at(f"row {number}"):
            if any(record[len(header) :]):
                raise LabelError(
                    "it has more cells than the header; put quotes around a cell that holds "
                    "the separator"
                )
            by_position: dict[int | None, str] = dict(enumerate(record))
            cells = {column: by_position.get(at, "") for column, at in positions.items()}
            for column, cell in cells.items():
                if "\ufffd" in cell or "\0" in cell:
                    raise LabelError(f"the {column.name} is not UTF-8; save the file as CSV UTF-8")
            rows.append(Row(number, cells))
    faults.raise_any()
    return rows


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = 0
    try:
        for number, record in enumerate(reader, start=1):
            yield number, [cell.strip(_PADDING) for cell in record]
    except csv.Error as error:
        raise LabelError(f"row {number + 1}: a quotation mark is out of place ({error})") from error


def _find_header(
    text: str, key: Column, any_of: Sequence[Column]
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The separator is the one under which an early row names the columns that are needed."""
    missing: Sequence[Column] = [key]
    for delimiter in _DELIMITERS:
        records = _records(text, delimiter)
        with suppress(LabelError):  # Quotes look misplaced under the wrong separator.
            for _, record in islice(records, _HEADER_WITHIN_ROWS):
                if key.positions(record):
                    if any(column.positions(record) for column in any_of):
                        return record, records
                    missing = any_of
    first, *others = missing
    raise LabelError(
        f"the header row must have a column named {first.name!r} "
        f"(or {', '.join(first.aliases[:3])})"
        + (f", or one for a finding: {', '.join(each.name for each in others)}" if others else "")
    )


def _position(column: Column, header: Sequence[str], required: bool) -> int | None:
    found = column.positions(header)
    if len(found) > 1 and (required or fold(header[found[0]]) == fold(header[found[1]])):
        raise LabelError(
            f"the columns {header[found[0]]!r} and {header[found[1]]!r} could both be the "
            f"{column.name}; name only the right one {column.name!r}"
        )
    return found[0] if found else None
