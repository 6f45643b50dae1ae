"""`cxr-triage analyse`: the node's analysis on files, with no server."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from cxr_cli.progress import progress_bar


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
) -> None:
    """Analyse files. The exit status is 1 if any could not be read."""
    from cxr_node.logs import configure_logging
    from cxr_worker.analysis.files import analyse_files, files_in, open_version

    configure_logging()
    files = files_in(paths)
    answers = analyse_files(files, open_version(model), out)
    statuses = _print_lines(answers) if as_json else _print_table(answers, len(files))
    raise typer.Exit(1 if "failed" in statuses else 0)


def _print_lines(answers: Iterable[dict[str, Any]]) -> set[str]:
    statuses = set()
    for answer in answers:
        print(json.dumps(answer), flush=True)
        statuses.add(answer["status"])
    return statuses


def _print_table(answers: Iterable[dict[str, Any]], count: int) -> set[str]:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from cxr_node.results.verdict import triage_score
    from cxr_node.results.wording import DISCLAIMER, headline, percent

    scores = [Column(name, justify="right") for name in ("Pneumonia score", "COVID-19 score")]
    table = Table(Column("File", overflow="fold"), "Result", *scores, box=None, pad_edge=False)
    statuses, version = set(), None
    with progress_bar("Analysing") as advance:
        for done, answer in enumerate(answers, 1):
            path = Text(answer["path"].encode(errors="replace").decode())
            if answer["status"] == "analysed":
                version = answer["model_version"]
                result = Text(headline(answer["finding"]), "bold red" if answer["flagged"] else "")
                score, covid19 = triage_score(answer["scores"]), answer["scores"]["covid19"]
                table.add_row(path, result, percent(score), percent(covid19) if covid19 else "")
            else:
                table.add_row(
                    path, Text(f"{answer['status'].capitalize()}: {answer['reason']}", "yellow")
                )
            statuses.add(answer["status"])
            advance(done, count)
    console = Console(width=None if sys.stdout.isatty() else 1000)
    console.print(table)
    if version:
        console.print(Text(f"Model version {version}. {DISCLAIMER}", "dim"))
    return statuses
