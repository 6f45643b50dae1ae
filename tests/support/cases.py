"""Putting cases straight into a store."""

import uuid

from cxr_models.findings import Presence, Threshold
from cxr_node.status import Status
from cxr_node.store import integrity, policies
from cxr_node.store.tables import Case, Delivery, Job, Label, LabelSource, Priority, Result
from tests.support.radiographs import file_bytes


def add_case(store, *, queued=False, content=b"image", labels=None, **fields):
    """`labels` are by finding, as in {"effusion": "present"}."""
    defaults = {
        "caller": "PACS",
        "content_hash": uuid.uuid4().hex,
        "sop_class_uid": "1.2",
        "sop_instance_uid": "1.2.3",
        "status": Status.QUEUED if queued else Status.ANALYSED,
    }
    if "image" not in fields:
        (defaults["image"],) = store.spool.put_all([content])
    case = Case(**defaults | fields)
    with store.db.write(durable=False) as session:
        session.add(Job(case=case) if queued else case)
        session.flush()
        for key, presence in (labels or {}).items():
            stated = {"presence": Presence(presence), "source": LabelSource.REVIEW}
            session.add(Label(case_id=case.id, finding=key, **stated))
    return case


def flag_from(store, flag, **changes):
    """Put this threshold in force for every finding: 0 flags all, and 1 flags nothing."""
    with store.db.write() as session:
        thresholds = dict.fromkeys(policies.current(session).thresholds, Threshold.at(flag))
        policies.change(session, "someone", "changed", "a test", thresholds=thresholds, **changes)


def switch_off(store, key):
    with store.db.write() as session:
        held = policies.current(session).thresholds
        thresholds = held | {key: held[key].model_copy(update={"enabled": False})}
        policies.change(session, "someone", "changed", "a test", thresholds=thresholds)


def add_delivery(
    store, case, dataset=None, *, destination="pacs", priority=Priority.ROUTINE, **fields
):
    (file,) = store.spool.put_all([content := file_bytes(dataset) if dataset else b"result"])
    uids = (dataset.SOPClassUID, dataset.SOPInstanceUID) if dataset else ("1.2", "1.2.4")
    result = Result(
        case_id=case.id, kind="sr", sop_class_uid=uids[0], sop_instance_uid=uids[1], file=file
    )
    result.content_hash = integrity.hash_of(content)
    delivery = Delivery(
        case_id=case.id, result=result, destination=destination, priority=priority, **fields
    )
    with store.db.write(durable=False) as session:
        session.add(delivery)
    return delivery
