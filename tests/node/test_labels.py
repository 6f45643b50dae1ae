"""Labels by finding: giving them, importing them and training on them."""

import pytest

from cxr_models.findings import Presence
from cxr_node.dicom.encoding import file_start
from cxr_node.faults import SetupError
from cxr_node.store import integrity, reviews
from cxr_node.store.tables import LabelSource
from cxr_worker.versions.datasets import labelled_cases
from tests.support.cases import add_case
from tests.support.readings import FOUR

YES, NO, MAYBE = Presence.PRESENT, Presence.ABSENT, Presence.UNCERTAIN
PARENT, KIND = "pneumonia", "covid19"


def review(store, case, labels):
    with store.db.write() as session:
        reviews.review(session, "someone", case.id, labels, "", FOUR)


def held(store, case):
    with store.db.read() as session:
        return {key: each.presence for key, each in reviews.labels_of(session, case.id).items()}


def labelled(store, number, labels):
    pixels = b"pixels %d" % number
    return add_case(
        store,
        content=file_start("1.2", "1.2.3", "1.2.4") + pixels,
        content_hash=integrity.hash_of(pixels),
        patient_id=f"P{number % 60}",
        labels=labels,
    )


def test_a_review_overrules_what_it_contradicts_in_parents_and_kinds(stored_site):
    store = stored_site.store
    case = add_case(store, labels={"effusion": YES})
    for said, then in [
        ({KIND: YES}, {PARENT: YES, KIND: YES}),
        ({PARENT: MAYBE}, {PARENT: MAYBE, KIND: MAYBE}),
        ({PARENT: NO}, {PARENT: NO, KIND: NO}),
        ({KIND: None}, {PARENT: NO, KIND: NO}),
        ({PARENT: YES}, {PARENT: YES}),
        ({PARENT: NO}, {PARENT: NO, KIND: NO}),
        ({KIND: MAYBE}, {PARENT: MAYBE, KIND: MAYBE}),
        ({PARENT: None}, {}),
    ]:
        review(store, case, said)
        assert held(store, case) == then | {"effusion": YES}, said
    with pytest.raises(SetupError, match="cannot be absent"):
        review(store, case, {PARENT: NO, KIND: YES})


def test_an_import_adds_labels_and_changes_one_only_if_asked(stored_site):
    store = stored_site.store
    case = add_case(store, accession="A", labels={"effusion": YES})

    def imported(labels, replace=False):
        report = reviews.import_labels(
            store.db, "someone", {"A": labels}, replace=replace, findings=FOUR
        )
        return report.labelled, report.unchanged, len(report.skipped)

    assert imported({"effusion": YES, KIND: YES}) == (1, 0, 0)
    assert imported({KIND: YES}) == (0, 1, 0)
    assert imported({"effusion": NO, "cardiomegaly": NO}) == (0, 0, 1)
    assert imported({PARENT: NO}, replace=True) == (1, 0, 0)
    assert held(store, case) == {"effusion": YES, PARENT: NO, KIND: NO}
    with store.db.read() as session:
        labels = reviews.labels_of(session, case.id)
    assert labels["effusion"].source is LabelSource.REVIEW
    assert labels[PARENT].source is LabelSource.IMPORT


def test_training_gets_only_firm_labels_of_intact_images(stored_site):
    store = stored_site.store
    labelled(store, 1, {"effusion": YES, "cardiomegaly": NO, PARENT: MAYBE})
    labelled(store, 2, {"effusion": MAYBE})
    store.spool.path(labelled(store, 3, {"effusion": NO}).image).write_bytes(b"damaged")
    (example,) = labelled_cases(store)
    assert (example.patient, example.labels) == ("P1", {"effusion": True, "cardiomegaly": False})


def test_a_labelled_patient_stays_in_one_split_as_cases_are_added(site):
    def splits_after(numbers):
        for number in numbers:
            labelled(site.store, number, {"effusion": NO})
        return {(example.patient, example.split) for example in labelled_cases(site.store)}

    before, after = splits_after(range(30)), splits_after(range(30, 90))
    assert before < after
    assert len(after) == 60
    assert {split for _, split in before} == {"train", "val", "test"}
