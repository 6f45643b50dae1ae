"""Training and validation jobs: restarts, cancelling, failing, and a node that cannot train."""

from contextlib import suppress

import numpy as np
import psutil
import pytest

from cxr_admin_ui.web import formats
from cxr_models.training.options import MODEL_NAMES
from cxr_node.status import Status
from cxr_node.store import integrity
from cxr_node.store.admin_tables import JobState, ModelJob, ModelJobEvent
from cxr_node.store.tables import ValidationRecord
from cxr_worker.jobs.runner import run_next
from cxr_worker.versions import datasets, retraining
from tests.support.cases import add_case
from tests.support.cohort import write_cohort
from tests.support.processes import wait_until
from tests.support.radiographs import chest_pixels, file_bytes, radiograph
from tests.ui.browser import with_its_jobs
from tests.ui.client import Web, words


def with_a_dataset(web):
    write_cohort(web.site.folder / "sets" / "ours", range(4))
    web.site.configure(web={"datasets_dir": web.site.folder / "sets"})
    return Web(web.site)


def test_a_job_is_resumed_if_killed_and_carries_on_without_the_web_server(web):
    web = with_a_dataset(web)
    site, program = web.site, web.program()
    assert program.post("/api/jobs/validation", json={"dataset": "ours"}).status_code == 202

    def job():
        return site.rows(ModelJob)[0]

    with with_its_jobs(site.process("web")):
        wait_until(lambda: job().starts == 1, "the job to start")
    assert job().state is JobState.RUNNING
    with site.process("web") as server:
        wait_until(lambda: job().starts == 2, "the job to resume")
        (runner,) = psutil.Process(server.popen.pid).children()
    try:
        wait_until(lambda: job().finished_at, "the job to end", 400)
    finally:
        with suppress(psutil.NoSuchProcess):
            runner.kill()
    assert (job().state, job().outcome) == (JobState.DONE, "4 images of 4 patients")
    assert "Resumed" in [event.text for event in site.rows(ModelJobEvent)]
    assert program.get(f"/models/reports/{job().validation_id}.json").json["sample"]["images"] == 4
    measured_at = formats.threshold(web.policy.thresholds["pneumonia"].flag)
    change = {"replaces": web.policy.id, "flag_threshold": 0.0123, "reason": "Since then"}
    program.post("/api/policy", json=change)
    page = words(program.get("/models"))
    assert "Measured on ours : 4 images" in page
    assert f"1.23% 4 networks {measured_at} Differs 2, 2" in page


def test_a_waiting_job_and_a_running_one_can_be_cancelled(web, monkeypatch):
    web = with_a_dataset(web)
    web.add_cases([{"label": "normal"}])
    admin, read = web.user("admin"), datasets.examples_in
    admin.submit("/jobs/validation", dataset="ours")
    assert "Job 1 is doing the same" in words(admin.submit("/jobs/validation", dataset="ours"))
    assert "Waiting for job 1" in words(admin.submit("/jobs/validation"))
    assert "Cancelled before it started" in words(admin.submit("/jobs/2/cancel"))

    def cancel_meanwhile(*arguments):
        assert "Cancelling" in words(admin.submit("/jobs/1/cancel"))
        return read(*arguments)

    monkeypatch.setattr(datasets, "examples_in", cancel_meanwhile)
    run_next(web.site.settings, web.site.store)
    assert [job.state for job in web.site.rows(ModelJob)] == [JobState.CANCELLED] * 2
    assert not web.site.rows(ValidationRecord)
    assert not list(web.site.settings.data_dir.glob(".training/job-*"))


def test_a_job_that_fails_says_why(web):
    admin = web.user("admin")
    assert "The node has no labelled cases" in words(admin.submit("/jobs/validation"))
    assert not web.site.rows(ModelJob)
    web.add_cases([{"label": "normal"}])  # Whose image is gone.
    admin.submit("/jobs/validation")
    run_next(web.site.settings, web.site.store)
    assert "The node has no labelled cases" in words(admin.get("/jobs/1"))
    assert "The last validation failed" in words(admin.get("/"))


def test_only_listed_data_sets_and_versions_can_be_named(web):
    program = with_a_dataset(web).program()
    for name in ("..", "ours/normal", str(web.site.folder / "sets" / "ours")):
        for key in ("dataset", "version"):
            assert program.post("/api/jobs/validation", json={key: name}).status_code == 409
    assert program.get("/api/models").json["datasets"] == ["ours"]
    assert not web.site.rows(ModelJob)


def test_the_api_trains_every_model_by_default_but_a_form_needs_one_ticked(web):
    web.add_cases([{"label": "normal"}])
    assert "Models needs at least 1 chosen." in words(web.user("admin").submit("/jobs/training"))
    assert web.program().post("/api/jobs/training").json["request"]["models"] == list(MODEL_NAMES)


def add_labelled_image(store, **fields):
    content = file_bytes(radiograph())
    after_meta = content[144 + int.from_bytes(content[140:144], "little") :]  # PS3.10 7.1
    stored = {"content": content, "content_hash": integrity.hash_of(after_meta)}
    add_case(store, labels={"pneumonia": "absent"}, **stored, **fields)


def test_only_labelled_cases_that_can_be_read_are_used(web):
    store = web.site.store
    for status in (Status.ANALYSED, Status.FAILED, Status.QUARANTINED):
        add_labelled_image(store, status=status, patient_id=status)
    assert [example.patient for example in datasets.labelled_cases(store)] == [Status.ANALYSED]


@pytest.mark.parametrize(
    ("move", "directions"), [(np.fliplr, "RF"), (np.rot90, "FR"), (np.asarray, "LH")]
)
def test_a_labelled_image_is_set_upright_unless_its_header_is_wrong(tmp_path, move, directions):
    plain, moved = tmp_path / "plain.dcm", tmp_path / "moved.dcm"
    plain.write_bytes(file_bytes(radiograph()))
    moved.write_bytes(
        file_bytes(radiograph(move(chest_pixels()), PatientOrientation=[*directions]))
    )
    np.testing.assert_array_equal(datasets.load_picture(moved), datasets.load_picture(plain))


def test_a_job_that_the_first_release_began_is_finished(web):
    add_labelled_image(web.site.store, patient_id="P0")
    web.program().post("/api/jobs/validation", json={})
    begun = retraining.work_folder(web.site.settings) / "job-1.examples.json"
    begun.write_text('[{"path": "a.dcm", "label": "normal", "patient": "P0"}]')
    run_next(web.site.settings, web.site.store)
    assert [job.state for job in web.site.rows(ModelJob)] == [JobState.DONE]
    assert not begun.exists()


def test_the_command_validates_only_the_named_split_of_the_labelled_cases(web):
    add_labelled_image(web.site.store, patient_id="P0")
    (example,) = datasets.labelled_cases(web.site.store)
    assert datasets.case_names(web.site.store) == {example.path: "case 1"}
    other = "val" if example.split == "test" else "test"
    assert f"in the split '{other}'" in web.site.cli("validate", "--split", other).stderr


def test_without_the_train_extra_the_page_says_how_to_install_it(web, monkeypatch):
    web.add_cases([{"label": "normal"}])
    monkeypatch.setattr(retraining, "can_train", lambda: False)
    page = words(web.user("admin").get("/models"))
    assert ("pip install" in page, "Start retraining" in page) == (True, False)
    assert "[train]" in web.program().post("/api/jobs/training", json={}).json["error"]
