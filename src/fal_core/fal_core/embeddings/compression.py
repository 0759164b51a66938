"""Compresses a sequence of quantized vectors, each as its difference from the nearest earlier one.

The data is a Huffman-coded sequence of records of `RECORD_BYTES`: how many vectors earlier the reference is
(0 for none), a step, and the int8 differences in units of that step. Arithmetic is modulo 256.
"""

import zlib

import numpy as np

from fal_core.embeddings.quantization import DIMENSIONS

RECORD_BYTES = 2 + DIMENSIONS
WINDOW_SIZE = 255  # the offset of a reference has one byte
MAX_STEP = 3  # moves a unit vector by about 0.02
MIN_RMS_DIFFERENCE_STEPS = 1.5  # keeps the error small beside the distance to the reference


def compress_vectors(packed: bytes, is_lossy: bool) -> bytes:
    """Compress the int8 vectors in `packed`.

    With `is_lossy`, a value may change by 1, or by 2 at +-127. A vector close to its reference stays exact.
    """
    vectors = np.frombuffer(packed, np.int8).reshape(-1, DIMENSIONS).astype(np.int32)  # becomes the decoded
    records = np.zeros((len(vectors), RECORD_BYTES), np.int32)
    for index, vector in enumerate(vectors):
        offset, step, reference = 0, 1, np.zeros_like(vector)
        if index:
            errors = np.square(vectors[max(0, index - WINDOW_SIZE) : index] - vector).mean(axis=1)
            offset = len(errors) - int(errors.argmin())
            reference = vectors[index - offset]
            if is_lossy:
                step = int(np.clip(errors.min() ** 0.5 / MIN_RMS_DIFFERENCE_STEPS, 1, MAX_STEP))
        target = vector if step == 1 else vector.clip(-126, 126)  # so that rounding cannot overflow
        differences = np.rint((target - reference) / step).astype(np.int32)
        records[index, :2], records[index, 2:] = (offset, step), differences
        vectors[index] = reference + step * differences
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, strategy=zlib.Z_HUFFMAN_ONLY)
    return compressor.compress(records.astype(np.uint8).tobytes()) + compressor.flush()


def decompress_vectors(data: bytes, max_count: int) -> list[bytes]:
    """Return the packed vectors in `data`. Raises ValueError if it is invalid or has over `max_count`."""
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        content = decompressor.decompress(data, max_count * RECORD_BYTES + 1)
    except zlib.error as error:
        raise ValueError(f"the compressed vectors are corrupt: {error}") from None
    if not decompressor.eof or len(content) % RECORD_BYTES:
        raise ValueError(f"the compressed vectors are truncated, or there are more than {max_count}")
    records = np.frombuffer(content, np.uint8).reshape(-1, RECORD_BYTES)
    vectors = records[:, 2:] * records[:, 1:2]
    for index, offset in enumerate(records[:, 0].tolist()):
        if offset > index:
            raise ValueError(f"compressed vector {index} refers to vector {index - offset}")
        if offset:
            vectors[index] += vectors[index - offset]
    return [vector.tobytes() for vector in vectors]
