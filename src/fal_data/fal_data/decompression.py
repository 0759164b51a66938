"""Decompression with an output limit, which returns the decodable prefix of a truncated stream."""

import bz2
import zlib
from collections.abc import Callable

import lz4.frame
import zstandard

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
CHUNK_BYTES = 1 << 20


def _decompress_zstd(data: bytes, max_bytes: int) -> bytes:
    chunks: list[bytes] = []
    with zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True) as reader:
        while len(chunks) * CHUNK_BYTES < max_bytes and (chunk := reader.read(CHUNK_BYTES)):
            chunks.append(chunk)
    return b"".join(chunks)[:max_bytes]


CODECS: dict[str, Callable[[bytes, int], bytes]] = {
    "": lambda data, _: data,
    "none": lambda data, _: data,
    "bz2": lambda data, max_bytes: bz2.BZ2Decompressor().decompress(data, max_bytes),
    "lz4": lambda data, max_bytes: lz4.frame.LZ4FrameDecompressor().decompress(data, max_bytes),
    "zlib": lambda data, max_bytes: zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, max_bytes),
    "zstd": _decompress_zstd,
}


def decompress_bytes(codec: str, data: bytes, max_bytes: int) -> bytes:
    """Decompress up to `max_bytes` of output. Raises ValueError for an unknown `codec` or corrupt `data`."""
    if codec not in CODECS:
        raise ValueError(f"the compression {codec!r} is unknown")
    try:
        return CODECS[codec](data, max(1, max_bytes))
    except (OSError, RuntimeError, zlib.error, zstandard.ZstdError) as error:
        raise ValueError(f"invalid {codec} data") from error
