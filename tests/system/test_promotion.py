"""A site adds its own network, validates it, promotes it under load and rolls back."""

import json
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby

import hl7
import pytest

from cxr_models.version import ModelVersion
from cxr_node.faults import SetupError
from cxr_node.store.tables import Case, ValidationRecord
from cxr_worker.analysis.case_records import heat_of, reading_of
from cxr_worker.versions.registry import Registry
from tests.faults.burst import assert_settled
from tests.pixels.pictures import picture_of
from tests.support.cases import flag_from, switch_off
from tests.support.cohort import patient, write_cohort
from tests.support.node import Site, cli
from tests.support.own_model import TOML, expected_scores, own_graph, write_own_model
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.support.receivers import Ris
from tests.support.servers import Triton

SHIPPED = ModelVersion.shipped()


def succeeds(run):
    assert run.returncode == 0, run.stderr
    return run.stdout


def darkened(image):
    """Darkness stands for a pneumothorax, since that is what the test network sees."""
    image.PixelData = ((image.pixel_array / 4095) ** 2 * 4095).astype("u2").tobytes()
    return image


def write_labelled(folder, numbers):
    rows = ["path,pneumonia,pneumothorax"]
    for number in numbers:
        (label, image), dark = patient(number), number % 4 < 2
        file = folder / f"{number}.dcm"
        (darkened(image) if dark else image).save_as(file, enforce_file_format=True)
        rows.append(f"{file.name},{label != 'normal':d},{dark:d}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def description(tmp_path_factory):
    """A network with a fixed batch of 1, whose threshold lies between a chest and its dark copy."""
    images = radiograph(), darkened(radiograph())
    between = sum(expected_scores(picture_of(each))["pneumothorax"] for each in images) / 2
    toml = TOML.replace("threshold = 0.5", f"threshold = {between:.3f}\nurgency = 9", 1)
    return write_own_model(tmp_path_factory.mktemp("acme"), own_graph((1, 3, 32, 32)), toml)


@pytest.fixture(scope="module")
def validated(tmp_path_factory, description):
    """A site with a candidate that it may promote, and that candidate's id."""
    site = Site(folder := tmp_path_factory.mktemp("promotion"))
    candidate = succeeds(site.cli("models", "add", description)).strip()
    refusal = site.cli("models", "promote", candidate, "--reason", "too early")
    assert (refusal.returncode, "has not been validated" in refusal.stderr) == (1, True)

    labels = write_labelled(folder, range(100, 144))
    said = succeeds(site.cli("validate", labels, "--version", candidate))
    assert "neither worse nor better" in said
    assert f"{candidate}  validated" in succeeds(site.cli("models", "list"))
    return site, candidate


def copy_of(validated, site):
    prepared, candidate = validated
    prepared.store.db.engine.dispose()
    shutil.copytree(prepared.settings.data_dir, site.settings.data_dir)
    return candidate


def test_the_validation_report_measures_the_new_finding_and_only_its_owner_reads_it(validated):
    site, _ = validated
    (record,) = site.rows(ValidationRecord)
    folder = site.settings.data_dir / record.folder
    measured = json.loads((folder / "report.json").read_text())["findings"]["pneumothorax"]
    assert measured["ensemble"]["figures"]["auc"]["value"] > 0.95
    assert "Pneumothorax" in (folder / "report.html").read_text()
    assert "New, and not validated: Rib fracture" in record.summary
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}


def test_a_changed_threshold_needs_a_new_validation(validated, site):
    candidate = copy_of(validated, site)
    flag_from(site.store, 0.123)
    with pytest.raises(SetupError, match="thresholds have changed"):
        Registry(site.settings, site.store).promote(candidate, "someone", "a test")


@pytest.mark.parametrize("runtime", ["embedded", "triton"])
def test_a_sites_own_finding_reaches_every_result(validated, description, site, pacs, runtime):
    candidate, image = copy_of(validated, site), darkened(radiograph())
    registry = Registry(site.settings, site.store)
    registry.promote(candidate, "someone", "a test")
    switch_off(site.store, "fracture")
    with ExitStack() as stack:
        ris = stack.enter_context(Ris())
        site.configure(worklists=[ris.worklist])
        if runtime == "triton":
            site.configure(triton_url=stack.enter_context(Triton(site.folder)).url)
        stack.enter_context(site.process())
        assert send(site.port, image) == [0x0000]
        site.wait_until_idle()

    (case,) = site.rows()
    with site.store.db.read() as session:
        stored = reading_of(session, case, registry.findings(candidate)).as_json()
        heat = heat_of(session, case.id)
    score = expected_scores(picture_of(image))["pneumothorax"]
    assert stored["findings"]["pneumothorax"]["score"] == pytest.approx(score, abs=0.01)
    assert "fracture" not in stored["findings"]
    assert (case.finding, heat.finding, [*heat.by_network]) == (*["pneumothorax"] * 2, ["acme"])
    results = {each.Modality == "SR": each for each in pacs.results(image)}
    assert "36118008" in [each.value for each in results[True].iterall()]
    assert results[False].SeriesDescription.startswith("FLAGGED: Pneumothorax")
    (message,) = ris.received
    assert any("36118008" in str(each) for each in hl7.parse(message).segments("OBX"))
    assert "fracture" not in f"{message} {results[True]} {results[False].ImageComments}".lower()

    if runtime == "embedded":
        image.save_as(file := site.folder / "chest.dcm", enforce_file_format=True)
        printed = json.loads(succeeds(cli("analyse", "--json", "--with", description, file)))
        assert printed["findings"].pop("fracture")
        assert printed == {"path": str(file), "status": "analysed", **stored}


def test_a_fine_tuned_version_is_a_candidate_that_its_own_patients_cannot_validate(site):
    taught = write_cohort(site.folder / "taught", range(12))
    output = succeeds(site.cli("train", taught, "--model", "inasnet", "--epochs", "1"))
    registry = Registry(site.settings, site.store)
    trained = registry.open(re.search(r"version (\w+)", output)[1])
    assert trained.manifest.parent == registry.active().id == SHIPPED.id
    refusal = site.cli("validate", taught, "--version", trained.id)
    assert (refusal.returncode, "trained on" in refusal.stderr) == (1, True)


@pytest.mark.parametrize("runtime", ["embedded", "triton"])
def test_promotion_and_rollback_while_studies_arrive(validated, site, pacs, runtime):
    shipped, candidate = SHIPPED.id, copy_of(validated, site)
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
    firsts = {}
    for case in cases:
        scores = site.scores(case)
        assert scores == pytest.approx(firsts.setdefault(case.model_version, scores), abs=1e-4)
    assert firsts[candidate].keys() ^ firsts[shipped].keys() == {"pneumothorax", "fracture"}
    for image in images:
        (case,) = (case for case in cases if case.sop_instance_uid == image.SOPInstanceUID)
        assert all(case.model_version in str(result) for result in pacs.results(image))
    assert "no earlier version" in site.cli("models", "rollback", "--reason", "again").stderr
