"""Compares a candidate model with the deployed one, by their scores on the same validation frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from fal_cloud.models.descriptions import format_class_names
from fal_cloud.store.schema import Verdict
from fal_core.annotations.metrics import MetricResult
from fal_core.config.schema import GateConfig

BOOTSTRAP_RESAMPLES = 300


@dataclass(frozen=True)
class ScoreChange:
    """One score of the baseline (`before`) and of the candidate (`after`)."""

    before: float
    after: float
    noise: float  # the one-sided margin of error of the difference, at `gate.confidence`
    verdict: Literal["passed", "within noise", "fell", "too few"]


@dataclass(frozen=True)
class GateResult:
    """The gate's verdict and its evidence. `overall` is None if no validation frame has an object."""

    verdict: Verdict
    reason: str
    overall: ScoreChange | None
    by_class: dict[str, ScoreChange]
    unchecked: list[str]  # classes that the candidate predicts, with too few validation objects to check


def compare_models(
    candidate: MetricResult, baseline: MetricResult, config: GateConfig, predicted_classes: Sequence[str] = ()
) -> GateResult:
    """Fail `candidate` if its overall score or a class score is significantly below that of `baseline`.

    The result names those of `predicted_classes` that could not be checked.
    """
    too_few_reason = f"{candidate.frames} held-out frames, and {config.min_frames} are needed"
    has_enough_frames = candidate.frames >= config.min_frames
    if not candidate.by_class:
        reason = "no held-out frame shows an object" if has_enough_frames else too_few_reason
        return GateResult("not enough evidence", reason, None, {}, [*predicted_classes])
    overall, by_class = _compute_changes(candidate, baseline, config, has_enough_frames)
    if not has_enough_frames:
        return GateResult("not enough evidence", too_few_reason, overall, by_class, [*predicted_classes])
    verdict, reason = _choose_verdict(overall, by_class, candidate.frames)
    checked = {name for name, change in by_class.items() if change.verdict != "too few"}
    if unchecked := [name for name in predicted_classes if name not in checked]:
        reason += f"; too few held-out objects to check {format_class_names(unchecked)}"
    return GateResult(verdict, reason, overall, by_class, unchecked)


def _choose_verdict(
    overall: ScoreChange, by_class: dict[str, ScoreChange], frame_count: int
) -> tuple[Verdict, str]:
    summary = f"{_format_change(overall)} on {frame_count} held-out frames"
    if overall.verdict == "fell":
        return "failed", f"the score fell {summary}"
    regressions = [
        f"{name} fell {_format_change(change)}"
        for name, change in by_class.items()
        if change.verdict == "fell"
    ]
    if regressions:
        remainder = f"; and {len(regressions) - 5} more" if regressions[5:] else ""
        return "failed", "; ".join(regressions[:5]) + remainder
    if overall.verdict == "within noise":
        return "not enough evidence", f"the score fell {summary}, within a noise of {overall.noise:.3f}"
    return "passed", f"the score went {summary}"


def _compute_changes(
    candidate: MetricResult, baseline: MetricResult, config: GateConfig, has_enough_frames: bool
) -> tuple[ScoreChange, dict[str, ScoreChange]]:
    overall_error, *class_errors = _estimate_standard_errors(candidate, baseline)
    checked = {name for name, count in candidate.support.items() if count >= config.min_class_objects}
    # Bonferroni correction. Without it, a fleet with many classes would reject most models.
    class_quantile = NormalDist().inv_cdf(1 - (1 - config.confidence) / max(1, len(checked)))
    overall_noise = NormalDist().inv_cdf(config.confidence) * overall_error
    overall = _classify_change(
        baseline.overall, candidate.overall, overall_noise, config.max_drop, has_enough_frames
    )
    by_class = {
        name: _classify_change(
            baseline.by_class[name],
            after,
            class_quantile * error,
            config.max_class_drop,
            has_enough_frames and name in checked,
        )
        for (name, after), error in zip(candidate.by_class.items(), class_errors, strict=True)
    }
    return overall, by_class


def _estimate_standard_errors(candidate: MetricResult, baseline: MetricResult) -> list[float]:
    """Return the standard error of the overall change, then of each class's, by a paired bootstrap.

    Whole frames are resampled, since detections within a frame are correlated.
    """
    rng, count = np.random.default_rng(0), candidate.frames
    resamples = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(BOOTSTRAP_RESAMPLES)
    )
    changes = [candidate.resample(weights) - baseline.resample(weights) for weights in resamples]
    return np.nanstd(changes, axis=0).tolist()


def _classify_change(
    before: float, after: float, noise: float, max_drop: float, is_checked: bool
) -> ScoreChange:
    if not is_checked:
        return ScoreChange(before, after, noise, "too few")
    if round(before - after, 9) <= max_drop:
        return ScoreChange(before, after, noise, "passed")
    return ScoreChange(before, after, noise, "fell" if before - after > noise else "within noise")


def _format_change(change: ScoreChange) -> str:
    return f"from {change.before:.3f} to {change.after:.3f}"
