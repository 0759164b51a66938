"""Retrain on all of a fleet's labels, and pass the model through the gate. The cloud need not be running."""

from argparse import ArgumentParser, Namespace

from fal_bringup.cli.options import (
    add_image_size_option,
    add_json_option,
    add_schedule_options,
    add_workdir_option,
    parse_schedule_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--promote", action="store_true", help="deploy the model, unless it fails the gate")
    add_image_size_option(parser, "that of the deployed model; only for a detector")
    add_schedule_options(parser)
    add_workdir_option(parser)
    add_json_option(parser)


def run(args: Namespace) -> int:
    from fal_bringup.cli.progress import show_variable_progress
    from fal_bringup.cli.reports.fleet import report_candidate
    from fal_cloud.fleet import Fleet
    from fal_cloud.monitoring.status import get_fleet_status
    from fal_cloud.training.trainer import train_model
    from fal_core.config.files import override_config

    fleet = Fleet(args.workdir)
    fleet.config = override_config(fleet.config, "the command line", training=parse_schedule_options(args))
    with show_variable_progress("Training") as on_progress:
        model = train_model(fleet, args.promote, on_progress, args.image_size)
    return report_candidate(get_fleet_status(fleet), model.id, args.promote, args.json)
