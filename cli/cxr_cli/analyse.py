"""`cxr-triage analyse`: the node's analysis on files, with no server."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_cli.paths import files_in
from cxr_cli.progress import progress_bar

if TYPE_CHECKING:
    from cxr_worker.analysis.outcome import Outcome


def analyse(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="DICOM, PNG or JPEG files, or folders of them."),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON for each file.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each file's report and heatmap here.")
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A trained version, in place of the shipped one."),
    ] = None,
    own_models: Annotated[
        list[Path] | None,
        typer.Option("--with", metavar="TOML", help="Add a network of your own. May be repeated."),
    ] = None,
) -> None:
    """Analyse files. The exit status is 1 if any could not be read."""
    from cxr_node.logs import configure_logging
    from cxr_worker.analysis.files import analyse_files, open_version, with_own_models

    configure_logging()
    files = files_in(paths)
    with with_own_models(open_version(model), own_models or ()) as version:
        answers = zip(files, analyse_files(files, version, out), strict=True)
        statuses = _print_lines(answers) if as_json else _print_table(answers, len(files))
    raise typer.Exit(1 if "failed" in statuses else 0)


def _print_lines(answers: Iterable[tuple[Path, Outcome]]) -> set[str]:
    statuses = set[str]()
    for file, outcome in answers:
        line: dict[str, object] = {"path": str(file), "status": outcome.status}
        if outcome.reading:
            line |= outcome.reading.as_json()
        if outcome.reason:
            line["notes" if outcome.reading else "reason"] = outcome.reason
        print(json.dumps(line), flush=True)
        statuses.add(outcome.status)
    return statuses


def _print_table(answers: Iterable[tuple[Path, Outcome]], count: int) -> set[str]:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from cxr_node.results.wording import DISCLAIMER, headline, percent

    columns = "Result", Column("Finding", no_wrap=True), Column("Score", justify="right"), "Band"
    table = Table(Column("File", overflow="fold"), *columns, box=None, pad_edge=False)
    statuses, version = set[str](), None
    with progress_bar("Analysing") as advance:
        for done, (file, outcome) in enumerate(answers, 1):
            path = Text(str(file).encode(errors="replace").decode())
            if reading := outcome.reading:
                version = reading.version_id
                rows = [
                    [
                        Text(cell, "bold" if each.flagged else "")
                        for cell in (each.finding.title, percent(each.score), each.band)
                    ]
                    for each in reading.found_first
                ]
                result = Text(headline(reading), "bold red" if reading.flagged else "")
                table.add_row(path, result, *map(Text("\n").join, zip(*rows, strict=True)))
            else:
                table.add_row(
                    path, Text(f"{outcome.status.capitalize()}: {outcome.reason}", "yellow")
                )
            statuses.add(outcome.status)
            advance(done, count)
    console = Console(width=None if sys.stdout.isatty() else 1000)
    console.print(table)
    if version:
        console.print(Text(f"Model version {version}. {DISCLAIMER}", "dim"))
    return statuses
