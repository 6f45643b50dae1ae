"""Who is due a case's results. That follows from who sent the image live, and from nothing else.

So a backfilled image is due nothing, and one that comes again is due only what its new caller adds.
"""

from collections.abc import Collection, Iterable

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_node.settings import Recipient, Settings
from cxr_node.status import Status
from cxr_node.store.tables import Case, Job, Priority


def live_callers(case: Case) -> list[str]:
    """Those that have sent a case's image other than for a backfill."""
    return ([] if case.backfilled else [case.caller]) + (case.later_callers or [])


def due[AnyRecipient: Recipient](
    recipients: Iterable[AnyRecipient], callers: Collection[str], served: Collection[str] | None
) -> list[AnyRecipient]:
    """The recipients of these callers, less those of the callers that were served before."""
    return [each for each in recipients if each.serves(callers) and not each.serves(served or ())]


def came_again(
    session: Session, settings: Settings, case: Case, callers: Collection[str], image: str | None
) -> bool:
    """Queue what the image of a locked case is newly due, now that these have sent it too.

    `callers` is empty for a backfill. `image` is the new copy in the spool; return whether the
    case took that, its own having gone.
    """
    served = live_callers(case)
    if new := [caller for caller in callers if caller not in served]:
        case.later_callers = [*(case.later_callers or []), *new]
    owed = bool(due(settings.recipients, new, served))
    wanted_for_labelling = not callers and case.status is not Status.IGNORED
    taken = case.image is None and image is not None and (owed or wanted_for_labelling)
    if taken:
        case.image = image
    if job := session.scalar(select(Job).where(Job.case_id == case.id)):
        if new:  # The job sees to them, even if it is in hand: see `follow_up`.
            job.priority = min(job.priority, Priority.ROUTINE)
    elif owed and case.image:
        session.add(Job(case_id=case.id, served=served))
    return taken


def follow_up(session: Session, settings: Settings, case: Case, served: list[str]) -> None:
    """Queue a locked case again if a caller came while its last job, now deleted, was in hand."""
    if due(settings.recipients, live_callers(case), served):
        session.flush()
        session.add(Job(case_id=case.id, served=served))
