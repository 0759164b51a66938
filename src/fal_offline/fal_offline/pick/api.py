"""The public functions behind `fal pick`."""

from collections.abc import Collection, Sequence
from typing import Any

from fal_cloud.fleet import Fleet
from fal_cloud.models import descriptions, registry
from fal_cloud.models.graphs import GraphUpdater
from fal_cloud.monitoring.status import get_fleet_status
from fal_cloud.progress import ProgressFactory, discard_progress
from fal_core.config.files import override_config
from fal_core.config.schema import FleetConfig, RobotSettings
from fal_core.errors import InputError
from fal_data.sources import Source
from fal_models.model import Model
from fal_offline.pick import report
from fal_offline.pick.picker import MIN_PASSES_AFTER_CALIBRATION, Picker


def resolve_settings(
    config: FleetConfig | None,
    budget: int,
    max_rate: float | None = None,
    favored_classes: list[str] | None = None,
) -> RobotSettings:
    """Validate the options, and return the robot settings of `config` with them applied.

    `config` is None for a fleet that does not exist yet. `max_rate` is in frames per second per camera.
    """
    options = {"max_rate": max_rate, "favored_classes": favored_classes}
    overrides = {key: value for key, value in options.items() if value is not None}
    return override_config(
        config or FleetConfig(), "options", rounds={"budget": budget}, robot=overrides
    ).robot


def check_favored_classes(fleet: Fleet, favored_classes: Collection[str]) -> None:
    """Raise `InputError` unless the deployed model of `fleet` can predict each of `favored_classes`."""
    if favored_classes:
        with fleet.store.read() as session:
            row = registry.get_deployed_model(session)
        _check_classes(favored_classes, fleet.classes, descriptions.get_known_classes(fleet, row))


def check_new_model(model: Model, favored_classes: Collection[str]) -> None:
    """Raise `InputError` unless `model`, the first of a new fleet, can predict each of `favored_classes`."""
    _check_classes(favored_classes, model.classes, descriptions.infer_known_classes(model.checkpoint))


def pick_frames(
    fleet: Fleet,
    sources: Sequence[Source],
    budget: int,
    settings: RobotSettings | None = None,
    progress: ProgressFactory = discard_progress,
) -> dict[str, Any]:
    """Queue up to `budget` frames of `sources` for labeling, and export them to `picks/round-N`.

    `settings` defaults to the fleet's robot settings. The result is the output of `fal pick --json`.
    """
    settings = settings or resolve_settings(fleet.config, budget)
    _check_classes(settings.favored_classes, classes := fleet.classes, range(len(classes)))
    # The config may name a class in advance, for robots to favor once a model has learned it.
    check_favored_classes(fleet, set(settings.favored_classes) - set(fleet.config.robot.favored_classes))
    frame_count = sum(source.frame_count for source in sources)
    GraphUpdater(fleet, calibrate=frame_count >= MIN_PASSES_AFTER_CALIBRATION).update_released_models()
    with progress("Reading frames", frame_count) as advance:
        result = Picker(fleet, settings, advance).pick(sources, budget)
    output_directory = fleet.directory / "picks" / f"round-{result.round}" if result.picks else None
    if output_directory:
        report.write_report(fleet, result.picks, output_directory)
    warnings = [warning for source in sources for warning in source.get_warnings()]
    return {
        "round": result.round,
        "budget": budget,
        "picked": len(result.picks),
        **{name: result.frame_counts[name] for name in ("read", "blank", "blurred")},
        "folder": output_directory and str(output_directory),
        "warnings": warnings + _get_model_warnings(fleet),
        "picks": report.build_table(fleet, result.picks),
    }


def _check_classes(favored_classes: Collection[str], classes: list[str], known_ids: Collection[int]) -> None:
    if unknown := sorted(set(favored_classes) - set(classes)):
        raise InputError(f"cannot favor {unknown}: the fleet's classes are {classes}")
    known_names, _ = descriptions.split_classes(classes, known_ids)
    if untrained := sorted(set(favored_classes) - set(known_names)):
        raise InputError(
            f"cannot favor {untrained}: the model cannot see a class that is neither in its initial weights"
            f" nor in its training labels. It can see: {descriptions.format_class_names(known_names)}"
        )


def _get_model_warnings(fleet: Fleet) -> list[str]:
    """Warn if the newest model is neither deployed nor rejected by the gate."""
    status = get_fleet_status(fleet)
    newest = status["models"][-1]
    if newest["id"] == status["model"] or newest["verdict"] == "failed":
        return []
    return [f"This used model {status['model']}. For the newer one, run `fal models promote {newest['id']}`."]
