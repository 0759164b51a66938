import os
import shutil
import sqlite3
import tracemalloc

import av
import cv2
import mcap.writer
import numpy as np
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader

from fal_core.errors import InputError
from fal_data.sources import SourceOptions, open_sources
from support.bags import (
    FORMATS,
    ROS2,
    START_NS,
    build_message,
    make_compressed_image,
    make_raw_image,
    write_bag,
)
from support.frames import make_noise_frame

IMAGES = [make_noise_frame(seed, (240, 320)).image for seed in range(20)]
CHATTER = ("/chatter", ("std_msgs/msg/String", {"data": "hello"}))


def make_camera_messages(images, topic="/camera"):
    return [(topic, make_raw_image(image, "bgr8")) for image in images]


def read_source(path, **options):
    (source,) = open_sources(path, SourceOptions(**options))
    return source, [item.frame.image for item in source.iter_frames()]


def get_storage_file(bag):
    return bag if bag.is_file() else next(file for file in bag.iterdir() if file.suffix != ".yaml")


@pytest.mark.parametrize("bag_format", FORMATS)
def test_bag_formats_read_as_directory_or_file(tmp_path, bag_format):
    bag = write_bag(tmp_path / "my bag é", [CHATTER, *make_camera_messages(IMAGES[:6])], bag_format)
    before = sorted(tmp_path.rglob("*"))
    for path in (bag, get_storage_file(bag), tmp_path):
        source, images = read_source(path)
        np.testing.assert_array_equal(images, IMAGES[:6])
        assert (source.frame_count, source.get_warnings()) == (6, [])
    assert next(source.iter_frames()).time_ns == START_NS + 10**8
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "name", ["run_{0}", "run_2026-01-05-10-{0:02}-00_{0}", "{0}_run_2026_01_05-10_{0:02}_00"]
)
@pytest.mark.parametrize("bag_format", ["sqlite3 none", "mcap file", "ros1 none"])
def test_split_bag_is_one_ordered_source(tmp_path, bag_format, name):
    (tmp_path / "split").mkdir()
    for index, image in enumerate(IMAGES[:12]):
        part = get_storage_file(
            write_bag(tmp_path / name.format(index), make_camera_messages([image]), bag_format)
        )
        part.rename(tmp_path / "split" / part.name)
    np.testing.assert_array_equal(read_source(tmp_path / "split")[1], IMAGES[:12])


def test_directory_yields_each_bag_once_through_symlinks(tmp_path):
    (week := tmp_path / "week").mkdir()
    write_bag(week / "monday", make_camera_messages(IMAGES[:2]))
    (week / "tuesday").symlink_to(
        write_bag(tmp_path / "elsewhere", make_camera_messages(IMAGES[:3]), "sqlite3 none")
    )
    (week / "loop").symlink_to(week)
    write_bag(week / "wednesday", [CHATTER])
    monday, tuesday = open_sources(week, SourceOptions())
    assert (monday.frame_count, tuesday.frame_count) == (2, 3)
    assert "wednesday has no camera topic" in monday.get_warnings()[0]


def test_mcap_library_output_with_short_type_name(tmp_path):
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = mcap.writer.Writer(file, compression=mcap.writer.CompressionType.LZ4)
        writer.start("ros2")
        channel = writer.register_channel(
            "/cam", "cdr", writer.register_schema("sensor_msgs/Image", "ros2msg", b"")
        )
        for index in (1, 0, 2):
            content = make_raw_image(IMAGES[index], "bgr8")
            writer.add_message(
                channel, index, bytes(ROS2.serialize_cdr(build_message(content), content[0])), index
            )
        writer.finish()
    np.testing.assert_array_equal(read_source(tmp_path / "a.mcap")[1], IMAGES[:3])


@pytest.mark.parametrize("metadata", [None, "", "{not yaml", "relative_file_paths: [gone_0.mcap]"])
@pytest.mark.parametrize("bag_format", ["sqlite3 message", "mcap file"])
def test_missing_or_invalid_metadata_is_tolerated(tmp_path, bag_format, metadata):
    bag = write_bag(tmp_path / "bag", make_camera_messages(IMAGES[:3]), bag_format)
    (bag / "metadata.yaml").unlink()
    if metadata is not None:
        (bag / "metadata.yaml").write_text(metadata)
    source, images = read_source(bag)
    np.testing.assert_array_equal(images, IMAGES[:3])
    assert ("gone_0.mcap" in "".join(source.get_warnings())) == ("gone" in (metadata or ""))


@pytest.mark.parametrize("kept_fraction", [0.33, 0.62, 0.91])
@pytest.mark.parametrize("bag_format", FORMATS)
def test_truncated_bag_yields_complete_frames(tmp_path, bag_format, kept_fraction):
    bag = write_bag(tmp_path / "bag", make_camera_messages(IMAGES), bag_format)
    os.truncate(file := get_storage_file(bag), int(kept_fraction * file.stat().st_size))
    source, images = read_source(bag)
    np.testing.assert_array_equal(images, IMAGES[: len(images)])
    # Truncation loses the last compressed block. A bz2 block contains four of these frames.
    max_lost_count = {"ros1 bz2": 4}.get(bag_format, 0 if "none" in bag_format else 1)
    assert len(images) >= int(kept_fraction * len(IMAGES)) - max_lost_count
    assert source.frame_count == len(images)
    assert f"{len(images)} messages were read" in source.get_warnings()[0]


