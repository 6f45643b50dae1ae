"""Peers that bend the protocol, crawl or are turned away, on real sockets."""

import socket
import struct
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BytesIO

import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import generate_latest
from pydicom import Dataset, uid
from pynetdicom.dsutils import decode, encode
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind, Verification

from cxr_admin_ui import server as web_server
from cxr_node.delivery.cstore import StoreSender
from cxr_node.delivery.sender import Parcel
from cxr_node.faults import Unavailable
from cxr_node.network import pace, pdus
from cxr_node.receiving import intake
from cxr_node.receiving.listener import listening
from cxr_node.receiving.refusal_log import recording_refusals
from cxr_node.store import refusals
from cxr_node.store.refusals import Outcome, Refusal, RefusedAssociation
from cxr_worker.monitoring.metrics import NodeCollector
from cxr_worker.versions.registry import Registry
from tests.support.outbox import small_image
from tests.support.pacs import associate, echo
from tests.support.processes import wait_until
from tests.support.radiographs import file_bytes, radiograph
from tests.support.receivers import Relay
from tests.ui.client import Web, words

CR, EXPLICIT = uid.ComputedRadiographyImageStorage, uid.ExplicitVRLittleEndian
RELEASE = b"\x05\0\0\0\0\x04\0\0\0\0"


def item(kind, value):
    return struct.pack(">BxH", kind, len(value)) + value


def pdu(kind, body):
    return struct.pack(">BxL", kind, len(body)) + body


MAXIMUM = item(0x51, struct.pack(">L", 16384))
BENT_USER_ITEMS = {
    "long version name": MAXIMUM + item(0x55, b"A_VERSION_NAME_OF_27_LETTERS"),
    "version name with NULs": MAXIMUM + item(0x55, b"V1\0\0\xe9"),
    "empty class UID": MAXIMUM + item(0x52, b""),
    "unknown sub-item": item(0x5F, b"private") + MAXIMUM,
    "broken user identity": MAXIMUM + item(0x58, b"\x09"),
    "no maximum length": item(0x52, b"1.2.3"),
}


def request(calling=b"PACS", called=b"NODE", user=MAXIMUM, version=1, pad=b"", syntax=EXPLICIT):
    names = item(0x30, CR.encode() + pad) + item(0x40, syntax.encode() + pad)
    items = item(0x10, b"1.2.840.10008.3.1.1.1" + pad) + item(0x20, b"\1\0\0\0" + names)
    titles = called.ljust(16) + calling.ljust(16)
    return pdu(1, struct.pack(">H2x", version) + titles + bytes(32) + items + item(0x50, user))


def fragment(control, data):
    return struct.pack(">LBB", len(data) + 2, 1, control) + data


def store_command(image):
    command = Dataset()
    command.AffectedSOPClassUID, command.AffectedSOPInstanceUID = CR, image.SOPInstanceUID
    command.CommandField = command.MessageID = 1
    command.Priority = command.CommandDataSetType = 0
    return fragment(3, encode(command, True, True))


def read_pdu(connection):
    kind, length = struct.unpack(">BxL", connection.recv(6, socket.MSG_WAITALL))
    return kind, connection.recv(length, socket.MSG_WAITALL)


@contextmanager
def calling(site, **bends):
    with socket.create_connection(("127.0.0.1", site.port)) as connection:
        connection.sendall(request(**bends))
        assert read_pdu(connection)[0] == 2
        yield connection


def store(connection, image, data=None):
    """Send it in one PDU, whatever its size, and release. Return the status."""
    data = data or encode(image, False, True)
    connection.sendall(pdu(4, store_command(image) + fragment(2, data)))
    answer = decode(BytesIO(read_pdu(connection)[1][6:]), True, True)
    connection.sendall(RELEASE)
    assert read_pdu(connection)[0] == 6
    return answer.Status


def listener(site, **settings):
    site.configure(listener=settings)
    return listening(site.settings, site.store, lambda: None)


def recorded(site, count=1):
    wait_until(lambda: len(site.rows(RefusedAssociation)) >= count, "the record", 60)
    return {(row.outcome, row.caller, row.reason) for row in site.rows(RefusedAssociation)}


def drip_until_dropped(connection, piece):
    deadline = time.monotonic() + 60
    with suppress(OSError):
        while True:
            assert time.monotonic() < deadline, "the node never hung up"
            connection.sendall(piece)
            time.sleep(0.05)


