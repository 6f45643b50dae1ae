"""What a running node sends, and logs, for each kind of input."""

import json
import urllib.request

import imagecodecs
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydicom import uid

from cxr_node.status import Status
from cxr_node.store.tables import Case
from cxr_worker.analysis import case_records
from cxr_worker.monitoring import health
from tests.support.cases import flag_from
from tests.support.node import Site
from tests.support.pacs import Pacs, send
from tests.support.processes import wait_until
from tests.support.radiographs import chest_pixels, encapsulated, radiograph


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Pacs() as pacs:
        site = Site(tmp_path_factory.mktemp("outcomes"), destinations=[pacs.destination])
        site.pacs = pacs
        with site.process() as site.server:
            yield site


def outcome(node, image):
    assert send(node.port, image) == [0x0000]
    node.wait_until_idle()
    return node.rows(Case, Case.sop_instance_uid == image.SOPInstanceUID)[-1], node.pacs.results(
        image
    )


def truncated(**attributes):
    image = radiograph(**attributes)
    image.PixelData = image.PixelData[:1000]
    return image


@pytest.mark.parametrize(
    ("make", "status"),
    [
        (lambda: radiograph(np.full((512, 512), 900, np.uint16)), Status.DECLINED),
        (
            lambda: radiograph(SOPClassUID=uid.DigitalXRayImageStorageForProcessing, Modality="DX"),
            Status.DECLINED,
        ),
        (truncated, Status.FAILED),
    ],
)
def test_an_image_that_could_not_be_analysed_gets_a_report_that_says_why(node, make, status):
    case, (report,) = outcome(node, make())
    assert case.status is status
    assert "Not analysed" in report.SeriesDescription
    assert case.reason[1:] in str(
        [element.value for element in report.iterall() if element.VR == "UT"]
    )


def test_a_knee_is_listed_and_nothing_is_sent_or_kept(node):
    case, results = outcome(node, radiograph(BodyPartExamined="KNEE"))
    assert (case.status, case.image, results) == (Status.IGNORED, None, [])


def test_a_chest_labelled_abdomen_is_read_and_an_abdomen_with_no_chest_is_ignored(node):
    plain, _ = outcome(node, radiograph())
    case, results = outcome(node, radiograph(BodyPartExamined="ABDOMEN"))
    assert (case.status, len(results)) == (Status.ANALYSED, 2)
    assert node.scores(case) == pytest.approx(node.scores(plain))
    grey = np.full((512, 512), 900, np.uint16)
    case, results = outcome(node, radiograph(grey, BodyPartExamined="ABDOMEN"))
    assert (case.status, results) == (Status.IGNORED, [])


@pytest.mark.parametrize(
    ("move", "directions"), [(np.fliplr, "RF"), (np.flipud, "LH"), (np.rot90, "FR")]
)
def test_a_turned_or_mirrored_chest_scores_the_same_with_heat_in_its_own_frame(
    node, move, directions
):
    upright, _ = outcome(node, radiograph())
    moved, _ = outcome(node, radiograph(move(chest_pixels()), PatientOrientation=[*directions]))
    assert node.scores(moved) == pytest.approx(node.scores(upright), abs=1e-6)
    assert moved.zones == upright.zones
    with node.store.db.read() as session:
        before, after = (case_records.heat_of(session, case.id) for case in (upright, moved))
    np.testing.assert_array_equal(after.ensemble, move(before.ensemble))
    assert not np.array_equal(after.ensemble, before.ensemble)


def test_an_image_with_no_study_fails_visibly(node):
    case, _ = outcome(node, radiograph(StudyInstanceUID=""))
    assert case.status is Status.FAILED
    assert "nothing sent" in case.reason


def as_run_lengths(image):
    image.compress(uid.RLELossless, generate_instance_uid=False)
    return image


def as_jpeg_2000(image):
    frame = imagecodecs.jpeg2k_encode(
        image.pixel_array, codecformat="j2k", reversible=True, bitspersample=12
    )
    return encapsulated(image, uid.JPEG2000Lossless, frame)


@pytest.mark.parametrize("encode", [as_run_lengths, as_jpeg_2000])
def test_the_same_image_in_another_encoding_gets_no_second_set(node, encode):
    image = radiograph(chest_pixels(1400))  # Large enough to be decoded at half its size.
    first, _ = outcome(node, image)
    second, results = outcome(node, encode(image))
    assert (second.status, second.reason) == (Status.IGNORED, f"the same image as case {first.id}")
    assert len(results) == 2


def test_the_same_uid_with_one_patch_changed_gets_its_own_results(node):
    pixels = chest_pixels(1400).copy()
    outcome(node, image := radiograph(pixels))
    pixels[700:710, 300:310] = 3000
    image.PixelData = pixels.tobytes()
    assert len(outcome(node, as_jpeg_2000(image))[1]) == 4


def test_the_same_uid_with_a_corrected_patient_gets_its_own_results(node):
    image = radiograph(PatientID="WRONG")
    outcome(node, image)
    image.PatientID = "RIGHT"
    _, results = outcome(node, image)
    assert [ds.PatientID for ds in results] == ["WRONG", "WRONG", "RIGHT", "RIGHT"]


def test_thresholds_and_silent_mode_apply_from_the_next_image(node):
    flag_from(node.store, 1, silent=True)
    image = radiograph()
    case, results = outcome(node, image)
    assert (case.status, case.flagged, results) == (Status.ANALYSED, False, [])

    flag_from(node.store, 0, silent=False)
    with node.store.db.write() as session:
        assert case_records.reanalyse(session, case.id, "someone")
    node.pacs.assert_one_set_each([image])
    assert node.rows(Case, Case.id == case.id)[0].flagged


@pytest.mark.filterwarnings("ignore")
def test_the_log_holds_case_ids_and_no_identity(node):
    secret = {
        "PatientName": "Secretname" * 9,
        "PatientID": "SECRETID",
        "AccessionNumber": "SECRETACCESSION-TOO-LONG",
    }
    cases = [outcome(node, make(**secret))[0] for make in (radiograph, truncated)]
    assert all(f"case {case.id}:" in node.server.log for case in cases)
    assert "secret" not in node.server.log.lower()


def test_probes_and_metrics_describe_the_node(node):
    from prometheus_client import generate_latest

    from cxr_worker.monitoring.metrics import NodeCollector

    outcome(node, radiograph())
    wait_until(lambda: not health.problems(node.store), "the node to be ready")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(f"http://127.0.0.1:{node.web_port}/healthz").status == 200
    assert json.load(direct.open(f"http://127.0.0.1:{node.web_port}/readyz"))["ready"]
    text = generate_latest(NodeCollector(node.settings, node.store)).decode()
    metrics = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert "# TYPE cxr_triage_step_seconds summary" in text  # No gauge may have a `quantile`.
    assert metrics["cxr_triage_ready"][0].value == 1
    assert sum(each.value for each in metrics["cxr_triage_recent_findings"]) > 0
    assert metrics["cxr_triage_backlog"][0].value == 0
    assert metrics["cxr_triage_delivery_failures"][0].labels == {"destination": "pacs"}
    assert {sample.labels["step"] for sample in metrics["cxr_triage_step_seconds"]} == {
        "receive",
        "analyse",
        "deliver",
    }
