"""The process that runs one model job and exits, which gives its memory back."""

import logging
import pickle
import shutil
import signal
import sys
import time
from collections.abc import Sequence

from pydantic import TypeAdapter

from cxr_models.examples import Example
from cxr_models.findings import Finding
from cxr_models.training.options import Progress
from cxr_node.faults import SetupError, Unavailable
from cxr_node.logs import configure_logging
from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_node.store.admin_tables import JobKind, JobState, ModelJob, ModelJobEvent
from cxr_worker.jobs import model_jobs
from cxr_worker.jobs.model_jobs import TrainingRequest, ValidationRequest
from cxr_worker.jobs.supervisor import sole_runner
from cxr_worker.versions import datasets, retraining
from cxr_worker.versions.registry import Registry
from cxr_worker.versions.retraining import work_folder

log = logging.getLogger("cxr_worker.jobs.model_jobs")

_MOST_STARTS = 5
_REPORT_SECONDS = 1
_CURVE_POINTS = 100
_EXAMPLES = TypeAdapter(list[Example])


class _Cancelled(BaseException):
    """Not an Exception, so that no handler of bad images on the way out takes it for one."""


class _Run:
    def __init__(self, settings: Settings, store: Store, job: ModelJob) -> None:
        self._settings, self._store, self._job = settings, store, job
        self._name = f"job-{job.id}"
        self._stage, self._reported_at = "", 0.0
        self._plotted, self._losses = 0.0, list[float]()

    def to_the_end(self) -> None:
        state, made = JobState.FAILED, dict[str, object]()
        try:
            self._start()
            work = self._train if self._job.kind is JobKind.TRAINING else self._validate
            outcome, made = work()
            state = JobState.DONE
        except _Cancelled:
            state, outcome = JobState.CANCELLED, "Stopped, and nothing was kept"
        except SetupError as error:
            outcome = str(error)
        except OSError as error:
            outcome = f"storage: {error.strerror}"
        except SystemExit:
            self._put_back()
            raise
        except Unavailable:
            raise  # The next runner resumes it.
        except Exception as error:
            log.exception("job %d failed", self._job.id)
            outcome = f"internal error ({type(error).__name__}); the server's log has more"
        with self._store.db.write() as session:
            job = model_jobs.locked(session, self._job.id)
            for name, value in made.items():
                setattr(job, name, value)
            model_jobs.finish(session, job, state, outcome)
        for path in work_folder(self._settings).glob(f"{self._name}.*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _start(self) -> None:
        with self._store.db.write() as session:
            job = model_jobs.locked(session, self._job.id)
            if job.state not in (JobState.QUEUED, JobState.RUNNING):
                raise _Cancelled
            if job.starts >= _MOST_STARTS:
                raise SetupError(f"it was killed {job.starts} times; is there enough memory?")
            model_jobs.note(session, job, "Resumed" if job.starts else "Started")
            job.state, job.starts = JobState.RUNNING, job.starts + 1

    def _put_back(self) -> None:
        with self._store.db.write() as session:
            job = model_jobs.locked(session, self._job.id)
            if job.state is JobState.RUNNING:
                job.state, job.starts = JobState.QUEUED, 1  # An orderly stop is no crash.
                model_jobs.note(session, job, "Interrupted by a shutdown")

    def _train(self) -> tuple[str, dict[str, object]]:
        request = TrainingRequest.model_validate(self._job.request)
        parent = Registry(self._settings, self._store).open(request.version or "")
        version = retraining.train_at_site(
            self._settings,
            self._store,
            self._name,
            self._examples(request.dataset, datasets.with_catalogue(parent.manifest.findings)),
            request.options(parent),
            actor=self._job.actor,
            progress=self._report,
        )
        return f"Trained version {version.id}", {"model_version": version.id}

    def _validate(self) -> tuple[str, dict[str, object]]:
        from cxr_worker.versions.site_validation import (
            validate_at_site,  # scikit-learn is slow to load.
        )

        request = ValidationRequest.model_validate(self._job.request)
        findings = Registry(self._settings, self._store).findings(request.version or "")
        _, record = validate_at_site(
            self._settings,
            self._store,
            request.version,
            self._examples(request.dataset, findings, request.split),
            prevalence=request.prevalence,
            actor=self._job.actor,
            progress=lambda done, total: self._report(Progress("scoring images", done / total)),
        )
        return record.summary, {"model_version": record.model_version, "validation_id": record.id}

    def _examples(
        self, dataset: str | None, findings: Sequence[Finding], split: str | None = None
    ) -> list[Example]:
        """As they were at the first start: checkpoints are good only for the same labels."""
        # Not examples.json, where a job that release 0.1.0 began has a list of another form.
        frozen = work_folder(self._settings) / f"{self._name}.labels.json"
        if frozen.exists():
            return _EXAMPLES.validate_json(frozen.read_bytes())
        self._report(Progress("listing images", 0))
        if dataset is None:
            examples = datasets.labelled_cases(self._store, split)
        else:
            path = model_jobs.dataset_path(self._settings, dataset)
            examples = datasets.examples_in(path, findings, split)
        draft = frozen.with_suffix(".draft")
        draft.write_bytes(_EXAMPLES.dump_json(examples))
        draft.rename(frozen)
        with self._store.db.write(durable=False) as session:
            model_jobs.note(session, self._job, f"{len(examples):,} labelled images")
        return examples

    def _report(self, progress: Progress) -> None:
        if begun := progress.stage != self._stage:
            self._stage, self._plotted, self._losses = progress.stage, 0, []
        if progress.loss is not None:
            self._losses.append(progress.loss)
        plot = bool(self._losses) and progress.done - self._plotted >= 1 / _CURVE_POINTS
        due = begun or plot or progress.note
        if not (due or time.monotonic() - self._reported_at >= _REPORT_SECONDS):
            return
        self._reported_at = time.monotonic()
        with self._store.db.write(durable=False) as session:
            job = model_jobs.locked(session, self._job.id)
            if job.state is JobState.CANCELLING:
                raise _Cancelled
            job.stage, job.done = progress.stage, progress.done
            if progress.note:
                model_jobs.note(session, job, progress.note)
            if begun:
                model_jobs.note(session, job, progress.stage.capitalize())
            if plot:
                loss = sum(self._losses) / len(self._losses)
                session.add(ModelJobEvent(job_id=job.id, text=job.stage, done=job.done, loss=loss))
                self._plotted, self._losses = progress.done, []


def run_next(settings: Settings, store: Store) -> None:
    """Whoever holds the lock knows that a job marked as running has lost its runner."""
    with sole_runner(settings) as alone, store.db.read() as session:
        waiting = model_jobs.unfinished(session) if alone else []
        session.close()
        if waiting:
            _Run(settings, store, waiting[0]).to_the_end()


if __name__ == "__main__":
    retraining.give_way_to_triage()
    configure_logging()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    site: Settings = pickle.load(sys.stdin.buffer)
    run_next(site, Store.open(site))