def test_bent_requests_get_their_images_in(site):
    bends = [
        {"calling": b"PACS".ljust(16, b"\0"), "called": b"NODE".ljust(16, b"\0")},
        {"calling": b"PACS\0left over", "called": b""},
        {"version": 3},
        {"pad": b"\0\0"},
        {"pad": b" "},
        *({"user": user} for user in BENT_USER_ITEMS.values()),
    ]
    with listener(site):
        for bend in bends:
            with calling(site, **bend) as connection:
                assert store(connection, small_image()) == 0, bend
    assert [case.caller for case in site.rows()] == ["PACS"] * len(bends)
    assert not site.rows(RefusedAssociation)


def test_a_pdu_over_the_maximum_arrives_whole(site):
    image = radiograph()
    image.PixelData = bytes(range(251)) * 10_000
    with listener(site), calling(site) as connection:
        assert store(connection, image) == 0
    assert pydicom.dcmread(site.store.spool.path(site.rows()[0].image)).PixelData == image.PixelData


@given(st.lists(st.tuples(st.integers(6, len(request()) - 1), st.integers(0, 255)), max_size=8))
def test_any_damaged_request_is_rebuilt_in_a_form_that_needs_no_more_repair(changes):
    data = bytearray(request())
    for at, value in changes:
        data[at] = value
    once = pdus.repaired(bytes(data))
    assert pdus.repaired(once) == once
    assert pdus.calling_title(data).isprintable()


@contextmanager
def sending_through(site, pacs, downstream, **options):
    file = site.folder / "result.dcm"
    file.write_bytes(file_bytes(small_image(SOPClassUID=uid.SecondaryCaptureImageStorage)))
    with Relay(pacs.port) as relay:
        relay.downstream = downstream
        site.configure(destinations=[pacs.destination | {"port": relay.port} | options])
        yield StoreSender(site.settings.destinations[0], "NODE"), Parcel("1.2", file)


@pytest.mark.parametrize("user", BENT_USER_ITEMS.values(), ids=BENT_USER_ITEMS)
def test_a_pacs_that_bends_its_answer_gets_its_results(site, pacs, user):
    def bend(data):
        if data[0] != 2:
            return data
        contexts = data[74 : data.index(b"\x51\0\0\x04") - 4]
        return pdu(2, data[6:10] + b"PACS".ljust(64, b"\0") + contexts + item(0x50, user))

    with sending_through(site, pacs, bend) as (sender, parcel):
        sender.send(parcel)
        sender.close()
    assert len(pacs.received) == 1


@pytest.mark.parametrize(("kind", "error"), [(2, "too slow"), (4, "did not answer"), (6, None)])
def test_a_pacs_that_drips_is_given_up_at_any_stage(site, pacs, kind, error):
    def stall(data):
        return None if data[0] == kind else data

    with sending_through(site, pacs, stall, timeout_seconds=2) as (sender, parcel):
        if error:
            with pytest.raises(Unavailable, match=error):
                sender.send(parcel)
        else:
            sender.send(parcel)
        sender.close()


@pytest.mark.parametrize(
    ("start", "piece"),
    [
        (b"\x04\0\0\0\xff\xff", b"x"),
        (pdu(4, store_command(small_image())), pdu(4, fragment(0, b"xx"))),
    ],
    ids=["within a PDU", "in whole PDUs"],
)
def test_a_caller_that_drips_loses_its_slot(site, start, piece):
    with listener(site, idle_seconds=1, max_associations=1):
        with calling(site) as connection:
            connection.sendall(start)
            drip_until_dropped(connection, piece)
        ((outcome, caller, reason),) = recorded(site)
        assert echo(site.port)
    assert (outcome, caller, reason.endswith("too slow")) == ("aborted", "PACS", True)
    assert not list(site.store.spool.root.rglob("*.dcm"))


def test_a_caller_that_drips_its_request_loses_its_slot(site, monkeypatch):
    monkeypatch.setattr("cxr_node.network.server.HANDSHAKE_SECONDS", 1)
    with listener(site), socket.create_connection(("127.0.0.1", site.port)) as connection:
        connection.sendall(b"\x01\0\0\0\xff\xff" + request()[6:])
        drip_until_dropped(connection, b"x")
        assert recorded(site) == {("refused", "PACS", "was silent or too slow")}


@pytest.mark.parametrize(
    "start",
    [
        b"GET /healthz HTTP/1.1\r\nX-Slow: ",
        b"POST /login HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 60000\r\n"
        b"Content-Type: application/x-www-form-urlencoded\r\n\r\n",
    ],
    ids=["header", "body"],
)
def test_a_web_client_that_drips_loses_its_thread(site, monkeypatch, start):
    monkeypatch.setattr(web_server, "PacedSocket", lambda sock, _: pace.PacedSocket(sock, 0.5))
    site.configure(web={"run_jobs": False})
    Registry(site.settings, site.store).initialise()
    with (
        web_server.serving(site.settings, site.store),
        socket.create_connection(("127.0.0.1", site.web_port)) as connection,
    ):
        connection.sendall(start)
        drip_until_dropped(connection, b"x")


