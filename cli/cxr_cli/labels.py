"""`cxr-triage labels`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from cxr_cli.paths import files_in
from cxr_node.faults import SetupError

app = typer.Typer(help="Read labels from reports.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def read(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Text files of one report each, or folders."),
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one line of JSON for each file.")
    ] = False,
    terms: Annotated[
        list[Path] | None,
        typer.Option(metavar="TOML", help="Add a language or findings. May be repeated."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of reports not in Unicode, such as cp1252.")
    ] = None,
) -> None:
    """Say what each report states of each finding. The exit status is 1 if any is unreadable."""
    from cxr_models import reports

    try:
        reader = reports.ReportReader(terms or ())
        b"test".decode(encoding or "utf-8", errors="replace")
    except (reports.InvalidTerms, LookupError, UnicodeError) as error:
        raise SetupError(str(error)) from error

    failed = False
    for file in files_in(paths):
        labels, refusal = {}, {}
        try:
            labels = reader.read(reports.report_text(file, encoding))
        except reports.UnknownLanguage as error:
            refusal = {"status": "declined", "reason": str(error)}
        except reports.UnreadableReport as error:
            refusal, failed = {"status": "failed", "reason": str(error)}, True
        if as_json:
            line = {
                "path": str(file),
                "labels": {key: label.presence for key, label in labels.items()},
                "sentences": {key: label.sentence for key, label in labels.items()},
            }
            print(json.dumps(line | refusal))
            continue
        rows = [f"  {key:<13} {each.presence:<9}  {each.sentence}" for key, each in labels.items()]
        for row in (str(file), *(rows or [f"  no labels: {refusal.get('reason', 'none stated')}"])):
            # A report must not be able to send the terminal its control codes.
            print("".join(letter if letter.isprintable() else "?" for letter in row))
    raise typer.Exit(1 if failed else 0)
