import json

import numpy as np
import pytest

from fal_core.annotations import labels
from fal_core.annotations.labels import IGNORE_INDEX, LABEL_TYPES, Box, Category, Mask
from fal_core.images.frames import FrameError

CLASSES = ["a", "b", "c"]
BOXES = [Box(1, 2, 30, 4, 2, 0.5), Box(0, 0, 2, 2, 2, 0.25)]
LABELS = {
    "boxes": BOXES,
    "class": Category(2, 0.5),
    "mask": Mask(np.array([[2, 2, IGNORE_INDEX, 2]] * 2, np.uint8)),
}


@pytest.mark.parametrize("kind", LABEL_TYPES)
class TestEveryLabelType:
    def test_label_selects_its_type(self, kind):
        assert labels.get_label_type(LABELS[kind]) is LABEL_TYPES[kind]
        assert labels.get_label_kind(LABELS[kind]) == kind

    def test_stored_form_round_trips(self, kind):
        stored = json.dumps(labels.serialize_label(LABELS[kind], with_scores=True))
        assert labels.deserialize_label(json.loads(stored)) == LABELS[kind]

    def test_comparison_ignores_scores_but_not_kind(self, kind):
        unscored = labels.deserialize_label(labels.serialize_label(LABELS[kind]))
        assert [name for name in LABELS if labels.is_same_label(unscored, LABELS[name])] == [kind]

    def test_api_fields_include_the_request_field(self, kind):
        assert LABEL_TYPES[kind].api_field in labels.to_api_fields(LABELS[kind], CLASSES)

    def test_reports_its_classes_and_boxes(self, kind):
        assert labels.get_class_ids(LABELS[kind]) == {2}
        assert labels.get_boxes(LABELS[kind]) == (BOXES if kind == "boxes" else [])

    def test_perfect_prediction_scores_one(self, kind):
        result = LABEL_TYPES[kind].compute_metric([LABELS[kind]], [LABELS[kind]], CLASSES)
        assert (result.overall, result.by_class) == (1, {"c": 1})


def test_stored_form_omits_scores_by_default():
    assert labels.serialize_label(BOXES) == [[1, 2, 30, 4, 2], [0, 0, 2, 2, 2]]
    assert labels.serialize_label(LABELS["class"]) == {"class_id": 2}


def test_box_comparison_ignores_order_and_rounding():
    assert labels.is_same_label(BOXES, [BOXES[1], BOXES[0]._replace(x_min=1.01)])
    assert not labels.is_same_label(BOXES, [BOXES[1], BOXES[0]._replace(x_min=1.1)])
    assert not labels.is_same_label(BOXES, BOXES[:1])


def test_fitting_clips_boxes_and_resizes_masks():
    assert labels.fit_label_to_frame(BOXES, 8, 4) == [BOXES[0]._replace(x_max=8), BOXES[1]]
    assert labels.fit_label_to_frame(LABELS["class"], 8, 4) == LABELS["class"]
    assert labels.fit_label_to_frame(LABELS["mask"], 8, 4).pixels.shape == (4, 8)
    with pytest.raises(FrameError, match="the mask is 4x2"):
        labels.fit_label_to_frame(LABELS["mask"], 8, 8)
