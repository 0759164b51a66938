"""Opening or creating the fleet in `--workdir`, for the subcommands that can do either."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from fal_bringup.cli.options import add_model_options, split_commas
from fal_bringup.cli.terminal import sanitize_text
from fal_core.errors import InputError

if TYPE_CHECKING:
    from fal_cloud.fleet import Fleet
    from fal_models.model import Model


def add_new_fleet_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("options for a new fleet")
    group.add_argument("--classes", metavar="A,B,C", help="class names")
    group.add_argument("--strategy", metavar="NAME", help="selection strategy (default)")
    add_model_options(group)


def find_fleet(args: Namespace) -> "Fleet | None":
    """Open the fleet in `args.workdir`, if any. Raise InputError if a new-fleet option conflicts with it."""
    from fal_cloud.fleet import Fleet, is_fleet

    if not is_fleet(args.workdir):
        return None
    fleet = Fleet(args.workdir)
    comparisons = [
        (split_commas(args.classes), fleet.classes),
        (args.task, fleet.task),
        (args.strategy, fleet.config.strategy.name),
    ]
    if args.model or args.image_size or any(option not in (None, actual) for option, actual in comparisons):
        raise InputError(
            f"{args.workdir} already holds a fleet, with its classes, models and config; omit the options"
            " for a new fleet to use it, or specify another --workdir"
        )
    return fleet


def create_fleet(
    args: Namespace,
    dataset_classes: list[str] | None = None,
    task: str | None = None,
    check_model: Callable[["Model"], None] = lambda model: None,
) -> "Fleet":
    """Create a fleet in `args.workdir`. `dataset_classes` apply if `--classes` is absent.

    `check_model` is as in `Fleet.create`.
    """
    from fal_cloud.fleet import Fleet

    classes = dataset_classes if args.classes is None else split_commas(args.classes)
    task = task or args.task or "detection"
    fleet = Fleet.create(args.workdir, classes, args.model, args.image_size, task, args.strategy, check_model)
    print_new_fleet(fleet)
    return fleet


def print_new_fleet(fleet: "Fleet") -> None:
    """Print the task, the classes and the first model of `fleet` on stderr."""
    from fal_cloud.models.descriptions import describe_model, format_class_names

    heading = f"Created a fleet in {fleet.directory} for {fleet.task} of: {format_class_names(fleet.classes)}"
    print(heading, *map(sanitize_text, describe_model(fleet)), sep="\n", file=sys.stderr)
