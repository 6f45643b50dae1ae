"""Comprehensive 3D SR where a destination takes it, and Comprehensive SR where it does not."""

import io
from datetime import timedelta

import highdicom as hd
import pytest
from pydicom.uid import Comprehensive3DSRStorage as THREE_D
from pydicom.uid import ComprehensiveSRStorage as PLAIN
from pynetdicom import evt
from pynetdicom.sop_class import StorageCommitmentPushModel

from cxr_node.delivery import fallback, outbox
from cxr_node.delivery.senders import sender_for
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.results import ResultKind, ResultObject, build_result
from cxr_node.store import integrity
from cxr_node.store.tables import Case, Result
from tests.results.objects import PICTURE, parsed, received, validator_errors
from tests.support.cases import add_case
from tests.support.outbox import couriers, wait_for_error
from tests.support.pacs import Pacs
from tests.support.processes import wait_until
from tests.support.readings import FOUR, reading


def report_3d(finding="pneumonia"):
    return build_result(ResultKind.SR, received(), PICTURE, reading(finding, FOUR), sr_3d=True)


def post_report(site):
    """Put one 3D report in the outbox of every archive."""
    report, case = report_3d(), add_case(site.store)
    (file,) = site.store.spool.put_all([report.data])
    result = Result(
        kind=report.kind,
        sop_class_uid=report.sop_class_uid,
        sop_instance_uid=report.sop_instance_uid,
        file=file,
        content_hash=integrity.hash_of(report.data),
    )
    plan = {each.name: [ResultKind.SR] for each in site.settings.archives}
    with site.store.db.write() as session:
        outbox.post(session, session.get_one(Case, case.id), plan, [result])
    return report


def held_by(pacs):
    return {(each.SOPClassUID, each.SOPInstanceUID) for each in pacs.received}


def resend(site):
    with site.store.db.write() as session:
        assert outbox.resend(session, 1, "someone", ["pacs"]) == 1


def replace_pacs(site, old, classes):
    old.stop()
    new = Pacs(classes=classes)
    site.configure(destinations=[new.destination])
    return new


@pytest.mark.parametrize("finding", ["pneumonia", "none"])
def test_a_3d_report_is_valid(finding):
    report = report_3d(finding)
    dataset = parsed(report)
    assert dataset.SOPClassUID == dataset.file_meta.MediaStorageSOPClassUID == THREE_D
    assert isinstance(hd.sr.srread(io.BytesIO(report.data)), hd.sr.Comprehensive3DSR)
    assert validator_errors(report) == []


def test_each_destination_gets_one_class_and_each_class_has_its_own_uid(site, pacs):
    with Pacs("old", classes=RESULT_CLASSES.values()) as old, Pacs("blind") as blind:
        site.configure(
            destinations=[pacs.destination, old.destination, blind.destination | {"sr_3d": False}]
        )
        report = post_report(site)
        with couriers(site):
            site.wait_until_idle()
        told = []
        for destination in site.settings.destinations:
            sender = sender_for(destination, site.settings)
            told.append(sender.check().partition("; ")[2])
            sender.close()
    assert told == [
        "sr goes as Comprehensive 3D SR",
        "sr goes as Comprehensive SR, since it refuses 3D",
        "sr goes as Comprehensive SR",
    ]
    copy = site.rows(Result)[-1]
    assert copy.sop_instance_uid != report.sop_instance_uid
    assert held_by(pacs) == {(THREE_D, report.sop_instance_uid)}
    assert held_by(old) == held_by(blind) == {(PLAIN, copy.sop_instance_uid)}
    assert old.received[0].ContentSequence == pacs.received[0].ContentSequence
    data = site.store.spool.path(copy.file).read_bytes()
    assert validator_errors(ResultObject(ResultKind.SR, PLAIN, copy.sop_instance_uid, data)) == []


@pytest.mark.parametrize("statuses", [[0x0122], [0xA700, 0x0122], [0x0110, 0x0110]])
def test_a_pacs_that_accepts_the_class_but_refuses_the_object_gets_the_copy(
    site, monkeypatch, statuses
):
    monkeypatch.setattr(fallback, "_PATIENCE", timedelta(0))
    answers = iter(statuses)

    def store(event):
        return next(answers) if event.request.AffectedSOPClassUID == THREE_D else keep(event)

    pacs = Pacs()
    (_, keep), *others = pacs.handlers
    pacs.handlers = [(evt.EVT_C_STORE, store), *others]
    with pacs:
        site.configure(destinations=[pacs.destination])
        post_report(site)
        with couriers(site):
            site.wait_until_idle()
    assert [each.SOPClassUID for each in pacs.received] == [PLAIN]
    assert next(answers, None) is None


def test_storage_commitment_names_the_copy(site):
    asked = []

    def action(event):
        asked.extend(event.action_information.ReferencedSOPSequence)
        return 0x0000, None

    old = Pacs(classes=[PLAIN, StorageCommitmentPushModel])
    old.handlers.append((evt.EVT_N_ACTION, action))
    with old:
        site.configure(destinations=[old.destination | {"commitment": True}])
        post_report(site)
        with couriers(site):
            (item,) = wait_until(lambda: asked, "the request for commitment")
    assert held_by(old) == {(item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID)}
    assert item.ReferencedSOPClassUID == PLAIN


def test_a_pacs_that_learns_3d_is_resent_the_copy_that_it_has(site):
    with Pacs(classes=[PLAIN]) as old:
        site.configure(destinations=[old.destination])
        post_report(site)
        with couriers(site):
            site.wait_until_idle()
    with replace_pacs(site, old, [PLAIN, THREE_D]) as new, couriers(site):
        resend(site)
        site.wait_until_idle()
    assert held_by(new) == held_by(old)


@pytest.mark.parametrize("classes", [[PLAIN, THREE_D], [PLAIN]])
def test_an_unanswered_report_changes_class_only_if_it_is_then_refused(site, pacs, classes):
    site.configure(destinations=[pacs.destination | {"timeout_seconds": 1}])
    pacs.responsive.clear()
    post_report(site)
    with couriers(site):
        wait_until(lambda: pacs.received, "the report")
        wait_for_error(site, "did not answer")
    with replace_pacs(site, pacs, classes) as new, couriers(site):
        site.wait_until_idle()
    assert [each.SOPClassUID for each in new.received] == classes[-1:]
