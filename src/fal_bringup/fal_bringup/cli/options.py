"""Command-line options that several subcommands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from argparse import _ArgumentGroup

    from fal_core.config.schema import RobotSettings
    from fal_data.sources import SourceOptions

DEFAULT_WORKDIR = Path("fal-fleet")


def add_workdir_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workdir", type=Path, default=DEFAULT_WORKDIR, metavar="DIR", help="fleet directory (%(default)s)"
    )


def add_json_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, and nothing else, on stdout"
    )


def add_model_options(group: "ArgumentParser | _ArgumentGroup") -> None:
    group.add_argument(
        "--task", help="detection, classification or segmentation (inferred from the data, or detection)"
    )
    group.add_argument(
        "--model",
        help="initial weights: an ultralytics .pt file, a backbone's hub name or directory"
        " (frozen:NAME keeps a classifier's backbone frozen), or 'random'"
        " (pretrained weights, which are downloaded)",
    )
    add_image_size_option(group, "that of the weights")


def add_image_size_option(group: "ArgumentParser | _ArgumentGroup", default: str) -> None:
    group.add_argument(
        "--image-size", type=int, metavar="PIXELS", help=f"longest side of the model's input ({default})"
    )


def add_dataset_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="a dataset's directory, .zip, JSON, XML or data.yaml"
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="image directory, if it is outside PATH")
    parser.add_argument("--all-empty", action="store_true", help="confirm that no frame contains an object")
    parser.add_argument(
        "--reviewed", action="store_true", help="confirm that a person reviewed every frame, changed or not"
    )


def add_schedule_options(
    parser: ArgumentParser, default: str = "a run ends when its loss has converged"
) -> None:
    """Add the options that override the config's `training` section. `default` describes their absence."""
    group = parser.add_argument_group("training length", f"Without these or config keys, {default}.")
    group.add_argument("--steps", type=int, metavar="N", help="fixed length: minimum steps per training run")
    group.add_argument(
        "--epochs", type=int, metavar="N", help="fixed length: minimum epochs per training run"
    )
    group.add_argument("--max-minutes", type=float, metavar="X", help="time limit per training run")


def parse_schedule_options(args: Namespace) -> dict[str, float]:
    """Validate the options of `add_schedule_options`, and return the `training` keys that they set."""
    from fal_core.config.files import validate_config
    from fal_core.config.schema import ScheduleConfig

    values = {"min_steps": args.steps, "epochs": args.epochs, "max_minutes": args.max_minutes}
    return validate_config(ScheduleConfig, values, "the command line").model_dump(exclude_none=True)


def add_simulation_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--label-by-hand",
        action="store_true",
        help="wait each round for you to label the queue in the web app",
    )
    parser.add_argument(
        "--keep-running", action="store_true", help="keep running after the last round, until Ctrl-C"
    )


def add_source_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("camera options")
    group.add_argument(
        "--topic", action="append", default=[], help="read only this topic of a bag; repeatable"
    )
    group.add_argument("--encoding", help="pixel encoding, for a driver that reports the wrong one")
    group.add_argument(
        "--levels", nargs=2, type=float, metavar=("BLACK", "WHITE"), help="range of 16-bit or float pixels"
    )


def parse_source_options(args: Namespace, settings: "RobotSettings | None" = None) -> "SourceOptions":
    """Validate the options of `add_source_options`, which override `settings.camera_options`."""
    from fal_core.config.files import validate_config
    from fal_data.sources import SourceOptions

    by_topic = settings.camera_options if settings and not (args.encoding or args.levels) else {}
    options = {"encoding": args.encoding, "levels": args.levels}
    return validate_config(
        SourceOptions, {"topics": args.topic, "options": options, "by_topic": by_topic}, "the command line"
    )


def split_commas(text: str | None) -> list[str] | None:
    """Return the stripped, non-empty items of a comma-separated list, or None if `text` is None."""
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]
