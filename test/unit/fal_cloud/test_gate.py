import numpy as np
import pytest

from fal_cloud.models.gate import compare_models
from fal_core.annotations.boxes import Box
from fal_core.annotations.labels import LABEL_TYPES, Category, Mask
from fal_core.annotations.metrics import compute_accuracy
from fal_core.config.schema import GateConfig

CLASSES = ["crate", "barrel", "cone", "person"]


def score_classifier(ground_truth, is_correct):
    predictions = [
        Category(truth if correct else (truth + 1) % 4)
        for truth, correct in zip(ground_truth, is_correct, strict=True)
    ]
    return compute_accuracy(predictions, [Category(truth) for truth in ground_truth], CLASSES)


def run_gate(frame_count, baseline_errors, candidate_errors, **config):
    """Compare two classifiers, given the frame indices that each gets wrong. Frame n has class n % 4."""
    ground_truth = [n % 4 for n in range(frame_count)]
    after, before = (
        score_classifier(ground_truth, [n not in errors for n in range(frame_count)])
        for errors in (candidate_errors, baseline_errors)
    )
    return compare_models(after, before, GateConfig(**config))


def test_equal_or_better_model_passes():
    assert run_gate(100, range(20), range(20)).verdict == "passed"
    better = run_gate(100, range(20), range(10))
    assert (better.verdict, better.reason) == (
        "passed",
        "the score went from 0.800 to 0.900 on 100 held-out frames",
    )


def test_result_names_predicted_classes_that_it_cannot_check():
    scores = score_classifier([0] * 40 + [1], [True] * 41)
    result = compare_models(scores, scores, GateConfig(), ["crate", "barrel", "person"])
    assert (result.verdict, result.unchecked) == ("passed", ["barrel", "person"])
    assert result.reason.endswith("; too few held-out objects to check barrel, person")


def test_overall_drop_fails():
    result = run_gate(100, range(10), range(30))
    assert (result.verdict, result.reason) == (
        "failed",
        "the score fell from 0.900 to 0.700 on 100 held-out frames",
    )


def test_class_drop_fails_despite_higher_overall_score():
    result = run_gate(200, [n for n in range(80) if n % 4 != 3], range(3, 100, 4))
    assert result.overall.after > result.overall.before
    assert (result.verdict, result.reason) == ("failed", "person fell from 1.000 to 0.500")


def test_drop_is_noise_on_few_frames_and_failure_on_many():
    few, many = (run_gate(20 * n, range(2 * n), range(2 * n, 5 * n)) for n in (1, 100))
    assert few.overall.after - few.overall.before == pytest.approx(many.overall.after - many.overall.before)
    assert (few.verdict, few.overall.verdict, many.verdict) == (
        "not enough evidence",
        "within noise",
        "failed",
    )
    assert run_gate(20, range(2), range(2, 5), confidence=0.5).verdict == "failed"


def test_small_samples_are_not_checked():
    assert run_gate(19, range(19), []).reason == "19 held-out frames, and 20 are needed"
    assert run_gate(19, [], range(19)).verdict == run_gate(0, [], []).verdict == "not enough evidence"
    rare = run_gate(36, [n for n in range(36) if n % 4 == 0], range(3, 36, 4))
    assert (rare.verdict, rare.by_class["person"].after, rare.by_class["person"].verdict) == (
        "passed",
        0,
        "too few",
    )


@pytest.mark.parametrize(("accuracy", "min_failures", "max_failures"), [(0.8, 0, 12), (0.55, 90, 100)])
def test_failure_rate_over_100_candidates(accuracy, min_failures, max_failures):
    rng, ground_truth = np.random.default_rng(0), [n % 4 for n in range(100)]
    pairs = [
        [score_classifier(ground_truth, rng.random(100) < probability) for probability in (accuracy, 0.8)]
        for _ in range(100)
    ]
    assert (
        min_failures
        <= sum(compare_models(*pair, GateConfig()).verdict == "failed" for pair in pairs)
        <= max_failures
    )


def make_random_label(kind, rng):
    if kind == "boxes":
        return [
            Box(x, 0, x + 9, 9, int(rng.integers(3)), rng.random()) for x in (0, 20, 40) if rng.random() < 0.8
        ]
    return (
        Category(int(rng.integers(3)))
        if kind == "class"
        else Mask(rng.integers(3, size=(4, 4), dtype=np.uint8))
    )


@pytest.mark.parametrize("kind", LABEL_TYPES)
def test_resampled_score_equals_score_of_sampled_frames(kind):
    rng, compute_metric = np.random.default_rng(1), LABEL_TYPES[kind].compute_metric
    predictions, ground_truth = ([make_random_label(kind, rng) for _ in range(40)] for _ in range(2))
    indices = rng.integers(40, size=40)
    direct = compute_metric([predictions[n] for n in indices], [ground_truth[n] for n in indices], CLASSES)
    resampled = compute_metric(predictions, ground_truth, CLASSES).resample(
        np.bincount(indices, minlength=40)
    )
    assert resampled == pytest.approx([direct.overall, *direct.by_class.values()])
