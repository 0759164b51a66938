"""The frames that each simulated robot receives, and their ground truth."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fal_core.annotations.labels import Label, LabelKind
from fal_core.config.schema import MAX_CAMERAS
from fal_core.errors import InputError
from fal_core.images.frames import Frame, FrameError
from fal_data.formats import Dataset, LabeledImage, is_dataset, read_dataset
from fal_data.sources import Source, TimestampedFrame, open_sources
from fal_sim import robot_assignment, scene
from fal_sim.names import RAW_CAMERA_TOPIC, make_robot_names
from fal_sim.scenarios import MAX_ROBOTS, SCENE_FRAMES_PER_ROUND, SCENE_VALIDATION_FRAMES, Scenario

JPEG_CAMERA_TOPIC = "camera/image_raw/compressed"
MAX_NAME_STEM_LENGTH = 28  # leaves room in a robot's name for a suffix such as _12

log = logging.getLogger(__name__)

LabeledFrame = tuple[Frame, Label, str]  # a frame, its ground truth, and its source


@dataclass
class Track:
    """One robot's frames. Each frame's `camera` is one of `cameras`, a topic in the robot's namespace."""

    cameras: list[str]
    frame_count: int
    frames: Iterator[TimestampedFrame]
    is_timed: bool = False
    # Played after the last round, with --keep-running.
    extra_frames: Iterator[TimestampedFrame] = field(default_factory=lambda: iter(()))

    def read_partition(self, index: int, partition_count: int) -> Iterator[TimestampedFrame]:
        """Return the frames of partition `index`. Read partitions in order; the last has all that remain."""
        is_last = index == partition_count - 1
        return itertools.islice(
            self.frames, None if is_last else self.get_partition_size(index, partition_count)
        )

    def get_partition_size(self, index: int, partition_count: int) -> int:
        return len(robot_assignment.get_partition(range(self.frame_count), index, partition_count))


