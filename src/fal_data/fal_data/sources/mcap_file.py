"""Reads MCAP files sequentially, without the trailing index, which is missing after a crash."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO

from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode
from mcap.records import Channel, Schema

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
    to_ros2_type_name,
)

MAGIC = b"\x89MCAP0\r\n"
RECORD_HEADER = struct.Struct("<BQ")  # opcode, length
MESSAGE_HEADER = struct.Struct("<HIQQ")  # channel, sequence, log time, publish time
CHUNK_HEADER = struct.Struct("<QQQII")  # start time, end time, uncompressed size, CRC, codec name length


def read_mcap(
    file: IO[bytes], needs_data: TopicFilter, on_corruption: CorruptionCallback
) -> Iterator[Record]:
    """Yield the messages of `file`, skipping corrupt chunks. Other corruption raises CorruptFileError."""
    if file.read(len(MAGIC)) != MAGIC:
        raise CorruptFileError("it is not an MCAP file")
    type_names: dict[int, str] = {}
    channels: dict[int, tuple[str, str]] = {}
    try:
        for opcode, body in _iter_file_records(file, on_corruption):
            if opcode == Opcode.SCHEMA:
                schema = Schema.read(ReadDataStream(io.BytesIO(body)))
                type_names[schema.id] = schema.name
            elif opcode == Opcode.CHANNEL:
                channel = Channel.read(ReadDataStream(io.BytesIO(body)))
                type_name = type_names.get(channel.schema_id, "unknown")
                channels[channel.id] = (
                    channel.topic,
                    to_ros2_type_name(type_name) if channel.message_encoding == "cdr" else type_name,
                )
            elif opcode == Opcode.MESSAGE:
                channel_id, _, time_ns, _ = MESSAGE_HEADER.unpack_from(body)
                if topic_and_type := channels.get(channel_id):
                    data = body[MESSAGE_HEADER.size :] if needs_data(*topic_and_type) else None
                    yield Record(*topic_and_type, time_ns, data)
    except (McapError, struct.error, UnicodeDecodeError):
        raise CorruptFileError("a record is malformed") from None


def _iter_file_records(file: IO[bytes], on_corruption: CorruptionCallback) -> Iterator[tuple[int, bytes]]:
    while True:
        opcode, length = RECORD_HEADER.unpack(read_exactly(file, RECORD_HEADER.size))
        if opcode in (Opcode.DATA_END, Opcode.FOOTER):
            return
        if opcode == 0:
            raise CorruptFileError("it ends in zeros")
        if opcode != Opcode.CHUNK:
            yield opcode, read_exactly(file, length)
            continue
        try:
            # The mcap library reads only complete chunks, but a truncated one may contain complete messages.
            yield from _iter_chunk_records(read_up_to(file, length))
        except ValueError as error:
            on_corruption(str(error))


def _iter_chunk_records(body: bytes) -> Iterator[tuple[int, bytes]]:
    if len(body) < CHUNK_HEADER.size:
        raise CorruptFileError(TRUNCATED_MESSAGE)
    _, _, size, crc, codec_length = CHUNK_HEADER.unpack_from(body)
    codec_end = CHUNK_HEADER.size + codec_length
    codec = body[CHUNK_HEADER.size : codec_end].decode()
    data = decompress_bytes(
        codec, body[codec_end + 8 :], min(size, MAX_RECORD_BYTES)
    )  # after a uint64 length
    if crc and len(data) == size and zlib.crc32(data) != crc:
        raise CorruptFileError("a chunk fails its checksum")
    chunk = io.BytesIO(data)
    while chunk.tell() < size:
        opcode, length = RECORD_HEADER.unpack(read_exactly(chunk, RECORD_HEADER.size))
        yield opcode, read_exactly(chunk, length)
