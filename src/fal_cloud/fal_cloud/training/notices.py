"""One-line notices about the length of training runs."""

from fal_core.config.schema import FIXED_EPOCHS, FIXED_MIN_STEPS, ScheduleConfig


def find_short_run_notice(schedule: ScheduleConfig) -> str | None:
    """Return a notice if `schedule` has the two values that earlier versions wrote into every `fal.yaml`."""
    if (schedule.epochs, schedule.min_steps) != (FIXED_EPOCHS, FIXED_MIN_STEPS):
        return None
    return (
        f"Training is short, because the config has `epochs: {FIXED_EPOCHS}` and"
        f" `min_steps: {FIXED_MIN_STEPS}`. Delete both lines from fal.yaml for the accurate default."
    )


def find_duration_notice(schedule: ScheduleConfig, round_count: int) -> str | None:
    """Return a notice if each of `round_count` rounds trains with neither a fixed length nor a time limit."""
    if schedule.has_fixed_length or schedule.max_minutes or not round_count:
        return None
    return (
        f"Rounds to run: {round_count}. Each trains until its loss has converged, which can take a detector"
        f" 15 CPU-minutes or more. For shorter runs, pass --steps {FIXED_MIN_STEPS} or --max-minutes."
    )
