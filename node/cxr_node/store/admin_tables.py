"""The tables of access, review and model jobs. A change here needs a migration beside it."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from cxr_node.store.tables import AuditEntry, Table, now, words

Index("ix_audit_entries_actor_id", AuditEntry.actor, AuditEntry.id)
Index("ix_audit_entries_action_id", AuditEntry.action, AuditEntry.id)


class UserRole(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"

    def includes(self, other: UserRole) -> bool:
        """Whether this role may do all that the other may."""
        return list(UserRole).index(self) >= list(UserRole).index(other)


class Purpose(StrEnum):
    SESSION = "session"
    TOKEN = "token"
    LINK = "link"  # Sets a password, once. With no user, it creates the first admin.


class JobKind(StrEnum):
    TRAINING = "training"
    VALIDATION = "validation"


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    CANCELLING = "cancelling"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


class User(Table):
    """Disabled and never removed, so that a name in the audit trail means one person for ever."""

    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[UserRole] = mapped_column(words(UserRole))
    password_hash: Mapped[str | None]
    disabled: Mapped[bool] = mapped_column(default=False)
    signed_in_at: Mapped[datetime | None]

    @property
    def actor(self) -> str:
        """The user's name in the audit trail."""
        return f"user:{self.name}"


class Credential(Table):
    """A random secret that someone holds. Only its digest is kept."""

    __tablename__ = "credentials"

    digest: Mapped[str] = mapped_column(primary_key=True)
    purpose: Mapped[Purpose] = mapped_column(words(Purpose))
    user_id: Mapped[int | None] = mapped_column(ForeignKey("users.id"))
    name: Mapped[str | None] = mapped_column(unique=True)  # Of a token, as is the role.
    role: Mapped[UserRole | None] = mapped_column(words(UserRole))
    created_at: Mapped[datetime] = mapped_column(default=now)
    used_at: Mapped[datetime | None]
    expires_at: Mapped[datetime]

    user: Mapped[User | None] = relationship(lazy="joined")


class SignInAttempt(Table):
    """A recent attempt that has not succeeded."""

    __tablename__ = "sign_in_attempts"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[datetime] = mapped_column(default=now)
    name_digest: Mapped[str]  # People type passwords where the name goes.
    address: Mapped[str]


class CookieKey(Table):
    """One row, which every web process signs its cookies with."""

    __tablename__ = "cookie_key"

    key: Mapped[str] = mapped_column(primary_key=True)


class Review(Table):
    """Rows are only ever added. `Label` holds what they add up to."""

    __tablename__ = "reviews"

    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str]
    labels: Mapped[dict[str, Any]]  # By finding, its presence, or None where it was withdrawn.
    comment: Mapped[str]


class ModelJob(Table):
    __tablename__ = "model_jobs"

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str]
    kind: Mapped[JobKind] = mapped_column(words(JobKind))
    request: Mapped[dict[str, Any]]
    state: Mapped[JobState] = mapped_column(words(JobState), default=JobState.QUEUED)
    starts: Mapped[int] = mapped_column(default=0)
    stage: Mapped[str] = mapped_column(default="")
    done: Mapped[float] = mapped_column(default=0)  # Of the stage.
    finished_at: Mapped[datetime | None]
    outcome: Mapped[str | None]  # A sentence.
    model_version: Mapped[str | None]  # That it made or validated.
    validation_id: Mapped[int | None] = mapped_column(ForeignKey("validations.id"))


class ModelJobEvent(Table):
    """A line of a job's log or, with a loss, a point on the curve of the stage in `text`."""

    __tablename__ = "model_job_events"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("model_jobs.id"), index=True)
    at: Mapped[datetime] = mapped_column(default=now)
    text: Mapped[str]
    done: Mapped[float | None]
    loss: Mapped[float | None]
