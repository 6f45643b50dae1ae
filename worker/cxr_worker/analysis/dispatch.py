"""What is sent of one outcome: prepared beside the database, and posted in its transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pydicom.uid import Comprehensive3DSRStorage
from sqlalchemy.orm import Session

from cxr_node.delivery import notices, outbox, routing
from cxr_node.delivery.flag import Flag
from cxr_node.dicom.header import Header, read_dataset
from cxr_node.results.kinds import ResultKind
from cxr_node.settings import Settings, Subscriber
from cxr_node.status import Status
from cxr_node.store import Store, integrity
from cxr_node.store.tables import Case, Job, Policy, Result
from cxr_worker.analysis.outcome import Outcome, results_of


@dataclass(frozen=True)
class Dispatch:
    callers: list[str]  # Those whose destinations it was prepared for.
    plan: outbox.Plan = field(default_factory=dict)
    results: Sequence[Result] = ()
    subscribers: Sequence[Subscriber] = ()
    flag: Flag | None = None

    def post(self, session: Session, case: Case) -> None:
        """Put the messages and the results in the outbox."""
        due_at = notices.post(session, self.subscribers, self.flag) if self.flag else None
        outbox.post(session, case, self.plan, self.results, due_at)


def is_unchanged(job: Job, case: Case, policy: Policy, outcome: Outcome) -> bool:
    """Whether an image that came again has only been found to be what its row says already."""
    return job.served is not None and (case.policy_id, case.status) == (policy.id, outcome.status)


def prepare(
    settings: Settings, store: Store, job: Job, case: Case, policy: Policy, outcome: Outcome
) -> Dispatch:
    """Build and spool what is due. Raise Unreadable if there is no study to put it in."""
    callers = routing.live_callers(case)
    if policy.silent or outcome.status is Status.IGNORED:
        return Dispatch(callers)
    archives, reading = routing.due(settings.archives, callers, job.served), outcome.reading
    if reading:
        plan = outbox.plan_for_verdict(archives, reading.flagged)
    else:
        plan = outbox.plan_for_not_analysed(archives)

    results: list[Result] = []
    if is_unchanged(job, case, policy, outcome):
        # Under the same UIDs, so that two sites which share their studies end up with one set.
        with store.db.read() as session:
            results = outbox.current_results(session, case)
    kinds = dict.fromkeys(kind for kinds in plan.values() for kind in kinds)
    if missing := [kind for kind in kinds if all(kind != each.kind for each in results)]:
        sr_3d = any(each.sr_3d and ResultKind.SR in plan.get(each.name, ()) for each in archives)
        results += _spool(store, case, policy, outcome, missing, sr_3d)

    subscribers = routing.due(settings.subscribers, callers, job.served)
    if not (subscribers and reading and reading.flagged and outcome.source):
        return Dispatch(callers, plan, results)
    flag = Flag(case.id, Header.of(outcome.source), reading)
    return Dispatch(callers, plan, results, subscribers, flag)


def rebuild(store: Store, case: Case, policy: Policy, outcome: Outcome) -> dict[Result, Result]:
    """Build and spool a replacement for each unsent result of a case that is damaged."""
    with store.db.read() as session:
        unsent = outbox.unsent_results(session, case.id)
    damaged = [each for each in unsent if not integrity.result_is_intact(store, each)]
    kinds = [ResultKind(each.kind) for each in damaged]
    if outcome.reading is None:
        kinds = [ResultKind.SR if kind is ResultKind.HEATMAP else kind for kind in kinds]
    sr_3d = any(each.sop_class_uid == Comprehensive3DSRStorage for each in damaged)
    return dict(zip(damaged, _spool(store, case, policy, outcome, kinds, sr_3d), strict=True))


def _spool(
    store: Store, case: Case, policy: Policy, outcome: Outcome, kinds: list[ResultKind], sr_3d: bool
) -> list[Result]:
    header = outcome.source or read_dataset(store.spool.path(case.image or ""), pixels=False)
    built = results_of(outcome, header, kinds, policy.model_version, sr_3d=sr_3d)
    names = store.spool.put_all([each.data for each in built])
    return [
        Result(
            kind=each.kind,
            sop_class_uid=each.sop_class_uid,
            sop_instance_uid=each.sop_instance_uid,
            file=name,
            content_hash=integrity.hash_of(each.data),
        )
        for each, name in zip(built, names, strict=True)
    ]
