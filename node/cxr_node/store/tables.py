"""The tables of the triage path. A change here needs a migration beside it."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import IntEnum, StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    Enum,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    exists,
    false,
    text,
    true,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from cxr_models.findings import Band, Presence, Threshold
from cxr_node.status import Status
from cxr_node.store.search_names import search_names


def now() -> datetime:
    """The time in UTC, as every row records it."""
    return datetime.now(UTC)


class UtcDateTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone, so everything goes in as UTC and comes out as UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class ThresholdsJson(TypeDecorator[dict[str, Threshold]]):
    """Thresholds by finding."""

    impl = JSON(none_as_null=True)
    cache_ok = True

    def process_bind_param(self, value: dict[str, Threshold] | None, dialect: Dialect) -> Any:
        return value and {key: each.model_dump() for key, each in value.items()}

    def process_result_value(self, value: Any, dialect: Dialect) -> dict[str, Threshold] | None:
        return None if value is None else {key: Threshold(**each) for key, each in value.items()}


def words(choices: type[StrEnum]) -> Enum:
    """A column that holds one of these, as its text."""
    return Enum(choices, native_enum=False, length=16, values_callable=lambda e: list(map(str, e)))


class Priority(IntEnum):
    """Lower goes first."""

    FLAGGED = 10
    ROUTINE = 20
    BACKGROUND = 30


class Table(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        # SQLite numbers rows by itself only in a column of type INTEGER, which has 64 bits there.
        int: BigInteger().with_variant(Integer, "sqlite"),
        float: Double,
        str: Text,
        datetime: UtcDateTime,
        dict[str, Any]: JSON(none_as_null=True),
        list[str]: JSON(none_as_null=True),
        dict[str, Threshold]: ThresholdsJson,
        Status: words(Status),
    }


def _derived[T](source: str, derive: Callable[[Any], T]) -> Callable[[Any], T]:
    """A default that follows from another column of the new row."""
    return lambda context: derive(context.get_current_parameters()[source])


def _search_name(script: int) -> Mapped[str | None]:
    return mapped_column(default=_derived("patient_name", lambda name: search_names(name)[script]))


class Case(Table):
    """One received object, and what the node last made of it."""

    __tablename__ = "cases"
    __table_args__ = (UniqueConstraint("sop_instance_uid", "content_hash"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    received_at: Mapped[datetime] = mapped_column(default=now, index=True)
    caller: Mapped[str]
    backfilled: Mapped[bool] = mapped_column(default=False, server_default=false())  # Not live.
    later_callers: Mapped[list[str] | None]  # Those that have sent the same image live since.
    content_hash: Mapped[str]  # Of the data set as it was received, without the file's meta header.
    # Of the identity and the decoded picture, which JPEG 2000 may give at a lower resolution.
    picture_hash: Mapped[str | None] = mapped_column(unique=True)
    image: Mapped[str | None] = mapped_column(index=True)  # Its name in the spool, while kept.

    sop_class_uid: Mapped[str]
    sop_instance_uid: Mapped[str]
    series_uid: Mapped[str] = mapped_column(default="")
    study_uid: Mapped[str] = mapped_column(default="", index=True)
    patient_name: Mapped[str] = mapped_column(default="")
    patient_id: Mapped[str] = mapped_column(default="", index=True)
    issuer: Mapped[str] = mapped_column(default="")
    accession: Mapped[str] = mapped_column(default="", index=True)
    study_date: Mapped[str] = mapped_column(default="")
    modality: Mapped[str] = mapped_column(default="")
    body_part: Mapped[str] = mapped_column(default="")
    view: Mapped[str] = mapped_column(default="")
    sex: Mapped[str] = mapped_column(default="")
    birth_date: Mapped[str | None]  # None in a case that release 0.1.0 received.
    age_years: Mapped[float | None]
    device: Mapped[str] = mapped_column(default="")

    status: Mapped[Status]
    reason: Mapped[str | None]  # Why it was not analysed, or remarks on how it was read.
    finished_at: Mapped[datetime | None] = mapped_column(index=True)
    policy_id: Mapped[int | None] = mapped_column(ForeignKey("policies.id"))
    model_version: Mapped[str | None]
    flagged: Mapped[bool | None]
    finding: Mapped[str | None]
    child: Mapped[bool | None]  # By the header or by the pixels.
    zones: Mapped[dict[str, Any] | None]  # By finding.
    model_scores: Mapped[dict[str, Any] | None]  # By network, then by finding.
    models_disagree: Mapped[bool | None]
    receive_seconds: Mapped[float | None]
    analyse_seconds: Mapped[float | None]

    # The ordinal of the local date of receipt.
    day: Mapped[int] = mapped_column(
        default=_derived("received_at", lambda at: at.astimezone().toordinal())
    )
    search_name: Mapped[str | None] = _search_name(0)
    search_name_2: Mapped[str | None] = _search_name(1)
    search_name_3: Mapped[str | None] = _search_name(2)
    # Triggers keep these two. The first holds the keys of the flagged findings, between spaces.
    flags: Mapped[str] = mapped_column(default="")
    # Of the findings that were looked for and raise priority: "present" if any is labelled so,
    # "absent" if those that are labelled or flagged all are, else "uncertain". Empty with no label.
    labelled_as: Mapped[str] = mapped_column(default="")


class Score(Table):
    """One finding's score in an analysed case. A parent's includes its kinds."""

    __tablename__ = "scores"
    __table_args__ = ({"sqlite_with_rowid": False},)

    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), primary_key=True)
    finding: Mapped[str] = mapped_column(primary_key=True)
    score: Mapped[float]
    band: Mapped[Band | None] = mapped_column(words(Band))  # None if it was not looked for.
    urgent: Mapped[bool] = mapped_column(server_default=true())  # Whether it raises priority.


class LabelSource(StrEnum):
    REVIEW = "review"
    IMPORT = "import"


class Label(Table):
    """What is known of one finding in a case. Any label keeps the case's image for ever."""

    __tablename__ = "labels"
    __table_args__ = ({"sqlite_with_rowid": False},)

    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), primary_key=True)
    finding: Mapped[str] = mapped_column(primary_key=True)
    presence: Mapped[Presence] = mapped_column(words(Presence))
    source: Mapped[LabelSource] = mapped_column(words(LabelSource))


