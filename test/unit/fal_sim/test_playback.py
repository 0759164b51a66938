import itertools
from collections import Counter

import pytest

from fal_core.errors import InputError
from fal_sim.playback import load_playback
from fal_sim.scenarios import Scenario
from support.datasets import write_yolo


def test_scene_has_stops_rare_class_and_ground_truth():
    playback = load_playback(Scenario(robots=3, rounds=3), None)
    frames = [
        timestamped.frame
        for index in range(3)
        for track in playback.tracks.values()
        for timestamped in track.read_partition(index, 3)
    ]
    labels = [playback.get_ground_truth(frame.id) for frame in frames]
    assert 0.1 < sum(a == b for a, b in itertools.pairwise(labels)) / len(labels) < 0.5
    counts = Counter(playback.classes[box.class_id] for boxes in labels for box in boxes)
    assert 0 < counts["person"] < 0.1 * counts.total()


@pytest.mark.parametrize(
    "table",
    [
        "name,robot\n0,a b\n1,a b\n2,7\n",
        "\ufeffFleet log\r\n\r\n Robot ;Name\r\na b;0.png\r\n\r\na b;1.png\r\n7;2.png",
    ],
)
def test_frame_table_assigns_images_to_robots(tmp_path, table):
    write_yolo(tmp_path, train=3)
    (tmp_path / "frames.csv").write_bytes(table.encode())
    playback = load_playback(Scenario(sources=[tmp_path], rounds=1), None)
    assert {robot: len(list(track.frames)) for robot, track in playback.tracks.items()} == {
        "robot_7": 1,
        "a_b": 2,
    }


def test_image_missing_from_frame_table_is_rejected(tmp_path):
    write_yolo(tmp_path, train=2)
    (tmp_path / "frames.csv").write_text("name,robot\n0,a\n")
    with pytest.raises(InputError, match=r"no robot for 1\.png"):
        load_playback(Scenario(sources=[tmp_path], rounds=1), None)


def test_each_readable_image_is_played_once(tmp_path):
    write_yolo(tmp_path, train=12)
    (tmp_path / "images/train/5.png").write_text("corrupt")
    playback = load_playback(Scenario(sources=[tmp_path], rounds=5, robots=2), None)
    frame_ids = [
        timestamped.frame.id
        for index in range(5)
        for track in playback.tracks.values()
        for timestamped in track.read_partition(index, 5)
    ]
    assert len(frame_ids) == len(set(frame_ids)) == 11
