"""List the cameras and frame counts of a bag, video or directory, and optionally save its frames."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fal_bringup.cli.options import add_json_option, add_source_options, parse_source_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a bag, a video, or a directory of bags, videos or images"
    )
    parser.add_argument(
        "--save", type=Path, metavar="DIR", help="write each frame as a PNG file, numbered in order"
    )
    add_source_options(parser)
    add_json_option(parser)


def run(args: Namespace) -> None:
    from fal_bringup.api.sources import inspect_source
    from fal_bringup.cli.progress import show_progress
    from fal_bringup.cli.reports.offline import print_topics

    result = inspect_source(args.source, parse_source_options(args), args.save, show_progress)
    if args.json:
        print(json.dumps(result))
    else:
        print_topics(result, args.save)
