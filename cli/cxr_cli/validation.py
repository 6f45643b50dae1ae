"""`cxr-triage validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_cli.existing_site import open_existing_site
from cxr_cli.progress import progress_bar
from cxr_cli.site import ConfigFile, Data, actor
from cxr_node.faults import SetupError

if TYPE_CHECKING:
    from cxr_models.validation import Validation


def validate(
    data: Data = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="For report.html and report.json. [default: validation, or data_dir]",
        ),
    ] = None,
    split: Annotated[str | None, typer.Option(help="Use only this split, such as test.")] = None,
    version: Annotated[
        str | None,
        typer.Option(
            help="A version's folder or, with --config, its id. [default: shipped, or active]"
        ),
    ] = None,
    prevalence: Annotated[
        float, typer.Option(min=0.0001, max=0.9999, help="Of each finding, for PPV and NPV.")
    ] = 0.05,
    config: ConfigFile = None,
) -> None:
    """Measure a model version on labelled images.

    With --config it is compared with the node's active version, as promotion requires.
    """
    if out and out.exists() and not out.is_dir():  # Now, and not after an hour of scoring.
        raise SetupError(f"{out} is a file; --out takes a folder")
    if config or data is None:
        from cxr_worker.versions.retraining import give_way_to_triage

        give_way_to_triage()
    from cxr_models import validation as scoring
    from cxr_models.reader import Reader
    from cxr_node.logs import configure_logging
    from cxr_worker.analysis.files import open_version
    from cxr_worker.versions.datasets import examples_in, labelled_cases, load_picture
    from cxr_worker.versions.registry import Registry
    from cxr_worker.versions.site_validation import validate_at_site

    configure_logging()
    with progress_bar("Scoring") as advance:
        if config or data is None:
            settings, store = open_existing_site(config)
            registry = Registry(settings, store)
            findings = (registry.open(version) if version else registry.active()).manifest.findings
            examples = examples_in(data, findings, split) if data else labelled_cases(store, split)
            validation, record = validate_at_site(
                settings,
                store,
                version,
                examples,
                prevalence=prevalence,
                actor=actor(),
                progress=advance,
            )
            report = settings.data_dir / record.folder / "report.html"
        else:
            chosen = open_version(Path(version) if version else None)
            examples = examples_in(data, chosen.manifest.findings, split)
            out, reader = out or Path("validation"), Reader(chosen)
            try:
                validation = scoring.validate(
                    examples, load_picture, reader, prevalence=prevalence, progress=advance
                )
            except scoring.CannotValidate as error:
                raise SetupError(str(error)) from error
    if out:
        report = scoring.write_report(validation, out)
    _summarise(validation)
    typer.echo(f"Report: {report}")


def _summarise(validation: Validation) -> None:
    typer.echo(f"{validation.sample.images} images of {validation.sample.patients} patients")
    for caution in validation.cautions:
        typer.echo(f"Caution: {caution}")
    for results in validation.findings.values():
        counts, figures = results.counts, results.ensemble.figures
        typer.echo(
            f"{results.finding.title}: {counts.present.images} with, {counts.absent.images} without"
        )
        for name, estimate in {
            "AUC": figures.auc,
            "Sensitivity": figures.sensitivity,
            "Specificity": figures.specificity,
        }.items():
            if estimate:
                known = estimate.low is not None and estimate.high is not None
                interval = f" ({estimate.low:.3f} to {estimate.high:.3f})" if known else ""
                typer.echo(f"  {name:12} {estimate.value:.3f}{interval}")
        for caution in results.cautions:
            typer.echo(f"  Caution: {caution}")
    for finding in validation.not_validated:
        typer.echo(f"{finding.title}: not validated, for lack of labels")
    if validation.comparison:
        typer.echo(validation.comparison.summary)