@dataclass
class Playback:
    """The track of each robot, by name, and the validation frames. Frames are read lazily."""

    classes: list[str] | None = None  # None if no source defines classes
    tracks: dict[str, Track] = field(default_factory=dict)
    validation: Iterable[LabeledFrame] = ()
    _labels_by_frame_id: dict[str, Label] = field(default_factory=dict)
    _unsearched_frames: Iterator[TimestampedFrame] = field(default_factory=lambda: iter(()))

    def get_ground_truth(self, frame_id: str) -> Label | None:
        """Return the label of frame `frame_id`, or None if no source has one."""
        # A robot may have cached the frame in an earlier replay, before this replay has reached it.
        while frame_id not in self._labels_by_frame_id and next(self._unsearched_frames, None) is not None:
            pass
        return self._labels_by_frame_id.get(frame_id)

    @property
    def has_ground_truth(self) -> bool:
        return bool(self._labels_by_frame_id)

    @property
    def cameras(self) -> dict[str, list[str]]:
        return {robot: track.cameras for robot, track in self.tracks.items()}

    def add_scene(self, robot_count: int, round_count: int) -> None:
        """Add `robot_count` robots that patrol the synthetic scene."""
        self.classes = scene.CLASSES
        world, frame_count = scene.World(seed=0), round_count * SCENE_FRAMES_PER_ROUND
        for index, name in enumerate(make_robot_names(robot_count)):
            patrol = _to_labeled_frames(world.render_patrol(index, robot_count))
            frames = self._record_labels(itertools.islice(patrol, frame_count), RAW_CAMERA_TOPIC)
            extra_frames = (TimestampedFrame(frame, RAW_CAMERA_TOPIC, 0) for frame, _, _ in patrol)
            self._add_track(name, Track([RAW_CAMERA_TOPIC], frame_count, frames, extra_frames=extra_frames))
        # A different seed, so that no robot has seen any of the validation objects.
        self.validation = _to_labeled_frames(scene.World(seed=1).render_survey(SCENE_VALIDATION_FRAMES))

    def add_datasets(self, datasets: list[Dataset], robot_count: int | None) -> None:
        """Add robots that play the training images of `datasets`, as `assign_robots` divides them."""
        for name, images in robot_assignment.assign_robots(datasets, robot_count):
            frames = self._record_labels(_read_images(images), JPEG_CAMERA_TOPIC)
            self._add_track(name, Track([JPEG_CAMERA_TOPIC], len(images), frames))
        self.validation = _read_images([image for dataset in datasets for image in dataset.validation])
        training_images = [image for dataset in datasets for image in dataset.train]
        self._unsearched_frames = self._record_labels(_read_images(training_images), "")

    def add_recording(self, source: Source) -> None:
        """Add one robot that plays the unlabeled `source`, with one camera per selected topic."""
        source.check_decodable()
        topics = [topic.name for topic in source.topics if topic.chosen]
        if len(topics) > MAX_CAMERAS:
            raise InputError(f"{source.path} has over {MAX_CAMERAS} cameras; choose some with --topic")
        cameras = {topic: f"camera_{index}/compressed" for index, topic in enumerate(topics)}
        cameras = cameras if len(cameras) > 1 else {}

        def iter_frames() -> Iterator[TimestampedFrame]:
            for recorded in source.iter_frames():
                camera = cameras.get(recorded.camera, JPEG_CAMERA_TOPIC)
                yield TimestampedFrame(recorded.frame, camera, recorded.time_ns)
            for warning in source.get_warnings():
                log.warning("%s", warning)

        camera_topics = list(cameras.values()) or [JPEG_CAMERA_TOPIC]
        track = Track(camera_topics, source.frame_count, iter_frames(), source.is_timed)
        self._add_track(source.path.resolve().stem, track)

    def _add_track(self, source_name: str, track: Track) -> None:
        """Store `track` under a valid, unique robot name derived from `source_name`."""
        if len(self.tracks) == MAX_ROBOTS:
            raise InputError(
                f"the sources need over {MAX_ROBOTS} robots; use fewer sources, --robots, or `fal pick`"
            )
        stem = re.sub(r"[^A-Za-z0-9]+", "_", source_name).strip("_")
        stem = re.sub(r"^(?![A-Za-z])", "robot_", stem)[:MAX_NAME_STEM_LENGTH].rstrip("_")
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        self.tracks[next(name for name in names if name not in self.tracks)] = track

    def _record_labels(self, frames: Iterable[LabeledFrame], camera: str) -> Iterator[TimestampedFrame]:
        """Yield `frames` as frames of `camera`, and keep each label for `get_ground_truth`."""
        for frame, label, _ in frames:
            self._labels_by_frame_id[frame.id] = label
            yield TimestampedFrame(frame, camera, 0)


def load_playback(
    scenario: Scenario, fleet_classes: list[str] | None, label_kind: LabelKind = "boxes"
) -> Playback:
    """Open `scenario.sources`, or the synthetic scene if there are none.

    A source that is a dataset of `label_kind` supplies ground truth, and classes if `fleet_classes` is None.
    """
    playback = Playback(fleet_classes)
    if not scenario.sources:
        playback.add_scene(scenario.robots or 1, scenario.rounds)
    if dataset_paths := [path for path in scenario.sources if is_dataset(path, label_kind)]:
        class_names = fleet_classes or [
            name for path in dataset_paths for name in read_dataset(path, kind=label_kind).classes
        ]
        playback.classes = list(dict.fromkeys(class_names))
        datasets = [read_dataset(path, playback.classes, kind=label_kind) for path in dataset_paths]
        playback.add_datasets(datasets, scenario.robots)
    elif scenario.sources and scenario.robots:
        raise InputError("--robots applies only to datasets; each bag, video or directory is one robot")
    for path in scenario.sources:
        if path not in dataset_paths:
            for source in open_sources(path, scenario.source_options):
                playback.add_recording(source)
    return playback


def _to_labeled_frames(views: Iterable[scene.View]) -> Iterator[LabeledFrame]:
    return ((Frame(image), boxes, "scene") for image, boxes in views)


def _read_images(images: Iterable[LabeledImage]) -> Iterator[LabeledFrame]:
    """Decode `images`, and skip each unreadable one with a warning."""
    for image in images:
        try:
            yield *image.read(), str(image.path)
        except FrameError as error:
            log.warning("Skipped %s", error)
