"""The directory of a robot's cache and model."""

from pathlib import Path

from fal_core.config.schema import RobotConfig

MODELS_DIRECTORY = "models"


def get_state_directory(config: RobotConfig, config_path: Path, workdir: Path | None) -> Path:
    """Return `workdir`, or by default `NAME.state` beside the robot's config file."""
    return workdir or config_path.parent / f"{config.name}.state"
