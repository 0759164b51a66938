"""List a fleet's classes with the number of labels that cover each, or add a class."""

import json
from argparse import ArgumentParser, Namespace

from fal_bringup.cli.options import add_json_option, add_workdir_option


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("list", help="show how many labels cover each class")
    add_parser = actions.add_parser("add", help="add a class")
    add_parser.add_argument("name", metavar="NAME", help="class name")
    for action_parser in actions.choices.values():
        add_workdir_option(action_parser)
        add_json_option(action_parser)


def run(args: Namespace) -> None:
    from fal_bringup.cli.reports.classes import print_classes
    from fal_cloud.fleet import Fleet
    from fal_cloud.labeling import classes

    fleet = Fleet(args.workdir)
    if args.action == "add":
        classes.add_class(fleet, args.name)
    with fleet.store.read() as session:
        report = classes.get_coverage_report(session)
    if args.json:
        print(json.dumps(report))
    else:
        print_classes(report)
