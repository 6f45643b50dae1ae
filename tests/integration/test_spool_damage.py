"""A file that has changed in the spool is neither scored, nor sent, nor backed up in silence."""

import pytest
from sqlalchemy import update

from cxr_node.faults import SetupError
from cxr_node.status import Status
from cxr_node.store import integrity
from cxr_node.store.backup import back_up
from cxr_node.store.tables import Case, Delivery, Job, Result
from cxr_worker.monitoring import backlog
from tests.support.cases import flag_from
from tests.support.outbox import couriers
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph


def zero_a_sector(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(512))


def truncate(path):
    path.write_bytes(path.read_bytes()[:-200])


def remove(path):
    path.unlink()


@pytest.mark.parametrize("damage", [zero_a_sector, truncate, remove])
def test_a_damaged_image_waits_in_view_until_it_is_sent_again(site, stepped_node, damage):
    image = radiograph()
    with stepped_node(site) as analyse_all:
        send(site.port, image)
        damage(damaged := site.store.spool.path(site.rows()[0].image))
        analyse_all()
        assert (site.rows()[0].status, site.rows(Result)) == (Status.QUEUED, [])
        with site.store.db.read() as session:
            assert backlog.damaged_images(session) == 1

        assert send(site.port, image) == [0x0000]
        analyse_all()
    (case,) = site.rows()
    assert (case.status, len(site.rows(Result))) == (Status.ANALYSED, 2)
    assert not damaged.exists()


def test_damaged_results_are_rebuilt_under_their_own_policy(stored_site, pacs, stepped_node):
    site, image = stored_site, radiograph()
    with stepped_node(site) as analyse_all:
        send(site.port, image)
        analyse_all()
        (before,), (report, heatmap) = site.rows(), site.rows(Result)
        zero_a_sector(site.store.spool.path(heatmap.file))
        flag_from(site.store, 1)
        with couriers(site):
            wait_until(lambda: site.rows(Job, Job.rebuild), "the courier to notice")
            analyse_all()
            site.wait_until_idle()
    pacs.assert_one_set_each([image])
    sent = {each.SOPInstanceUID for each in pacs.received}
    assert sent == {report.sop_instance_uid, site.rows(Result)[2].sop_instance_uid}
    (after,) = site.rows()
    assert (after.flagged, after.policy_id) == (True, before.policy_id)
    assert [each.error for each in site.rows(Delivery)] == [None, None]


def test_a_result_from_before_hashes_is_damaged_if_it_is_cut_short(site, stepped_node):
    with stepped_node(site) as analyse_all:
        send(site.port, radiograph())
        analyse_all()
    with site.store.db.write() as session:
        session.execute(update(Result).values(content_hash=None))
    for result in site.rows(Result):
        path = site.store.spool.path(result.file)
        whole = path.read_bytes()
        assert integrity.result_is_intact(site.store, result)
        for length in (0, 200, 1000, len(whole) // 2, len(whole) - 2):
            path.write_bytes(whole[:length])
            assert not integrity.result_is_intact(site.store, result), length


def test_a_backup_names_the_cases_with_damaged_files(stored_site, stepped_node, tmp_path):
    site, spool = stored_site, stored_site.store.spool
    with stepped_node(site) as analyse_all:
        send(site.port, radiograph(), radiograph(), radiograph())
        analyse_all()
    back_up(site.settings, site.store, tmp_path / "sound")
    first, second, _ = site.rows(Case)
    zero_a_sector(spool.path(first.image))
    truncate(spool.path(site.rows(Result)[-1].file))
    with pytest.raises(SetupError, match=r"damaged in case 1, 3$"):
        back_up(site.settings, site.store, tmp_path / "damaged")
    assert integrity.image_is_intact(site.store, second, tmp_path / "damaged" / "spool")
