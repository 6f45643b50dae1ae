"""Model versions side by side, their validation reports, promotion and rollback."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from flask import Blueprint, abort, flash, json, redirect, render_template, send_file, url_for
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_admin_ui.cases.case_index import LABELS
from cxr_admin_ui.monitoring import figures
from cxr_admin_ui.site import found, site
from cxr_admin_ui.web.access import for_admins, for_reviewers, for_viewers, visitor
from cxr_admin_ui.web.inputs import Reasoned, Words
from cxr_models.version import MANIFEST, Manifest
from cxr_node.store import audit, policies
from cxr_node.store.tables import ValidationRecord
from cxr_worker.jobs import model_jobs
from cxr_worker.monitoring import health
from cxr_worker.versions.registry import obstacle_to_promotion, rollback_target

blueprint = Blueprint("models", __name__, url_prefix="/models")

# The report is one file, with its styles and pictures inside it and no script.
_REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)


class Rollback(Reasoned):
    withdraws: Words  #: the active version, so that a repeated request goes no further back


@dataclass(frozen=True)
class Version:
    id: str
    added: datetime
    manifest: Manifest | None  #: None if it is damaged
    active: bool
    obstacle: str | None  #: to its promotion
    validation: ValidationRecord | None


def versions(session: Session) -> list[Version]:
    """The active one, then the others from the newest."""
    active, listed = policies.current(session).model_version, []
    for name in reversed(site.registry.ids()):
        folder = site.settings.data_dir / "models" / name
        validations = select(ValidationRecord).filter_by(model_version=name)
        listed.append(
            Version(
                name,
                datetime.fromtimestamp(folder.stat().st_mtime, UTC),
                _manifest(folder),
                name == active,
                obstacle_to_promotion(session, name),
                session.scalar(validations.order_by(ValidationRecord.id.desc()).limit(1)),
            )
        )
    return sorted(listed, key=lambda version: not version.active)


@blueprint.get("")
@for_viewers
def index() -> str:
    settings, facts = site.settings, site.index.facts()
    reviewed = facts[facts.label > 0]
    with site.db.read() as session:
        listed = versions(session)
        trainers = health.living(session, health.Role.TRAINER)
        return render_template(
            "models.html",
            versions=listed,
            validated={each.id: _latest_figures(session, each.id) for each in listed},
            in_service={
                each.id: figures.tally(reviewed[reviewed.version == site.index.place(each.id)])
                for each in listed
            },
            labels={
                name: int(np.count_nonzero(reviewed.label == code))
                for name, code in LABELS.items()
                if name
            },
            rollback=rollback_target(session),
            jobs=model_jobs.latest(session, 15),
            datasets=model_jobs.dataset_names(settings),
            cannot_train=model_jobs.obstacle_to_training(settings, session),
            no_trainer=not (settings.web.run_jobs or trainers),
        )


@blueprint.get("/reports/<int:validation_id>.<any(html, json):form>")
@for_reviewers
def report(validation_id: int, form: str) -> ResponseReturnValue:
    with site.db.write() as session:
        folder = site.settings.data_dir / found(session, ValidationRecord, validation_id).folder
        if not (file := folder / f"report.{form}").is_file():
            abort(404, "The report's file is no longer in data_dir.")
        audit.record(session, visitor.actor, "report viewed", validation=validation_id)
    response = send_file(file)
    response.headers.update(
        {"Content-Security-Policy": _REPORT_POLICY, "Cache-Control": "no-store"}
    )
    return response


@blueprint.post("/<version_id>/promote")
@for_admins
def promote(version_id: str) -> ResponseReturnValue:
    site.registry.promote(version_id, visitor.actor, Reasoned.read().reason)
    flash(f"Version {version_id} is active, from the next image on.")
    return redirect(url_for(".index"))


@blueprint.post("/rollback")
@for_admins
def roll_back() -> ResponseReturnValue:
    flash(f"Version {withdraw(Rollback.read())} is active again.")
    return redirect(url_for(".index"))


def withdraw(wanted: Rollback) -> str:
    return site.registry.roll_back(visitor.actor, wanted.reason, wanted.withdraws)


def _manifest(folder: Path) -> Manifest | None:
    """Without the checksums of the graphs, which promotion checks and which take a while."""
    try:
        return Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except OSError, ValidationError:
        return None


def _latest_figures(session: Session, version: str) -> dict[str, Any] | None:
    """From the last validation that it took part in, as the candidate or as the baseline."""
    table = ValidationRecord
    took_part = (table.model_version == version) | (table.baseline_version == version)
    record = session.scalar(select(table).where(took_part).order_by(table.id.desc()).limit(1))
    if record is None:
        return None
    found = _headline(site.settings.data_dir / record.folder, record.model_version != version)
    return found and found | {"record": record}


@lru_cache(maxsize=64)
def _headline(folder: Path, of_baseline: bool) -> dict[str, Any] | None:
    """Read as plain JSON, since its schema would bring scikit-learn into the web server."""
    try:
        whole = json.loads((folder / "report.json").read_bytes())
    except OSError, ValueError:
        return None
    if of_baseline:
        return {"sample": whole["comparison"]["sample"], **whole["comparison"]["baseline"]}
    return {"sample": whole["sample"], **whole["ensemble"]["figures"]}
