"""The command that fetches past radiographs from the PACS."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cxr_cli.existing_site import open_existing_site
from cxr_cli.progress import progress_bar
from cxr_cli.site import ConfigFile, actor

if TYPE_CHECKING:
    from cxr_node.backfill.run import Tally


def _day(name: str, text: str) -> Any:
    return typer.Option(name, formats=["%Y-%m-%d", "%Y%m%d"], metavar="YYYY-MM-DD", help=text)


def backfill(
    first: Annotated[datetime, _day("--from", "The first study date.")],
    last: Annotated[datetime, _day("--to", "The last study date.")],
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="The destination to query, if several.")
    ] = None,
    description: Annotated[
        str, typer.Option(metavar="PATTERN", help="Only these study descriptions, as '*CHEST*'.")
    ] = "",
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many studies.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and fetch nothing.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Also what earlier runs did.")] = False,
    config: ConfigFile = None,
) -> None:
    """Fetch past chest radiographs into the running node. No results are sent for them."""
    if last < first:
        raise typer.BadParameter("is before --from", param_hint="--to")
    if len(description) > 64 or "\\" in description:
        raise typer.BadParameter(
            "is one pattern of up to 64 characters", param_hint="--description"
        )
    settings, store = open_existing_site(config)
    from cxr_node.backfill.run import Backfill, Request, source_named

    request = Request(first.date(), last.date(), description, limit, dry_run, again)
    job = Backfill(settings, store, source_named(settings, source), request)
    try:
        with progress_bar("Days") as progress:
            job.run(actor(), progress)
    finally:
        typer.echo(_summary(job.tally, dry_run))
    if job.tally.failed or job.tally.incomplete_days:
        raise typer.Exit(1)


def _summary(tally: Tally, dry_run: bool) -> str:
    counts = {
        "studies to fetch" if dry_run else "studies fetched": tally.fetched,
        "images": tally.images,
        "done by an earlier run": tally.done_before,
        "with no frontal chest": tally.not_chests,
        "failed, to be tried again by the next run": tally.failed,
        "days that the PACS did not list in full": tally.incomplete_days,
    }
    lines = [f"{name}: {count}" for name, count in counts.items()]
    return "\n".join([lines[0], *(line for line in lines[1:] if not line.endswith(": 0"))])
