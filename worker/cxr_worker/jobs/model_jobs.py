"""Training and validation as rows in the database, which a separate process takes one at a time."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_models.training.options import MODEL_NAMES, TrainingError, TrainingOptions
from cxr_models.version import ModelVersion
from cxr_node.faults import SetupError
from cxr_node.settings import Settings
from cxr_node.store import Store, audit
from cxr_node.store.admin_tables import JobKind, JobState, ModelJob, ModelJobEvent
from cxr_node.store.tables import now
from cxr_worker.monitoring import health
from cxr_worker.versions import retraining
from cxr_worker.versions.registry import Registry

UNFINISHED = (JobState.QUEUED, JobState.RUNNING, JobState.CANCELLING)


class _Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: str | None = None  #: to fine-tune or to validate; the active one by default
    dataset: str | None = None  #: a name in web.datasets_dir; the labelled cases by default


class TrainingRequest(_Request):
    models: Annotated[tuple[str, ...], Field(min_length=1)] = MODEL_NAMES
    epochs: Annotated[int, Field(ge=1, le=1000)] | None = None
    sensitivity: Annotated[float, Field(ge=0.5, le=1)] = 0.9

    def options(self, parent: ModelVersion) -> TrainingOptions:
        """How to fine-tune this version, or a SetupError if it cannot be."""
        try:
            return TrainingOptions(
                parent=parent,
                models=tuple(dict.fromkeys(self.models)),
                epochs=self.epochs,
                sensitivity=self.sensitivity,
            )
        except TrainingError as error:
            raise SetupError(str(error)) from error


class ValidationRequest(_Request):
    split: Literal["val", "test"] | None = None
    prevalence: Annotated[float, Field(ge=0.0001, le=0.9999)] = 0.05


def dataset_names(settings: Settings) -> list[str]:
    """The data sets that web.datasets_dir offers."""
    folder = settings.web.datasets_dir
    if folder is None or not folder.is_dir():
        return []
    entries = (each for each in folder.iterdir() if each.is_dir() or each.suffix.lower() == ".csv")
    return sorted(each.name for each in entries if not each.name.startswith("."))


def dataset_path(settings: Settings, name: str) -> Path:
    """Only what the configured folder lists can be named, so no name leads out of it."""
    if settings.web.datasets_dir is None or name not in dataset_names(settings):
        raise SetupError("there is no such data set in web.datasets_dir")
    return settings.web.datasets_dir / name


def obstacle_to_training(settings: Settings, session: Session) -> str | None:
    """Why a training job could not run, or None if it could."""
    if settings.web.run_jobs:
        return None if retraining.can_train() else retraining.HOW_TO_INSTALL
    # Without a trainer the job just waits, but one that cannot train would fail it.
    errors = [beat.error for beat in health.living(session, health.Role.TRAINER)]
    return errors[0] if errors and all(errors) else None


def submit(
    settings: Settings, store: Store, actor: str, request: TrainingRequest | ValidationRequest
) -> ModelJob:
    """Queue a job, unless it cannot run or the same one is unfinished."""
    registry = Registry(settings, store)
    version = registry.open(request.version) if request.version else registry.active()
    if request.dataset is not None:
        dataset_path(settings, request.dataset)
    fields = request.model_dump(mode="json") | {"version": version.id}
    with store.db.write() as session:
        kind = JobKind.VALIDATION
        if isinstance(request, TrainingRequest):
            kind = JobKind.TRAINING
            request.options(version)
            if obstacle := obstacle_to_training(settings, session):
                raise SetupError(obstacle)
        audit.lock(session)
        for other in unfinished(session):
            if (other.kind, other.request) == (kind, fields):
                raise SetupError(f"job {other.id} is doing the same already")
        session.add(job := ModelJob(actor=actor, kind=kind, request=fields))
        session.flush()
        note(session, job, f"Requested by {actor}")
        audit.record(session, actor, f"{kind} requested", job=job.id, **fields)
    return job


def cancel(session: Session, actor: str, job_id: int) -> None:
    """A running job stops when it next reports progress."""
    job = locked(session, job_id)
    if job.state not in (JobState.QUEUED, JobState.RUNNING):
        raise SetupError(f"job {job_id} is {job.state}")
    started, job.state = job.starts > 0, JobState.CANCELLING
    note(session, job, f"Cancelled by {actor}")
    audit.record(session, actor, "cancellation requested", job=job_id)
    if not started:  # Otherwise there are checkpoints, which the runner clears away.
        finish(session, job, JobState.CANCELLED, "Cancelled before it started")


def locked(session: Session, job_id: int) -> ModelJob:
    """A job's row, fresh and locked until the transaction ends."""
    return session.get_one(ModelJob, job_id, with_for_update=True, populate_existing=True)


def finish(session: Session, job: ModelJob, state: JobState, outcome: str) -> None:
    """End a job, in its log and in the audit trail."""
    job.state, job.outcome, job.finished_at = state, outcome, now()
    note(session, job, outcome)
    # Not the outcome: a failure can quote a label file, and so a patient's ID.
    audit.record(session, audit.NODE, f"{job.kind} {state}", job=job.id, version=job.model_version)


def note(session: Session, job: ModelJob, text: str) -> None:
    """Add a line to a job's log."""
    session.add(ModelJobEvent(job_id=job.id, text=text))


def unfinished(session: Session) -> list[ModelJob]:
    """The jobs that wait or run, oldest first."""
    query = select(ModelJob).where(ModelJob.state.in_(UNFINISHED)).order_by(ModelJob.id)
    return list(session.scalars(query))


def latest(session: Session, count: int) -> list[ModelJob]:
    """The newest jobs, newest first."""
    return list(session.scalars(select(ModelJob).order_by(ModelJob.id.desc()).limit(count)))


def events(session: Session, job_id: int) -> list[ModelJobEvent]:
    """A job's log and losses, in order."""
    query = select(ModelJobEvent).filter_by(job_id=job_id).order_by(ModelJobEvent.id)
    return list(session.scalars(query))
