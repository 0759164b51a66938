"""The types that bag file readers share, and reads that validate an untrusted length."""

from collections.abc import Callable
from typing import IO, NamedTuple

MAX_RECORD_BYTES = 1 << 30
TRUNCATED_MESSAGE = "it is truncated"


class Record(NamedTuple):
    """One serialized message in a bag."""

    topic: str
    type: str  # without /msg/ if `data` is in ROS 1 serialization
    time_ns: int
    data: bytes | None  # None if the reader's TopicFilter returned False


TopicFilter = Callable[[str, str], bool]  # (topic, type) -> whether to load the message data
CorruptionCallback = Callable[[str], None]  # receives a description of corruption that the reader skips


class CorruptFileError(ValueError):
    """The file cannot be read past the current position."""


def to_ros2_type_name(type_name: str) -> str:
    """Convert `package/Type` to `package/msg/Type`. A ROS 2 name is returned unchanged."""
    return type_name if "/msg/" in type_name else type_name.replace("/", "/msg/")


def read_up_to(stream: IO[bytes], size: int) -> bytes:
    """Read at most `size` bytes. Raises CorruptFileError if `size` exceeds MAX_RECORD_BYTES."""
    if size > MAX_RECORD_BYTES:
        raise CorruptFileError(
            f"a record of {size:,} bytes is over the limit of {MAX_RECORD_BYTES >> 20} MiB"
        )
    return stream.read(size)


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes. Raises CorruptFileError if `stream` ends first or `size` is too large."""
    data = read_up_to(stream, size)
    if len(data) < size:
        raise CorruptFileError(TRUNCATED_MESSAGE)
    return data