IS_LABELLED = exists().where(Label.case_id == Case.id)


class HeatMaps(Table):
    """The ensemble's and each model's map for a case, as a Zstandard-compressed .npz of bytes."""

    __tablename__ = "heat_maps"

    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), primary_key=True)
    finding: Mapped[str]
    data: Mapped[bytes]


class Leased:
    """Work that one worker at a time may hold. Holding it pushes `due_at` into the future."""

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    priority: Mapped[int] = mapped_column(default=Priority.ROUTINE)
    due_at: Mapped[datetime | None] = mapped_column(default=now)  # None once it is done.
    # When the row last changed. A time in the future shows that the clock has been set back.
    scheduled_at: Mapped[datetime | None] = mapped_column(default=now, onupdate=now)
    lease: Mapped[str | None]
    attempts: Mapped[int] = mapped_column(default=0)  # Counted before each start.
    error: Mapped[str | None]


class Job(Leased, Table):
    """An analysis that is due. The row goes when its outcome is committed."""

    __tablename__ = "jobs"
    __table_args__ = (Index(None, "priority", "id"),)

    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), unique=True)
    # Set only when the image came again: the callers whose destinations have had their results.
    served: Mapped[list[str] | None]
    # Only replace the case's damaged results, under the policy that they were built by.
    rebuild: Mapped[bool] = mapped_column(default=False, server_default=false())
    # Attempts that ended through no fault of the image.
    waits: Mapped[int] = mapped_column(default=0)

    case: Mapped[Case] = relationship()


class Result(Table):
    """An object or a message built once, so that every retry sends the same UIDs and bytes."""

    __tablename__ = "results"

    id: Mapped[int] = mapped_column(primary_key=True)
    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), index=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    kind: Mapped[str]
    sop_class_uid: Mapped[str]
    sop_instance_uid: Mapped[str]  # Of a message, its control ID.
    file: Mapped[str | None] = mapped_column(index=True)  # Its name in the spool, while kept.
    content_hash: Mapped[str | None]  # Of the file. None in a result that release 0.1.0 built.
    message: Mapped[bytes | None]  # HL7 or JSON in place of a file, while kept.


