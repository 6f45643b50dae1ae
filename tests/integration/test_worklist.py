import threading
from concurrent.futures import ThreadPoolExecutor

import hl7
import pytest
from sqlalchemy import update

from cxr_node.delivery import outbox
from cxr_node.store.tables import AuditEntry, Delivery, Result, now
from tests.support.cases import flag_from
from tests.support.outbox import couriers, post, post_flag, small_image, wait_for_error
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.support.receivers import Ris, ack


@pytest.fixture
def ris(site):
    with Ris() as receiver:
        site.configure(worklists=[receiver.worklist])
        yield receiver


def test_a_running_node_raises_a_study_once_and_the_patient_id_arrives_intact(site, pacs, ris):
    first = radiograph(PatientID="A|B&C")
    second = radiograph(PatientID="A|B&C", StudyInstanceUID=first.StudyInstanceUID)
    with site.process():
        for threshold, images in ((1.0, [radiograph()]), (0.0, [first, second])):
            flag_from(site.store, threshold)
            assert set(send(site.port, *images)) == {0x0000}
            site.wait_until_idle()
    (message,) = map(hl7.parse, ris.received)
    assert (message["PID.F3.R1.C1"], message["OBX1.F5"]) == ("A|B&C", first.StudyInstanceUID)
    assert len(pacs.results(first)) == 4


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (lambda id: ack("AE", id), "answered AE"),
        (lambda id: ack("AR", id), "answered AR"),
        (lambda id: ack("CE", id), "answered CE"),
        (lambda id: ack("CR", ""), "answered CR"),
        (lambda id: b"", "no answer in 1 s"),
        (lambda id: None, "closed the connection"),
        (lambda id: b"\x0bOK\x1c\r", "no answer in 1 s"),
        (lambda id: ack("AA", id[::-1]), "another control ID"),
        (lambda id: ack("AE", "1"), "answered AE"),
        (lambda id: ack("AA", "1") + ack("AE", id), "answered AE"),
        (lambda id: ack("AR", id).strip(b"\x0b\x1c\r"), "answered AR"),
    ],
)
def test_nothing_but_its_own_acceptance_ends_the_retries(site, ris, answer, error):
    site.configure(worklists=[ris.worklist | {"timeout_seconds": 1}])
    ris.answer = answer
    post_flag(site)
    with couriers(site):
        wait_for_error(site, error)
        ris.answer = ris.accept
        site.wait_until_idle()
    assert len(ris.received) > 1
    assert len(set(ris.received)) == 1
    assert not any("Invented" in entry.details for entry in site.rows(AuditEntry))


def test_a_receiver_that_was_down_gets_it_later(site):
    ris = Ris()
    site.configure(worklists=[ris.worklist])
    post_flag(site)
    with couriers(site):
        wait_for_error(site, "cannot reach")
        with ris:
            site.wait_until_idle()
    assert len(ris.received) == 1


@pytest.mark.parametrize(
    "answer", [lambda id: ack("CA", id), lambda id: ack("AE", "another") + ack("AA", id)]
)
def test_a_commit_accept_is_enough_and_a_stray_ack_is_passed_over(site, ris, answer):
    ris.answer = answer
    post_flag(site)
    with couriers(site):
        site.wait_until_idle()
    assert len(ris.received) == 1


@pytest.mark.parametrize(
    "answer",
    [
        lambda id: ack("AA", id)[1:-2],
        lambda id: f"MSH|^~\\&|RIS\nMSA|AA|{id}".encode(),
        lambda id: b"\x0bMSH|^~\\&|RIS\rMSA|AA\x1c",
        lambda id: ack("AA", ""),
        lambda id: ack("AA", "MSG00001"),
    ],
    ids=["no framing", "no end at all", "no control ID", "an empty one", "a constant one"],
)
def test_a_bent_acknowledgement_is_the_answer(site, ris, answer):
    ris.answer = answer
    post_flag(site)
    with couriers(site):
        wait_until(lambda: (row := site.rows(Delivery)[0]).error or row.delivered_at, "an attempt")
    assert (site.unfinished(), len(ris.received)) == (0, 1)


def test_a_site_can_insist_on_the_application_ack(site, ris):
    site.configure(worklists=[ris.worklist | {"require_application_ack": True}])
    ris.answer = lambda id: ack("CA", id) + ack("AE", id)
    post_flag(site)
    with couriers(site):
        wait_for_error(site, "answered AE")
        ris.answer = lambda id: ack("CA", id) + ack("AA", id)
        site.wait_until_idle()


