"""A site fine-tunes, validates, promotes under load and rolls back."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby

import pytest

from cxr_models.version import ModelVersion
from cxr_node.store.tables import Case
from cxr_worker.versions.datasets import labelled_cases
from cxr_worker.versions.registry import Registry
from tests.faults.burst import assert_settled
from tests.support.cases import add_case
from tests.support.cohort import made_to_pass, write_cohort
from tests.support.node import Site
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.support.servers import Triton


def succeeds(run):
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.fixture(scope="module")
def validated(tmp_path_factory):
    """A site with a candidate that it may promote, and that candidate's id."""
    site = Site(folder := tmp_path_factory.mktemp("promotion"))
    taught = write_cohort(folder / "taught", range(12))
    output = succeeds(site.cli("train", taught, "--model", "inasnet", "--epochs", "1"))
    trained = Registry(site.settings, site.store).open(re.search(r"version (\w+)", output)[1])
    assert trained.manifest.parent == ModelVersion.shipped().id
    site.store.db.engine.dispose()
    version, unseen = made_to_pass(trained, folder, range(100, 144))
    candidate = succeeds(site.cli("models", "add", version.folder)).strip()

    refusal = site.cli("models", "promote", candidate, "--reason", "too early")
    assert (refusal.returncode, "has not been validated" in refusal.stderr) == (1, True)
    refusal = site.cli("validate", taught, "--version", candidate)
    assert (refusal.returncode, "trained on" in refusal.stderr) == (1, True)

    assert "44 images of 44 patients" in succeeds(
        site.cli("validate", unseen, "--version", candidate)
    )
    assert f"{candidate}  validated" in succeeds(site.cli("models", "list"))
    return site, candidate


@pytest.mark.parametrize("runtime", ["embedded", "triton"])
def test_promotion_and_rollback_while_studies_arrive(validated, site, pacs, runtime):
    prepared, candidate = validated
    shipped = ModelVersion.shipped().id
    shutil.copytree(prepared.settings.data_dir, site.settings.data_dir)
    images, enough = [], threading.Event()

    def keep_sending():
        while not enough.wait(0.3):
            images.append(radiograph())
            assert send(site.port, images[-1]) == [0x0000]

    def wait_for_two_more_from(version):
        before = len(site.rows(Case, Case.model_version == version))
        wait_until(
            lambda: len(site.rows(Case, Case.model_version == version)) >= before + 2, version
        )

    with ExitStack() as stack:
        if runtime == "triton":
            site.configure(triton_url=stack.enter_context(Triton(site.folder)).url)
        stack.enter_context(site.process())
        sending = stack.enter_context(ThreadPoolExecutor(1)).submit(keep_sending)
        stack.callback(enough.set)
        wait_for_two_more_from(shipped)
        succeeds(site.cli("models", "promote", candidate, "--reason", "validated here"))
        wait_for_two_more_from(candidate)
        assert shipped in succeeds(site.cli("models", "rollback", "--reason", "second thoughts"))
        wait_for_two_more_from(shipped)
        enough.set()
        sending.result()
        assert_settled(site, pacs, images)

    cases = site.rows()
    by_policy = sorted(cases, key=lambda case: case.policy_id)
    assert [version for version, _ in groupby(case.model_version for case in by_policy)] == [
        shipped,
        candidate,
        shipped,
    ]
    # Every image is the same picture, so a version that was mixed with another would show.
    scores = {
        version: [c.pneumonia_score for c in cases if c.model_version == version]
        for version in (shipped, candidate)
    }
    assert all(max(each) - min(each) < 1e-4 for each in scores.values())
    assert scores[shipped][0] != pytest.approx(scores[candidate][0], abs=1e-4)
    for image in images:
        (case,) = (case for case in cases if case.sop_instance_uid == image.SOPInstanceUID)
        assert all(case.model_version in str(result) for result in pacs.results(image))
    assert "no earlier version" in site.cli("models", "rollback", "--reason", "again").stderr


def test_a_labelled_patient_stays_in_one_split_as_cases_are_added(stored_site):
    store = stored_site.store

    def splits():
        return {(example.patient, example.split) for example in labelled_cases(store)}

    def label(numbers):
        for number in numbers:
            add_case(store, image=f"day/{number}.dcm", label="normal", patient_id=f"P{number}")

    add_case(store, patient_id="unlabelled")
    label(range(30))
    before = splits()
    label(range(60))
    assert before < splits()
    assert len(splits()) == 60
    assert {split for _, split in before} == {"train", "val", "test"}