def test_a_slow_line_may_take_hours_but_a_fast_start_excuses_no_stall():
    steady = pace.Pace(60)
    for _ in range(10_000):
        steady.keep(8192, 1)
    steady.keep(1 << 28, 1)
    steady.keep(1, 59)
    with pytest.raises(TimeoutError):
        steady.keep(1, 2)


def test_deflated_objects_are_read_one_at_a_time(site, monkeypatch):
    inside, most, accept = set(), [0], intake.Intake.accept

    def watched(*arguments):
        inside.add(threading.get_ident())
        time.sleep(0.1)  # Time for another to come in, if it can.
        most[0] = max(most[0], len(inside))
        inside.remove(threading.get_ident())
        return accept(*arguments)

    def send_deflated(image):
        with calling(site, syntax=uid.DeflatedExplicitVRLittleEndian) as connection:
            together.wait()
            return store(connection, image, zlib.compress(encode(image, False, True), wbits=-15))

    monkeypatch.setattr(intake.Intake, "accept", watched)
    together = threading.Barrier(4, timeout=60)
    with listener(site), ThreadPoolExecutor(4) as pool:
        assert list(pool.map(send_deflated, [small_image() for _ in range(4)])) == [0] * 4
    assert most == [1]


def test_each_failed_association_is_logged_counted_and_shown(stored_site, caplog):
    site = stored_site
    endings = {
        b"\x07\0\0\0\0\x04\0\0\0\0": "sent an abort",
        b"GET / HTTP/1.1\r\n": "sent bytes that are not DICOM",
        pdu(4, fragment(3, b"nonsense")): "sent a malformed message",
        request(): "broke the protocol",
        b"": "hung up without releasing",
    }
    with listener(site):
        assert echo(site.port)
        for _ in range(2):
            assert associate(site.port, caller="<b>PASC").is_rejected
        associate(site.port, [(StudyRootQueryRetrieveInformationModelFind, EXPLICIT)])
        with socket.create_connection(("127.0.0.1", site.port)) as connection:
            connection.sendall(pdu(1, request()[6:50]))
            connection.recv(16)
        for ending in endings:
            with calling(site) as connection:
                connection.sendall(ending)
                if ending:
                    connection.recv(16)
        assert recorded(site, 8) == {
            ("refused", "<b>PASC", "its title is not in listener.allowed_callers"),
            ("refused", "PACS", "proposed no service that the node offers"),
            ("refused", "PACS", "sent a malformed ASSOCIATE-RQ PDU"),
            *(("aborted", "PACS", reason) for reason in endings.values()),
        }
    assert "refused an association from '<b>PASC' at 127.0.0.1: its title" in caplog.text
    metrics = generate_latest(NodeCollector(site.settings, site.store)).decode()
    assert 'cxr_triage_refused_associations_total{outcome="refused"} 4.0' in metrics
    page = Web(site).user("viewer").get("/")
    assert "<b>PASC" not in page.text
    assert "<b>PASC 127.0.0.1 Refused its title is not in listener.allowed_callers 2" in words(page)
    assert "at 127.0.0.1 was refused" in words(page)


def test_a_full_listener_and_a_wrong_address_are_told_apart(site):
    with listener(site, max_associations=1), calling(site) as connection:
        assert associate(site.port, [(Verification, EXPLICIT)]).is_rejected
        assert store(connection, small_image()) == 0
        recorded(site)
    with listener(site, allowed_addresses=["192.0.2.1"]):
        assert not echo(site.port, caller="ROOM_1")
        assert recorded(site, 2) == {
            ("refused", "PACS", "listener.max_associations is reached"),
            ("refused", "ROOM_1", "its address is not in listener.allowed_addresses"),
        }


def test_a_flood_fills_neither_the_log_nor_the_database_and_is_all_counted(stored_site, caplog):
    db = stored_site.store.db
    flood = [Refusal(Outcome.REFUSED, f"T{n}", "192.0.2.1", "unknown") for n in range(2000)]
    with db.write() as session:
        refusals.add(session, dict.fromkeys(flood[-250:], 2))
    with recording_refusals(db) as report:
        for refusal in flood:
            report(refusal)
    assert caplog.text.count("refused an association") == 60
    assert len(stored_site.rows(RefusedAssociation)) == refusals.MOST_ROWS + 1
    with db.read() as session:
        assert refusals.totals(session) == {"refused": 2500, "aborted": 0}
