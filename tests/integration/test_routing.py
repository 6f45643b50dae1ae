"""Who gets what when an image comes from several sites, or by backfill as well as live."""

import copy
from collections import Counter

import pytest
from pydicom import uid

from cxr_node.store import retention
from cxr_node.store.tables import BackfillStudy, Delivery, Job, Priority, Result
from cxr_worker.analysis import analyst, case_records
from tests.support.pacs import send
from tests.support.radiographs import radiograph

NORTH = {"north": 2, "north-ris": 1, "central": 2}
BOTH = NORTH | {"south": 2, "south-ris": 1}


@pytest.fixture
def network(stored_site, stepped_node):
    stored_site.configure(
        listener={"allowed_callers": ["NORTH", "SOUTH", "ROOM_1"]},
        destinations=[
            {"name": "north", "callers": ["NORTH", "ROOM_1"]},
            {"name": "south", "callers": ["SOUTH"]},
            {"name": "central"},
        ],
        worklists=[
            {"name": "north-ris", "callers": ["NORTH", "ROOM_1"]},
            {"name": "south-ris", "callers": ["SOUTH"]},
        ],
    )
    with stepped_node(stored_site) as stored_site.analyse_all:
        yield stored_site


def arrives(site, image, caller):
    assert send(site.port, image, caller=caller) == [0x0000]


def is_moved(site, image):
    with site.store.db.write() as session:
        session.merge(BackfillStudy(study_uid=image.StudyInstanceUID, source="NORTH"))
    assert send(site.port, image, caller="NORTH", called="CXR_BACKFILL") == [0x0000]


def due(site):
    site.analyse_all()
    return Counter(each.destination for each in site.rows(Delivery))


def recoded(image):
    other = copy.deepcopy(image)
    other.compress(uid.RLELossless, generate_instance_uid=False)
    return other


def expire_everything(site):
    with site.store.db.write() as session:
        session.execute(Delivery.__table__.update().values(due_at=None))
    assert retention.expire(site.store, days=0)


@pytest.mark.parametrize("again", [copy.copy, recoded])
def test_a_second_site_gets_the_same_objects_and_nobody_gets_more(network, again):
    image = radiograph()
    arrives(network, image, "NORTH")
    assert due(network) == NORTH
    arrives(network, image, "ROOM_1")
    assert not network.rows(Job)
    for _ in range(2):
        arrives(network, again(image), "SOUTH")
        assert due(network) == BOTH
    assert len(network.rows(Result, Result.file.is_not(None))) == 2
    assert len(list(network.store.spool.root.rglob("*.dcm"))) == 3


def test_a_second_site_that_comes_in_mid_analysis_is_not_missed(network, monkeypatch):
    image, prepare = radiograph(), analyst.prepare

    def prepare_and_be_overtaken(*arguments):
        arrives(network, image, "SOUTH")
        return prepare(*arguments)

    monkeypatch.setattr(analyst, "prepare", prepare_and_be_overtaken)
    arrives(network, image, "NORTH")
    assert due(network) == BOTH


@pytest.mark.parametrize("again", [copy.copy, recoded])
def test_a_second_site_is_served_even_after_the_files_have_expired(network, again):
    image = radiograph()
    arrives(network, image, "NORTH")
    assert due(network) == NORTH
    expire_everything(network)
    assert not any(each.message for each in network.rows(Result))
    arrives(network, again(image), "SOUTH")
    assert due(network) == BOTH


@pytest.mark.parametrize("again", [copy.copy, recoded])
def test_a_backfilled_image_gets_nothing_until_it_comes_live(network, again):
    image = radiograph()
    is_moved(network, image)
    assert due(network) == {}
    with network.store.db.write() as session:
        assert case_records.reanalyse(session, network.rows()[0].id, "someone")
    assert due(network) == {}
    arrives(network, again(image), "NORTH")
    assert due(network) == NORTH


def test_a_backfilled_image_that_still_waits_moves_up_when_it_comes_live(network):
    image = radiograph()
    is_moved(network, image)
    assert [job.priority for job in network.rows(Job)] == [Priority.BACKGROUND]
    arrives(network, image, "NORTH")
    assert [job.priority for job in network.rows(Job)] == [Priority.ROUTINE]
    assert due(network) == NORTH


def test_a_backfill_takes_nothing_from_a_live_image_and_brings_back_an_expired_one(network):
    image = radiograph()
    arrives(network, image, "NORTH")
    is_moved(network, image)
    assert due(network) == NORTH
    expire_everything(network)
    is_moved(network, image)
    assert due(network) == NORTH
    (case,) = network.rows()
    assert network.store.spool.path(case.image).exists()


def test_an_image_that_no_backfill_asked_for_is_live_whatever_title_was_called(network):
    assert send(network.port, radiograph(), caller="NORTH", called="CXR_BACKFILL") == [0x0000]
    assert due(network) == NORTH
