import pytest
from pydicom import uid

from cxr_node.store.tables import Result
from tests.support.outbox import couriers
from tests.support.pacs import send
from tests.support.radiographs import chest_pixels, radiograph


@pytest.mark.parametrize(
    ("setting", "sop_class"),
    [({}, uid.Comprehensive3DSRStorage), ({"sr_3d": False}, uid.ComprehensiveSRStorage)],
)
def test_the_report_is_built_once_in_the_class_that_is_wanted(
    site, pacs, stepped_node, setting, sop_class
):
    site.configure(destinations=[pacs.destination | {"objects": ["sr"]} | setting])
    with stepped_node(site) as analyse_all:
        send(site.port, radiograph(chest_pixels(512)))
        analyse_all()
    with couriers(site):
        site.wait_until_idle()
    assert [each.sop_class_uid for each in site.rows(Result)] == [sop_class]
    assert [each.SOPClassUID for each in pacs.received] == [sop_class]
