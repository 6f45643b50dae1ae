"""The registered versions, and what making each one active would change."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_admin_ui.site import site
from cxr_admin_ui.thresholds.differences import differences
from cxr_models.findings import Finding, with_thresholds
from cxr_models.version import SHIPPED, ModelVersion, read_manifest
from cxr_models.version.manifest import Manifest
from cxr_node.faults import SetupError
from cxr_node.store import policies
from cxr_node.store.tables import Policy, ValidationRecord
from cxr_worker.versions.registry import obstacle_to_promotion, thresholds_for


@dataclass(frozen=True)
class Version:
    id: str
    added: datetime
    manifest: Manifest | None  #: None if it is damaged
    findings: tuple[Finding, ...]  #: with the thresholds in force, or that promotion would set
    active: bool
    offered: bool  #: it came with this release, and has never been active here
    obstacle: str | None  #: to its promotion
    validation: ValidationRecord | None

    def changes_to(self, findings: tuple[Finding, ...]) -> list[str]:
        """What would change if those findings took the place of this version's."""
        return differences(self.findings, findings)


def versions(session: Session) -> list[Version]:
    """The active one, then the others from the newest."""
    policy = policies.current(session)
    listed = [_version(session, policy, name) for name in reversed(site.registry.ids())]
    return sorted(listed, key=lambda version: not version.active)


def offered_version(session: Session) -> str | None:
    """The version that came with this release, until the site has put it in service."""
    used = session.scalar(select(Policy.id).filter_by(model_version=_shipped_id()).limit(1))
    return None if used else _shipped_id()


@cache
def _shipped_id() -> str:
    return read_manifest(SHIPPED)[0]


def _version(session: Session, policy: Policy, name: str) -> Version:
    folder, active = site.settings.data_dir / "models" / name, name == policy.model_version
    manifest, findings = None, tuple[Finding, ...]()
    with suppress(SetupError):
        manifest, thresholds = site.registry.manifest(name), policy.thresholds
        if not active:
            thresholds = thresholds_for(ModelVersion(name, folder, manifest), thresholds)
        findings = with_thresholds(manifest.findings, thresholds)
    validations = select(ValidationRecord).filter_by(model_version=name)
    return Version(
        name,
        datetime.fromtimestamp(folder.stat().st_mtime, UTC),
        manifest,
        findings,
        active,
        name == offered_version(session),
        obstacle_to_promotion(session, name),
        session.scalar(validations.order_by(ValidationRecord.id.desc()).limit(1)),
    )
