"""The tables. A change here needs a migration in `migrations/versions`. Times are Unix seconds."""

from typing import Any, ClassVar, Literal

from sqlalchemy import JSON, BigInteger, Double, ForeignKey, Index, Integer, String, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from fal_core.annotations.labels import LabelKind
from fal_core.fleet.pool import Purpose
from fal_core.fleet.protocol import to_unix_seconds

FrameState = Literal["queued", "labeled", "skipped"]
Verdict = Literal["initial", "passed", "failed", "not enough evidence"]
JobState = Literal["waiting", "running", "done", "failed"]


class Text(TypeDecorator[str]):
    """A string whose NUL characters are replaced, since clients can send them and PostgreSQL rejects them."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: object) -> str | None:
        return value and value.replace("\0", "\N{REPLACEMENT CHARACTER}")


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger().with_variant(Integer, "sqlite"),  # 64 bits on both backends
        str: Text,
        float: Double,
        list[Any]: JSON,
        dict[str, Any]: JSON,
        **dict.fromkeys([Purpose, LabelKind, FrameState, Verdict, JobState], Text),
    }


class FleetRow(Base):
    """The single row that marks the database as holding a complete fleet."""

    __tablename__ = "fleet"
    id: Mapped[str] = mapped_column(primary_key=True)  # shared by all copies of the fleet
    has_bucket: Mapped[bool]
    is_unused_copy: Mapped[bool] = mapped_column(default=False)  # if so, `fal copy` may overwrite it


class ClassRow(Base):
    __tablename__ = "classes"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)  # the class id in labels
    name: Mapped[str] = mapped_column(unique=True)
    former_names: Mapped[list[Any]] = mapped_column(default=list)


class RobotRow(Base):
    __tablename__ = "robots"
    name: Mapped[str] = mapped_column(primary_key=True)
    token_digest: Mapped[str | None] = mapped_column(unique=True)  # None once revoked
    public_key: Mapped[str]
    last_contact: Mapped[float | None]
    revision: Mapped[int] = mapped_column(default=0)  # incremented at each change of its sketch
    missed_round: Mapped[bool] = mapped_column(default=False)
    uplink_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    # The remaining columns hold the robot's latest report.
    model: Mapped[int] = mapped_column(BigInteger, default=0)
    embedder: Mapped[str] = mapped_column(default="")
    frames_seen: Mapped[int] = mapped_column(BigInteger, default=0)
    poor_frames: Mapped[int] = mapped_column(BigInteger, default=0)
    stale: Mapped[int] = mapped_column(BigInteger, default=0)
    on_graph: Mapped[bool] = mapped_column(default=False)
    holding: Mapped[bool] = mapped_column(default=False)
    problem: Mapped[str] = mapped_column(default="")
    cache_bytes: Mapped[int] = mapped_column(BigInteger, default=0)
    frame_rate: Mapped[float] = mapped_column(default=0.0)
    erased: Mapped[int] = mapped_column(BigInteger, default=0)  # the id of its latest applied erasure


class SketchRow(Base):
    """A frame in a robot's cache. Its vectors are under that robot's embedder version."""

    __tablename__ = "sketches"
    robot: Mapped[str] = mapped_column(ForeignKey("robots.name"), primary_key=True)
    frame: Mapped[str] = mapped_column(primary_key=True)
    vectors: Mapped[bytes]
    weight: Mapped[int] = mapped_column(BigInteger)
    uncertainty: Mapped[float]
    sample_key: Mapped[float | None]
    offered: Mapped[bool] = mapped_column(default=False)


class RoundRow(Base):
    __tablename__ = "rounds"
    id: Mapped[int] = mapped_column(primary_key=True)
    opened_at: Mapped[float] = mapped_column(index=True)
    closed: Mapped[bool] = mapped_column(default=False)
    embedder: Mapped[str]
    budget: Mapped[int]
    robots: Mapped[list[Any]]  # the members' names
    frames_seen: Mapped[int] = mapped_column(BigInteger)  # cumulative, over all robots
    frames_read: Mapped[int] = mapped_column(BigInteger, default=0)  # from files, by `fal pick`
    offered: Mapped[int] = mapped_column(default=0)
    evaluations: Mapped[int] = mapped_column(BigInteger, default=0)  # of objectives, in turns and pool
    robot_turns: Mapped[int] = mapped_column(default=0)
    cloud_turns: Mapped[int] = mapped_column(default=0)
    model: Mapped[int] = mapped_column(ForeignKey("models.id"))  # deployed at the end of the round
    score: Mapped[float | None]


class TrafficRow(Base):
    """Bytes received from robots for one round, which may not have opened yet."""

    __tablename__ = "traffic"
    round: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    uplink_bytes: Mapped[int] = mapped_column(BigInteger)


class RequestRow(Base):
    """An upload request: a selected frame whose image has not arrived."""

    __tablename__ = "requests"
    __table_args__ = ({"sqlite_autoincrement": True},)  # robots poll for a higher id, so none is reused
    id: Mapped[int] = mapped_column(primary_key=True)
    frame: Mapped[str] = mapped_column(unique=True)
    robot: Mapped[str] = mapped_column(ForeignKey("robots.name"), index=True)
    round: Mapped[int | None] = mapped_column(ForeignKey("rounds.id"))  # None for a captured frame
    purpose: Mapped[Purpose]
    priority: Mapped[float]
    reason: Mapped[str] = mapped_column(default="")
    embedder: Mapped[str]
    vectors: Mapped[bytes]
    expires_at: Mapped[float | None]
    lost: Mapped[bool] = mapped_column(default=False)  # the robot no longer caches the frame


def _compute_taken_at(context: Any) -> float:
    row = context.get_current_parameters()
    return to_unix_seconds(row.get("stamp_ns"), row["stored_at"]) or row["stored_at"]


class FrameRow(Base):
    """A frame whose image is stored. A captured or imported frame has no round."""

    __tablename__ = "frames"
    __table_args__ = (
        Index("ix_frames_queue", "state", "priority", "purpose", "model"),
        Index("ix_frames_by_date", "taken_at", "id", "state", "purpose", "robot"),
        Index("ix_frames_map", "state", "embedder", "id"),
        Index("ix_frames_alternate", "alternate_embedder", "embedder"),
        Index("ix_frames_totals", "round", "state", "purpose", "stored_at", "size"),
    )
    id: Mapped[str] = mapped_column(primary_key=True)
    robot: Mapped[str | None] = mapped_column(ForeignKey("robots.name"))
    round: Mapped[int | None] = mapped_column(ForeignKey("rounds.id"))
    source: Mapped[str]  # a camera topic or a file
    stamp_ns: Mapped[int | None] = mapped_column(BigInteger)
    stored_at: Mapped[float]
    taken_at: Mapped[float] = mapped_column(
        default=_compute_taken_at
    )  # the stamp if plausible, else stored_at
    width: Mapped[int]
    height: Mapped[int]
    size: Mapped[int]
    purpose: Mapped[Purpose]
    state: Mapped[FrameState] = mapped_column(default="queued")
    priority: Mapped[float] = mapped_column(default=0.0)
    reason: Mapped[str] = mapped_column(default="")  # why it was selected
    leased_until: Mapped[float] = mapped_column(default=0.0)
    leased_by: Mapped[str] = mapped_column(default="")
    # Model outputs. Imported validation frames have none.
    model: Mapped[int | None]
    embedder: Mapped[str | None] = mapped_column(index=True)
    vectors: Mapped[bytes | None]
    alternate_embedder: Mapped[str] = mapped_column(default="")  # the canary's version, or the previous one
    alternate_vectors: Mapped[bytes | None]
    prelabels: Mapped[Any] = mapped_column(JSON, nullable=True)
    exported: Mapped[Any] = mapped_column(JSON, nullable=True, deferred=True)  # pre-labels sent to tools


class DeletedRow(Base):
    """The tombstone of a permanently deleted frame."""

    __tablename__ = "deleted_frames"
    id: Mapped[str] = mapped_column(primary_key=True)
    has_files: Mapped[bool] = mapped_column(index=True)  # its files have not been removed yet


class ErasureRow(Base):
    """A time range whose frames were deleted, and that robots must drop from their caches."""

    __tablename__ = "erasures"
    __table_args__ = ({"sqlite_autoincrement": True},)
    id: Mapped[int] = mapped_column(primary_key=True)
    robot: Mapped[str | None]  # None for all robots
    since: Mapped[float]
    until: Mapped[float]


class LabelRow(Base):
    """One version of a frame's label. The table is append-only, and the highest id is current."""

    __tablename__ = "labels"
    __table_args__ = ({"sqlite_autoincrement": True},)
    id: Mapped[int] = mapped_column(primary_key=True)
    frame: Mapped[str] = mapped_column(ForeignKey("frames.id"), index=True)
    content: Mapped[Any] = mapped_column(JSON)  # as `serialize_label` writes it
    # The classes that it is complete for, as `format_class_ranges` writes them. None for an image's class.
    coverage: Mapped[str | None]
    author: Mapped[str]
    created_at: Mapped[float]


