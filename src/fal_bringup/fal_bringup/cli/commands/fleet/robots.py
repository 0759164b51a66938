"""Add, list or revoke a fleet's robots."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fal_bringup.cli.options import add_json_option, add_workdir_option


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add_parser = actions.add_parser("add", help="register a robot and write its config file")
    list_parser = actions.add_parser("list", help="show each robot's model and connection")
    revoke_parser = actions.add_parser("revoke", help="revoke a robot's token")
    for action_parser in (add_parser, revoke_parser):
        action_parser.add_argument("name", metavar="NAME", help="robot name")
    for action_parser in actions.choices.values():
        add_workdir_option(action_parser)
    add_json_option(list_parser)
    add_parser.add_argument(
        "--camera", action="append", metavar="TOPIC", help="an image topic of this robot; repeatable"
    )
    add_parser.add_argument(
        "--profile", type=Path, metavar="FILE", help="`robot:` settings, such as config/jetson.yaml"
    )


def run(args: Namespace) -> None:
    from fal_bringup.api.robots import add_robot
    from fal_bringup.cli.reports.fleet import print_robots
    from fal_cloud.coordination.robots import revoke_robot
    from fal_cloud.fleet import Fleet
    from fal_cloud.monitoring.status import get_fleet_status

    fleet = Fleet(args.workdir)
    if args.action == "add":
        path = add_robot(fleet, args.name, args.camera, args.profile)
        print(f"Wrote {path}, which contains secrets. Move it to the robot, and run `fal robot {path.name}`.")
    elif args.action == "revoke":
        with fleet.store.write() as session:
            revoke_robot(session, args.name)
        print(f"Revoked {args.name}.")
    else:
        print_robots(get_fleet_status(fleet), args.json)