def test_write_ahead_log_is_read_after_crash(tmp_path):
    file = get_storage_file(write_bag(tmp_path / "bag", make_camera_messages(IMAGES[:2]), "sqlite3 none"))
    db = sqlite3.connect(file, isolation_level=None)
    db.execute("PRAGMA journal_mode = WAL")
    db.execute("INSERT INTO messages SELECT id + 2, topic_id, timestamp + 1e9, data FROM messages")
    crashed = shutil.copytree(file.parent, tmp_path / "crashed", ignore=shutil.ignore_patterns("*-shm"))
    db.close()
    before = {path: path.read_bytes() for path in crashed.iterdir()}
    np.testing.assert_array_equal(read_source(crashed)[1], IMAGES[:2] * 2)
    assert {path: path.read_bytes() for path in crashed.iterdir()} == before


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.bag", "a.db3.zstd", "a.mp4", "a.jpg", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"garbage" * 999])
def test_invalid_file_error_names_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_source(tmp_path / name)


def test_corrupt_frame_is_counted_and_dropped(tmp_path):
    first, last = make_camera_messages(IMAGES[:2])
    short = ("/camera", make_raw_image(IMAGES[0], "bgr8", height=999))
    source, images = read_source(
        write_bag(tmp_path / "bag", [first, ("/camera", b"\0\1\0\0junk"), short, last])
    )
    np.testing.assert_array_equal(images, IMAGES[:2])
    assert "dropped 2 of its frames" in source.get_warnings()[0]


def test_depth_topics_are_excluded_unless_requested(tmp_path):
    depth = np.full((4, 6), 1000, np.uint16)
    non_cameras = [
        ("/depth", make_raw_image(depth, "16UC1")),
        ("/aligned_depth", make_raw_image(depth, "mono16")),
        ("/range", make_raw_image(depth.astype(np.float32), "32FC1")),
        ("/packets", make_compressed_image(IMAGES[0], "h264")),
        CHATTER,
    ]
    cameras = [
        ("/front", make_raw_image(IMAGES[0], "bgr8")),
        ("/rear", make_compressed_image(IMAGES[1][:99, :33], "png", ".png")),
    ]
    bag = write_bag(tmp_path / "bag", non_cameras + cameras)
    assert [image.shape[:2] for image in read_source(bag)[1]] == [(240, 320), (99, 33)]
    assert [image.shape[:2] for image in read_source(bag, topics=["depth"])[1]] == [(4, 6)]
    for topic, expected_message in [
        ("/range", "give levels"),
        ("/chatter", "contains no images"),
        ("/frnt", "It has: .*/front"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            read_source(bag, topics=[topic])
    with pytest.raises(
        InputError, match=r"no camera topic.*/depth \(depth.*/chatter \(std_msgs/msg/String\)"
    ):
        read_source(write_bag(tmp_path / "no-camera", non_cameras))


def test_mono16_levels_are_fixed_before_first_frame(tmp_path):
    contents = [
        ("/ir", make_raw_image(np.full((8, 8), value, np.uint16), "mono16")) for value in (160, 4000, 160)
    ]
    assert [image[0, 0, 0] for image in read_source(write_bag(tmp_path / "bag", contents))[1]] == [
        10,
        249,
        10,
    ]


@pytest.mark.parametrize("bag_format", ["sqlite3 file", "mcap storage", "ros1 none"])
def test_peak_memory_is_independent_of_bag_length(tmp_path, bag_format):
    peaks = []
    for repeats in (1, 1, 10):  # the first also loads message types
        bag = write_bag(
            tmp_path / f"{len(peaks)}", (make_camera_messages(IMAGES) + [CHATTER] * 500) * repeats, bag_format
        )
        tracemalloc.start()
        assert sum(1 for _ in open_sources(bag, SourceOptions())[0].iter_frames()) == 20 * repeats
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_images_are_upright_and_naturally_sorted(tmp_path):
    directory = tmp_path / "été 2026"
    (directory / "day 2").mkdir(parents=True)
    for name, intensity in [("img2.JPG", 20), ("IMG10.jpeg", 100), ("img1.PNG", 10), ("day 2/z.tiff", 5)]:
        Image.new("RGB", (8, 4), (intensity,) * 3).save(directory / name)
    rotated, exif = Image.new("RGB", (32, 16)), Image.Exif()
    rotated.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6  # orientation: the left edge is the top
    rotated.save(directory / "img11.jpg", exif=exif)
    for file_name in ("Thumbs.db", ".DS_Store", "._img2.JPG", "notes.txt", "img12.heic"):
        (directory / file_name).write_text("stray")
    source, images = read_source(directory)
    assert [image[0, 0, 0] for image in images] == [5, 10, 20, 100, 255]
    stored = cv2.imdecode(
        np.frombuffer(list(source.iter_frames())[-1].frame.jpeg, np.uint8), cv2.IMREAD_UNCHANGED
    )
    assert (stored.shape, stored[4, 8, 0] > 250, stored[28, 8, 0] < 5) == ((32, 16, 3), True, True)
    assert "dropped 1 of its frames. img12.heic" in source.get_warnings()[0]


def write_video(path, rotation=0):
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, width=64, height=32, gop_size=1)
        stream.set_display_rotation(rotation)
        for index in range(20):
            image = np.zeros((32, 64, 3), np.uint8)
            image[:, :32] = 10 * index + 50
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode(None))
    return path


