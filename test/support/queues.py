"""A fleet with frames in its queue, and the `fal` command run in the test's process."""

import contextlib
import io
import json

from sqlalchemy import select

from fal_bringup.cli import main
from fal_cloud.frames.uploads import store_pixels
from fal_cloud.labeling import frame_labels
from fal_cloud.store.queries import labels as label_queries
from fal_cloud.store.schema import FrameRow, LabelRow
from fal_core.annotations.labels import Box, deserialize_label, get_boxes, serialize_label
from support.frames import make_noise_frame

WIDTH, HEIGHT = 200, 100


def enqueue_frames(fleet, prelabels, first_seed=0, frames=None):
    """Queue one frame per pre-label, by descending priority, and return their ids."""
    frame_ids = []
    with fleet.store.write() as session:
        for seed, label in enumerate(prelabels, first_seed):
            frame = frames[seed - first_seed] if frames else make_noise_frame(seed, (HEIGHT, WIDTH))
            row = store_pixels(fleet, frame, "/camera")
            row.purpose, row.priority = "train", -seed
            row.prelabels = None if label is None else serialize_label(label, with_scores=True)
            session.add(row)
            frame_ids.append(row.id)
    return frame_ids


def set_prelabel(fleet, frame, label):
    with fleet.store.write() as session:
        session.get_one(FrameRow, frame).prelabels = serialize_label(label, with_scores=True)


def label_in_app(fleet, frame, label):
    with fleet.store.write() as session:
        frame_labels.save_label(session, frame, label, "operator")


def get_frame_outcomes(fleet, frames):
    """Return each frame's current label, with boxes rounded to 0.1 pixels, or its state if it has none."""
    with fleet.store.read() as session:
        labels = {
            row.frame: deserialize_label(row.content) for row in label_queries.iter_current_labels(session)
        }
        return [
            _round_boxes(labels[frame]) if frame in labels else session.get_one(FrameRow, frame).state
            for frame in frames
        ]


def get_coverages(fleet, frames):
    """Return the class ids that each frame's label covers, or None for all, as its example has them."""
    with fleet.store.read() as session:
        examples = [
            example
            for purpose in ("train", "validation")
            for example in frame_labels.load_examples(fleet, session, purpose)
        ]
    coverages = {example.read.args[1]: example.covered_class_ids for example in examples}
    return [coverages[frame] for frame in frames]


def _round_boxes(label):
    return [Box(*(round(side, 1) for side in box[:4]), box.class_id) for box in get_boxes(label)] or label


def list_label_versions(fleet):
    with fleet.store.read() as session:
        return session.scalars(select(LabelRow.id)).all()


def run_fleet_command(fleet, *arguments):
    """Run `fal ARGUMENTS --json` on `fleet` and return the parsed output. An `InputError` propagates."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        main.run_subcommand([*map(str, arguments), "--workdir", str(fleet.directory), "--json"])
    return json.loads(stdout.getvalue())
