"""How well the report reader agrees with the codes of the Indiana University collection.

python -m benchmarks.report_reading REPORTS.csv [--held-out] [--errors]

A hash of each report's file name puts it in one of two parts. Rules may rest on the development
part only, so --errors lists no others. Uncertain counts as present, and no label as absent.
"""

import argparse
import csv
import hashlib
import time
from collections import Counter
from pathlib import Path

from cxr_models.findings import Presence
from cxr_models.reports import ReportReader, UnreadableReport

FINDINGS = ("pneumonia", "effusion", "cardiomegaly", "pneumothorax", "atelectasis")
SECTIONS = ("comparison", "indication", "findings", "impression")

type Row = dict[str, str]


def is_held_out(row: Row) -> bool:
    return hashlib.sha256(f"{row['id']}.txt".encode()).digest()[0] % 2 == 1


def text_of(row: Row) -> str:
    return "".join(f"{section.upper()}: {row[section]}\n" for section in SECTIONS)


def score(reader: ReportReader, rows: list[Row], list_errors: bool) -> None:
    counts = {key: Counter[tuple[bool, bool]]() for key in FINDINGS}
    refused = 0
    for row in rows:
        try:
            labels = reader.read(text_of(row))
        except UnreadableReport:
            labels = {}
            refused += 1
        for key in FINDINGS:
            read = key in labels and labels[key].presence != Presence.ABSENT
            coded = row[key] == "1"
            counts[key][read, coded] += 1
            if list_errors and read != coded:
                print(row["id"], key, f"coded {row[key]}", labels.get(key))
    print(f"{len(rows)} reports, {refused} refused\nfinding       found  extra  missed  F1")
    for key, count in (counts | {"all (micro)": sum(counts.values(), Counter())}).items():
        found, extra, missed = count[True, True], count[True, False], count[False, True]
        f1 = 2 * found / max(1, 2 * found + extra + missed)
        print(f"{key:<13} {found:>5}  {extra:>5}  {missed:>6}  {f1:.3f}")


def milliseconds(reader: ReportReader, text: str) -> float:
    start = time.process_time()
    reader.read(text)
    return 1000 * (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--held-out", action="store_true")
    choice.add_argument("--errors", action="store_true")
    options = parser.parse_args()
    with options.reports.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if is_held_out(row) == options.held_out]
    reader = ReportReader()
    score(reader, rows, options.errors)
    long = "".join(map(text_of, rows))[:100_000]
    median = sorted(milliseconds(reader, long) for _ in range(5))[2]
    print(f"{len(long):,} characters take {median:.0f} ms of CPU")


if __name__ == "__main__":
    main()
