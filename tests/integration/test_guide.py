"""The examples in docs/integration.md, run as they stand."""

import json
import re
import tomllib

import pytest
from pydicom import uid

from cxr_node.delivery.flag import Flag
from cxr_node.delivery.hl7 import oru_r01
from cxr_node.delivery.webhook import event
from cxr_node.dicom.header import Header
from cxr_node.settings import Settings
from cxr_node.settings.notices import Webhook
from tests.support.orthanc import Orthanc
from tests.support.outbox import couriers, small_image
from tests.support.processes import ROOT, wait_until
from tests.support.radiographs import radiograph
from tests.support.readings import FOUR, reading

GUIDE = (ROOT / "docs" / "integration.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


@pytest.mark.parametrize("text", examples("toml"), ids=lambda text: text.split()[0])
def test_each_configuration_is_valid(text):
    assert Settings(**tomllib.loads(text)) != Settings()


def test_the_sample_message_is_what_its_worklist_is_sent():
    (sample,) = examples("text")
    (config,) = (each for each in examples("toml") if "[[worklists]]" in each)
    (worklist,) = Settings(**tomllib.loads(config)).worklists
    header = Header.of(small_image(StudyInstanceUID="2.25.1234"))
    flag = Flag(42, header, reading(findings=FOUR, version_id="example-1"))
    sent = oru_r01(worklist, flag, "5f1c0a9be2d4477a8c31").decode()
    assert re.sub(r"\d{14}\+", "20250314093012+", sent).splitlines() == sample.splitlines()


def test_the_sample_event_is_what_a_webhook_is_sent():
    sample = json.loads(examples("json")[1])["data"]
    image = small_image(StudyInstanceUID="2.25.1234", SOPInstanceUID="2.25.5678")
    flag = Flag(42, Header.of(image), reading(findings=FOUR, version_id="example-1"))
    sent = json.loads(event(Webhook.model_construct(), flag, "5f1c0a9be2d4477a8c31"))["data"]
    assert sent.pop("comment").startswith(sample.pop("comment").removesuffix("..."))
    assert sent == sample


def test_the_orthanc_rule_forwards_only_radiographs_and_outlasts_an_outage(site, stepped_node):
    (rule,), config = examples("lua"), json.loads(examples("json")[0])
    (script := site.folder / "triage.lua").write_text(rule)
    config["LuaScripts"] = [str(script)]
    for modality in config["DicomModalities"].values():
        modality[1:] = ["127.0.0.1", site.port]
    chest, last = radiograph(), small_image(Modality="DX", BodyPartExamined="KNEE")

    def jobs(state):
        return [job["ID"] for job in orthanc.request("/jobs?expand") if job["State"] == state]

    with Orthanc(site.folder, **config) as orthanc:
        site.configure(destinations=[orthanc.destination])
        orthanc.upload(small_image(SOPClassUID=uid.CTImageStorage, Modality="CT"))
        orthanc.upload(chest)
        (failed,) = wait_until(lambda: jobs("Failure"), "the forward to a node that is down")
        with stepped_node(site) as analyse_all:
            orthanc.request(f"/jobs/{failed}/resubmit", b"")
            wait_until(site.rows, "the chest")
            analyse_all()
            with couriers(site):
                site.wait_until_idle()
            orthanc.upload(last)  # Orthanc runs the rule on its instances in order.
            wait_until(lambda: len(site.rows()) > 1 and len(jobs("Success")) > 1, "the last image")
        assert len(orthanc.study(chest.StudyInstanceUID)) == 3
        assert len(orthanc.request("/jobs")) == 2
    assert [case.sop_instance_uid for case in site.rows()] == [
        chest.SOPInstanceUID,
        last.SOPInstanceUID,
    ]
