"""Which results each destination is due, and putting them in the outbox."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from sqlalchemy import or_, select, update
from sqlalchemy.orm import Session

from cxr_node.delivery import routing
from cxr_node.results.kinds import ResultKind
from cxr_node.settings import Archive
from cxr_node.store import audit
from cxr_node.store.tables import Case, Delivery, Job, Priority, Result, now

Plan = Mapping[str, Sequence[ResultKind]]  # By the name of the destination.


def plan_for_verdict(archives: Iterable[Archive], flagged: bool) -> Plan:
    """The objects that each archive wants of an analysed image."""
    return {
        destination.name: list(dict.fromkeys(destination.objects))
        for destination in archives
        if flagged or destination.send_unflagged
    }


def plan_for_not_analysed(archives: Iterable[Archive]) -> Plan:
    """Everyone is told, even where only flags are wanted: there, silence would read as no flag."""
    return {
        destination.name: [
            kind for kind in dict.fromkeys(destination.objects) if kind != ResultKind.HEATMAP
        ]
        or [ResultKind.SR]
        for destination in archives
    }


def current_results(session: Session, case: Case) -> list[Result]:
    """The objects that are still kept of the analysis that the case's row describes."""
    kept = select(Result).where(Result.case_id == case.id, Result.file.is_not(None))
    current = kept.where(Result.created_at >= case.finished_at)
    # The first of each kind: a later one is a copy for a destination that refused it.
    newest_first = session.scalars(current.order_by(Result.id.desc()))
    return list({each.kind: each for each in newest_first}.values())


def post(
    session: Session,
    case: Case,
    plan: Plan,
    results: Sequence[Result],
    due_at: datetime | None = None,
) -> None:
    """Add a delivery for each result and destination of the plan."""
    posted_at = now()
    for result in results:
        result.case_id, result.created_at = case.id, result.created_at or posted_at
    by_kind = {result.kind: result for result in results}
    priority = Priority.FLAGGED if case.flagged else Priority.ROUTINE
    session.add_all(
        Delivery(
            case_id=case.id,
            result=by_kind[kind],
            destination=name,
            priority=priority,
            created_at=posted_at,
            due_at=due_at or posted_at,
        )
        for name, kinds in plan.items()
        for kind in kinds
    )


def unsent_results(session: Session, case_id: int) -> list[Result]:
    """The results of a case that some destination is still due."""
    due = select(Delivery.result_id).filter_by(case_id=case_id).where(Delivery.due_at.is_not(None))
    return list(session.scalars(select(Result).where(Result.id.in_(due))))


def request_rebuild(session: Session, delivery: Delivery) -> None:
    """Queue the rebuilding of a case's damaged results. If it has a job, the next retry asks."""
    case = session.get_one(Case, delivery.case_id, with_for_update=True)
    if session.scalar(select(Delivery.result_id).filter_by(id=delivery.id)) != delivery.result_id:
        return  # It has been rebuilt since this attempt began.
    if case.image and not session.scalar(select(Job.id).filter_by(case_id=case.id)):
        priority = Priority.FLAGGED if case.flagged else Priority.ROUTINE
        served = routing.live_callers(case)
        session.add(Job(case_id=case.id, served=served, rebuild=True, priority=priority))


def replace_result(session: Session, damaged: Result, rebuilt: Result) -> None:
    """Send `rebuilt` at once to every destination that is still due `damaged`."""
    rebuilt.case_id = damaged.case_id
    session.add(rebuilt)
    session.flush()
    session.execute(update(Result).filter_by(id=damaged.id).values(file=None))
    due = update(Delivery).filter_by(case_id=damaged.case_id, result_id=damaged.id)
    anew = dict.fromkeys(("lease", "asked_at", "commitment_uid", "send_seconds"))
    session.execute(
        due.where(Delivery.due_at.is_not(None)).values(result_id=rebuilt.id, due_at=now(), **anew)
    )


def resend(session: Session, case_id: int, actor: str, destinations: Collection[str]) -> int:
    """Send these destinations their latest results again, under the same UIDs. Return how many.

    A message is only hurried along if it is still due: a study is never moved up twice.
    """
    unsent_message = Delivery.study_key.is_not(None) & Delivery.due_at.is_not(None)
    deliveries = session.scalars(
        select(Delivery)
        .join(Result)
        .where(Delivery.case_id == case_id, or_(Result.file.is_not(None), unsent_message))
        .where(Delivery.destination.in_(destinations))
        .order_by(Delivery.id)
        .with_for_update(of=Delivery)
    ).all()
    last_posted = {each.destination: each.created_at for each in deliveries}
    latest = [each for each in deliveries if each.created_at == last_posted[each.destination]]
    for delivery in latest:
        if delivery.lease is None:
            delivery.due_at, delivery.attempts = now(), 0
            delivery.asked_at = delivery.committed_at = delivery.commitment_uid = None
            delivery.commitment_requests = 0
    audit.record(session, actor, "resend requested", case_id, deliveries=len(latest))
    return len(latest)