def test_workers_that_flag_one_study_at_once_post_one_message_to_each_worklist(stored_site):
    stored_site.configure(worklists=[{"name": "one"}, {"name": "two"}])
    image = small_image()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: post_flag(stored_site, image), range(6)))
    assert sorted(each.destination for each in stored_site.rows(Delivery)) == ["one", "two"]
    assert len(stored_site.rows(Result)) == 2


def test_a_study_that_is_moved_to_another_patient_is_raised_there(site, ris):
    for patient in ("WRONG", "RIGHT"):
        post_flag(site, small_image(StudyInstanceUID="1.2.3", PatientID=patient))
    assert len(site.rows(Delivery)) == 2


def test_a_site_can_keep_old_studies_off_its_worklist(site):
    site.configure(worklists=[{"name": "recent", "max_study_age_days": 3}, {"name": "all"}])
    for date in (f"{now():%Y%m%d}", "", "20190101"):
        post_flag(site, small_image(StudyDate=date))
    assert [each.destination for each in site.rows(Delivery)] == [*["all", "recent"] * 2, "all"]


def test_a_resend_does_not_raise_a_study_again(stored_site, ris):
    case, _ = post_flag(stored_site)
    post(stored_site, case=case)
    with couriers(stored_site):
        stored_site.wait_until_idle()
    with stored_site.store.db.write() as session:
        assert outbox.resend(session, case.id, "someone", ["pacs", "ris"]) == 1


def test_the_images_go_as_soon_as_the_message_has(stored_site, pacs, ris):
    stored_site.configure(worklists=[ris.worklist | {"head_start_seconds": 60}])
    go_on = threading.Event()
    ris.answer = lambda id: go_on.wait() and ris.accept(id)
    case, due_at = post_flag(stored_site)
    held, later = post(stored_site, case=case, due_at=due_at), post(stored_site)
    with couriers(stored_site):
        pacs.wait_for([later], each=1)
        overtook = pacs.results(held)
        go_on.set()
        stored_site.wait_until_idle()
    assert not overtook
    assert all(each.delivered_at < due_at for each in stored_site.rows(Delivery))


def test_a_hanging_worklist_holds_up_no_images(site, pacs, ris):
    site.configure(worklists=[ris.worklist | {"timeout_seconds": 600, "head_start_seconds": 0.2}])
    go_on = threading.Event()
    ris.answer = lambda id: go_on.wait() and ris.accept(id)
    case, due_at = post_flag(site)
    result = post(site, case=case, due_at=due_at)
    with couriers(site):
        pacs.wait_for([result], each=1)
        go_on.set()


def test_a_worklist_known_to_be_down_gets_no_head_start(site):
    site.configure(worklists=[Ris().worklist | {"head_start_seconds": 60}])
    post_flag(site)
    with couriers(site):
        wait_for_error(site, "cannot reach")
    assert post_flag(site)[1] <= now()


def test_a_dead_pacs_holds_up_no_message(site, pacs, ris):
    pacs.stop()
    post(site)
    post_flag(site)
    with couriers(site):
        wait_until(lambda: ris.received, "the message")


def test_mllp_over_tls_checks_the_certificate(site, pki):
    with Ris(pki.local) as ris:
        site.configure(worklists=[ris.worklist | {"tls": True}])
        post_flag(site)
        with couriers(site):
            wait_for_error(site, "certificate is not trusted")
        assert not ris.received
        site.configure(worklists=[ris.worklist | {"tls": {"ca": pki.ca}}])
        with couriers(site):
            site.wait_until_idle()


def test_messages_that_are_always_turned_down_hold_up_no_others(site, ris):
    """Many receivers say AR to an order that they do not know, and such messages pile up."""
    for _ in range(10):
        post_flag(site)
    with site.store.db.write() as session:
        session.execute(update(Delivery).values(attempts=50))
    unknown = {each.sop_instance_uid for each in site.rows(Result)}
    ris.answer = lambda id: ack("AR" if id in unknown else "AA", id)
    for _ in range(3):
        post_flag(site)
    with couriers(site):
        wait_until(lambda: site.unfinished() == len(unknown), "the other messages", 30)
