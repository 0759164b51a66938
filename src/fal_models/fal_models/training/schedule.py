"""The length of a training run, and the learning rate and averaging weight of each step."""

import math
import statistics
from dataclasses import dataclass, field

from fal_core.task import TrainingRun

REFERENCE_LABEL_COUNT = 100
MIN_LABEL_COUNT = 25
MIN_RETRAINING_FRACTION = 0.4
MAX_WARM_UP_STEPS = 100
WARM_UP_FRACTION = 0.15
DECAY_FRACTION = 0.5
AVERAGING_FRACTION = 0.1
CONVERGENCE_CHECK_INTERVAL = 50  # in steps
MIN_CONVERGENCE_STEPS = 200
MIN_RELATIVE_GAIN = 0.03  # of the loss, per doubling of the step count
FINAL_DECAY_FACTOR = 1.5


def compute_step_limit(reference_steps: int, label_count: int, trained_label_count: int) -> int:
    """Return the maximum length of a default run on `label_count` labels.

    It grows with the square root of `label_count`. For weights that have been trained on
    `trained_label_count` labels, it is lower, in proportion to the labels that are not new.
    """
    new_fraction = max(0, 1 - trained_label_count / max(1, label_count))
    fraction = MIN_RETRAINING_FRACTION + (1 - MIN_RETRAINING_FRACTION) * new_fraction
    scale = math.sqrt(max(label_count, MIN_LABEL_COUNT) / REFERENCE_LABEL_COUNT)
    return math.ceil(reference_steps * scale * fraction)


@dataclass
class Schedule:
    """Warm-up, a constant learning rate, and a linear decay that ends at `end_step`.

    Convergence and the time limit lower `end_step`, so a shortened run still ends with a decay.
    """

    run: TrainingRun
    losses: list[float] = field(default_factory=list)  # of each completed step
    converged_step: int | None = None
    timeout_step: int | None = None

    @property
    def end_step(self) -> int:
        converged_end = self.converged_step and math.ceil(FINAL_DECAY_FACTOR * self.converged_step)
        return min(filter(None, (self.run.steps, converged_end, self.timeout_step)))

    def get_rate_factor(self, step: int) -> float:
        """Return the fraction of the peak learning rate at `step`, which counts from 1."""
        warm_up = step / min(MAX_WARM_UP_STEPS, WARM_UP_FRACTION * self.end_step)
        return min(1, warm_up, (self.end_step + 1 - step) / (DECAY_FRACTION * self.end_step))

    def get_averaging_weight(self, step: int) -> float:
        """Return the weight of `step` in the moving average. The first steps are forgotten faster."""
        return min(1, max(1 / (AVERAGING_FRACTION * self.end_step), 5 / (step + 4)))

    def add_loss(self, loss: float) -> None:
        self.losses.append(loss)
        step = len(self.losses)
        is_check_due = step >= MIN_CONVERGENCE_STEPS and step % CONVERGENCE_CHECK_INTERVAL == 0
        if self.run.stops_early and not self.converged_step and is_check_due and has_converged(self.losses):
            self.converged_step = step

    def apply_time_limit(self, elapsed_seconds: float, seconds_per_step: float) -> None:
        if self.run.max_seconds is not None:
            remaining_steps = int((self.run.max_seconds - elapsed_seconds) / seconds_per_step)
            self.timeout_step = len(self.losses) + max(0, remaining_steps)


def has_converged(losses: list[float]) -> bool:
    """Return whether the last doubling of the steps lowered the loss by less than `MIN_RELATIVE_GAIN`.

    Each loss is measured on newly augmented samples, before the update. The gain is increased by twice its
    standard error, so that noise does not end a run.
    """
    earlier, later = losses[len(losses) // 4 : len(losses) // 2], losses[len(losses) // 2 :]
    means = [statistics.fmean(window) for window in (earlier, later)]
    variance = sum(
        statistics.fmean((loss - mean) ** 2 for loss in window) / len(window)
        for window, mean in zip((earlier, later), means, strict=True)
    )
    return means[0] - means[1] + 2 * math.sqrt(variance) <= MIN_RELATIVE_GAIN * means[0]
