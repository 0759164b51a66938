"""The camera topics of a bag. Only storage files are trusted, so its metadata may be missing or wrong."""

import contextlib
import functools
import heapq
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import zstandard
from rosbags.typesys import Stores, get_typestore

from fal_core.images.frames import FrameError, LevelMapper
from fal_data import cameras
from fal_data.decompression import ZSTD_MAGIC, decompress_bytes
from fal_data.sources.base import NoCameraError, Source, SourceOptions, TimestampedFrame, Topic
from fal_data.sources.mcap_file import read_mcap
from fal_data.sources.records import (
    MAX_RECORD_BYTES,
    CorruptFileError,
    CorruptionCallback,
    Record,
    TopicFilter,
    to_ros2_type_name,
)
from fal_data.sources.ros1_file import read_ros1
from fal_data.sources.sqlite_file import read_sqlite

METADATA_FILENAME = "metadata.yaml"
REORDER_BUFFER_SIZE = 8  # in messages; a recorder's threads write slightly out of order
CLOCK_RESET_NS = 10**9
MAX_LISTED_TOPICS = 30

_get_typestore = functools.cache(get_typestore)


def get_bag_format(file: Path) -> str:
    """Return "db3", "mcap" or "bag" according to the name of `file`, or "" if it is not a bag file."""
    match = re.search(r"\.(db3|mcap)(?:\.zstd)?$|\.(bag)(?:\.active)?$", file.name.lower())
    return (match[1] or match[2]) if match else ""


class BagSource(Source):
    """One ROS 1 or ROS 2 recording, whose storage `files` are read in the given order."""

    def __init__(self, path: Path, files: list[Path], options: SourceOptions) -> None:
        super().__init__(path, options)
        # A recorder that crashes while compressing a file leaves the complete original next to it.
        self._files = [
            file for file in files if not (file.suffix == ".zstd" and file.with_suffix("") in files)
        ]
        self._decoders: dict[str, cameras.CameraDecoder] = {}

    def scan_topics(self) -> None:
        topics: dict[str, Topic] = {}

        def needs_data(name: str, type_name: str) -> bool:
            # Every 16-bit frame is decoded here, so that the levels are final before the first frame is used.
            topic = topics.get(name)
            return _is_image_type(type_name) and (
                topic is None or not topic.encoding or self._needs_levels(topic)
            )

        for record in self._iter_records(needs_data):
            topic = topics.setdefault(record.topic, Topic(record.topic, record.type))
            topic.count += 1
            if record.data is not None:
                with contextlib.suppress(FrameError):
                    message = _deserialize_record(record)
                    if not topic.encoding:
                        topic.encoding = cameras.get_encoding(message) or "unnamed"
                        self._classify_topic(topic)
                    if self._needs_levels(topic):
                        self._get_decoder(topic.name).decode_message(message)
        self.topics = sorted(topics.values(), key=lambda topic: topic.name)
        for topic in self.topics:
            self._classify_topic(topic)
        self._warn_of_missing_files()
        self._check_chosen_topics()

    def _decode_frames(self) -> Iterator[TimestampedFrame]:
        chosen = {topic.name for topic in self.topics if topic.chosen}
        records = (
            record for record in self._iter_records(lambda name, _: name in chosen) if record.data is not None
        )
        for record in _sort_by_time(records):
            try:
                frame = self._get_decoder(record.topic).decode_message(_deserialize_record(record))
            except FrameError as error:
                self._drop_frame(record.topic, error)
            else:
                yield TimestampedFrame(frame, record.topic, record.time_ns)

    def _classify_topic(self, topic: Topic) -> None:
        if _is_image_type(topic.type):
            override = (
                self.options.get_camera_options(topic.name).encoding if self._is_requested(topic) else None
            )
            topic.why_not = cameras.get_exclusion_reason(topic.name, override or topic.encoding)
        else:
            topic.why_not = (
                cameras.VIDEO_PACKETS_REASON if topic.type.endswith(cameras.VIDEO_TYPES) else "not images"
            )
        topic.chosen = self._is_requested(topic) if self.options.topics else not topic.why_not

    def _is_requested(self, topic: Topic) -> bool:
        return topic.name.strip("/") in [name.strip("/") for name in self.options.topics]

    def _needs_levels(self, topic: Topic) -> bool:
        options = self.options.get_camera_options(topic.name)
        is_16_bit = bool(re.search(r"(?<!nv)16", (options.encoding or topic.encoding).lower()))
        return topic.chosen and is_16_bit and options.levels is None

    def _get_decoder(self, topic: str) -> cameras.CameraDecoder:
        options = self.options.get_camera_options(topic)
        return self._decoders.setdefault(
            topic, cameras.CameraDecoder(options.encoding, LevelMapper(options.levels))
        )

    def _check_chosen_topics(self) -> None:
        if not self.topics:
            raise NoCameraError(" ".join([f"{self.path} contains no messages.", *self.get_warnings()[:1]]))
        listing = _format_topics(self.topics)
        chosen = [topic for topic in self.topics if topic.chosen]
        chosen_names = {topic.name.strip("/") for topic in chosen}
        if missing := [name for name in self.options.topics if name.strip("/") not in chosen_names]:
            message = f"{self.path} has no topic {', '.join(missing)}. It has: {listing}"
            if not chosen:
                raise NoCameraError(message)
            self.read_warnings.append(message)
        if not chosen:
            has_image_topic = any(topic.encoding for topic in self.topics)
            hint = ". To read one of these anyway, select it with --topic" if has_image_topic else ""
            raise NoCameraError(f"{self.path} has no camera topic. It has: {listing}{hint}")
        for topic in chosen:
            if not _is_image_type(topic.type):
                is_video = topic.why_not == cameras.VIDEO_PACKETS_REASON
                cause = cameras.VIDEO_PACKETS_MESSAGE if is_video else "it contains no images"
                raise NoCameraError(
                    f"{self.path}: {topic.name} is {topic.type}: {cause}. The bag has: {listing}"
                )

    def _warn_of_missing_files(self) -> None:
        metadata_file = self.path / METADATA_FILENAME
        if metadata_file.is_file():
            # Searched with a regular expression, because a corrupt file may not be valid YAML or UTF-8.
            listed = set(re.findall(r"[^\s/\"']+\.(?:db3|mcap)", metadata_file.read_text(errors="replace")))
            existing = [file.name.removesuffix(".zstd") for file in self._files]
            if missing := sorted(
                name for name in listed if not any(file.endswith(name) for file in existing)
            ):
                self.read_warnings.append(
                    f"{metadata_file} lists files that are missing: {', '.join(missing)}."
                )

    def _iter_records(self, needs_data: TopicFilter) -> Iterator[Record]:
        for file in self._files:
            errors: list[str] = []
            record_count = 0
            try:
                for record in _read_file(file, needs_data, errors.append):
                    record_count += 1
                    yield record
            except (CorruptFileError, zstandard.ZstdError) as error:
                errors.append(str(error))
            if errors:
                self.read_warnings.append(
                    f"{file} is corrupt: {errors[0]}. {record_count} messages were read from it."
                )


