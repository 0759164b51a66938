"""List a fleet's models, import one, release it as a canary, promote it, roll back, or export it."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from fal_bringup.cli.options import add_image_size_option, add_json_option, add_workdir_option, split_commas
from fal_bringup.cli.terminal import sanitize_text

if TYPE_CHECKING:
    from fal_cloud.fleet import Fleet


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("list", help="show each model's score and the gate's verdict")
    show_parser = actions.add_parser("show", help="show one model's score per class")
    import_parser = actions.add_parser("import", help="pass a detector trained elsewhere through the gate")
    import_parser.add_argument("path", type=Path, metavar="FILE", help="an ultralytics .pt file")
    add_image_size_option(import_parser, "the size that it was trained at")
    import_parser.add_argument(
        "--promote", action="store_true", help="deploy the model, unless it fails the gate"
    )
    canary_parser = actions.add_parser("canary", help="release a model to some robots only")
    promote_parser = actions.add_parser("promote", help="release a model to all robots")
    actions.add_parser("rollback", help="end the canary, or else release the previous model")
    export_parser = actions.add_parser(
        "export", help="write a model as a .pt or ONNX file that runs without fal"
    )
    for action_parser in (show_parser, canary_parser, promote_parser):
        action_parser.add_argument("model", type=int, metavar="MODEL", help="model id")
    canary_parser.add_argument("robots", nargs="+", metavar="ROBOT", help="robot name")
    for action_parser in (canary_parser, promote_parser):
        action_parser.add_argument("--force", action="store_true", help="even if the model failed the gate")
    export_parser.add_argument(
        "model", type=int, nargs="?", metavar="MODEL", help="model id (the deployed model)"
    )
    export_parser.add_argument("path", type=Path, metavar="FILE", help="a new .pt or .onnx file")
    for action_parser in actions.choices.values():
        add_workdir_option(action_parser)
        add_json_option(action_parser)


def run(args: Namespace) -> int:
    from fal_bringup.cli.reports.fleet import print_model, print_models
    from fal_cloud.fleet import Fleet
    from fal_cloud.models.descriptions import describe_model
    from fal_cloud.monitoring.status import get_fleet_status

    fleet = Fleet(args.workdir)
    if args.action == "import":
        return _run_import(fleet, args)
    if args.action == "export":
        _run_export(fleet, args)
    elif args.action == "show":
        description = describe_model(fleet, args.model)  # raises if there is no such model
        print_model(get_fleet_status(fleet), args.model, description, args.json)
    else:
        if args.action != "list":
            _update_release(fleet, args)
        print_models(get_fleet_status(fleet), args.json)
    return 0


def _run_import(fleet: "Fleet", args: Namespace) -> int:
    from fal_bringup.cli.reports.fleet import report_candidate
    from fal_cloud.models.descriptions import describe_model
    from fal_cloud.models.imports import import_model
    from fal_cloud.monitoring.status import get_fleet_status

    result = import_model(fleet, args.path, args.image_size, args.promote)
    if not args.json:
        print(*map(sanitize_text, describe_model(fleet, result.row.id)), sep="\n")
    classes = {name: getattr(result, name) for name in ("kept_classes", "missing_classes", "dropped_classes")}
    return report_candidate(
        get_fleet_status(fleet), result.row.id, args.promote, args.json, imported=result.row.id, **classes
    )


def _update_release(fleet: "Fleet", args: Namespace) -> None:
    from fal_cloud.models import registry

    with fleet.store.write() as session:
        if args.action == "promote":
            registry.promote_model(session, args.model, args.force)
        elif args.action == "canary":
            names = [name for argument in args.robots for name in split_commas(argument) or []]
            registry.start_canary(session, args.model, names, args.force)
        else:
            registry.rollback_release(session)


def _run_export(fleet: "Fleet", args: Namespace) -> None:
    from fal_bringup.api.models import export_model_file

    result = {"model": export_model_file(fleet, args.path, args.model), "file": str(args.path)}
    print(json.dumps(result) if args.json else "Wrote model {model} to {file}.".format(**result))
