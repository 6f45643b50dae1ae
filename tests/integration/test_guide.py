"""The examples in docs/integration.md, run as they stand."""

import json
import re
import tomllib

import pytest
from pydicom import uid

from cxr_node.settings import Settings
from tests.support.orthanc import Orthanc
from tests.support.outbox import couriers, small_image
from tests.support.processes import ROOT, wait_until
from tests.support.radiographs import radiograph

GUIDE = (ROOT / "docs" / "integration.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


@pytest.mark.parametrize("text", examples("toml"), ids=lambda text: text.split()[0])
def test_each_configuration_is_valid(text):
    assert Settings(**tomllib.loads(text)) != Settings()


def test_the_orthanc_rule_forwards_radiographs_and_neither_a_ct_nor_our_results(site, stepped_node):
    (rule,), config = examples("lua"), json.loads(examples("json")[0])
    (script := site.folder / "triage.lua").write_text(rule)
    config["LuaScripts"] = [str(script)]
    for modality in config["DicomModalities"].values():
        modality[1:] = ["127.0.0.1", site.port]
    chest, last = radiograph(), small_image(Modality="DX", BodyPartExamined="KNEE")
    with Orthanc(site.folder, **config) as orthanc, stepped_node(site) as analyse_all:
        site.configure(destinations=[orthanc.destination])
        orthanc.upload(small_image(SOPClassUID=uid.CTImageStorage, Modality="CT"))
        orthanc.upload(chest)
        wait_until(site.rows, "the chest")
        analyse_all()
        with couriers(site):
            site.wait_until_idle()
        orthanc.upload(last)  # Orthanc runs the rule on its instances in order.
        wait_until(lambda: len(site.rows()) > 1, "the last image")
        assert len(orthanc.study(chest.StudyInstanceUID)) == 3
        assert len(orthanc.request("/jobs")) == 2
    assert [case.sop_instance_uid for case in site.rows()] == [
        chest.SOPInstanceUID,
        last.SOPInstanceUID,
    ]
