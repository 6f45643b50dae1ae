"""Which images under one UID are repeats, and which are corrections with results of their own."""

import pytest
from pydicom import uid
from sqlalchemy import update

from cxr_node.status import Status
from cxr_node.store.tables import Case
from tests.support.pacs import send
from tests.support.radiographs import radiograph

CHILD = {"PatientBirthDate": "20200101"}
REENCODED = {}


def as_release_0_1_0_left_it(site, *, expired):
    with site.store.db.write() as session:
        session.execute(update(Case).values(birth_date=None, picture_hash="of another rendering"))
        if expired:
            session.execute(update(Case).values(image=None))


@pytest.mark.parametrize(
    ("first", "changes", "expected"),
    [
        ("new", CHILD, Status.ANALYSED),
        ("new", {"PatientBirthDate": "19640228"}, Status.ANALYSED),
        ("new", {"PatientAge": "005Y"}, Status.ANALYSED),
        ("new", {"PatientSex": "M"}, Status.ANALYSED),
        ("new", {"StudyDate": "19700101"}, Status.ANALYSED),
        ("new", {"PatientAge": "061Y"}, Status.IGNORED),  # As the birth date said already.
        ("old", REENCODED, Status.IGNORED),
        ("old", {"PatientBirthDate": "19640228"}, Status.ANALYSED),
        ("old and expired", REENCODED, Status.IGNORED),
        ("old and expired", CHILD, Status.ANALYSED),
    ],
)
def test_a_correction_is_analysed_and_a_repeat_is_not(site, stepped_node, first, changes, expected):
    image = radiograph()
    with stepped_node(site) as analyse_all:
        send(site.port, image)
        analyse_all()
        if first != "new":
            as_release_0_1_0_left_it(site, expired="expired" in first)
        image.update(changes)
        image.compress(uid.RLELossless, generate_instance_uid=False)
        assert send(site.port, image) == [0x0000]
        analyse_all()
    assert [case.status for case in site.rows()] == [Status.ANALYSED, expected]