class ModelRow(Base):
    __tablename__ = "models"
    id: Mapped[int] = mapped_column(primary_key=True)
    created_at: Mapped[float]
    digest: Mapped[str]
    size: Mapped[int] = mapped_column(BigInteger)
    embedder: Mapped[str]
    embedder_outdated: Mapped[bool] = mapped_column(default=False)  # set by a migration; see revision 0006
    task: Mapped[str]
    label_kind: Mapped[LabelKind]
    recipe: Mapped[dict[str, Any]]  # the fields of `AcquisitionConfig`
    origin: Mapped[int | None]  # the model with the same weights, if only `recipe` differs
    labels: Mapped[int]  # the number of frames that the fleet trained it on
    # The next three are None in a migrated row; see revision 0007.
    architecture: Mapped[str | None]  # a display name
    image_size: Mapped[int | None]  # in pixels
    known_classes: Mapped[list[Any] | None]  # ids of the classes that kept their weights or were trained on
    provenance: Mapped[str] = mapped_column(default="")  # where the weights came from
    notes: Mapped[list[Any]] = mapped_column(default=list)  # sentences about the import of those weights
    verdict: Mapped[Verdict]
    reason: Mapped[str]
    scores: Mapped[dict[str, Any] | None]
    comparison: Mapped[dict[str, Any] | None]  # the gate's result against the model deployed at the time


