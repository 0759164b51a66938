import numpy as np
import pytest

from fal_core.embeddings.quantization import dequantize_vectors
from fal_core.embeddings.search import TILE_COLUMNS, TILE_ROWS, find_nearest_rows
from support.frames import make_vectors


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiled_search_matches_brute_force(dtype):
    queries = dequantize_vectors(make_vectors(0, TILE_ROWS + 3))
    references = dequantize_vectors(make_vectors(1, 2 * TILE_COLUMNS + 3))
    rows = find_nearest_rows(queries.astype(dtype), references.astype(dtype))
    assert rows.tolist() == (queries @ references.T).argmax(axis=1).tolist()


def test_ties_across_tiles_go_to_the_lower_index():
    references = np.eye(3)[np.arange(TILE_COLUMNS + 3) % 3]
    assert find_nearest_rows(np.eye(3), references).tolist() == [0, 1, 2]
