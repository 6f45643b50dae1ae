"""Which results each destination is due, and putting them in the outbox."""

from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_node.results.kinds import ResultKind
from cxr_node.settings import Settings
from cxr_node.store import audit
from cxr_node.store.tables import Case, Delivery, Priority, Result, now

Plan = Mapping[str, Sequence[ResultKind]]  # By the name of the destination.


def plan_for_verdict(settings: Settings, flagged: bool) -> Plan:
    return {
        destination.name: list(dict.fromkeys(destination.objects))
        for destination in settings.destinations
        if flagged or destination.send_unflagged
    }


def plan_for_not_analysed(settings: Settings) -> Plan:
    """Everyone is told, even where only flags are wanted: there, silence would read as no flag."""
    return {
        destination.name: [
            kind for kind in dict.fromkeys(destination.objects) if kind != ResultKind.HEATMAP
        ]
        or [ResultKind.SR]
        for destination in settings.destinations
    }


def post(session: Session, case: Case, plan: Plan, results: Sequence[Result]) -> None:
    for result in results:
        result.case_id = case.id
    by_kind = {result.kind: result for result in results}
    priority = Priority.FLAGGED if case.flagged else Priority.ROUTINE
    session.add_all(
        Delivery(case_id=case.id, result=by_kind[kind], destination=name, priority=priority)
        for name, kinds in plan.items()
        for kind in kinds
    )


def resend(session: Session, case_id: int, actor: str) -> int:
    """Send a case's latest results again, under the same UIDs. Return how many are due."""
    deliveries = session.scalars(
        select(Delivery)
        .join(Result)
        .where(Delivery.case_id == case_id, Result.file.is_not(None))
        .order_by(Delivery.id)
    ).all()
    latest = [
        each for each in deliveries if each.result.created_at == deliveries[-1].result.created_at
    ]
    for delivery in latest:
        if delivery.lease is None:
            delivery.due_at, delivery.attempts = now(), 0
    audit.record(session, actor, "resend requested", case_id, deliveries=len(latest))
    return len(latest)
