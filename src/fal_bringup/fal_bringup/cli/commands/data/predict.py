"""Print what a robot would publish for each frame of images, videos or bags. Needs no ROS."""

import itertools
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fal_bringup.cli.options import (
    add_json_option,
    add_source_options,
    add_workdir_option,
    parse_source_options,
)

BROKEN_PIPE_STATUS = 141  # that of a process that SIGPIPE ends


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", type=Path, metavar="SOURCE", help="an image, video, bag or directory"
    )
    models = parser.add_mutually_exclusive_group()
    models.add_argument(
        "--model-id", type=int, metavar="ID", help="a model of the fleet (the deployed model)"
    )
    models.add_argument("--model", metavar="FILE", help="an ultralytics .pt file; needs no fleet")
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="PIXELS",
        help="longest side of a detector's input (the model's own)",
    )
    parser.add_argument(
        "--min-score", type=float, metavar="SCORE", help="minimum confidence of a box (robot.min_score)"
    )
    add_source_options(parser)
    add_workdir_option(parser)
    add_json_option(parser)


def run(args: Namespace) -> int | None:
    from fal_bringup.api.predictions import load_fleet_model, predict_frames
    from fal_bringup.cli.reports.predictions import print_predictions
    from fal_cloud.fleet import Fleet, is_fleet, read_fleet_config
    from fal_core.config.files import override_config
    from fal_core.config.schema import FleetConfig
    from fal_core.errors import InputError
    from fal_data.sources import open_sources
    from fal_models.model import create_model

    has_fleet = is_fleet(args.workdir)
    if not has_fleet and args.model is None:
        raise InputError(
            f"{args.workdir} is not a fleet directory; name one with --workdir, or use --model FILE"
        )
    config = read_fleet_config(args.workdir) if has_fleet else FleetConfig()
    overrides = {} if args.min_score is None else {"min_score": args.min_score}
    settings = override_config(config, "--min-score", robot=overrides).robot
    source_options = parse_source_options(args, settings)
    sources = [source for path in args.sources for source in open_sources(path, source_options)]
    if args.model is None:
        model_id, model = load_fleet_model(Fleet(args.workdir), args.model_id, args.image_size)
    else:
        model_id, model = None, create_model(None, args.image_size, args.model)
    frames = predict_frames(model, sources, settings.min_score)
    first_frame = next(frames)  # before any output, so that bad input leaves stdout empty
    header = {"model": model_id, "task": model.task, "classes": model.classes}
    try:
        print_predictions(header, itertools.chain([first_frame], frames), sources, args.json)
    except BrokenPipeError:  # the reader, such as `head`, has exited
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return BROKEN_PIPE_STATUS
    return None
