"""Check the setup of a robot or a cloud, and suggest a fix for each problem."""

import dataclasses
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fal_bringup.cli.options import DEFAULT_WORKDIR, add_json_option
from fal_bringup.cli.terminal import sanitize_text

CONFIG_FILE_NAME = "fal.yaml"  # also in `fal_cloud.fleet`, which a robot's install cannot import


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, nargs="?", metavar="FILE", help="a robot's config file; omit it to check a cloud"
    )
    parser.add_argument(
        "--workdir", type=Path, metavar="DIR", help="the robot's state directory, or else the fleet directory"
    )
    add_json_option(parser)
    parser.set_defaults(ros_args=[])


def run(args: Namespace) -> int:
    from fal_bringup import doctor

    if args.file:
        checks = doctor.check_robot(args.file, args.workdir, args.ros_args)
    elif args.workdir or DEFAULT_WORKDIR.exists():
        fleet_directory = args.workdir or DEFAULT_WORKDIR
        checks = doctor.check_machine(fleet_directory, fleet_directory / CONFIG_FILE_NAME, args.ros_args)
    else:
        checks = doctor.check_machine(Path(), None, args.ros_args)

    findings = []
    for finding in checks:
        findings.append(finding)
        if not args.json:
            _print_row(finding.status, finding.check, finding.found)
            if finding.mend:
                _print_row("", "", finding.mend)
    is_ok = all(finding.status != "failed" for finding in findings)
    if args.json:
        print(json.dumps({"ok": is_ok, "checks": [dataclasses.asdict(finding) for finding in findings]}))
    return 0 if is_ok else 1


def _print_row(status: str, check: str, text: str) -> None:
    print(f"{status:8}{check:13}{sanitize_text(text)}", flush=True)