def test_rotated_video_is_upright(tmp_path):
    video = write_video(tmp_path / "é.MP4", rotation=-90)
    source, images = read_source(video)
    np.testing.assert_allclose([image[8, 16, 1] for image in images], range(50, 250, 10), atol=4)
    capture = cv2.VideoCapture(str(video))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # off by default in the last OpenCV for NumPy 1
    np.testing.assert_allclose(images[0], capture.read()[1], atol=3)
    assert [item.time_ns for item in source.iter_frames()][:2] == [0, 10**8]


def test_truncated_video_yields_leading_frames(tmp_path):
    video = write_video(tmp_path / "a.mkv")
    os.truncate(video, video.stat().st_size * 3 // 4)
    assert 8 < len(read_source(video)[1]) < 20


def test_playlist_with_video_suffix_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "private.mkv")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mkv\n")
    with pytest.raises(InputError, match="cannot be read as a video"):
        read_source(tmp_path / "a.mp4")


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("ros1/ctu_raw.bag", 3),
        ("ros1/ctu_compressed.bag", 3),
        ("ros1/ubiquity_aruco_images.bag", 1),
        ("ros2_converted/ctu_raw_sqlite3", 3),
        ("ros2_converted/ctu_compressed_mcap", 3),
        ("ros2_native/ait_images", 3),
    ],
)
def test_third_party_bags_match_rosbags(assets, name, count):
    path, expected = assets / "data/rosbags" / name, []
    with AnyReader([path], default_typestore=ROS2) as reader:
        for connection, _, data in reader.messages():
            if connection.msgtype.endswith("Image") and "depth" not in connection.topic:
                message = reader.deserialize(data, connection.msgtype)
                if hasattr(message, "format"):
                    expected.append(cv2.imdecode(message.data, cv2.IMREAD_COLOR))
                else:
                    expected.append(message.data.reshape(message.height, message.width, -1)[..., ::-1])
    images = read_source(path)[1]
    assert len(images) == count
    assert all(np.all(image == other) for image, other in zip(images, expected, strict=True))


@pytest.mark.parametrize(
    ("name", "expected_topic"),
    [
        ("ros1/ctu_compressedDepth.bag", "/spot/depth/frontleft/image/compressedDepth"),
        ("ros2_native/talker_mcap", "/rosout"),
        ("ros2_native/talker_sqlite3", "/rosout"),
    ],
)
def test_third_party_bags_without_camera_list_topics(assets, name, expected_topic):
    with pytest.raises(InputError, match=f"no camera topic.*{expected_topic}"):
        read_source(assets / "data/rosbags" / name)


def test_real_video_matches_opencv(assets):
    (source,) = open_sources(assets / "data/video", SourceOptions())
    capture = cv2.VideoCapture(str(source.path))
    differences = [cv2.absdiff(item.frame.image, capture.read()[1]).mean() for item in source.iter_frames()]
    assert len(differences) == source.frame_count == 221
    assert max(differences) < 2


@pytest.mark.parametrize("bag_format", FORMATS)
def test_randomly_corrupted_bag_is_read_or_rejected(tmp_path, bag_format):
    contents = [CHATTER, *make_camera_messages([image[:6, :6] for image in IMAGES[:5]])]
    file, rng = get_storage_file(write_bag(tmp_path / "bag", contents, bag_format)), np.random.default_rng(0)
    original, frame_counts = np.fromfile(file, np.uint8), set()
    for _ in range(60):
        corrupted = original.copy()
        corrupted[rng.choice(np.flatnonzero((original != 0) & (original != 32)), 3)] = rng.integers(0, 256, 3)
        corrupted.tofile(file)
        try:
            frame_counts.add(len(read_source(file)[1]))
        except InputError:
            frame_counts.add(0)
    assert len(frame_counts) > 1 or bag_format.endswith(("file", "bz2"))
    assert max(frame_counts) <= 5


@pytest.mark.parametrize("page_size", [512, 65536])
def test_sqlite_page_sizes(tmp_path, page_size):
    file = get_storage_file(write_bag(tmp_path / "bag", make_camera_messages(IMAGES[:3]), "sqlite3 none"))
    sqlite3.connect(file).executescript(f"PRAGMA page_size = {page_size}; VACUUM").connection.close()
    source, images = read_source(file)
    np.testing.assert_array_equal(images, IMAGES[:3])
    assert source.get_warnings() == []
