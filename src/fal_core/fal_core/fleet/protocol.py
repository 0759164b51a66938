"""The HTTP protocol between a robot and the cloud. Bodies are MessagePack, and field names are wire keys."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, TypeVar

import msgpack
from pydantic import AfterValidator, BaseModel, Field

from fal_core.config.schema import MAX_CACHE_FRAMES, MAX_CAPTURES
from fal_core.embeddings.compression import compress_vectors, decompress_vectors
from fal_core.embeddings.quantization import DIMENSIONS, MAX_VECTORS_PER_FRAME
from fal_core.fleet.sketch import SketchEntry
from fal_core.images.frames import ID_BYTES

LONG_POLL_SECONDS = 45.0  # below the idle timeout of common proxies
UNCERTAINTY_STEPS = 127  # MessagePack encodes integers up to 127 in one byte
MAX_PROBLEM_LENGTH = 500
MAX_SKETCH_ROWS = MAX_CACHE_FRAMES + MAX_CAPTURES
YEAR_2000 = 946_684_800  # in Unix seconds
MAX_CLOCK_LEAD_SECONDS = 86_400


def to_unix_seconds(stamp_ns: int | None, now: float) -> float | None:
    """Return `stamp_ns` in Unix seconds, or None if it is not wall-clock time (uptime, simulated time)."""
    if stamp_ns and YEAR_2000 <= stamp_ns / 1e9 <= now + MAX_CLOCK_LEAD_SECONDS:
        return stamp_ns / 1e9
    return None


def _validate_vectors(vectors: bytes) -> bytes:
    if len(vectors) % DIMENSIONS:
        raise ValueError(f"each vector must have {DIMENSIONS} bytes, but vectors has {len(vectors)} bytes")
    return vectors


Count = Annotated[int, Field(ge=0, lt=1 << 53)]
FrameId = Annotated[bytes, Field(min_length=ID_BYTES, max_length=ID_BYTES)]
Vectors = Annotated[
    bytes,
    Field(min_length=1, max_length=DIMENSIONS * MAX_VECTORS_PER_FRAME),
    AfterValidator(_validate_vectors),
]


class SketchRow(NamedTuple):
    """The wire form of a `SketchEntry`."""

    id: FrameId
    weight: Count
    uncertainty: Annotated[int, Field(ge=0, le=UNCERTAINTY_STEPS)]
    sample_key: Annotated[float, Field(ge=0, le=1)] | None
    vectors: Vectors | None  # omitted if the cloud already has them, or if they are compressed


def to_sketch_row(entry: SketchEntry) -> SketchRow:
    """Return the wire form of `entry`, with its uncertainty quantized to `UNCERTAINTY_STEPS`."""
    uncertainty = round(entry.uncertainty * UNCERTAINTY_STEPS)
    return SketchRow(bytes.fromhex(entry.id), entry.weight, uncertainty, entry.sample_key, entry.vectors)


class SyncRequest(BaseModel):
    """A robot's state, and its cache changes since revision `base`. Without `base`, its whole sketch."""

    base: Count | None = None
    model: Count = 0
    embedder: str = Field("", max_length=64)
    frames_seen: Count = 0
    poor_frames: Count = 0  # blank or blurred frames since startup
    stale: Count = 0  # cached frames that the current model has not scored yet
    cache_bytes: Count = 0
    frame_rate: float = Field(0.0, ge=0, allow_inf_nan=False)  # frames per second, over all cameras
    erased: Count = 0  # the id of the newest erasure that the robot has applied
    on_graph: bool = True  # the robot can take turns over ROS
    problem: str = Field("", max_length=MAX_PROBLEM_LENGTH)
    holding: bool = False  # uploads are suspended: the robot is paused, or has reached its daily quota
    captured: list[FrameId] = Field([], max_length=MAX_CAPTURES)
    changed: list[SketchRow] = Field([], max_length=MAX_SKETCH_ROWS)
    removed: list[FrameId] = Field([], max_length=2 * MAX_SKETCH_ROWS)
    vectors: bytes = b""  # compressed: one vector for each of the first rows of `changed`


def compress_rows(request: SyncRequest, is_lossy: bool) -> SyncRequest:
    """Return `request` with the vectors of its single-vector rows moved to `vectors`."""
    single_rows = [row for row in request.changed if len(row.vectors or b"") == DIMENSIONS]
    if len(single_rows) < 2:  # the first vector has no reference
        return request
    changed = [row._replace(vectors=None) for row in single_rows]
    changed += [row for row in request.changed if len(row.vectors or b"") != DIMENSIONS]
    vectors = compress_vectors(b"".join(row.vectors or b"" for row in single_rows), is_lossy)
    return request.model_copy(update={"changed": changed, "vectors": vectors})


def decompress_rows(request: SyncRequest) -> SyncRequest:
    """Invert `compress_rows`. Raises ValueError if `request.vectors` is invalid."""
    if not request.vectors:
        return request
    vectors = decompress_vectors(request.vectors, len(request.changed))
    changed = [row._replace(vectors=vector) for row, vector in zip(request.changed, vectors, strict=False)]
    return request.model_copy(update={"changed": changed + request.changed[len(changed) :], "vectors": b""})


@dataclass(frozen=True)
class Release:
    """The cloud's signed statement of which model to run. `counter` always increases, even on a rollback."""

    counter: int
    model: int
    digest: str  # SHA-256 of the model file
    size: int  # of the model file, in bytes
    signature: bytes = b""


class Erasure(NamedTuple):
    """A request to delete the frames captured from `since` to `until` (Unix seconds), and undated frames."""

    id: int
    since: float
    until: float


class SyncResponse(BaseModel):
    """The cloud's reply to a `SyncRequest`."""

    revision: int | None  # of the sketch that the cloud now has; None if the request's `base` did not match
    release: Release
    requests: list[str]  # ids of the frames to upload, highest priority first
    stored: list[str]  # ids of frames that the cloud already has, from any robot, or has deleted
    closed_round: int  # frames offered in rounds up to this one can be unpinned
    erasures: list[Erasure] = []
    least_interval: float = Field(0.0, ge=0, le=3600)  # minimum seconds between periodic reports


class ChangeCounters(BaseModel):
    """Counters that a robot long-polls. When one increases, the robot should sync."""

    release: int = 0
    request: int = 0
    erasure: int = 0


BodyT = TypeVar("BodyT", bound=BaseModel)


def pack_body(body: BaseModel) -> bytes:
    """Serialize `body` as MessagePack, omitting fields that have their default value."""
    return msgpack.packb(body.model_dump(exclude_defaults=True))


def unpack_body(body_type: type[BodyT], data: bytes) -> BodyT:
    """Parse the MessagePack `data` as `body_type`. Raises ValueError if it is invalid."""
    return body_type.model_validate(msgpack.unpackb(data))
