"""The command line. Each command imports what it needs when it runs, which keeps start-up short."""

import os
import sys
from typing import Annotated

import typer

from cxr_cli import (
    analyse,
    audit,
    backfill,
    labels,
    models,
    run,
    trainer,
    training,
    users,
    validation,
)
from cxr_cli.memory import reuse_large_buffers
from cxr_node.faults import SetupError, Unavailable

app = typer.Typer(
    help="Chest X-ray triage for a PACS. Not a cleared medical device.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They print local variables, and so patients' names.
)
for command in (
    run.serve,
    run.listen,
    run.work,
    run.web,
    trainer.trainer,
    run.doctor,
    run.health,
    run.backup,
    backfill.backfill,
    analyse.analyse,
    training.train,
    validation.validate,
):
    app.command()(command)
app.add_typer(models.app, name="models")
app.add_typer(labels.app, name="labels")
app.add_typer(users.app, name="users")
app.add_typer(audit.app, name="audit")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"cxr-triage {version('cxr-triage')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the release and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run the command line, and turn each expected failure into one line."""
    # Their arrays are small, and their idle threads would spin on the cores that the models need.
    for pool in ("OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(pool, "1")
    reuse_large_buffers()
    try:
        app(prog_name="cxr-triage")
    except (SetupError, Unavailable) as error:
        sys.exit(f"cxr-triage: {error}")
    except OSError as error:
        sys.exit(
            f"cxr-triage: {error.filename}: {error.strerror}"
            if error.filename
            else f"cxr-triage: {error}"
        )
