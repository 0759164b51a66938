"""Generates a fleet directory with a long history, by writing directly to the store."""

import time
from pathlib import Path

import cv2
import numpy as np
from sqlalchemy import insert
from sqlalchemy.orm import Session

from fal_bringup.simulation.isolation import find_free_port
from fal_cloud.fleet import CONFIG_FILE_NAME, Fleet
from fal_cloud.models import registry
from fal_cloud.store import schema
from fal_cloud.store.blobs import get_frame_key
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import serialize_label
from fal_core.embeddings.quantization import DIMENSIONS
from fal_core.images.frames import ID_BYTES, Frame, compute_frame_id
from fal_sim import scene

START_TIME, SECONDS_PER_DAY = 1_700_000_000, 86_400
FRAMES_PER_ROUND = 50  # each round also adds a model, as with the default config
FRAMES_PER_DAY = 500
FRAMES_PER_ROBOT = 1000
CACHED_FRAMES_PER_ROBOT = 500
QUEUED_FRACTION = 0.05
IMAGE_COUNT = 40
UPSCALE_FACTOR = 4


def create_stored_fleet(fleet_directory: Path, frame_count: int, unique_files: bool = False) -> Fleet:
    """Create a fleet with `frame_count` stored frames.

    With `unique_files`, each frame has its own file, which hashes to its id. Otherwise files are hard links.
    """
    (fleet_directory / CONFIG_FILE_NAME).write_text(f"server: {{port: {find_free_port()}}}")
    fleet, rng = Fleet.create(fleet_directory, scene.CLASSES, "random", scene.WIDTH), np.random.default_rng(0)
    robots = [f"amr{number + 1}" for number in range(max(1, frame_count // FRAMES_PER_ROBOT))]
    with fleet.store.write() as session:
        _add_history(session, frame_count // FRAMES_PER_ROUND, robots)
        model = registry.get_deployed_model(session)
        for name in robots:
            columns = {"embedder": model.embedder, "model": model.id, "last_contact": time.time()}
            session.add(schema.RobotRow(name=name, token_digest=name, public_key="", **columns))
        cached = [
            {"robot": name, "frame": rng.bytes(ID_BYTES).hex(), "vectors": rng.bytes(DIMENSIONS)}
            for name in robots
            for _ in range(CACHED_FRAMES_PER_ROBOT)
        ]
        session.execute(insert(schema.SketchRow).values(weight=1, uncertainty=0.5), cached)
        _add_frames(fleet, session, frame_count, robots, rng, unique_files)
    return fleet


def _add_history(session: Session, rounds: int, robots: list[str]) -> None:
    initial_model = registry.get_deployed_model(session)
    shared_columns = {
        name: getattr(initial_model, name)
        for name in (
            "digest",
            "size",
            "embedder",
            "task",
            "label_kind",
            "recipe",
            "architecture",
            "image_size",
        )
    }
    for number in range(1, rounds + 1):
        score = 0.9 - 0.5 / number**0.5
        opened_at = START_TIME + number * FRAMES_PER_ROUND * SECONDS_PER_DAY / FRAMES_PER_DAY
        change = {"before": score, "after": score, "noise": 0.02, "verdict": "passed"}
        by_class, support, changes = (dict.fromkeys(scene.CLASSES, value) for value in (score, 80, change))
        session.add(
            schema.ModelRow(
                id=number + 1,
                created_at=opened_at,
                labels=number * FRAMES_PER_ROUND,
                verdict="passed",
                reason="the score did not drop",
                scores={"overall": score, "by_class": by_class, "support": support, "frames": 100},
                comparison={"overall": change, "by_class": changes, "against": number, "frames": 100},
                **shared_columns,
            )
        )
        session.flush()
        round_ = {
            "embedder": initial_model.embedder,
            "budget": FRAMES_PER_ROUND,
            "robots": robots,
            "frames_seen": 0,
        }
        session.add(schema.RoundRow(id=number, opened_at=opened_at, closed=True, model=number + 1, **round_))
        session.add(schema.TrafficRow(round=number, uplink_bytes=10**6))
        session.add(schema.ReleaseRow(model=number + 1, created_at=opened_at))
    session.add(schema.JobRow(state="done", last_label=rounds * FRAMES_PER_ROUND, model=number + 1))


def _add_frames(
    fleet: Fleet,
    session: Session,
    count: int,
    robots: list[str],
    rng: np.random.Generator,
    unique_files: bool,
) -> None:
    images, model = _write_images(fleet.directory), registry.get_deployed_model(session)
    frames, labels = [], []
    for index in range(count):
        frame, (image_path, boxes) = rng.bytes(ID_BYTES).hex(), images[index % IMAGE_COUNT]
        if unique_files:
            frame = compute_frame_id(jpeg := image_path.read_bytes() + frame.encode())
        (path := fleet.directory / get_frame_key(frame)).parent.mkdir(parents=True, exist_ok=True)
        if unique_files:
            path.write_bytes(jpeg)
        else:
            path.hardlink_to(image_path)
        is_queued = index >= (1 - QUEUED_FRACTION) * count
        stored_at = START_TIME + index * SECONDS_PER_DAY / FRAMES_PER_DAY
        frames.append(
            {"id": frame, "robot": robots[index % len(robots)], "round": index // FRAMES_PER_ROUND + 1}
            | {"stored_at": stored_at, "taken_at": stored_at, "state": "queued" if is_queued else "labeled"}
            | {"priority": rng.random(), "vectors": rng.bytes(DIMENSIONS), "prelabels": boxes}
            | {"size": path.stat().st_size}
        )
        labels += [] if is_queued else [{"frame": frame, "content": boxes, "created_at": stored_at}]
    shape = {"width": UPSCALE_FACTOR * scene.WIDTH, "height": UPSCALE_FACTOR * scene.HEIGHT}
    origin = {"source": "/camera", "purpose": "train", "model": model.id, "embedder": model.embedder}
    session.execute(insert(schema.FrameRow).values(shape | origin), frames)
    session.execute(insert(schema.LabelRow).values(author="ground truth"), labels)


def _write_images(fleet_directory: Path) -> list[tuple[Path, object]]:
    images: list[tuple[Path, object]] = []
    for image, boxes in scene.World(0).render_survey(IMAGE_COUNT):
        path = fleet_directory / f"{len(images)}.jpg"
        path.write_bytes(Frame(cv2.resize(image, None, fx=UPSCALE_FACTOR, fy=UPSCALE_FACTOR)).jpeg)
        scaled_boxes = [
            Box(*(UPSCALE_FACTOR * coordinate for coordinate in box[:4]), box.class_id) for box in boxes
        ]
        images.append((path, serialize_label(scaled_boxes)))
    return images