def _format_topics(topics: list[Topic]) -> str:
    """List image topics first, each with its exclusion reason or its type."""
    entries = [
        f"{topic.name} ({topic.why_not if topic.encoding and topic.why_not else topic.type})"
        for topic in sorted(topics, key=lambda topic: not topic.encoding)
    ]
    return ", ".join(entries[:MAX_LISTED_TOPICS]) + (", ..." if len(entries) > MAX_LISTED_TOPICS else "")


def _read_file(file: Path, needs_data: TopicFilter, on_corruption: CorruptionCallback) -> Iterator[Record]:
    bag_format = get_bag_format(file)
    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(file.open("rb"))
        if file.suffix == ".zstd":
            stream = io.BufferedReader(
                zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
            )
            if bag_format == "db3":  # SQLite cannot read a stream
                file = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fal-")), "bag.db3")
                with file.open("wb") as decompressed_file:
                    shutil.copyfileobj(stream, decompressed_file)
        if bag_format == "db3":
            yield from read_sqlite(file, needs_data, on_corruption)
        else:
            yield from (read_mcap if bag_format == "mcap" else read_ros1)(stream, needs_data, on_corruption)


def _sort_by_time(records: Iterator[Record]) -> Iterator[Record]:
    """Sort `records` within a sliding window of REORDER_BUFFER_SIZE."""
    heap: list[tuple[int, int, Record]] = []
    previous_ns = None
    for index, record in enumerate(records):
        # If the clock jumps backward, as a simulated one does on reset, earlier records are flushed first.
        if previous_ns is not None and record.time_ns < previous_ns - CLOCK_RESET_NS:
            yield from (record for *_, record in sorted(heap))
            heap.clear()
        previous_ns = record.time_ns
        heapq.heappush(heap, (record.time_ns, index, record))
        if len(heap) > REORDER_BUFFER_SIZE:
            yield heapq.heappop(heap)[2]
    yield from (record for *_, record in sorted(heap))


def _is_image_type(type_name: str) -> bool:
    return to_ros2_type_name(type_name) in (cameras.IMAGE_TYPE, cameras.COMPRESSED_IMAGE_TYPE)


def _deserialize_record(record: Record) -> Any:
    data = record.data or b""
    try:
        if record.type != to_ros2_type_name(record.type):
            return _get_typestore(Stores.ROS1_NOETIC).deserialize_ros1(data, to_ros2_type_name(record.type))
        if data[:4] == ZSTD_MAGIC:
            data = decompress_bytes("zstd", data, MAX_RECORD_BYTES)
        return _get_typestore(Stores.ROS2_JAZZY).deserialize_cdr(data, record.type)
    except Exception:  # rosbags' generated code raises many exception types, including AssertionError
        raise FrameError("the message is corrupt") from None
