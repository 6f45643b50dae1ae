"""A site's model versions: immutable folders, of which the policy in force names one."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_models.findings import Finding, Threshold
from cxr_models.version import InvalidVersion, ModelVersion, format1, read_manifest
from cxr_models.version.manifest import Manifest
from cxr_node.faults import SetupError
from cxr_node.settings import Settings
from cxr_node.store import Store, audit, policies
from cxr_node.store.spool import sync_folder
from cxr_node.store.tables import AuditEntry, Policy, ValidationRecord

_PROMOTED, _ROLLED_BACK = "promoted", "rolled back"
_ID = re.compile("[0-9a-f]{12}")
_read_manifest = lru_cache(maxsize=64)(read_manifest)  # A version never changes.


class Registry:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._db = store.db
        self._root = settings.data_dir / "models"

    def initialise(self) -> None:
        """Register the shipped version: active on a new site, a candidate after an upgrade."""
        self._root.mkdir(mode=0o700, exist_ok=True)
        shipped = self.add(ModelVersion.shipped(), audit.NODE)
        with self._db.write() as session:
            audit.lock(session)
            if session.scalar(select(Policy.id).limit(1)) is None:
                fields = {"model_version": shipped.id, "thresholds": thresholds_for(shipped, {})}
                policies.change(
                    session, audit.NODE, "installed", "first start", silent=False, **fields
                )

    def add(self, version: ModelVersion, actor: str) -> ModelVersion:
        """Copy a version into the registry, as a candidate."""
        folder = self._root / version.id
        if folder.exists():
            return ModelVersion(version.id, folder, version.manifest)
        with tempfile.TemporaryDirectory(prefix=".", dir=self._root) as scratch:
            copy = Path(scratch) / version.id
            copy.mkdir()
            for source in filter(Path.is_file, version.folder.iterdir()):
                with source.open("rb") as old, (copy / source.name).open("wb") as new:
                    shutil.copyfileobj(old, new)
                    new.flush()
                    os.fchmod(new.fileno(), 0o444)
                    os.fsync(new.fileno())
            sync_folder(copy)
            try:
                copy.rename(folder)
            except OSError:
                return self.open(version.id)  # Another process registered it meanwhile.
        sync_folder(self._root)
        with self._db.write() as session:
            audit.record(session, actor, "version registered", version=version.id)
        return self.open(version.id)

    def ids(self) -> list[str]:
        """Oldest first."""
        folders = [each for each in self._root.iterdir() if not each.name.startswith(".")]
        return [each.name for each in sorted(folders, key=lambda each: each.stat().st_mtime)]

    def open(self, version_id: str) -> ModelVersion:
        """A version, once its graphs have been checked against its manifest."""
        with self._folder(version_id) as folder:
            version = ModelVersion.open(folder)
            if version.id != version_id:
                raise InvalidVersion("its manifest was altered")
        return version

    def manifest(self, version_id: str) -> Manifest:
        """A version's manifest, without the cost of checking its graphs."""
        with self._folder(version_id) as folder:
            return _read_manifest(folder)[1]

    def findings(self, version_id: str) -> tuple[Finding, ...]:
        """What a version looks for, with its own thresholds."""
        return self.manifest(version_id).findings

    @contextmanager
    def _folder(self, version_id: str) -> Iterator[Path]:
        if not (_ID.fullmatch(version_id) and (self._root / version_id).is_dir()):
            raise SetupError(f"there is no model version {version_id!r} in {self._root}")
        try:
            yield self._root / version_id
        except (InvalidVersion, FileNotFoundError) as error:
            raise SetupError(f"model version {version_id} is damaged: {error}") from error

    def active(self) -> ModelVersion:
        """The version that the policy in force names."""
        with self._db.read() as session:
            version_id = policies.current(session).model_version
        return self.open(version_id)

    def promote(self, version_id: str, actor: str, reason: str) -> None:
        """Make a version active, with its own thresholds, if its validation allows it."""
        version = self.open(version_id)
        with self._db.write() as session:
            audit.lock(session)
            if obstacle := obstacle_to_promotion(session, version_id):
                raise SetupError(f"cannot promote {version_id}: {obstacle}")
            thresholds = thresholds_for(version, policies.current(session).thresholds)
            policies.change(
                session, actor, _PROMOTED, reason, model_version=version.id, thresholds=thresholds
            )

    def roll_back(self, actor: str, reason: str, withdraws: str | None = None) -> str:
        """Undo the last promotion that still stands, thresholds included. Return the active id."""
        with self._db.write() as session:
            audit.lock(session)
            if withdraws not in (None, policies.current(session).model_version):
                raise SetupError(f"version {withdraws} is not the active one")
            earlier = rollback_target(session)
            if earlier is None:
                raise SetupError("there is no earlier version to roll back to")
            self.open(earlier.model_version)
            policies.change(
                session,
                actor,
                _ROLLED_BACK,
                reason,
                model_version=earlier.model_version,
                thresholds=earlier.thresholds,
            )
        return earlier.model_version


def obstacle_to_promotion(session: Session, version_id: str) -> str | None:
    """Why a version may not be promoted now, or None if it may."""
    policy = policies.current(session)
    active = policy.model_version
    if version_id == active:
        return "it is active already"
    latest = session.scalar(
        select(ValidationRecord)
        .filter_by(model_version=version_id, baseline_version=active)
        .order_by(ValidationRecord.id.desc())
        .limit(1)
    )
    if latest is None:
        return f"it has not been validated beside the active version, {active}"
    if latest.baseline_thresholds != policy.thresholds:
        return "the thresholds have changed since it was validated; validate it again"
    return None if latest.passed else latest.summary


def rollback_target(session: Session) -> Policy | None:
    """What was in force before the last promotion that still stands.

    So a second rollback goes further back, and not to the version that was just withdrawn. Only
    the trail tells a rollback from the promotion of an earlier version.
    """
    moves = select(AuditEntry).where(AuditEntry.action.in_((_PROMOTED, _ROLLED_BACK)))
    standing: list[AuditEntry] = []
    for move in session.scalars(moves.order_by(AuditEntry.id)):
        standing = [*standing, move] if move.action == _PROMOTED else standing[:-1]
    return _policy_in_audit(json.loads(standing[-1].details)["before"]) if standing else None


def thresholds_for(
    candidate: ModelVersion, in_force: Mapping[str, Threshold]
) -> dict[str, Threshold]:
    """What promotion would put in force: its own, but what the site switched off stays off."""
    off = {key for key, threshold in in_force.items() if not threshold.enabled}
    return {
        each.key: each.threshold.model_copy(update={"enabled": False} if each.key in off else {})
        for each in candidate.manifest.findings
    }


def _policy_in_audit(fields: dict[str, Any]) -> Policy:
    """A policy as any release wrote it in the audit trail. It belongs to no session."""
    if "thresholds" in fields:
        thresholds = {key: Threshold(**each) for key, each in fields["thresholds"].items()}
    else:
        thresholds = format1.thresholds_in(fields)
    return Policy(
        model_version=fields["model_version"], thresholds=thresholds, silent=fields["silent"]
    )