_PENDING = text("due_at IS NOT NULL")


def _unique_where_present(*columns: str) -> Index:
    present = text(f"{columns[0]} IS NOT NULL")
    return Index(None, *columns, unique=True, sqlite_where=present, postgresql_where=present)


class DeliveryState(StrEnum):
    WAITING = "waiting"
    FAILING = "failing"
    AWAITING_COMMITMENT = "awaiting commitment"
    DELIVERED = "delivered"
    COMMITTED = "committed"


class Delivery(Leased, Table):
    """The outbox: one result for one destination."""

    __tablename__ = "deliveries"
    __table_args__ = (
        Index(
            None, "destination", "priority", "id", sqlite_where=_PENDING, postgresql_where=_PENDING
        ),
        _unique_where_present("study_key", "destination"),
        _unique_where_present("commitment_uid"),
    )

    case_id: Mapped[int] = mapped_column(ForeignKey("cases.id"), index=True)
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"))
    destination: Mapped[str]
    delivered_at: Mapped[datetime | None] = mapped_column(index=True)
    send_seconds: Mapped[float | None]
    study_key: Mapped[str | None]  # Of a message, which a study gets only once.

    commitment_uid: Mapped[str | None]  # The root of its Transaction UIDs.
    commitment_requests: Mapped[int] = mapped_column(default=0, server_default="0")
    asked_at: Mapped[datetime | None]  # While it waits for the answer.
    committed_at: Mapped[datetime | None]

    result: Mapped[Result] = relationship()

    @property
    def state(self) -> DeliveryState:
        """How far it has come."""
        if self.due_at is None:
            return DeliveryState.COMMITTED if self.committed_at else DeliveryState.DELIVERED
        if self.error:
            return DeliveryState.FAILING
        return DeliveryState.AWAITING_COMMITMENT if self.asked_at else DeliveryState.WAITING


class BackfillStudy(Table):
    """A study that a backfill has asked for. The row is written before its images can come."""

    __tablename__ = "backfill_studies"

    study_uid: Mapped[str] = mapped_column(primary_key=True)
    source: Mapped[str] = mapped_column(primary_key=True)
    requested_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]


class DestinationHealth(Table):
    __tablename__ = "destination_health"

    name: Mapped[str] = mapped_column(primary_key=True)
    failures: Mapped[int] = mapped_column(default=0)  # Ever.
    failing_since: Mapped[datetime | None]
    error: Mapped[str | None]


class Heartbeat(Table):
    """A running process, as it last described itself."""

    __tablename__ = "heartbeats"

    process: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str] = mapped_column(primary_key=True)
    seen_at: Mapped[datetime]
    error: Mapped[str | None]


class Policy(Table):
    """How images are judged. Rows are only ever added, and the last one is in force."""

    __tablename__ = "policies"

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    actor: Mapped[str]
    reason: Mapped[str]
    model_version: Mapped[str]
    thresholds: Mapped[dict[str, Threshold]]  # By finding.
    silent: Mapped[bool]  # Analyse, and send nothing.


class ValidationRecord(Table):
    """A validation of one model version, beside the one that was active at the time."""

    __tablename__ = "validations"

    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    model_version: Mapped[str]
    baseline_version: Mapped[str | None]
    # None for a candidate that release 0.1.0 validated, which was at its own.
    thresholds: Mapped[dict[str, Threshold] | None]
    baseline_thresholds: Mapped[dict[str, Threshold] | None]
    passed: Mapped[bool]
    summary: Mapped[str]
    folder: Mapped[str]  # Of its report, within data_dir.


class AuditEntry(Table):
    __tablename__ = "audit_entries"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    at: Mapped[datetime] = mapped_column(index=True)
    actor: Mapped[str]
    action: Mapped[str]
    case_id: Mapped[int | None] = mapped_column(index=True)
    details: Mapped[str]  # JSON, kept as the very text that was hashed.
    hash: Mapped[str]


class AuditHead(Table):
    """The end of the chain, in one row. It orders writers, and shows a chain that was cut short."""

    __tablename__ = "audit_head"

    id: Mapped[int] = mapped_column(primary_key=True)
    length: Mapped[int]
    hash: Mapped[str]
