"""Copy a fleet, to back it up, restore it, or move it to or from PostgreSQL and S3. The cloud may run."""

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fal_bringup.cli.options import add_json_option, add_workdir_option
from fal_core.config.addresses import has_password
from fal_core.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "destination", type=Path, metavar="DEST", help="a new directory, or an earlier copy to update"
    )
    parser.add_argument("--database", metavar="URL", help="postgresql://user@host/name (a file in DEST)")
    parser.add_argument("--files", metavar="URL", help="s3://bucket/prefix for frames and models (DEST)")
    parser.add_argument(
        "--verify", action="store_true", help="also verify previously copied files, and replace corrupt ones"
    )
    add_workdir_option(parser)
    add_json_option(parser)


def run(args: Namespace) -> None:
    from fal_bringup.cli.progress import show_progress
    from fal_cloud import backup
    from fal_cloud.fleet import Fleet

    if ":/" in str(args.destination):  # Path collapses the two slashes of a URL
        raise InputError("DEST must be a directory; pass a URL with --database or --files")
    urls = {key: url for key in ("database", "files") if (url := getattr(args, key)) is not None}
    if any(map(has_password, urls.values())):
        raise InputError(
            "other users can read a command line; put a URL that has a password under `storage:`"
            f" in {args.destination}/fal.yaml instead"
        )
    result = backup.copy_fleet(Fleet(args.workdir), args.destination, urls, show_progress, args.verify)
    if args.json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    print(
        f"{args.destination} is up to date: {result.rows:,} rows and {result.files:,} files,"
        f" {result.new_files:,} of them new ({result.new_bytes / 1e6:,.1f} MB)."
    )
    print("To move there, stop the cloud, run this once more, and start the cloud with that --workdir.")
