"""Export frames for a labeling tool, import labels from one, or sync with a Label Studio project."""

import json
import os
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fal_bringup.cli.options import add_dataset_options, add_json_option, add_workdir_option
from fal_bringup.cli.reports.labels import build_import_report, build_sync_report, has_changes, print_report
from fal_core.errors import InputError

if TYPE_CHECKING:
    from fal_cloud.fleet import Fleet

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    export_parser = actions.add_parser("export", help="write the queued frames with their pre-labels")
    import_parser = actions.add_parser("import", help="import labels from a labeling tool")
    sync_parser = actions.add_parser(
        "sync", help="push the queue to Label Studio, and pull its labels", allow_abbrev=False
    )
    _add_export_options(export_parser)
    add_dataset_options(import_parser)
    _add_sync_options(sync_parser)
    for action_parser in (export_parser, import_parser, sync_parser):
        add_workdir_option(action_parser)
        add_json_option(action_parser)


def _add_export_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="a new directory or .zip, or a .json for Label Studio"
    )
    parser.add_argument("--format", metavar="F", help="label-studio, cvat, coco, yolo, folders or masks")
    parser.add_argument("--labeled", action="store_true", help="write the labeled frames instead")
    parser.add_argument("--limit", type=_parse_positive_int, metavar="N", help="write only the top N frames")
    parser.add_argument(
        "--image-url", metavar="URL", help="for Label Studio: link to images at URL instead of embedding them"
    )


def _add_sync_options(parser: ArgumentParser) -> None:
    parser.add_argument("--url", help="Label Studio's URL; required only on the first sync")
    parser.add_argument("--project", metavar="TITLE|ID", help="project; created if none has that title")
    parser.add_argument(
        "--token-file", type=Path, metavar="FILE", help=f"file with an access token; or set {TOKEN_VARIABLE}"
    )
    parser.add_argument("--plain-http", action="store_true", help="allow http:// beyond loopback")
    parser.add_argument(
        "--limit", type=_parse_positive_int, metavar="N", help="keep at most N unfinished tasks"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--every", type=_parse_positive_int, metavar="SECONDS", help="repeat until interrupted")
    mode.add_argument("--recall", action="store_true", help="pull labels, then remove the unfinished tasks")


def _parse_positive_int(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 10**9):
        raise ArgumentTypeError(f"{text!r} is not an integer from 1 to 999999999")
    return int(text)


def run(args: Namespace) -> None:
    from fal_cloud.fleet import Fleet

    {"export": _run_export, "import": _run_import, "sync": _run_sync}[args.action](Fleet(args.workdir), args)


def _run_export(fleet: "Fleet", args: Namespace) -> None:
    from fal_bringup.api.labels import export_labels
    from fal_cloud.models.descriptions import format_class_names

    result = export_labels(
        fleet, args.path, args.format, labeled=args.labeled, limit=args.limit, image_url=args.image_url
    )
    if "partial" in result:
        print(
            f"Warning: {result['partial']} of these labels do not cover every class, so their frames may show"
            f" unlabeled objects of: {format_class_names(result['uncovered_classes'])}. Another tool would"
            " train on those objects as background.",
            file=sys.stderr,
        )
    if args.json:
        print(json.dumps(result))
        return
    print(f"Wrote {result['frames']} frames to {args.path}.")
    if "images" in result:
        print(f"Serve {result['images']} at {args.image_url}.")
    if "label_config" in result:
        print(f"Give the project this labeling config, and then import the file:\n\n{result['label_config']}")


def _run_import(fleet: "Fleet", args: Namespace) -> None:
    from fal_bringup.api.datasets import import_dataset
    from fal_bringup.cli.progress import show_progress
    from fal_cloud.labeling.imports import read_fleet_dataset
    from fal_data.formats.archives import open_archive

    with open_archive(args.path) as source:
        dataset = read_fleet_dataset(fleet, source, args.images)
        result = import_dataset(
            fleet,
            dataset,
            args.path,
            all_empty=args.all_empty,
            reviewed=args.reviewed,
            progress=show_progress,
        )
    print_report(build_import_report(result), args.json)


def _run_sync(fleet: "Fleet", args: Namespace) -> None:
    from fal_cloud.labeling.label_studio.client import UnreachableError
    from fal_cloud.labeling.label_studio.synchronizer import Synchronizer

    if args.every and args.json:
        raise InputError("--json prints one object, so it cannot be combined with --every")
    synchronizer = Synchronizer(fleet, _read_token(args.token_file), args.url, args.project, args.plain_http)
    result = synchronizer.recall_frames() if args.recall else synchronizer.sync_project(args.limit)
    previous_report = build_sync_report(result)
    print_report(previous_report, args.json)
    while args.every:
        time.sleep(args.every)
        try:
            report = build_sync_report(synchronizer.sync_project(args.limit))
        except UnreachableError as error:
            print(f"fal: {error}. Trying again in {args.every} s.", file=sys.stderr)
            continue
        if has_changes(report, previous_report):
            print_report(report, as_json=False)
        previous_report = report


def _read_token(token_file: Path | None) -> str:
    from fal_core.utils.text import read_lines

    token = "".join(read_lines(token_file)) if token_file else os.environ.get(TOKEN_VARIABLE, "")
    if not token.strip():
        raise InputError(
            f"{token_file} is empty"
            if token_file
            else f"set {TOKEN_VARIABLE} to a Label Studio access token, or use --token-file"
        )
    return token.strip()
