import base64
import json
import socket
from pathlib import Path

import pytest

from cxr_node.store.tables import Delivery
from tests.support.orthanc import DICOMWEB_PLUGIN, Orthanc
from tests.support.outbox import couriers, post, wait_for_error
from tests.support.processes import wait_until
from tests.support.programs import missing
from tests.support.radiographs import file_bytes, radiograph
from tests.support.receivers import WebServer

JSON = {"Content-Type": "application/dicom+json; charset=utf-8"}
XML = {"Content-Type": "application/dicom+xml"}
UID = "1.2.3.4"
STORED_IN_XML = b"""<NativeDicomModel><DicomAttribute keyword="ReferencedSOPSequence" vr="SQ">
<Item number="1"><DicomAttribute keyword="ReferencedSOPInstanceUID" vr="UI">
<Value number="1">1.2.3.4</Value></DicomAttribute></Item></DicomAttribute></NativeDicomModel>"""


def xml_report(sequence="00081199", failure=""):
    """As PS3.19 has it: in a namespace, and with tags but no keywords."""
    reason = f'<DicomAttribute tag="00081197" vr="US"><Value number="1">{failure}</Value>'
    return f"""<?xml version="1.0" encoding="utf-8"?>
<NativeDicomModel xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM" xml:space="preserve">
<DicomAttribute tag="00081190" vr="UR"/><DicomAttribute tag="{sequence}" vr="SQ"><Item number="1">
<DicomAttribute tag="00081155" vr="UI"><Value number="1">{UID}</Value></DicomAttribute>
{failure and reason + "</DicomAttribute>"}</Item></DicomAttribute></NativeDicomModel>""".encode()


def report(failure=None, uid=UID):
    item = {"00081155": {"vr": "UI", "Value": [uid]}}
    if failure:
        item["00081197"] = {"vr": "US", "Value": [failure]}
    return json.dumps(
        {"00081198" if failure else "00081199": {"vr": "SQ", "Value": [item]}}
    ).encode()


@pytest.fixture
def archive(site):
    with WebServer() as server:
        site.configure(destinations=[], dicomweb=[{"name": "pacs", "url": server.url}])
        yield server


def test_orthanc_gets_a_flagged_images_results_with_the_right_password(site, stepped_node):
    if not Path(DICOMWEB_PLUGIN).exists():
        missing("Orthanc's DICOMweb plugin", "sudo apt-get install orthanc-dicomweb")
    config = {"Plugins": [DICOMWEB_PLUGIN], "RegisteredUsers": {"node": "pässword"}}
    orthanc = Orthanc(site.folder, site.port, AuthenticationEnabled=True, **config)
    orthanc.headers["Authorization"] = (
        "Basic " + base64.b64encode("node:pässword".encode()).decode()
    )
    service, chest = {"url": f"{orthanc.url}/dicom-web/", "username": "node"}, radiograph()
    site.configure(destinations=[], dicomweb=[service | {"password": "wrong"}])
    with orthanc, stepped_node(site) as analyse_all:
        orthanc.push_to_node(orthanc.upload(chest))
        analyse_all()
        with couriers(site):
            wait_for_error(site, "HTTP 401")
        site.configure(dicomweb=[service | {"password": "pässword"}])
        with couriers(site):
            site.wait_until_idle()
        held = orthanc.study(chest.StudyInstanceUID)
        assert "ok   destination dicomweb: answers a search" in site.cli("doctor").stdout
    assert sorted(ds.Modality == "SR" for ds in held) == [False, False, True]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((202, JSON, report(0xA700)), "reason 0xA700"),
        ((409, JSON, report(0x0122)), "reason 0x0122"),
        ((200, JSON, report(0xC000)), "reason 0xC000"),
        ((202, JSON, b"[%s]" % report(0xC000)), "reason 0xC000"),
        ((202, JSON, report(uid="9.9")), "did not list it"),
        ((202, {}, b""), "did not list it"),
        ((200, {"Content-Type": "text/html"}, b"<h1>Sign in</h1>"), "did not list it"),
        ((200, JSON, b"[1"), "did not list it"),
        ((200, JSON, b"[" * 100_000), "did not list it"),
        ((200, JSON, b'{"error": "sign in"}'), "did not list it"),
        ((200, XML, xml_report("00081198", 0xA700)), "reason 0xA700"),
        ((202, XML, xml_report("0008119A", 0xC000)), "reason 0xC000"),
        ((500, JSON, b'{"error": "disk"}'), "HTTP 500"),
        ((302, {"Location": "/elsewhere"}, b""), "redirect"),
    ],
)
def test_an_answer_that_does_not_say_stored_is_no_delivery(site, archive, answer, error):
    archive.answer = answer
    post(site, attributes={"SOPInstanceUID": UID})
    with couriers(site):
        wait_for_error(site, error)
    assert site.unfinished() == 1
    assert {each.path for each in archive.received} == {"/studies"}


@pytest.mark.parametrize(
    "answer",
    [
        (202, JSON, report()),
        (202, XML, STORED_IN_XML),
        (200, XML, xml_report()),
        (200, {"Content-Type": "text/xml"}, xml_report().decode().encode("utf-8-sig")),
        (200, XML, b"<NativeDicomModel/>"),
        (409, JSON, report(0x0111)),
        (200, JSON, b"[%s]\n" % report()),
        (200, {}, b""),
        (204, {}, b""),
    ],
)
def test_stored_with_a_warning_or_stored_before_is_a_delivery(site, archive, answer):
    archive.answer = answer
    post(site, attributes={"SOPInstanceUID": UID})
    with couriers(site):
        wait_until(lambda: (row := site.rows(Delivery)[0]).error or row.delivered_at, "an attempt")
    assert (site.unfinished(), len(archive.received)) == (0, 1)


def test_no_proxy_redirect_or_address_in_an_answer_takes_it_elsewhere(site, archive, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        elsewhere = f"http://127.0.0.1:{bystander.getsockname()[1]}"
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, elsewhere)
        monkeypatch.setenv("no_proxy", "")
        site.configure(dicomweb=[{"name": "pacs", "url": archive.url.upper()}])
        archive.answer = (307, {"Location": elsewhere}, b"")
        post(site, attributes={"SOPInstanceUID": UID})
        with couriers(site):
            wait_for_error(site, "redirect")
            links = {
                "00081190": {"vr": "UR", "Value": [elsewhere]},
                "00420011": {"vr": "OB", "BulkDataURI": elsewhere},
            }
            archive.answer = (200, JSON, json.dumps(json.loads(report()) | links).encode())
            site.wait_until_idle()
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()


def test_a_token_file_is_read_afresh_and_each_attempt_carries_the_stored_bytes(site, archive):
    token = site.folder / "token"
    site.configure(dicomweb=[{"name": "pacs", "url": archive.url, "token": {"file": token}}])
    archive.answer = (401, {}, b"")
    misdeclared = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Müßig".encode("latin-1")}
    result = post(site, attributes=misdeclared)
    token.write_text("old\n")
    with couriers(site):
        wait_for_error(site, "HTTP 401")
        token.write_text("new\n")
        wait_until(lambda: archive.received[-1].headers["Authorization"] == "Bearer new", "a retry")
    assert archive.received[0].headers["Authorization"] == "Bearer old"
    assert all(file_bytes(result) in each.body for each in archive.received)
