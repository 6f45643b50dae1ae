import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pydicom
import pytest
from pydicom import uid

from cxr_node.dicom.limits import MAX_OBJECT_BYTES
from cxr_node.dicom.sop_classes import TRANSFER_SYNTAXES
from cxr_node.status import Status
from cxr_node.store.tables import Case, Job
from tests.support.node import Site
from tests.support.pacs import associate, echo, send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph

CR = uid.ComputedRadiographyImageStorage


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A listener with no worker, so that what it stored can be seen as it left it."""
    site = Site(tmp_path_factory.mktemp("listener"))
    with site.process("listen") as site.listener:
        yield site


def cases_of(node, dataset):
    return node.rows(Case, Case.sop_instance_uid == dataset.SOPInstanceUID)


def unreferenced_files(node):
    files = {
        str(path.relative_to(node.store.spool.root))
        for path in node.store.spool.root.rglob("*.dcm")
    }
    return files - {case.image for case in node.rows()}


def test_only_allowed_callers_are_admitted(node):
    assert echo(node.port)
    assert associate(node.port, caller="STRANGER").is_rejected
    wait_until(lambda: "'STRANGER'" in node.listener.log, "the rejection to be logged")


def test_a_request_that_comes_again_is_answered_alike_and_alone(node):
    offers = [(CR, uid.JPEG2000Lossless)], [(CR, uid.ImplicitVRLittleEndian)]
    for offer in offers * 2:
        association = associate(node.port, offer)
        (context,) = association.accepted_contexts
        association.release()
        assert [(context.abstract_syntax, *context.transfer_syntax)] == offer
        assert associate(node.port, offer, caller="STRANGER").is_rejected


def test_it_binds_loopback_alone(node):
    sockets = psutil.Process(node.listener.popen.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_success_means_that_the_image_is_spooled_and_queued(node):
    image = radiograph()
    assert send(node.port, image) == [0x0000]
    (case,) = cases_of(node, image)
    assert pydicom.dcmread(node.store.spool.path(case.image)).PixelData == image.PixelData
    assert node.store.spool.path(case.image).stat().st_mode & 0o077 == 0
    assert (case.status, case.patient_id) == (Status.QUEUED, image.PatientID)
    assert node.rows(Job, Job.case_id == case.id)


def test_every_listed_transfer_syntax_is_accepted(node):
    association = associate(node.port, [(CR, syntax) for syntax in TRANSFER_SYNTAXES])
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    assert accepted == list(TRANSFER_SYNTAXES)


def test_lossless_is_chosen_whatever_the_sender_prefers(node):
    association = associate(node.port, [(CR, [uid.JPEGBaseline8Bit, uid.JPEGLosslessSV1])])
    (context,) = association.accepted_contexts
    association.release()
    assert context.transfer_syntax == [uid.JPEGLosslessSV1]


@pytest.mark.parametrize(
    "sop_class",
    [
        uid.CTImageStorage,
        uid.EncapsulatedPDFStorage,
        uid.HangingProtocolStorage,
        "1.3.12.2.1107.5.9.1",
    ],
)
def test_any_other_storage_class_is_acknowledged_and_listed_but_not_kept(node, sop_class):
    other = radiograph(SOPClassUID=sop_class)
    assert send(node.port, other) == [0x0000]
    (case,) = cases_of(node, other)
    assert (case.status, case.image, case.patient_id) == (Status.IGNORED, None, other.PatientID)
    assert not unreferenced_files(node)


def test_a_repeat_is_one_case_and_new_content_under_the_same_uid_is_another(node):
    image = radiograph()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: send(node.port, image), range(4))) == [[0x0000]] * 4
    assert len(cases_of(node, image)) == 1
    image.PixelData = image.PixelData[::-1]
    assert send(node.port, image) == [0x0000]
    assert len({case.image for case in cases_of(node, image)}) == 2
    assert not unreferenced_files(node)


def test_a_repeat_replaces_a_file_that_was_lost(node):
    image = radiograph()
    assert send(node.port, image) == [0x0000]
    node.store.spool.remove(cases_of(node, image)[0].image)
    assert send(node.port, image) == [0x0000]
    (case,) = cases_of(node, image)
    assert pydicom.dcmread(node.store.spool.path(case.image)).PixelData == image.PixelData


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_uid_never_becomes_a_file_name(node):
    image = radiograph(SOPInstanceUID="../../outside")
    assert send(node.port, image) == [0x0000]
    assert "outside" not in cases_of(node, image)[0].image
    assert not list(node.folder.rglob("outside*"))


def test_past_the_size_limit_an_image_is_refused_and_a_volume_is_not_and_neither_is_held(node):
    pixels = np.zeros(MAX_OBJECT_BYTES + 2, np.uint8).tobytes()
    image, volume = radiograph(), radiograph(SOPClassUID=uid.EnhancedCTImageStorage)
    image.PixelData = volume.PixelData = pixels
    before = peak_memory(node.listener)
    assert send(node.port, image, volume) == [0xC000, 0x0000]
    assert peak_memory(node.listener) - before < MAX_OBJECT_BYTES / 4
    assert "larger than" in cases_of(node, image)[0].reason
    assert not unreferenced_files(node)


def peak_memory(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def test_a_transfer_that_breaks_off_leaves_nothing(node):
    image = radiograph()
    association = associate(node.port, [(CR, image.file_meta.TransferSyntaxUID)])
    transport, whole_send = association.dul.socket, association.dul.socket.send

    def send_half_then_hang_up(data):
        if len(data) < 1000:
            return whole_send(data)
        shortened = data[12:-2]  # The PDV's value, marked as not the last fragment.
        whole_send(
            struct.pack(">BxLLBB", 4, len(shortened) + 6, len(shortened) + 2, data[10], 0)
            + shortened
        )
        wait_until(lambda: unreferenced_files(node), "the start of the image to be spooled")
        return transport.socket.shutdown(socket.SHUT_RDWR)

    transport.send = send_half_then_hang_up
    assert "Status" not in association.send_c_store(image)
    wait_until(lambda: not unreferenced_files(node), "the partial file to go")
    assert not cases_of(node, image)


def test_fifty_associations_and_thirty_dropped_connections_keep_nobody_out(node):
    with ThreadPoolExecutor(10) as pool:
        held = list(pool.map(lambda _: associate(node.port), range(50)))
        try:
            for _ in range(30):
                socket.create_connection(("127.0.0.1", node.port)).close()
            assert send(node.port, radiograph()) == [0x0000]
            assert all(association.is_established for association in held)
        finally:
            list(pool.map(lambda association: association.release(), held))


def test_probes_take_no_association_slot(site):
    site.configure(listener={"max_associations": 2})
    with site.process("listen"):
        probes = [socket.create_connection(("127.0.0.1", site.port)) for _ in range(30)]
        probes[0].sendall(b"GET / HTTP/1.0\r\n\r\n")
        for probe in probes[:15]:
            probe.close()
        assert echo(site.port)
        for probe in probes[15:]:
            probe.close()


def test_below_the_disk_reserve_the_sender_is_told_to_try_again(site):
    site.configure(listener={"min_free_mb": 1 << 30})
    with site.process("listen"):
        assert send(site.port, radiograph()) == [0xA700]
    assert not site.rows()
    assert not unreferenced_files(site)
