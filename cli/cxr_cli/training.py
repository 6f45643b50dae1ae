"""`cxr-triage train`."""

import sys
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cxr_cli.existing_site import open_existing_site
from cxr_cli.progress import progress_bar
from cxr_cli.site import ConfigFile, Data, actor
from cxr_node.faults import SetupError

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from cxr_models.examples import Example
    from cxr_models.training.options import Progress, TrainingOptions


class Model(StrEnum):
    CRESNEXT = "cresnext"
    TWOSCALE = "twoscale"
    FOCUSCOVID = "focuscovid"
    INASNET = "inasnet"


def train(
    data: Data = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For the new version. [default: the node's registry]"),
    ] = None,
    fine_tune: Annotated[
        bool,
        typer.Option(
            "--fine-tune/--from-scratch", help="Start from the active, or shipped, version."
        ),
    ] = True,
    recipe: Annotated[
        Literal["default", "paper"], typer.Option(help="Ours, or each paper's own.")
    ] = "default",
    model: Annotated[
        list[Model] | None, typer.Option(help="Train only this one. May be repeated.")
    ] = None,
    classes: Annotated[
        int | None,
        typer.Option(
            min=2, max=3, help="With 2, no kind of opacity is told apart. From scratch only."
        ),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="For each model. [default: the recipe's]")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0.01, help="For all models together, in place of epochs.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Cross-validate from scratch, and keep no version.")
    ] = None,
    pretrained: Annotated[
        bool, typer.Option(help="From scratch, download pretrained weights and use a teacher.")
    ] = True,
    sensitivity: Annotated[
        float, typer.Option(min=0.5, max=1, help="What the flag threshold aims at.")
    ] = 0.9,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1)] = 0,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    config: ConfigFile = None,
) -> None:
    """Train a model version. The same command, run again, resumes after an interruption."""
    from cxr_worker.versions import retraining

    if not retraining.can_train():
        raise SetupError(retraining.HOW_TO_INSTALL)
    if out is None and (folds or (data and not config)):
        raise SetupError("say where to write with --out DIR")
    from cxr_models.training.catalogue import CATALOGUE
    from cxr_models.training.options import Recipe, TrainingError, TrainingOptions
    from cxr_models.version import ModelVersion
    from cxr_node.logs import configure_logging
    from cxr_worker.versions.datasets import examples_in, labelled_cases, with_catalogue
    from cxr_worker.versions.registry import Registry

    configure_logging()
    if config or data is None:
        retraining.give_way_to_triage()
        settings, store = open_existing_site(config)
        parent = Registry(settings, store).active()
    else:
        parent = ModelVersion.shipped()
    tuning, held = fine_tune and not folds, parent.manifest
    # The third class is the one finding that is a kind of another.
    has_classes = 2 + any(finding.parent for finding in held.findings)
    if tuning and classes not in (None, has_classes):
        raise SetupError(f"version {parent.id} does not have {classes} classes; add --from-scratch")
    kinds = (has_classes if tuning else classes) != 2
    examples = examples_in(data, with_catalogue(held.findings)) if data else labelled_cases(store)
    names = model or (held.networks if tuning else list(Model))
    try:
        options = TrainingOptions(
            recipe=Recipe(recipe),
            epochs=epochs,
            minutes=minutes,
            seed=seed,
            findings=tuple(finding for finding in CATALOGUE if kinds or not finding.parent),
            parent=parent if tuning else None,
            models=tuple(each.value for each in Model if each in names),
            device=device,
            pretrained=pretrained,
            sensitivity=sensitivity,
        )
    except TrainingError as error:
        raise SetupError(str(error)) from error
    with _shown_progress() as progress:
        if out and folds:
            return _cross_validate(examples, out, options, folds, progress)
        if out:
            version = retraining.train_version(examples, out.resolve(), options, progress)
        else:
            version = retraining.train_at_site(
                settings, store, "command", examples, options, actor=actor(), progress=progress
            )
    typer.echo(f"Trained version {version.id} in {version.folder}, with these figures on val:")
    for name, value in version.manifest.metrics.items():
        typer.echo(f"  {name}: {round(value, 3):g}")
    return None


@contextmanager
def _shown_progress() -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal. Elsewhere, as under nohup, a line at each tenth of each stage."""
    shown: set[tuple[str, int]] = set()
    with progress_bar("Training") as advance:

        def progress(state: Progress) -> None:
            if state.note:
                typer.echo(state.note, err=True)
            loss = f", loss {state.loss:.3f}" if state.loss else ""
            advance(state.done, 1, state.stage + loss)
            if (
                not sys.stderr.isatty()
                and (step := (state.stage, int(state.done * 10))) not in shown
            ):
                shown.add(step)
                typer.echo(f"{state.stage}: {state.done:.0%}{loss}", err=True)

        yield progress


def _cross_validate(
    examples: Sequence[Example],
    out: Path,
    options: TrainingOptions,
    folds: int,
    progress: Callable[[Progress], None],
) -> None:
    from cxr_models.training.folds import cross_validate
    from cxr_models.training.options import TrainingError
    from cxr_worker.versions.datasets import load_picture

    try:
        result = cross_validate(examples, load_picture, out, options, folds, progress)
    except TrainingError as error:
        raise SetupError(str(error)) from error
    for name, accuracies in result.accuracy.items():
        balanced = mean(result.balanced_accuracy[name])
        typer.echo(f"{name:11} accuracy {mean(accuracies):.3f}, balanced {balanced:.3f}")
