"""Filling a site's outbox without any analysis, and running its couriers."""

import numpy as np
from pydicom import uid

from cxr_node.delivery import notices
from cxr_node.delivery.courier import delivering
from cxr_node.delivery.flag import Flag
from cxr_node.dicom.header import Header
from cxr_node.store.leases import Leases
from cxr_node.store.tables import Delivery
from tests.support.cases import add_case, add_delivery
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.support.readings import reading


def small_image(**attributes):
    return radiograph(np.zeros((8, 8), np.uint16), **attributes)


def post(site, sop_class=uid.SecondaryCaptureImageStorage, case=None, attributes=None, **fields):
    """Put a DICOM object in the outbox. `fields` are those of its delivery."""
    result = small_image(SOPClassUID=sop_class, **attributes or {})
    add_delivery(site.store, case or add_case(site.store), result, **fields)
    return result


def post_flag(site, image=None):
    """Announce a flagged image. Return its case, and until when its images would wait."""
    case = add_case(site.store, image=None)
    flag = Flag(case.id, Header.of(image or small_image()), reading())
    with site.store.db.write() as session:
        return case, notices.post(session, site.settings.subscribers, flag)


def couriers(site):
    site.configure(worker={"sweep_seconds": 0.05})
    return delivering(site.settings, site.store, Leases(site.store.db, site.settings.worker))


def wait_for_error(site, text):
    wait_until(lambda: any(text in (each.error or "") for each in site.rows(Delivery)), text, 60)
