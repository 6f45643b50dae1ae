"""Changing thresholds and silent mode, each time against the policy that its author saw."""

from collections.abc import Iterable, Mapping

from pydantic import Field
from sqlalchemy.orm import Session

from cxr_admin_ui.web import documented
from cxr_admin_ui.web.inputs import Id, Input, Reasoned, Share
from cxr_models.findings import Finding, Threshold, applicable, with_thresholds
from cxr_node.faults import SetupError
from cxr_node.store import audit, policies
from cxr_node.store.tables import Policy
from cxr_worker.versions.registry import Registry


class Edit(Input):
    """To one finding. What it leaves out stays as it is."""

    flag: Share | None = None
    high: Share | None = None
    enabled: bool | None = None


class Proposal(documented.ThresholdFields):
    thresholds: dict[str, Edit] = Field(default_factory=dict)

    def edits(self, in_force: Mapping[str, Threshold]) -> dict[str, Edit]:
        """By finding, in whichever of the two ways they were given."""
        flags = self.changed_flags(in_force).items()
        return {key: Edit(flag=flag, enabled=True) for key, flag in flags} | self.thresholds


class PolicyChange(Proposal, Reasoned):
    replaces: Id  #: the id of the policy in force
    silent: bool | None = None


def findings_under(registry: Registry, policy: Policy) -> tuple[Finding, ...]:
    """The findings of a policy's version, with that policy's thresholds."""
    return with_thresholds(registry.findings(policy.model_version), policy.thresholds)


def thresholds_of(findings: Iterable[Finding]) -> dict[str, Threshold]:
    """As a policy holds them."""
    return {each.key: each.threshold for each in findings}


def edited(findings: tuple[Finding, ...], edits: Mapping[str, Edit]) -> tuple[Finding, ...]:
    """The findings with these edits, or a SetupError if they could not be put in force."""
    if unknown := edits.keys() - (keys := [each.key for each in findings]):
        raise SetupError(f"the active version has no {min(unknown)!r}, only {', '.join(keys)}")
    changed = {each.key: _edited(each, edits[each.key]) for each in findings if each.key in edits}
    findings = with_thresholds(findings, changed)
    if not applicable(findings, child=False):
        raise SetupError("at least one finding must stay on; to send nothing, use silent mode")
    return findings


def _edited(finding: Finding, edit: Edit) -> Threshold:
    new = finding.threshold.model_copy(update=edit.model_dump(exclude_none=True))
    if edit.flag in (0, 1) and not finding.parent:
        raise SetupError(
            f"the flag threshold of {finding.title} must lie between 0 and 100%, and be neither"
        )
    if edit.high is not None and edit.high < new.flag:
        raise SetupError(f"the high band of {finding.title} cannot start below its flag threshold")
    return new.model_copy(update={"high": max(new.flag, new.high)})


def apply(session: Session, registry: Registry, actor: str, change: PolicyChange) -> Policy:
    """Put a change in force."""
    current = _in_force(session, change)
    wanted: dict[str, object] = {} if change.silent is None else {"silent": change.silent}
    if edits := change.edits(current.thresholds):
        wanted["thresholds"] = thresholds_of(edited(findings_under(registry, current), edits))
    action = "silent mode changed" if list(wanted) == ["silent"] else "thresholds changed"
    return _change(session, actor, action, change, current, wanted)


def revert(session: Session, actor: str, change: PolicyChange, earlier: Policy) -> Policy:
    """Put an earlier policy's thresholds back in force."""
    current = _in_force(session, change)
    if earlier.model_version != current.model_version:
        raise SetupError("those thresholds were set for another model version")
    wanted: dict[str, object] = {"thresholds": earlier.thresholds}
    return _change(session, actor, "thresholds reverted", change, current, wanted)


def _in_force(session: Session, change: PolicyChange) -> Policy:
    audit.lock(session)
    current = policies.current(session)
    if current.id != change.replaces:
        raise SetupError(f"{current.actor} made a change meanwhile; look at it and try again")
    return current


def _change(
    session: Session,
    actor: str,
    action: str,
    change: PolicyChange,
    current: Policy,
    wanted: dict[str, object],
) -> Policy:
    if all(getattr(current, name) == value for name, value in wanted.items()):
        raise SetupError("that is what is in force already")
    return policies.change(session, actor, action, change.reason, **wanted)