class ReleaseRow(Base):
    """The row with the highest `counter` defines the model that each robot runs."""

    __tablename__ = "releases"
    __table_args__ = ({"sqlite_autoincrement": True},)
    counter: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[int] = mapped_column(ForeignKey("models.id"))
    created_at: Mapped[float]
    canary: Mapped[int | None]  # the model that `canary_robots` run instead
    canary_robots: Mapped[list[Any]] = mapped_column(default=list)

    def get_model_for(self, robot: str) -> int:
        """Return the id of the model that this release assigns to `robot`."""
        return self.canary if self.canary and robot in self.canary_robots else self.model


class SessionRow(Base):
    """A signed-in browser, or an unused sign-in link."""

    __tablename__ = "sessions"
    digest: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[float]


class JobRow(Base):
    """A training run."""

    __tablename__ = "jobs"
    id: Mapped[int] = mapped_column(primary_key=True)
    state: Mapped[JobState] = mapped_column(default="waiting")
    last_label: Mapped[int]  # the latest label id when the job was requested
    step: Mapped[int] = mapped_column(default=0)
    steps: Mapped[int] = mapped_column(default=0)
    remaining_seconds: Mapped[float | None]  # the estimated time to the last step
    model: Mapped[int | None] = mapped_column(ForeignKey("models.id"))
    error: Mapped[str] = mapped_column(default="")
