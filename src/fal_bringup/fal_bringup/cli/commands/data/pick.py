"""Select the frames worth labeling from bags, videos or directories, and queue them. Needs no ROS."""

import json
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from fal_bringup.cli.fleet_setup import add_new_fleet_options, create_fleet, find_fleet
from fal_bringup.cli.options import (
    add_json_option,
    add_source_options,
    add_workdir_option,
    parse_source_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="SOURCE", help="a bag, video or directory")
    parser.add_argument("--budget", type=int, required=True, metavar="N", help="number of frames to pick")
    parser.add_argument("--max-rate", type=float, metavar="HZ", help="maximum frame rate to read, per camera")
    parser.add_argument(
        "--favor", action="append", metavar="CLASS", help="prefer frames that contain CLASS; repeatable"
    )
    add_source_options(parser)
    add_new_fleet_options(parser)
    add_workdir_option(parser)
    add_json_option(parser)


def run(args: Namespace) -> None:
    from fal_bringup.cli.progress import show_progress
    from fal_bringup.cli.reports.offline import print_picks
    from fal_data.sources import open_sources
    from fal_offline.pick.api import check_favored_classes, check_new_model, pick_frames, resolve_settings

    fleet = find_fleet(args)
    settings = resolve_settings(fleet.config if fleet else None, args.budget, args.max_rate, args.favor)
    if fleet and args.favor:
        check_favored_classes(fleet, args.favor)
    source_options = parse_source_options(args, settings)
    sources = [source for path in args.sources for source in open_sources(path, source_options)]
    for source in sources:
        source.check_decodable()  # before create_fleet, so that bad input leaves no fleet behind
    fleet = fleet or create_fleet(
        args, check_model=partial(check_new_model, favored_classes=args.favor or [])
    )
    result = pick_frames(fleet, sources, args.budget, settings, show_progress)
    if args.json:
        print(json.dumps(result))
    else:
        print_picks(result)
