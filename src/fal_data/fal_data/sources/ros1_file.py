"""Reads ROS 1 bag files sequentially, without the index, which a crash loses and which grows with the bag."""

import io
from collections.abc import Iterator

from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_uint32

from fal_data.decompression import decompress_bytes
from fal_data.sources.records import (
    MAX_RECORD_BYTES,
    TRUNCATED_MESSAGE,
    CorruptFileError,
    CorruptionCallback,
    Record,
    TopicFilter,
    read_exactly,
    read_up_to,
)

MAGIC = b"#ROSBAG V2.0\n"
MAX_OPEN_CHUNK_BYTES = 64 << 20


def read_ros1(
    file: io.BufferedReader, needs_data: TopicFilter, on_corruption: CorruptionCallback
) -> Iterator[Record]:
    """Yield the messages of `file`, skipping corrupt chunks. Other corruption raises CorruptFileError."""
    if file.read(len(MAGIC)) != MAGIC:
        raise CorruptFileError("it is not a ROS 1 bag of version 2.0")
    connections: dict[int, tuple[str, str]] = {}
    try:
        for header, body in _iter_file_records(file, on_corruption):
            opcode = header.get_uint8("op")
            if opcode == RecordType.CONNECTION:
                connection_header = Header.read(io.BytesIO(len(body).to_bytes(4, "little") + body))
                connections[header.get_uint32("conn")] = (
                    header.get_string("topic"),
                    connection_header.get_string("type"),
                )
            elif opcode == RecordType.MSGDATA and (
                topic_and_type := connections.get(header.get_uint32("conn"))
            ):
                yield Record(
                    *topic_and_type, header.get_time("time"), body if needs_data(*topic_and_type) else None
                )
    except (ReaderError, UnicodeDecodeError):
        raise CorruptFileError(f"{TRUNCATED_MESSAGE}, or a record is malformed") from None


def _iter_file_records(
    file: io.BufferedReader, on_corruption: CorruptionCallback
) -> Iterator[tuple[Header, bytes]]:
    while file.peek(1):
        header, length = Header.read(file), read_uint32(file)
        if header.get("encryptor"):
            raise CorruptFileError("it is encrypted")
        if header.get_uint8("op") == RecordType.BAGHEADER and header.get_uint64("index_pos") == 0:
            on_corruption("its recording did not end cleanly")
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_exactly(file, length)
            continue
        # A chunk that was open at a crash has length 0. If it is uncompressed, this loop reads its records.
        codec = header.get_string("compression")
        body = read_up_to(file, length or (0 if codec == "none" else MAX_OPEN_CHUNK_BYTES))
        try:
            data = decompress_bytes(codec, body, MAX_RECORD_BYTES)
            yield from _iter_chunk_records(io.BytesIO(data), max(len(data), header.get_uint32("size")))
        except (ValueError, ReaderError) as error:
            on_corruption(TRUNCATED_MESSAGE if len(body) < length else f"a chunk is unreadable: {error}")


def _iter_chunk_records(chunk: io.BytesIO, size: int) -> Iterator[tuple[Header, bytes]]:
    while chunk.tell() < size:
        yield Header.read(chunk), read_exactly(chunk, read_uint32(chunk))
