"""Which results each destination is due, and putting them in the outbox."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from cxr_node.results.kinds import ResultKind
from cxr_node.settings import Archive
from cxr_node.store import audit
from cxr_node.store.tables import Case, Delivery, Priority, Result, now

Plan = Mapping[str, Sequence[ResultKind]]  # By the name of the destination.


def plan_for_verdict(archives: Iterable[Archive], flagged: bool) -> Plan:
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
    return list(session.scalars(kept.where(Result.created_at >= case.finished_at)))


def post(
    session: Session,
    case: Case,
    plan: Plan,
    results: Sequence[Result],
    due_at: datetime | None = None,
) -> None:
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
