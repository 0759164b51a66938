import numpy as np
import pytest

from fal_cloud.frames.embedding_map import project_to_unit_square

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

VECTORS = np.random.default_rng(0).exponential(size=(50, 128))


@pytest.mark.parametrize("frame_count", [1, 2, 5])
def test_identical_frames_are_centered(frame_count):
    assert project_to_unit_square(VECTORS[[0] * frame_count]).tolist() == [[0.5, 0.5]] * frame_count


def test_two_frames_span_only_first_axis():
    assert sorted(project_to_unit_square(VECTORS[:2]).round(4).tolist()) == [[0, 0.5], [1, 0.5]]


def test_projection_is_independent_of_sign_and_order():
    expected = project_to_unit_square(VECTORS)
    np.testing.assert_allclose(project_to_unit_square(-VECTORS[::-1])[::-1], expected, atol=1e-6)
    np.testing.assert_allclose([expected.min(axis=0), expected.max(axis=0)], [[0, 0], [1, 1]], atol=1e-6)


def test_map_lists_frames_by_state(cloud):
    assert cloud.http.get("map").json() == {"points": []}
    labeled, queued = cloud.enqueue_frames(2)
    cloud.submit_label(labeled, boxes=[])
    (unseen,) = cloud.add_robot("b", [9]).frames
    points = cloud.http.get("map").json()["points"]
    assert [(point["id"], point["robot"], point["state"]) for point in points] == [
        (unseen, "b", "unseen"),
        (labeled, "a", "labeled"),
        (queued, "a", "queued"),
    ]
