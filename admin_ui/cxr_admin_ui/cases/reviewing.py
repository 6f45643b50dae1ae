"""What a reviewer asks for, and the labels that follow from it."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator
from sqlalchemy.orm import Session

from cxr_admin_ui.web import documented
from cxr_admin_ui.web.inputs import Id, Input, Prose
from cxr_models.findings import Finding, Presence
from cxr_models.reading import Reading
from cxr_node.faults import SetupError
from cxr_node.store import reviews
from cxr_node.store.tables import Case

type Mark = Literal["present", "absent", "uncertain", "none"]
type Labels = dict[str, Presence | None]  #: by finding; None withdraws


class ReviewRequest(Input):
    """As the API takes it."""

    labels: dict[str, Mark | None] = Field(default_factory=dict)
    label: documented.ClassLabel | None = None
    comment: Prose = ""
    replaces: Id | None = None  #: the newest review that its author saw, or 0

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set - {"comment", "replaces"}:
            raise ValueError("a review needs labels or label")
        return self

    def wanted(self, held: Labels, reading: Reading | None, findings: Sequence[Finding]) -> Labels:
        """The labels to set, given those that the case holds."""
        known = [finding.key for finding in findings]
        if unknown := self.labels.keys() - known:
            raise SetupError(f"{min(unknown)!r} is not one of the findings: {', '.join(known)}")
        by_class = documented.labels_in(self.label) if "label" in self.model_fields_set else {}
        own = {
            key: Presence(each) if each and each != "none" else None
            for key, each in self.labels.items()
        }
        return {key: each for key, each in by_class.items() if key in known} | own


class ReviewForm(ReviewRequest):
    """As the case page sends it: every finding's choice, changed or not, and a button."""

    do: Literal["save", "agree", "disagree", "withdraw"] = "save"

    def wanted(self, held: Labels, reading: Reading | None, findings: Sequence[Finding]) -> Labels:
        """What was marked on the page outranks what the button says of the rest."""
        if self.do == "withdraw":
            return dict.fromkeys(held)
        chosen = super().wanted(held, reading, findings)
        marked = {key: each for key, each in chosen.items() if each != held.get(key)}
        if self.do == "save":
            if not marked and not self.comment:
                raise SetupError("mark a finding first, or agree with the result")
            return marked
        if reading is None:
            raise SetupError("this case has no result to agree or disagree with")
        if self.do == "agree":
            return _beneath(marked, _agreeing(reading, held), findings)
        return _beneath(marked, _disagreeing(reading, marked), findings)


def record(
    session: Session,
    actor: str,
    case: Case,
    request: ReviewRequest,
    reading: Reading | None,
    findings: Sequence[Finding],
) -> None:
    """Review a locked case, unless someone has done so since the request's author looked."""
    newest = next(iter(reviews.reviews_of(session, case.id)), None)
    held = presences(session, case.id)
    if newest and request.replaces not in (None, newest.id):
        raise SetupError(
            f"{newest.actor.removeprefix('user:')} reviewed this case meanwhile, so nothing was "
            "saved; look at those labels and try again"
        )
    labels = request.wanted(dict(held), reading, findings)
    reviews.review(session, actor, case.id, labels, request.comment, findings)


def presences(session: Session, case_id: int) -> dict[str, Presence]:
    """What a case's labels say, by finding."""
    return {key: label.presence for key, label in reviews.labels_of(session, case_id).items()}


def _agreeing(reading: Reading, held: Labels) -> Labels:
    """Agreeing with a flag does not undo a more exact label, which is that of a kind."""
    labels: Labels = {}
    for key, each in reading.assessments.items():
        suspected = held.get(key) in (Presence.PRESENT, Presence.UNCERTAIN)
        more_exact = suspected and labels.get(each.finding.parent or "") is Presence.PRESENT
        if each.flagged or not more_exact:
            labels[key] = Presence.PRESENT if each.flagged else Presence.ABSENT
    return labels


def _disagreeing(reading: Reading, marked: Labels) -> Labels:
    """What was flagged is absent, or else something was missed."""
    if reading.flagged:
        return {each.finding.key: Presence.ABSENT for each in reading.found if each.finding.urgency}
    if Presence.PRESENT in marked.values():
        return {}
    findings = [each.finding for each in reading.assessments.values()]
    urgent = [each.key for each in findings if each.urgency and not each.parent]
    if len(urgent) != 1:
        raise SetupError("mark the finding that was missed as present first")
    return {urgent[0]: Presence.PRESENT}


def _beneath(
    marked: Labels, rest: Mapping[str, Presence | None], findings: Sequence[Finding]
) -> Labels:
    """The marks, and those of the rest that cannot contradict a mark on a parent or a kind."""
    parents = {each.key: each.parent for each in findings}

    def ancestors(key: str) -> list[str]:
        return [parent, *ancestors(parent)] if (parent := parents.get(key)) else []

    doubted = {key for key, each in marked.items() if each is not Presence.PRESENT}
    upheld = {
        parent
        for key, each in marked.items()
        if each in (Presence.PRESENT, Presence.UNCERTAIN)
        for parent in ancestors(key)
    }
    return {
        key: each
        for key, each in rest.items()
        if not doubted.intersection(ancestors(key))
        and not (key in upheld and each is Presence.ABSENT)
    } | marked
