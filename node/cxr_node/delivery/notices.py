"""Putting a flag in the outbox of each worklist and webhook, once for each study."""

import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta

from sqlalchemy import exists, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, aliased

from cxr_node.delivery import health
from cxr_node.delivery.flag import Flag
from cxr_node.settings.notices import Subscriber, Webhook, Worklist
from cxr_node.store.tables import Delivery, Priority, Result, now

_ID_BYTES = 10  # MSH-10 holds 20 characters.


def post(session: Session, subscribers: Iterable[Subscriber], flag: Flag) -> datetime:
    """Return until when the case's images should wait for these messages to go first."""
    head_start, failing = 0.0, health.failing(session)
    # In one order everywhere, since a worker waits here for another that has the same study.
    for subscriber in sorted(subscribers, key=lambda each: each.name):
        if flag.is_older_than(subscriber.max_study_age_days):
            continue
        delivery = Delivery(
            case_id=flag.case_id,
            result=_message(subscriber, flag),
            destination=subscriber.name,
            priority=Priority.FLAGGED,
            study_key=flag.study_key,
        )
        try:
            with session.begin_nested():
                session.add(delivery)
        except IntegrityError:
            continue  # The study has had its message.
        if subscriber.name not in failing:
            head_start = max(head_start, subscriber.head_start_seconds)
    return now() + timedelta(seconds=head_start)


def end_head_start(session: Session, case_id: int) -> None:
    """Let a case's images go, once each message to a sound destination has had a first attempt."""
    message = aliased(Delivery)
    untried = exists().where(
        message.case_id == case_id,
        message.study_key.is_not(None),
        message.due_at.is_not(None),
        message.error.is_(None),
        message.destination.not_in(health.failing(session)),
    )
    waiting = select(Delivery.id).where(
        Delivery.case_id == case_id, Delivery.attempts == 0, Delivery.due_at > now(), ~untried
    )
    session.execute(
        update(Delivery)
        .where(Delivery.id.in_(waiting.with_for_update(skip_locked=True)))
        .values(due_at=now())
        .execution_options(synchronize_session=False)
    )


def _message(subscriber: Subscriber, flag: Flag) -> Result:
    uid = secrets.token_hex(_ID_BYTES)
    if isinstance(subscriber, Worklist):
        from cxr_node.delivery.hl7 import oru_r01

        kind, message = "hl7", oru_r01(subscriber, flag, uid)
    else:
        from cxr_node.delivery.webhook import event

        assert isinstance(subscriber, Webhook)
        kind, message = "webhook", event(subscriber, flag, uid)
    return Result(
        case_id=flag.case_id, kind=kind, sop_class_uid="", sop_instance_uid=uid, message=message
    )
