import zlib

import numpy as np
import pytest

from fal_core.embeddings.compression import RECORD_BYTES, compress_vectors, decompress_vectors
from fal_core.embeddings.quantization import DIMENSIONS, quantize_vectors
from fal_core.fleet import protocol
from fal_core.fleet.sketch import SketchEntry
from support.frames import make_vectors


def make_similar_vectors(spread, count=300):
    rng = np.random.default_rng(0)
    return quantize_vectors(rng.normal(size=DIMENSIONS) + spread * rng.normal(size=(count, DIMENSIONS)))


@pytest.mark.parametrize(
    ("spread", "is_lossy", "max_error", "max_bytes_per_vector"),
    [
        (0.12, False, 0, 85),
        (0.12, True, 2, 60),
        (0.02, True, 0, 50),
        (100, False, 0, 131),
        (100, True, 2, 110),
    ],
)
def test_round_trip_bounds_error_and_size(spread, is_lossy, max_error, max_bytes_per_vector):
    packed = make_similar_vectors(spread)
    data = compress_vectors(packed, is_lossy)
    decoded = np.frombuffer(b"".join(decompress_vectors(data, 300)), np.int8).astype(int)
    assert np.abs(decoded - np.frombuffer(packed, np.int8)).max() <= max_error
    assert len(data) <= 300 * max_bytes_per_vector


def test_invalid_data_is_rejected():
    data = compress_vectors(make_similar_vectors(0.1, 3), is_lossy=False)
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    forward_reference = compressor.compress(b"\1" * RECORD_BYTES) + compressor.flush()
    cases = [(data, 2, "more than 2"), (data[:-9], 3, "truncated"), (b"\xff" * 9, 3, "corrupt")]
    for invalid, max_count, cause in [*cases, (forward_reference, 1, "refers to vector -1")]:
        with pytest.raises(ValueError, match=cause):
            decompress_vectors(invalid, max_count)


def test_report_round_trip_keeps_rows_with_no_or_several_vectors():
    rows = [
        protocol.to_sketch_row(SketchEntry(f"{seed:024x}", make_vectors(seed, count)))
        for seed, count in enumerate([1, 3, 1, 1])
    ]
    rows[2] = rows[2]._replace(vectors=None)
    request = protocol.compress_rows(protocol.SyncRequest(changed=rows), is_lossy=False)
    received = protocol.unpack_body(protocol.SyncRequest, protocol.pack_body(request))
    assert received.vectors
    assert sorted(protocol.decompress_rows(received).changed) == rows
