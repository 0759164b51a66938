"""Add a dataset to a fleet as training or validation data."""

from argparse import ArgumentParser, Namespace

from fal_bringup.cli.fleet_setup import add_new_fleet_options, create_fleet, find_fleet
from fal_bringup.cli.options import add_dataset_options, add_json_option, add_workdir_option, split_commas
from fal_core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add_parser = actions.add_parser("add", description=__doc__, help=__doc__)
    add_dataset_options(add_parser)
    add_parser.add_argument(
        "--validation", action="store_true", help="use every split for validation, not only the val split"
    )
    add_new_fleet_options(add_parser)
    add_workdir_option(add_parser)
    add_json_option(add_parser)


def run(args: Namespace) -> None:
    from fal_bringup.api.datasets import import_dataset
    from fal_bringup.cli.progress import show_progress
    from fal_bringup.cli.reports.labels import build_import_report, print_report
    from fal_cloud.labeling.imports import read_fleet_dataset
    from fal_core.task import choose_task
    from fal_data.formats import detect_label_kind, read_dataset
    from fal_data.formats.archives import open_archive

    fleet = find_fleet(args)
    with open_archive(args.path) as source:
        if fleet:
            dataset = read_fleet_dataset(fleet, source, args.images)
        else:
            task, label_kind = choose_task(args.task, args.model, detect_label_kind(source))
            dataset = read_dataset(source, split_commas(args.classes), args.images, label_kind)
            if not (dataset.train or dataset.validation):
                raise InputError(f"{args.path} has no labeled image to create a fleet from")
            fleet = create_fleet(args, dataset.classes, task)
        result = import_dataset(
            fleet,
            dataset,
            args.path,
            purpose="validation" if args.validation else "train",
            all_empty=args.all_empty,
            reviewed=args.reviewed,
            progress=show_progress,
        )
    print_report(build_import_report(result), args.json)
