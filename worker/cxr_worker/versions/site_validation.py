"""Validating a registered version at a site, beside the active one, and recording the verdict."""

import uuid
from collections.abc import Callable, Sequence

from pydantic_core import to_jsonable_python

from cxr_models.examples import Example
from cxr_models.reader import Reader
from cxr_models.validation import CannotValidate, Validation, validate, write_report
from cxr_node.faults import SetupError
from cxr_node.settings import Settings
from cxr_node.store import Store, audit, policies
from cxr_node.store.tables import ValidationRecord, now
from cxr_worker.versions.datasets import case_names, load_picture
from cxr_worker.versions.registry import Registry, thresholds_for


def validate_at_site(
    settings: Settings,
    store: Store,
    version_id: str | None,
    examples: Sequence[Example],
    *,
    prevalence: float,
    actor: str,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[Validation, ValidationRecord]:
    """Validate a candidate or, with None, the active version at the site's own thresholds."""
    registry = Registry(settings, store)
    with store.db.read() as session:
        policy = policies.current(session)
    active = registry.open(policy.model_version)
    in_force = policy.thresholds
    reader, baseline = Reader(active), None
    if version_id not in (None, active.id):
        reader, baseline = Reader(registry.open(str(version_id))), reader
    thresholds = thresholds_for(reader.version, in_force) if baseline else in_force
    try:
        validation = validate(
            examples,
            load_picture,
            reader,
            thresholds=thresholds,
            baseline=baseline,
            baseline_thresholds=in_force,
            prevalence=prevalence,
            names=case_names(store),
            progress=progress,
        )
    except CannotValidate as error:
        raise SetupError(str(error)) from error
    folder = f"validations/{now():%Y-%m-%d}-{reader.version.id}-{uuid.uuid4().hex[:8]}"
    (settings.data_dir / "validations").mkdir(mode=0o700, exist_ok=True)
    write_report(validation, settings.data_dir / folder)
    comparison, sample = validation.comparison, validation.sample
    fields = {
        "model_version": reader.version.id,
        "baseline_version": active.id if baseline else None,
        "thresholds": thresholds,
        "baseline_thresholds": in_force if baseline else None,
        "passed": bool(comparison and comparison.passed),
        "summary": comparison.summary
        if comparison
        else f"{sample.images} images of {sample.patients} patients",
        "folder": folder,
    }
    with store.db.write() as session:
        session.add(record := ValidationRecord(**fields))
        audit.record(session, actor, "validated", **to_jsonable_python(fields))
    return validation, record
