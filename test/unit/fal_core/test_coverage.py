import numpy as np

from fal_core.annotations.coverage import CoveredLabel, attach_coverage, merge_labels
from fal_core.annotations.labels import IGNORE_INDEX, LABEL_TYPES, Box, Category, Mask

CLASSES = ["floor", "wall", "pallet"]


def make_mask(*pixels):
    return Mask(np.array([pixels], np.uint8))


def test_label_covers_its_own_classes_and_a_category_covers_all():
    assert attach_coverage([Box(0, 0, 1, 1, 2)], [0]).covered_class_ids == {0, 2}
    assert attach_coverage(make_mask(1, IGNORE_INDEX), []).covered_class_ids == {1}
    assert attach_coverage(Category(1), [0]) == CoveredLabel(Category(1), None)


def test_mask_merge_keeps_classes_that_only_one_side_covers():
    base = attach_coverage(make_mask(0, 0, 1, 1, 1, IGNORE_INDEX), [])
    update = attach_coverage(make_mask(0, 2, 0, 2, IGNORE_INDEX, 0), [])
    merged = merge_labels(base, update)
    assert merged == (make_mask(0, 2, 1, 2, 1, 0), {0, 1, 2})
    assert merge_labels(merged, update) == merged
    correction = attach_coverage(make_mask(1, 1, 0, 0, IGNORE_INDEX, 0), range(3))
    assert merge_labels(merged, correction) == correction


def test_box_of_uncovered_class_is_not_a_false_positive():
    pallet = Box(0, 0, 9, 9, 2, 0.5)
    arguments = [[pallet], [pallet._replace(score=0.9)]], [[pallet], []], CLASSES
    assert LABEL_TYPES["boxes"].compute_metric(*arguments, [None, frozenset({0, 1})]).overall == 1
    assert LABEL_TYPES["boxes"].compute_metric(*arguments, [None, frozenset({2})]).overall == 0.5


def test_pixels_of_uncovered_class_are_ignored_up_to_half_of_a_class():
    def compute_ious(prediction, coverage):
        predictions, truth = [prediction, make_mask(2)], [make_mask(0, 0, 0, 0), make_mask(2)]
        return LABEL_TYPES["mask"].compute_metric(predictions, truth, CLASSES, [coverage, None]).by_class

    partial = frozenset({0, 1})
    assert compute_ious(make_mask(0, 0, 0, 2), None) == {"floor": 0.75, "pallet": 0.5}
    assert compute_ious(make_mask(0, 0, 0, 2), partial) == {"floor": 1, "pallet": 1}
    assert compute_ious(make_mask(0, 2, 2, 2), partial) == {"floor": 0.5, "pallet": 1}
    assert compute_ious(make_mask(2, 2, 2, 2), partial) == {"floor": 0, "pallet": 1}
