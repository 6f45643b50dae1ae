"""The main job, with a real PACS at both ends."""

import json
import subprocess
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from cxr_models.version import ModelVersion
from cxr_node.status import Status
from cxr_worker.monitoring import health
from tests.support.node import Site, cli
from tests.support.orthanc import Orthanc
from tests.support.processes import wait_until
from tests.support.programs import require
from tests.support.radiographs import radiograph, sample_path
from tests.support.servers import Redis, Triton

CHEST = sample_path("RG1_UNCR.dcm")
FORWARD_EVERYTHING = "function OnStoredInstance(id) SendToModality(id, 'triage') end"


def round_trip(site, orthanc):
    """Push the chest, check what Orthanc then holds in its study, and return what was stored."""
    chest = pydicom.dcmread(CHEST)
    orthanc.push_to_node(orthanc.upload(chest))
    site.wait_until_idle()
    held = {ds.SOPClassUID: ds for ds in orthanc.study(chest.StudyInstanceUID)}
    del held[chest.SOPClassUID]
    heatmap = held.pop(uid.SecondaryCaptureImageStorage)
    (report,) = held.values()
    assert report.Modality == "SR"
    assert heatmap.pixel_array.shape[2] == 3
    assert report.PatientID == heatmap.PatientID == chest.PatientID
    for result in (report, heatmap):
        result.save_as(file := site.folder / f"{result.Modality}.dcm")
        check = subprocess.run([require("dciodvfy"), file], capture_output=True, text=True)
        assert [line for line in check.stderr.splitlines() if line.startswith("Error")] == []
    (case,) = site.rows()
    dump = subprocess.run(
        [require("dsrdump"), site.folder / "SR.dcm"], capture_output=True, check=True
    )
    assert case.model_version.encode() in dump.stdout
    return SimpleNamespace(flagged=case.flagged, scores=site.scores(case))


@pytest.fixture(scope="module")
def embedded_case(tmp_path_factory):
    site = Site(folder := tmp_path_factory.mktemp("embedded"))
    with Orthanc(folder, site.port) as orthanc:
        site.configure(destinations=[orthanc.destination])
        with site.process():
            return round_trip(site, orthanc)


def test_embedded_node_returns_a_report_and_a_heatmap_with_the_scores_of_the_command(embedded_case):
    answer = json.loads(cli("analyse", "--json", CHEST).stdout)
    printed = {key: each["score"] for key, each in answer["findings"].items()}
    assert embedded_case.scores == pytest.approx(printed, abs=1e-6)
    assert embedded_case.flagged == answer["flagged"]


def inferences(triton):
    counts = Counter()
    for model in triton.client().get_inference_statistics().model_stats:
        counts[model.name.partition("-")[0]] += model.inference_count
    return counts


def test_the_distributed_node_returns_the_same_as_the_embedded(tmp_path, embedded_case, postgresql):
    # With the sweeper out of the way, only a Celery message can start the analysis.
    site = Site(tmp_path, database_url=postgresql.new_database(), worker={"sweep_seconds": 3600})
    with ExitStack() as stack:
        orthanc = stack.enter_context(Orthanc(tmp_path, site.port))
        redis = stack.enter_context(Redis(tmp_path))
        triton = stack.enter_context(Triton(tmp_path))
        site.configure(
            destinations=[orthanc.destination], broker_url=redis.url, triton_url=triton.url
        )
        stack.enter_context(site.process("listen"))
        stack.enter_context(site.process("work"))
        wait_until(lambda: not health.problems(site.store), "the node to be ready")
        warm_up = inferences(triton)
        case = round_trip(site, orthanc)
        assert inferences(triton) - warm_up == Counter(
            list(ModelVersion.shipped().manifest.networks)
        )
    assert case.scores == pytest.approx(embedded_case.scores, abs=0.02)


def test_a_pacs_that_forwards_everything_gets_one_set_for_a_chest_and_none_for_a_ct(tmp_path):
    site, script = Site(tmp_path), tmp_path / "forward.lua"
    script.write_text(FORWARD_EVERYTHING)
    chest = radiograph()
    ct = radiograph(np.zeros((64, 64), np.uint16), SOPClassUID=uid.CTImageStorage, Modality="CT")
    with Orthanc(tmp_path, site.port, LuaScripts=[str(script)], JobsHistorySize=1000) as orthanc:
        site.configure(destinations=[orthanc.destination])
        with site.process():
            orthanc.upload(chest)
            for _ in range(500):
                ct.SOPInstanceUID = uid.generate_uid()
                orthanc.upload(ct)
            wait_until(
                lambda: len(site.rows()) == 503, "the chest, the CT and our own results", 400
            )
            site.wait_until_idle()
            wait_until(
                lambda: {job["State"] for job in orthanc.request("/jobs?expand")} == {"Success"},
                "Orthanc",
            )
        assert "Unable to send" not in orthanc.log  # Its job ends as a success even then.
        assert len(orthanc.study(chest.StudyInstanceUID)) == 3
        assert orthanc.request("/statistics")["CountInstances"] == 503
    assert [case.status for case in site.rows() if case.status is not Status.IGNORED] == [
        Status.ANALYSED
    ]
    assert len(list(site.store.spool.root.rglob("*.dcm"))) == 3
