"""`cxr-triage models`: the node's registry of versions."""

from pathlib import Path
from typing import Annotated

import typer

from cxr_cli.existing_site import open_existing_site
from cxr_cli.site import ConfigFile, actor

app = typer.Typer(
    help="List, add, promote and roll back model versions.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def _stated(reason: str) -> str:
    if not reason.strip():
        raise typer.BadParameter("is empty")
    return reason


Reason = Annotated[str, typer.Option(help="Why, for the audit trail.", callback=_stated)]


@app.command("list")
def list_versions(config: ConfigFile = None) -> None:
    """Show each version, and whether it may be promoted."""
    from cxr_worker.versions.registry import Registry, obstacle_to_promotion

    settings, store = open_existing_site(config)
    registry = Registry(settings, store)
    active = registry.active().id
    with store.db.read() as session:
        for version_id in registry.ids():
            obstacle = obstacle_to_promotion(session, version_id)
            state = f"not promotable: {obstacle}" if obstacle else "validated; may be promoted"
            typer.echo(f"{version_id}  {'active' if version_id == active else state}")


@app.command()
def add(
    source: Annotated[
        Path, typer.Argument(help="A version's folder, or the TOML file of a network of your own.")
    ],
    config: ConfigFile = None,
) -> None:
    """Register a candidate: a version trained elsewhere, or the active one plus your network."""
    from cxr_node.store import policies
    from cxr_worker.analysis.files import open_version, with_own_models
    from cxr_worker.versions.registry import Registry

    settings, store = open_existing_site(config)
    registry = Registry(settings, store)
    if source.is_dir() or source.suffix.lower() != ".toml":
        typer.echo(registry.add(open_version(source), actor()).id)
        return
    with store.db.read() as session:
        policy = policies.current(session)
    active = registry.open(policy.model_version)
    with with_own_models(active, [source], policy.thresholds) as candidate:
        typer.echo(registry.add(candidate, actor()).id)


@app.command()
def tensorrt(
    repository: Annotated[Path, typer.Argument(help="The project's triton_repo folder.")],
) -> None:
    """Add float graphs and configs for TensorRT at FP16 to Triton's repository."""
    from cxr_worker.inference.triton_config import add_tensorrt

    add_tensorrt(repository)
    typer.echo("start tritonserver with --model-config-name=tensorrt")


@app.command()
def promote(version: str, reason: Reason, config: ConfigFile = None) -> None:
    """Make a validated version active, from the next image on."""
    from cxr_worker.versions.registry import Registry

    Registry(*open_existing_site(config)).promote(version, actor(), reason)
    typer.echo(f"{version} is active")


@app.command()
def rollback(reason: Reason, config: ConfigFile = None) -> None:
    """Return to the version, and thresholds, from before the last promotion."""
    from cxr_worker.versions.registry import Registry

    typer.echo(f"{Registry(*open_existing_site(config)).roll_back(actor(), reason)} is active")
