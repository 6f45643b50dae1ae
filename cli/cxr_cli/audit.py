"""`cxr-triage audit`."""

import re
from typing import Annotated

import typer

from cxr_cli.existing_site import existing_settings
from cxr_cli.site import ConfigFile
from cxr_node.faults import SetupError

app = typer.Typer(help="Check the audit trail.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def verify(
    anchor: Annotated[
        str | None,
        typer.Option(help="What an earlier run printed. It exposes a trail rewritten whole."),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Exit with 1 if an entry was altered or removed. Changes nothing."""
    from cxr_node.store import audit_chain
    from cxr_node.store.database import Database

    parts = re.fullmatch(r"([0-9]{1,18}):([0-9a-f]{64})", anchor or "")
    if anchor and not parts:
        raise SetupError("an anchor is a number, a colon and 64 hexadecimal digits")
    kept = audit_chain.Anchor(int(parts[1]), parts[2]) if parts else None
    try:
        end = audit_chain.verify(Database(existing_settings(config)), kept)
    except audit_chain.BrokenChain as fault:
        raise SetupError(f"the audit trail has been tampered with: {fault}") from fault
    typer.echo(f"all {end.length:,} entries are intact\nanchor: {end}")
