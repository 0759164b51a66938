"""The base class of frame sources, and the types that they share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from fal_core.config.schema import CameraOptions
from fal_core.errors import InputError
from fal_core.images.frames import Frame, FrameError


class SourceOptions(BaseModel):
    """Which topics to read, and how to decode them."""

    topics: list[str] = []  # if empty, every camera topic
    options: CameraOptions = CameraOptions()  # for cameras that are not in `by_topic`
    by_topic: dict[str, CameraOptions] = {}

    def get_camera_options(self, topic: str) -> CameraOptions:
        """Return the options for `topic`, whose key in `by_topic` may omit the leading slash."""
        return self.by_topic.get(topic) or self.by_topic.get(topic.lstrip("/")) or self.options


class NoCameraError(InputError):
    """A source has no readable frame."""


@dataclass(frozen=True)
class TimestampedFrame:
    """A decoded frame, with its camera and recording time."""

    frame: Frame
    camera: str  # a topic name or a file path
    time_ns: int  # in a video, relative to its start


@dataclass
class Topic:
    """The summary of one topic. The field names are JSON fields of `fal inspect`."""

    name: str
    type: str
    count: int = 0  # of messages
    encoding: str = ""
    why_not: str = ""  # why it is not a camera; empty for a camera
    chosen: bool = False  # whether `Source.iter_frames` reads it


@dataclass
class Source:
    """A recording or a set of images. Subclasses implement `scan_topics` and `_decode_frames`."""

    is_timed: ClassVar[bool] = True  # whether `time_ns` is a recording clock

    path: Path
    options: SourceOptions
    topics: list[Topic] = field(default_factory=list)  # set by `scan_topics`
    read_warnings: list[str] = field(default_factory=list)  # corrupt files, missing topics; may repeat
    # The number of frames that could not be decoded, by location (an image's path, or a topic) and reason.
    drop_counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def dropped_count(self) -> int:
        return self.drop_counts.total()

    @property
    def first_drop_reason(self) -> str:
        return next((f"{location}: {reason}" for location, reason in self.drop_counts), "")

    @property
    def frame_count(self) -> int:
        """The number of messages on the chosen topics, including any that cannot be decoded."""
        return sum(topic.count for topic in self.topics if topic.chosen)

    def scan_topics(self) -> None:
        """Count the messages of each topic, and choose the cameras. Raises NoCameraError."""
        raise NotImplementedError

    def iter_frames(self) -> Iterator[TimestampedFrame]:
        """Lazily decode the chosen topics in order. Raises NoCameraError at the end if no frame decoded."""
        self.drop_counts.clear()
        decoded_count = 0
        for frame in self._decode_frames():
            decoded_count += 1
            yield frame
        if not decoded_count:
            raise NoCameraError(f"{self.path}: no frame can be decoded. {self.first_drop_reason}")

    def check_decodable(self) -> None:
        """Raise NoCameraError if no frame can be decoded."""
        next(self.iter_frames())

    def get_warnings(self) -> list[str]:
        """Return the distinct warnings so far, followed by a summary of any dropped frames."""
        warnings = list(dict.fromkeys(self.read_warnings))
        if self.dropped_count:
            warnings.append(
                f"{self.path}: dropped {self.dropped_count} of its frames. {self.first_drop_reason}"
            )
        return warnings

    def _decode_frames(self) -> Iterator[TimestampedFrame]:
        raise NotImplementedError

    def _drop_frame(self, location: str, error: FrameError | str) -> None:
        self.drop_counts[location, str(error)] += 1
