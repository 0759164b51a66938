from typing import get_args

import numpy as np
import pytest
from std_msgs.msg import Header

from fal_core.annotations.labels import Box, Category, LabelKind, Mask
from fal_core.task import Prediction
from fal_robot.collection.cache import ScoredFrame
from fal_robot.nodes import messages
from support.frames import make_noise_frame, make_scoring, make_vectors

CLASSES = ["crate", "cone"]
FRAME = make_noise_frame(0)
HEADER = Header(frame_id="front")
MASK = Mask(np.ones(FRAME.image.shape[:2], np.uint8))


def make_prediction(label):
    return Prediction(label=label, uncertainty=0.5, vectors=make_vectors(0))


def build_observation(label):
    scored_frame = ScoredFrame(FRAME, make_scoring(0), "/front", 0)
    return messages.build_observation(HEADER, scored_frame, make_prediction(label), CLASSES)


def test_every_label_kind_has_outputs():
    assert messages.LABEL_OUTPUTS.keys() == set(get_args(LabelKind))


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ([Box(1.0, 2.0, 30.0, 40.0, 1, 0.75)], (["cone"], "", 0)),
        (Category(1, 0.75), ([], "cone", 0.75)),
        (MASK, ([], "", 0)),
    ],
)
def test_label_is_published_and_drawn_on_copy(label, expected):
    observation, image = build_observation(label), FRAME.image.copy()
    box_classes = [box.class_name for box in observation.boxes]
    assert (box_classes, observation.class_name, observation.class_score) == expected
    debug_image = messages.build_debug_image(HEADER, image, make_prediction(label), CLASSES)
    assert (debug_image.encoding, debug_image.height, debug_image.width) == ("bgr8", 48, 64)
    assert debug_image.data.tobytes() != FRAME.image.tobytes() == image.tobytes()


def test_mask_topic_carries_class_ids():
    message = messages.LABEL_OUTPUTS["mask"].topic.build_message(build_observation(MASK), MASK)
    assert (message.header, message.encoding, message.data.tobytes()) == (
        HEADER,
        "mono8",
        MASK.pixels.tobytes(),
    )
